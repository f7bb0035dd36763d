"""Decides from measured slot times which clock levels ``calibrate`` may try, and which of them are safe."""

from collections.abc import Iterable
from statistics import median
from typing import Final

from ranwatt_common.guard.slack import SHORT_OF_SLACK
from ranwatt_common.messages import Report

TRIED_LEVELS: Final = 12
SAFE_SHARE: Final = 0.8
"""A clock level is safe if its slowest slot took at most this share of the deadline in the calibration."""


def peaks(reports: Iterable[Report]) -> list[float]:
    return [report.processing.peak_share for report in reports if report.processing.peak_share is not None]


def may_try(level_mhz: float, seen: dict[float, list[float]]) -> bool:
    """Return whether slot times at a higher clock show that ``level_mhz`` will not make slots late.

    A slot slows at most as the clock does: t(f) ≤ t(f₀) · f₀/f for f ≤ f₀.

    :param seen: for each level in MHz, each period's slowest slot as a share of the deadline.
    """
    return any(
        median(shares) * mhz / level_mhz <= SHORT_OF_SLACK
        for mhz, shares in seen.items()
        if shares and mhz >= level_mhz
    )


def lowest_safe(seen: dict[float, list[float]]) -> float | None:
    """Return the lowest clock in MHz at which every slot took at most ``SAFE_SHARE`` of the deadline.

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
