"""What a stack says about one cell over one of its own periods."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from ranwatt_common.messages import Processing


@dataclass(frozen=True, slots=True)
class UeMetrics:
    """One UE in one direction. ``None`` stands wherever the stack wrote a placeholder."""

    cqi: float | None
    mcs: float | None
    throughput_bps: float | None
    backlog_bits: float | None
    bler: float | None = None
    """The share of its transmissions that failed."""
    transmissions: float | None = None


class Release(Enum):
    """What a stack's own events say about the end of a UE's connection."""

    NORMAL = auto()
    """Inactivity, a detach or a handover."""
    FAILURE = auto()
    UNEXPLAINED = auto()


@dataclass(frozen=True, slots=True)
class PowerSample:
    """The stack's own figure for the mean power between two times."""

    start_unix_s: float
    end_unix_s: float
    power_w: float


@dataclass(frozen=True, slots=True)
class Snapshot:
    end_unix_s: float
    duration_s: float | None
    """``None`` for the first, and after a gap."""
    downlink: dict[int, UeMetrics]
    """By RNTI, as are ``uplink`` and ``releases``."""
    uplink: dict[int, UeMetrics]
    dl_counted_bps: float | None = None
    """What a counter saw entering the downlink's queues."""
    dl_drops_counted: bool = False
    dl_delays: tuple[tuple[float, float], ...] = ()
    """For each bearer that timed its packets: their mean delay in seconds, and their bytes."""
    powers: tuple[PowerSample, ...] = ()
    """Those that came during the period. They run on a clock of their own."""
    releases: Mapping[int, Release] = field(default_factory=dict)
    processing: Processing = field(default_factory=Processing)
