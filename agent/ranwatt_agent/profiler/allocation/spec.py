"""An allocation: the CPUs, cache ways, memory bandwidth and clock that a program is given."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from ranwatt_agent.linux.machine import format_cpus, parse_cpus
from ranwatt_common.config_file import SettingsTable, validate


def _as_cpu_list(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


CpuList = Annotated[
    str, BeforeValidator(_as_cpu_list), AfterValidator(lambda text: format_cpus(parse_cpus(text)))
]
Positive = Annotated[int, Field(strict=True, ge=1, le=10_000_000)]

_DESCRIBED = "described"  # The validation context of `Allocation.described`.


class Allocation(SettingsTable):
    """A program's CPUs, cache, bandwidth and clock. A resource that is None is shared with the host."""

    cpus: CpuList | None = None
    cache_ways: Positive | None = None
    """Ways of the last-level cache, taken away from everything else (CAT)."""
    mba_percent: Annotated[Positive, Field(le=100)] | None = None
    """Intel MBA's throttle, for each core."""
    mba_mibps: Positive | None = None
    """MBA's limit in MiB/s for each cache domain: on AMD, or with resctrl's mount option ``mba_MBps``."""
    memguard_mibps: Positive | None = None
    """MemGuard's memory bandwidth budget in MiB/s, for each CPU."""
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
        """Build an allocation from a profile's label. It may lack ``cpus``, but then cannot be applied."""
        return validate(cls, values, "", _DESCRIBED)

    @property
    def cpu_set(self) -> frozenset[int]:
        return parse_cpus(self.cpus) if self.cpus else frozenset()

    @property
    def amounts(self) -> dict[str, int]:
        """The amount of each limited resource, by its key."""
        return {key: value for key, value in self if isinstance(value, int)}

    @property
    def uses_resctrl(self) -> bool:
        return bool(self.cache_ways or self.mba_percent or self.mba_mibps)

    @property
    def limited(self) -> bool:
        """Whether the allocation limits cache, bandwidth or clock, and does not only pin to CPUs."""
        return self.uses_resctrl or bool(self.memguard_mibps or self.cpu_mhz)

    @property
    def size(self) -> tuple[float, ...]:
        """A sort key: cache first, then bandwidth, clock and number of CPUs. Unlimited sorts last."""
        rate_mibps = self.memguard_mibps or self.mba_mibps
        return tuple(
            part or math.inf
            for part in (self.cache_ways, rate_mibps, self.mba_percent, self.cpu_mhz, len(self.cpu_set))
        )

    def __str__(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self if value is not None) or "unpartitioned"
