"""How a profile names its contexts, and records the conditions behind them.

A campaign's label is ``allocation=NAME,input=NAME``, and the metadata says what each allocation was.
A single profile's label spells its allocation out, as ``cpus=2+4,cache_ways=4``, so tables can be merged.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from ranwatt_agent.allocation.spec import Allocation
from ranwatt_common.errors import InputError

BASELINE: Final = "baseline"


@dataclass(frozen=True)
class Conditions:
    """What a context's label stands for."""

    name: str
    allocation: Allocation
    input: str


def campaign_label(allocation: str, input_name: str) -> str:
    return f"allocation={allocation},input={input_name}" if input_name else f"allocation={allocation}"


def spelled_label(allocation: Allocation) -> str:
    return ",".join(f"{key}={str(value).replace(',', '+')}" for key, value in allocation if value is not None)


def read_label(label: str, metadata: Mapping[str, Any]) -> Conditions:
    """Return a context's allocation. Whatever else its label says is taken for the input."""
    name, spelled, rest = None, dict[str, object](), []
    for part in filter(None, map(str.strip, label.split(","))):
        key, _, value = (word.strip() for word in part.partition("="))
        if key == "allocation":
            name = value
        elif key in Allocation.model_fields:
            spelled[key] = int(value) if value.isdecimal() else value.replace("+", ",")
        else:
            rest.append(value if key == "input" else part)
    if name is None:
        allocation = Allocation.of(**spelled)
        return Conditions(spelled_label(allocation) or BASELINE, allocation, ",".join(rest))
    if name not in metadata.get("allocations", {}):
        raise InputError(
            f"nothing says what allocation {name!r} was: fit the model with the campaign's .csv.json "
            "beside its table, and from one campaign only"
        )
    return Conditions(name, Allocation.of(**metadata["allocations"][name]), ",".join(rest))
