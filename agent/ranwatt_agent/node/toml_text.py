"""Writes values as TOML."""

import json
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import PurePath

from ranwatt_common.errors import InputError


def toml_value(value: object) -> str:
    """Return a value as one line of TOML, in which text stays text and no control character is left."""
    match value:
        case bool():
            return json.dumps(value)
        case int():
            return f"{value:_}" if value >= 100_000 else str(value)
        case float():
            return toml_value(int(value)) if value.is_integer() else repr(value)
        case str() | PurePath():
            return f'"{"".join(map(_escaped, str(value)))}"'
        case Mapping():
            return f"{{ {', '.join(f'{key} = {toml_value(each)}' for key, each in value.items())} }}"
        case list() | tuple() | range():
            return f"[{', '.join(map(toml_value, value))}]"
    assert is_dataclass(value) and not isinstance(value, type)
    return toml_value(asdict(value))


def _escaped(character: str) -> str:
    if "\ud800" <= character <= "\udfff":
        raise InputError("a file's name is not UTF-8, so TOML cannot hold it")
    if character in '"\\':
        return f"\\{character}"
    return character if character.isprintable() else f"\\U{ord(character):08X}"
