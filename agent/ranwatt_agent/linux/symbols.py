"""Finds a function's code in a 64-bit ELF file, by its symbol."""

import mmap
import re
import struct
from pathlib import Path
from typing import Final

from ranwatt_common.errors import InputError

_MAGIC: Final = b"\x7fELF\x02\x01"
_HEADER: Final = struct.Struct("<40xQ12xH")  # e_shoff, e_shnum
_SECTION: Final = struct.Struct("<4xI8xQQQI20x")  # sh_type, sh_addr, sh_offset, sh_size, sh_link
_SYMBOL: Final = struct.Struct("<IBxHQ8x")  # st_name, st_info, st_shndx, st_value
_SYMTAB, _DYNSYM, _FUNC = 2, 11, 2


class NoSuchFunction(InputError):
    """An executable has no symbol for a function: it is stripped, or the function is inlined or absent."""


def function_offset(path: Path, name: str) -> int:
    """Return the offset in the file of a function's first instruction.

    :param name: a symbol, or a C++ function without its arguments, such as ``app::Worker::step``.
    """
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            if image[: len(_MAGIC)] != _MAGIC:
                raise ValueError
            found = _find(image, _pattern(name))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, IndexError, struct.error):
        raise InputError(f"{path} is not a whole 64-bit little-endian ELF file") from None
    if not found:
        raise NoSuchFunction(f"{path} has no function {name}: it may be stripped, or the function inlined")
    if len(found) > 1:
        raise InputError(f"{path} has several functions {name}: give one of {', '.join(found.values())}")
    return next(iter(found))


def _pattern(name: str) -> re.Pattern[bytes]:
    """Return a pattern for a function's plain or C++-mangled symbol, but not for parts such as ``.cold``."""
    parts = re.escape("".join(f"{len(part)}{part}" for part in name.split("::")))
    mangled = f"_ZNK?{parts}E" if "::" in name else f"_ZL?{parts}"
    return re.compile(f"(?:{re.escape(name)}|{mangled}[^\0.]*)(?=\0)".encode())


def _find(image: mmap.mmap, pattern: re.Pattern[bytes]) -> dict[int, str]:
    table, count = _HEADER.unpack_from(image)
    sections = [_SECTION.unpack_from(image, table + index * _SECTION.size) for index in range(count)]
    found = {}
    for kind, _, start, size, link in sections:
        if kind in (_SYMTAB, _DYNSYM):
            _, _, names_start, names_size, _ = sections[link]
            names = {m.start(): m[0] for m in pattern.finditer(image[names_start : names_start + names_size])}
            for name, info, home, address in _SYMBOL.iter_unpack(image[start : start + size]):
                if name in names and info & 0xF == _FUNC and 0 < home < count:
                    _, home_address, home_start, _, _ = sections[home]
                    found[address - home_address + home_start] = names[name].decode(errors="replace")
    return found
