"""Estimates a setting's effect on power and throughput, from a randomised complete block design.

Each block tries the baseline and every setting once, in random order. With y_tb the mean of setting t in
block b, and the baseline as t = 0::

    effect_t = mean_b(y_tb − y_0b) ± T_(n − 1, 1 − α / 2m) · sd_b(y_tb − y_0b) / √n

over the n blocks that measured both. Differences within a block take out drift in load and temperature.
Dividing α = 0.05 among the m settings keeps to 5 % the chance that any useless one seems to work.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Final

from scipy.special import stdtrit

from ranwatt_agent.node.calibration.trials import Setting, measured_w
from ranwatt_common.messages import Report

ALPHA: Final = 0.05
MIN_BLOCKS: Final = 3

QUANTITIES: Final[dict[str, Callable[[Report], float | None]]] = {
    "power_w": lambda report: report.power_w,
    "measured_w": measured_w,
    "modelled_w": lambda report: report.modelled_power_w,
    "dl_bps": lambda report: report.downlink.throughput_bps,
    "ul_bps": lambda report: report.uplink.throughput_bps,
}


@dataclass(frozen=True, slots=True)
class Effect:
    """A setting's mean change in a quantity from the baseline, and its confidence interval's half-width."""

    change: float
    margin: float

    @property
    def measurable(self) -> bool:
        return abs(self.change) > self.margin + 1e-9


def estimate(differences: Sequence[float], treatments: int) -> Effect | None:
    blocks = len(differences)
    if blocks < MIN_BLOCKS:
        return None
    quantile = float(stdtrit(blocks - 1, 1 - ALPHA / (2 * treatments)))
    return Effect(fmean(differences), quantile * stdev(differences) / math.sqrt(blocks))


def effects(setting: Setting, baseline: Setting, treatments: int) -> dict[str, Effect]:
    """Return a setting's effect on each of ``QUANTITIES`` that was measured at least ``MIN_BLOCKS`` times.

    :param treatments: how many settings are compared with the baseline.
    """
    found = {}
    for name in QUANTITIES:
        own, usual = block_means(setting, name), block_means(baseline, name)
        if effect := estimate([own[block] - usual[block] for block in own.keys() & usual.keys()], treatments):
            found[name] = effect
    return found


def block_means(setting: Setting, quantity: str) -> dict[int, float]:
    values = {
        block: [value for report in reports if (value := QUANTITIES[quantity](report)) is not None]
        for block, reports in setting.blocks.items()
    }
    return {block: fmean(known) for block, known in values.items() if known}


def mean(setting: Setting, quantity: str) -> float | None:
    means = block_means(setting, quantity)
    return fmean(means.values()) if means else None
