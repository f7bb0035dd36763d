"""Ways in which a node's reports fall short of the truth."""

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
    """What a node and its stack get wrong or leave out. By default, nothing."""

    minimal_reports: bool = False
    """Report only the first four fields of each link, and no count of UEs."""
    stock_srsenb: bool = False
    """Report only what the node of an unmodified srsenb can: no airtime, and only admitted arrivals."""
    admitted_only: bool = False
    """Count as arrivals only what the queue had room for."""
    no_queue: bool = False
    """Drop at once what a period does not serve. Files are never dropped so."""
    ignored_knobs: tuple[str, ...] = ()
    """Declared with the full grid's levels and acknowledged, but left where they were."""
    corrupted_share: float = 0.0
    """The share of reports in which one value is missing or absurd."""
    late_share: float = 0.0
    """The share of periods in which the meter repeats its reading of the period before."""
    meter_refresh_periods: int = 1
    """The meter shows one period's power until so many have passed, as a scraped one does."""
    meter_step_w: float = 0.0
    """What its readings are rounded to."""
    meter_frozen_from: int | None = None
    """The period, from 0, whose reading it keeps for good."""
    idle_every_periods: int = 0
    """How often ``idle_ues`` of the UEs are released, taking their traffic with them."""
    idle_periods: int = 5
    idle_ues: int = 1
    reports_ues_lost: bool = False
    """Report ``ues_lost``, as a node that reads the stack's events does."""


def corrupt(report: Report, rng: np.random.Generator) -> Report:
    """Make one value missing or absurd, with equal chances. One time in three it is the power."""
    path = _VALUES[0] if rng.random() < 1 / 3 else _VALUES[rng.integers(1, len(_VALUES))]
    owner, _, name = path.rpartition(".")
    record: Any = getattr(report, owner) if owner else report
    true = getattr(record, name) or 1.0
    absurd = (math.nan, math.inf, -true, 1e12, 1000 * true, 100 * true)
    corrupted = replace(record, **{name: None if rng.random() < 0.5 else absurd[rng.integers(len(absurd))]})
    return replace(report, **{owner: corrupted}) if owner else corrupted
