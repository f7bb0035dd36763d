"""What ``doctor`` has to say about one part of a node."""

import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    remedy: str = ""
    """May be several lines, such as those that the stack's own config lacks."""


def find_program(subject: str, program: str, folder: Path, more: str) -> Finding:
    found = shutil.which(folder / program if "/" in program else program)
    return Finding(
        subject, bool(found), f"{found} is there, and {more}" if found else f"cannot run {program}"
    )
