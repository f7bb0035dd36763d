"""One cell's metrics over one of the base station's reporting intervals, in a form common to all stacks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from ranwatt_common.messages import Processing


@dataclass(frozen=True, slots=True)
class UeMetrics:
    """One UE's downlink or uplink metrics. A value that the base station did not measure is ``None``."""

    cqi: float | None
    mcs: float | None
    throughput_bps: float | None
    backlog_bits: float | None
    bler: float | None = None
    """The block error rate: the share of the UE's transmissions that failed, from 0 to 1."""
    transmissions: float | None = None
    own_cqi: float | None = None
    """The CQI on the UE's own layers, where ``cqi`` is the one that gives its rate on all the carrier's."""


class Release(Enum):
    """How a UE's connection ended, according to the base station's own events."""

    NORMAL = auto()
    """The UE was released for inactivity, a detach or a handover."""
    FAILURE = auto()
    UNEXPLAINED = auto()


@dataclass(frozen=True, slots=True)
class PowerSample:
    """The mean power between two times, as a gNB itself reads it from RAPL."""

    start_unix_s: float
    end_unix_s: float
    power_w: float


@dataclass(frozen=True, slots=True)
class Snapshot:
    end_unix_s: float
    duration_s: float | None
    """The length of this reporting interval, or ``None`` for the first interval and after a gap."""
    downlink: dict[int, UeMetrics]
    """Each UE's downlink metrics by its RNTI, which is also the key of ``uplink`` and ``releases``."""
    uplink: dict[int, UeMetrics]
    dl_counted_bps: float | None = None
    """The bit rate entering the downlink's queues, if the base station has a byte counter for it."""
    dl_drops_counted: bool = False
    dl_lost_nothing: bool = False
    """Whether the base station's counters show that its downlink queues dropped no packet."""
    dl_delays: tuple[tuple[float, float], ...] = ()
    """For each downlink bearer that timed its packets: their mean delay in seconds, and their bytes."""
    airtimes: tuple[float | None, float | None] = (None, None)
    """The airtime that the downlink and the uplink used, if the base station counts its PRBs."""
    powers: tuple[PowerSample, ...] = ()
    """The gNB's power readings that arrived in this interval. Their windows need not align with it."""
    unlisted_ues: int = 0
    """The number of the cell's connected UEs that the base station has left out of these metrics."""
    releases: Mapping[int, Release] = field(default_factory=dict)
    processing: Processing = field(default_factory=Processing)
