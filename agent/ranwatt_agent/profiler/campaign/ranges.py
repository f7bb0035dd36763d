"""A campaign file's ``[search]`` table: ranges of allocations to search, and the deadline to meet."""

import itertools
import math
from functools import cached_property
from typing import Annotated, Final, Self

from pydantic import BeforeValidator, Field, model_validator

from ranwatt_agent.profiler.allocation.spec import Allocation, CpuList, Positive
from ranwatt_common.config_file import SettingsTable
from ranwatt_common.errors import InputError

MAX_CANDIDATES: Final = 20_000


def _listed(value: object) -> object:
    """Turn a number, or ``{ from = 2, to = 8, step = 2 }``, into a list."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    first, last, step = value.get("from"), value.get("to"), value.get("step", 1)
    unknown = value.keys() - {"from", "to", "step"}
    if unknown or not (isinstance(first, int) and isinstance(last, int) and isinstance(step, int)):
        raise ValueError("a range is whole numbers, as in { from = 2, to = 8, step = 2 }")
    if step < 1 or not 0 <= last - first < step * MAX_CANDIDATES:
        raise ValueError(f"a range must rise, in at most {MAX_CANDIDATES:,} steps")
    return [*range(first, last, step), last]


Amounts = Annotated[list[Positive], BeforeValidator(_listed), Field(min_length=1)]


class SearchTable(SettingsTable):
    deadline_s: float
    probability: float = 0.99
    confidence: float = 0.95
    max_allocations: int = Field(default=30, ge=1)
    cpus: CpuList
    cache_ways: Amounts | None = None
    mba_percent: Amounts | None = None
    mba_mibps: Amounts | None = None
    memguard_mibps: Amounts | None = None
    cpu_mhz: Amounts | None = None

    @property
    def amounts(self) -> dict[str, list[int]]:
        """The sorted amounts to search, for each resource that the table names."""
        return {
            key: sorted(set(value)) for key, value in self.model_dump().items() if isinstance(value, list)
        }

    @cached_property
    def candidates(self) -> list[Allocation]:
        """Every combination of the searched amounts, as allocations, with the smallest first."""
        amounts = self.amounts
        rows = (dict(zip(amounts, row, strict=True)) for row in itertools.product(*amounts.values()))
        return sorted((Allocation.of(cpus=self.cpus, **row) for row in rows), key=lambda each: each.size)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 2 <= math.prod(map(len, self.amounts.values())) <= MAX_CANDIDATES:
            raise ValueError(f"the ranges must span from 2 to {MAX_CANDIDATES:,} allocations")
        try:
            self.candidates  # noqa: B018
        except InputError as error:
            raise ValueError(str(error)) from None
        return self
