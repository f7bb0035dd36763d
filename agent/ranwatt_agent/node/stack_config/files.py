"""Reads the text of a stack's config file."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ranwatt_common.config_file import MAX_FILE_BYTES
from ranwatt_common.errors import InputError


class ConfigFile(NamedTuple):
    path: Path
    text: str


def read_file(path: Path) -> ConfigFile:
    """Read a config file. Bytes that are not UTF-8 are replaced, since a comment may hold any."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, so it is no config file")
    if b"\0" in data:
        raise InputError(f"{path} is not text in UTF-8")
    return ConfigFile(path, "\n".join(data.decode("utf-8-sig", errors="replace").splitlines()))


def check_spelling(key: str, found: Iterable[object], source: object) -> None:
    """Refuse a key that is spelled almost like ``key``, for which the default would be taken in silence."""
    for other in found:
        if other != key and str(other).lower().replace("-", "_").replace(" ", "_") == key.lower():
            raise InputError(f"{source}: the stack does not know {other!r}, and spells it {key}")
