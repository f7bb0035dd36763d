from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from ranwatt_common.config_file import load_toml
from ranwatt_common.errors import InputError


class Fan(BaseModel, extra="forbid"):
    kind: Literal["fan"]
    rpm: int


class Pump(BaseModel, extra="forbid"):
    kind: Literal["pump"]
    fans: list[Fan] = []


class Rack(BaseModel, extra="forbid"):
    coolers: dict[str, Annotated[Fan | Pump, Field(discriminator="kind")]]


def load(tmp_path, data):
    (tmp_path / "rack.toml").write_bytes(data)
    return load_toml(tmp_path / "rack.toml", Rack)


def test_a_file_from_notepad_is_read(tmp_path):
    assert load(tmp_path, b'\xef\xbb\xbf[coolers.a]\r\nkind = "fan"\r\nrpm = 9\r\n').coolers["a"].rpm == 9


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'[coolers.fan]\nkind = "fan"', ": coolers.fan.rpm: required"),
        (b"[coolers.a]", ": coolers.a: kind is required"),
        (
            b'[coolers.a]\nkind = "pump"\nfans = [{ kind = "fan", rpm = 1, rmp = 2 }]',
            ": coolers.a.fans.0.rmp is not a setting (these are: kind, rpm)",
        ),
        ("a = 1".encode("utf-16"), " is not TOML in UTF-8"),
        (b"a = " + b"[" * 5000, " is not TOML in UTF-8"),
        (b"#" * 2**21, " is over 1 MiB"),
    ],
    ids=["missing", "no kind", "unknown", "utf-16", "deep", "huge"],
)
def test_a_mistake_is_named_with_its_file(tmp_path, data, message):
    with pytest.raises(InputError) as raised:
        load(tmp_path, data)
    assert str(raised.value).startswith(f"{tmp_path}/rack.toml{message}")
