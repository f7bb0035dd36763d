"""Estimates how fast the downloads of a site's users ran, and how fast they would have without control."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ranwatt_common.radio.speed import (
    LOAD_PERIODS,
    NO_CELL,
    download_speed_bps,
    served_load_bps,
    site_speed_share,
)
from ranwatt_xapp.accounting.handover import Handover
from ranwatt_xapp.accounting.history import LINKS
from ranwatt_xapp.accounting.meter_windows import Indices, Mask
from ranwatt_xapp.policy.numerics import Array


@dataclass(frozen=True, slots=True)
class SpeedKept:
    """An estimate of the mean download's speed on a link, as a share of its speed without control."""

    mean_share: float
    weakest_share: float | None
    """The speed of each cell's weakest UE, as a share of what that UE would get without control."""
    traffic_bits: float
    """The traffic behind the estimate, which is its weight in a mean over sites."""


@dataclass(frozen=True, slots=True)
class SpeedEstimates:
    """The estimated speed of a download on a site's link, by the period that it begins in. NaN is unknown."""

    load_bps: Array
    """The smoothed offered load. Downloads begin in proportion to it, so it weights each period in a mean."""
    mean_bps: Array
    uncontrolled_mean_bps: Array
    weakest_bps: Array
    uncontrolled_weakest_bps: Array

    @classmethod
    def of(cls, handover: Handover, link: str, serving: Indices) -> Self:
        """Estimate a link's download speeds as they were, and with every cell awake and uncontrolled.

        Downloads share a cell's airtime equally, so each gets the same share of its own UE's rate. In each
        period, the ratio of the two speeds is the :func:`site_speed_share`.

        :param serving: as for :meth:`Handover.own_bps`.
        """
        own_bps = np.apply_along_axis(_moving_mean, 0, handover.own_bps(link, serving))
        own_bps[serving == NO_CELL] = 0.0
        served_bps = served_load_bps(own_bps, serving)
        speeds_bps, usual_bps = np.empty((2, 2, *serving.shape))
        for index, each in enumerate(handover.site.members):
            actual, usual = handover.rates_bps(each, link)
            speeds_bps[..., index] = _speeds_bps(served_bps[:, index], *actual)
            usual_bps[..., index] = _speeds_bps(own_bps[:, index], *usual)

        load_bps = own_bps.sum(1)
        uncontrolled_bps = np.where(own_bps == 0, 0.0, own_bps * usual_bps).sum(-1) / np.maximum(
            load_bps, 1.0
        )
        kept_bps = site_speed_share(own_bps, speeds_bps, usual_bps, serving) * uncontrolled_bps
        return cls(load_bps, kept_bps[0], uncontrolled_bps[0], kept_bps[1], uncontrolled_bps[1])

    def kept(self, duration_s: Array, periods: Mask) -> SpeedKept | None:
        """Return users' speed in some periods, or ``None`` if those had no traffic or no CQI."""
        bits = np.where(periods, self.load_bps * duration_s, 0.0)

        def share(speed_bps: Array, uncontrolled_bps: Array) -> float | None:
            known = ~np.isnan(bits + speed_bps + uncontrolled_bps)
            whole = float(bits[known] @ uncontrolled_bps[known])
            return float(bits[known] @ speed_bps[known]) / whole if whole else None

        if (mean := share(self.mean_bps, self.uncontrolled_mean_bps)) is None:
            return None
        return SpeedKept(mean, share(self.weakest_bps, self.uncontrolled_weakest_bps), float(np.nansum(bits)))


def link_speeds(handover: Handover, serving: Indices | None = None) -> dict[str, SpeedEstimates]:
    """Return :meth:`SpeedEstimates.of` by link. By default, the users of every cell are told apart."""
    serving = handover.serving if serving is None else serving
    return {link: SpeedEstimates.of(handover, link, serving) for link in LINKS}


def _speeds_bps(load_bps: Array, link_bps: Array, mean_bps: Array, weakest_bps: Array) -> Array:
    """Return the speed of the mean UE's download and of the weakest UE's, on a link with these rates."""
    share = download_speed_bps(link_bps, load_bps) / np.maximum(link_bps, 1.0)
    return np.array([share * mean_bps, share * weakest_bps])


def _moving_mean(values: Array) -> Array:
    """Return the mean of the known values among the :data:`LOAD_PERIODS` around each."""
    total, count = (
        np.convolve(series, np.ones(LOAD_PERIODS))[LOAD_PERIODS // 2 :][: len(values)]
        for series in (np.nan_to_num(values), ~np.isnan(values))
    )
    return np.asarray(total / np.where(count, count, np.nan))
