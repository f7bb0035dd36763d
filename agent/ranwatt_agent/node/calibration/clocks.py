"""What a calibration says of the clocks: how far down it may look, and the lowest that is safe."""

from collections.abc import Iterable
from statistics import median
from typing import Final

from ranwatt_common.guard.slack import SHORT_OF_SLACK
from ranwatt_common.messages import Report

TRIED_LEVELS: Final = 12
SAFE_SHARE: Final = 0.8
"""Minutes show less of the tail than a day does, so a constant clock must leave a fifth of the time."""


def peaks(reports: Iterable[Report]) -> list[float]:
    return [report.processing.peak_share for report in reports if report.processing.peak_share is not None]


def may_try(level_mhz: float, seen: dict[float, list[float]]) -> bool:
    """A slot slows at most as the clock does: t(f) ≤ t(f₀) · f₀/f for f ≤ f₀.

    :param seen: the periods' peaks at each level so far.
    """
    return any(
        median(shares) * mhz / level_mhz <= SHORT_OF_SLACK
        for mhz, shares in seen.items()
        if shares and mhz >= level_mhz
    )


def lowest_safe(seen: dict[float, list[float]]) -> float | None:
    """Return the lowest level at which every period timed had slack to spare.

    No slot is faster at a lower clock, so a lone slow period at a higher level was a stall of the host. A
    higher level that is short of slack in its median period rules out the levels below it.
    """
    lowest = None
    for mhz in sorted(seen, reverse=True):
        if median(seen[mhz]) > SAFE_SHARE:
            break
        if max(seen[mhz]) <= SAFE_SHARE:
            lowest = mhz
    return lowest
