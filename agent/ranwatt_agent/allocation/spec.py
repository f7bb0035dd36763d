"""What a workload is given."""

import math
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from ranwatt_agent.counters.machine import format_cpus, parse_cpus
from ranwatt_common.errors import InputError


def _as_cpu_list(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


CpuList = Annotated[
    str, BeforeValidator(_as_cpu_list), AfterValidator(lambda text: format_cpus(parse_cpus(text)))
]
Positive = Annotated[int, Field(strict=True, ge=1, le=10_000_000)]


def explain(error: ValidationError) -> str:
    """Return pydantic's complaints on one line, each after the key that it is about."""
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg'].removeprefix('Value error, ')}".removeprefix(": ")
        for item in error.errors()
    )


class Allocation(BaseModel):
    """CPUs, cache and memory bandwidth. What is left out is shared with the rest of the host."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    cpus: CpuList | None = None
    cache_ways: Positive | None = None
    """Ways of the last-level cache, taken away from everything else (CAT)."""
    mba_percent: Annotated[Positive, Field(le=100)] | None = None
    """Intel MBA's throttle, for each core."""
    mba_mibps: Positive | None = None
    """MBA on AMD, or on Intel when resctrl is mounted with ``mba_MBps``, for each cache domain."""
    memguard_mibps: Positive | None = None
    """MemGuard's budget, for each CPU."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len([limit for limit in (self.mba_percent, self.mba_mibps, self.memguard_mibps) if limit]) > 1:
            raise ValueError("give one of mba_percent, mba_mibps and memguard_mibps")
        if self.cpus is None and (self.uses_resctrl or self.memguard_mibps):
            raise ValueError("cache and bandwidth belong to CPUs, so pin the workload: give cpus")
        return self

    @classmethod
    def of(cls, **values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @property
    def cpu_set(self) -> frozenset[int]:
        return parse_cpus(self.cpus) if self.cpus else frozenset()

    @property
    def uses_resctrl(self) -> bool:
        return bool(self.cache_ways or self.mba_percent or self.mba_mibps)

    @property
    def size(self) -> tuple[float, ...]:
        """Orders allocations: by cache, then by bandwidth, then by CPUs. Unlimited comes last."""
        rate_mibps = self.memguard_mibps or self.mba_mibps
        return tuple(
            part or math.inf for part in (self.cache_ways, rate_mibps, self.mba_percent, len(self.cpu_set))
        )

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self if value is not None) or "unpartitioned"
