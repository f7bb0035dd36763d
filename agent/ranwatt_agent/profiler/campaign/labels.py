"""How a profile labels each context (an allocation and an input), and records how it was measured.

A campaign's label is ``allocation=NAME,input=NAME``, and the metadata says what each allocation was.
A single profile's label spells its allocation out, as ``cpus=2+4,cache_ways=4``, so tables can be merged.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_common.errors import InputError
from ranwatt_common.text import printable

BASELINE: Final = "baseline"
_KEYS: Final = ("allocation", "input", *Allocation.model_fields)


@dataclass(frozen=True)
class ParsedLabel:
    """The allocation and the input that a context's label names."""

    name: str
    allocation: Allocation
    input: str


@dataclass(frozen=True)
class ProfiledAllocation:
    """An allocation in a profile, with the label of its context on each input, or None where it has none."""

    name: str
    allocation: Allocation
    labels: Mapping[str, str | None]


def profiled_allocations(
    labels: Iterable[str], metadata: Mapping[str, Any], only_input: str | None = None
) -> list[ProfiledAllocation]:
    """Group a profile's contexts by allocation, including the contexts in which every run failed."""
    tried = dict.fromkeys([*labels, *(failure["context"] for failure in metadata.get("failed_runs", ()))])
    parsed = {label: read_label(label, metadata) for label in tried}
    inputs = list(dict.fromkeys(each.input for each in parsed.values()))
    if only_input is not None and only_input not in inputs:
        known = printable(", ".join(inputs)) or "none"
        raise InputError(f"there is no input {only_input!r}; the profile has: {known}")
    found: dict[tuple[str, str], str] = {}
    for label, each in parsed.items():
        if (first := found.setdefault((each.name, each.input), label)) != label:
            raise InputError(f"contexts {first!r} and {label!r} mean the same; give their runs one label")
    judged = inputs if only_input is None else [only_input]
    return [
        ProfiledAllocation(name, allocation, {each: found.get((name, each)) for each in judged})
        for name, allocation in {each.name: each.allocation for each in parsed.values()}.items()
    ]


def campaign_label(allocation: str, input_name: str) -> str:
    return f"allocation={allocation},input={input_name}" if input_name else f"allocation={allocation}"


def spelled_label(allocation: Allocation, input_name: str = "") -> str:
    parts = [f"{key}={str(value).replace(',', '+')}" for key, value in allocation if value is not None]
    return ",".join(parts + [f"input={input_name}"] * bool(input_name))


def read_label(label: str, metadata: Mapping[str, Any]) -> ParsedLabel:
    """Return a context's allocation and input.

    An unknown key is refused, because ignoring it could merge allocations that differ.
    """
    parts = [
        part.partition("=") for part in label.split(",") if part.strip().casefold() not in ("", BASELINE)
    ]
    values = {key.strip().casefold(): value.strip() for key, _, value in parts}
    if len(values) < len(parts) or not all(values.values()) or not values.keys() <= set(_KEYS):
        raise InputError(
            f"context {label!r} does not say what its allocation was. Write it as in "
            f"cpus=2+3,cache_ways=4,input=a, with each key once. The keys are {', '.join(_KEYS)}"
        )
    name, input_name = values.pop("allocation", None), values.pop("input", "")
    if name is None:
        spelled = {
            key: int(text) if text.isdecimal() else text.replace("+", ",") for key, text in values.items()
        }
        allocation = Allocation.described(**spelled)
        return ParsedLabel(spelled_label(allocation) or BASELINE, allocation, input_name)
    if values:
        raise InputError(f"context {label!r} both names its allocation and spells it out; keep one")
    if name not in metadata.get("allocations", {}):
        raise InputError(
            f"nothing says what allocation {name!r} was: fit the model with the campaign's .csv.json "
            "beside its table, and from one campaign only"
        )
    return ParsedLabel(name, Allocation.of(**metadata["allocations"][name]), input_name)
