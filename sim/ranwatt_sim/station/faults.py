"""Faults to inject into a simulated cell's reports, meter and UEs."""

import math
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from ranwatt_common.messages import Report

_VALUES: Final = (
    "power_w",
    *(
        f"{link}.{name}"
        for link in ("downlink", "uplink")
        for name in ("cqi_mean", "cqi_variance", "arrivals_bps", "throughput_bps")
    ),
)


@dataclass(frozen=True, slots=True)
class FaultModel:
    """What a simulated node, stack and meter get wrong or leave out. The defaults inject no fault."""

    minimal_reports: bool = False
    """Report only each link's CQI mean and variance, arrivals and throughput, and no count of UEs."""
    stock_srsenb: bool = False
    """Report only what the node of an unmodified srsenb can: no airtime, and only admitted arrivals."""
    admitted_only: bool = False
    """Count as arrivals only what the queue had room for."""
    no_queue: bool = False
    """Drop the streamed traffic that a period does not serve, instead of queueing it. Files still wait."""
    ignored_knobs: tuple[str, ...] = ()
    """Knobs that the cell declares with all their levels, and acknowledges, but never moves."""
    corrupted_share: float = 0.0
    """The share of reports in which one value is missing or impossible."""
    late_share: float = 0.0
    """The share of periods in which the meter repeats its reading of the period before."""
    meter_refresh_periods: int = 1
    """The meter updates its reading only once in this many periods, as a scraped meter does."""
    meter_step_w: float = 0.0
    """The meter rounds its readings to multiples of this many watts. 0 turns rounding off."""
    meter_frozen_from: int | None = None
    """From this period on, counted from 0, the meter repeats one reading for good."""
    idle_every_periods: int = 0
    """Once in this many periods, ``idle_ues`` UEs go idle for ``idle_periods``. 0 means never."""
    idle_periods: int = 5
    idle_ues: int = 1
    reports_ues_lost: bool = False
    """Report ``ues_lost``, as a node that reads the stack's events does."""


def corrupt(report: Report, rng: np.random.Generator) -> Report:
    """Return the report with one value missing or far off. One time in three, that value is the power."""
    path = _VALUES[0] if rng.random() < 1 / 3 else _VALUES[rng.integers(1, len(_VALUES))]
    owner, _, name = path.rpartition(".")
    record: Any = getattr(report, owner) if owner else report
    true = getattr(record, name) or 1.0
    outliers = (math.nan, math.inf, -true, 1e12, 1000 * true, 100 * true)
    corrupted = replace(
        record, **{name: None if rng.random() < 0.5 else outliers[rng.integers(len(outliers))]}
    )
    return replace(report, **{owner: corrupted}) if owner else corrupted
