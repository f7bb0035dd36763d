"""The JSON file that holds a fitted platform."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Final

from pydantic import TypeAdapter, ValidationError

from ranwatt_common.errors import InputError
from ranwatt_sim.datasets.fit import PlatformFit

VERSION: Final = 1
MAX_BYTES: Final = 65_536


def to_json(fit: PlatformFit) -> str:
    """Return a fit as versioned JSON, which :func:`read_fit` reads."""
    return json.dumps({"version": VERSION, **asdict(fit)}, indent=2)


def read_fit(path: Path) -> PlatformFit:
    """Read a fitted platform from the JSON file that ``ranwatt-sim fit`` wrote."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, so it is not from `ranwatt-sim fit`")
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    version = stored.get("version") if isinstance(stored, dict) else None
    if version != VERSION:
        raise InputError(f"{path} has format version {version!r}, and this release reads version {VERSION}")
    try:
        return TypeAdapter(PlatformFit).validate_python(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
