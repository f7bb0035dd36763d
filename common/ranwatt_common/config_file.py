"""Reads a user's TOML file into a pydantic model, and names each mistake by its key."""

import inspect
import tomllib
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Final, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo

from ranwatt_common.addresses import split_address
from ranwatt_common.errors import InputError

MAX_FILE_BYTES: Final = 1 << 20
_UNKNOWN_KEY: Final = ("extra_forbidden", "unexpected_keyword_argument")
_PLAINER: Final = {"missing": "required", "union_tag_not_found": "kind is required"}

Model = TypeVar("Model", bound=BaseModel)


def _checked_address(text: str) -> str:
    split_address(text)
    return text


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


Address = Annotated[str, AfterValidator(_checked_address)]
File = Annotated[Path, AfterValidator(_beside_config)]
"""A path in a settings file. If it is relative, it starts from the ``folder`` in the validation's context."""
Percent = Annotated[int, Field(ge=0, le=100, strict=True)]


class SettingsTable(BaseModel):
    """A table of a settings file. It refuses unknown keys and numbers that are not finite, and is frozen."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def load_toml(path: Path, model: type[Model]) -> Model:
    """Read a TOML file into ``model``. An :class:`InputError` names the file, and each bad line or key."""
    return validate(model, read_toml(path), f"{path}: ")


def read_toml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, which is too large for a config file")
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None


def validate(model: type[Model], values: object, where: str, context: object = None) -> Model:
    """Check ``values`` against ``model``. An :class:`InputError` names each bad key after ``where``."""
    try:
        return model.model_validate(values, context=context)
    except ValidationError as error:
        raise InputError(where + "; ".join(_explain(model, each) for each in error.errors())) from None


def _explain(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    keys: list[str] = []
    known: dict[str, Any] = {}
    options: list[Any] = [model]
    for part in problem["loc"]:
        if len(options) > 1:  # Pydantic puts a table's ``kind`` into the path.
            options = [one for one in options if part in get_args(_settings(one).get("kind"))]
        elif part != "[key]":
            keys.append(str(part))
            holder = options[0] if options else None
            known = _settings(holder)
            items = [item for item in get_args(holder) if item is not ...]
            options = _options(known.get(part) if known or not items else items[-1])
    if problem["type"] in _UNKNOWN_KEY:
        return f"{'.'.join(keys)} is not a setting (these are: {', '.join(known)})"
    message = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return ": ".join(filter(None, (".".join(keys), message)))


def _settings(table: Any) -> dict[str, Any]:
    """Return the type of each key of a settings model or dataclass, and no keys for any other type."""
    if not (is_dataclass(table) or hasattr(table, "model_fields")):
        return {}
    return {name: each.annotation for name, each in inspect.signature(table).parameters.items()}


def _options(hint: Any) -> list[Any]:
    """Return the types that a type hint allows, with unions flattened and ``None`` left out."""
    if get_origin(hint) is Annotated:
        return _options(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        return [option for each in get_args(hint) if each is not NoneType for option in _options(each)]
    return [hint]
