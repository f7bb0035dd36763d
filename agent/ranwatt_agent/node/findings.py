"""The result of one check that ``doctor`` makes on a node."""

import shutil
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    remedy: str = ""
    """What the user should do. It may take several lines, such as lines to add to the stack's config."""


def find_program(subject: str, program: str, folder: Path, more: str) -> Finding:
    found = shutil.which(folder / program if "/" in program else program)
    return Finding(
        subject, bool(found), f"{found} is there, and {more}" if found else f"cannot run {program}"
    )
