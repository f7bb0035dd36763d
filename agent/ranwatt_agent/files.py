"""Writes files atomically, so that a failure leaves the earlier file intact."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ranwatt_common.errors import InputError


def check_writable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Raise `InputError` if ``path`` cannot be written, or is one of the input files ``sources``."""
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path.resolve().parent, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: you may not write to its folder")
    if path.exists() and any(path.samefile(source) for source in sources):
        raise InputError(f"cannot write {path}: it is also an input")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of ``path`` if the block succeeds."""
    check_writable(path)
    path = path.resolve()
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        with scratch.open("rb") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
