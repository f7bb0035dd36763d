"""What a workload is given."""

import math
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    model_validator,
)

from ranwatt_agent.linux.machine import format_cpus, parse_cpus
from ranwatt_common.config_file import validate


def _as_cpu_list(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


CpuList = Annotated[
    str, BeforeValidator(_as_cpu_list), AfterValidator(lambda text: format_cpus(parse_cpus(text)))
]
Positive = Annotated[int, Field(strict=True, ge=1, le=10_000_000)]

_DESCRIBED = "described"  # The validation context of `Allocation.described`.


class Allocation(BaseModel):
    """CPUs, cache, memory bandwidth and clock. What is left out is shared with the rest of the host."""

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
    cpu_mhz: Positive | None = None
    """A cap on the clock of these CPUs, and of any that share it."""

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if len([limit for limit in (self.mba_percent, self.mba_mibps, self.memguard_mibps) if limit]) > 1:
            raise ValueError("give one of mba_percent, mba_mibps and memguard_mibps")
        if self.cpus is None and self.limited and info.context != _DESCRIBED:
            raise ValueError("cache, bandwidth and clock belong to CPUs, so pin the workload: give cpus")
        return self

    @classmethod
    def of(cls, **values: object) -> Self:
        return validate(cls, values, "")

    @classmethod
    def described(cls, **values: object) -> Self:
        """Return one that a table reports. It need not name its CPUs, and cannot be applied without them."""
        return validate(cls, values, "", _DESCRIBED)

    @property
    def cpu_set(self) -> frozenset[int]:
        return parse_cpus(self.cpus) if self.cpus else frozenset()

    @property
    def uses_resctrl(self) -> bool:
        return bool(self.cache_ways or self.mba_percent or self.mba_mibps)

    @property
    def limited(self) -> bool:
        """Whether it does more than pin."""
        return self.uses_resctrl or bool(self.memguard_mibps or self.cpu_mhz)

    @property
    def size(self) -> tuple[float, ...]:
        """Orders allocations: by cache, then by bandwidth, clock and CPUs. Unlimited comes last."""
        rate_mibps = self.memguard_mibps or self.mba_mibps
        return tuple(
            part or math.inf
            for part in (self.cache_ways, rate_mibps, self.mba_percent, self.cpu_mhz, len(self.cpu_set))
        )

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self if value is not None) or "unpartitioned"
