"""Forecasts one link's SNR and CQI under any action."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Final

import numpy as np
from scipy.linalg import block_diag

from ranwatt_common.guard.departures import weakest_cqi
from ranwatt_common.messages import MAX_CQI, Link
from ranwatt_common.radio.carrier import Carrier
from ranwatt_xapp.policy.gp import Inputs
from ranwatt_xapp.policy.gp.online import robust_weight
from ranwatt_xapp.policy.models.smoothing import AdaptiveSmoother
from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS, Array

_CLIPPED_CQI: Final = MAX_CQI - 0.9  # A mean above CQI 14 includes reports of 15, which bound the SNR only.
_SPARE_DB: Final = 3.0
"""A UE whose CQI has long been clipped is expected to have this much more SNR than its top rate needs."""
_LONG_CLIPPED_PERIODS: Final = 50
"""If that expectation is wrong, it costs one period's speed, and is not tried again for this many."""

LEAST_SNR_DB: Final = 0.0
"""A UE is in reach from this SNR, which is 4 dB above where srsRAN's lowest downlink MCS starts to fail."""
IDLE_UE_RETURN_S: Final = 60
"""A UE that went idle less than this long ago is expected back, so its speed and its reach still count."""
FADE_PERIODS: Final = 8
"""A fade lasts about this many periods, so the uncertainty of an SNR reading stops growing at this age."""
SLOPE_STD: Final = 0.25
"""The prior std of the SNR's slope against TX power, around 1 dB per dB. Interference lowers it."""
ROUNDING_DB: Final = 0.4
"""The error in an SNR that is read from a CQI, because a UE on a steady channel reports one whole CQI."""
EXTRA_KNOB_DB: Final = 4.0
"""The prior standard deviation of what a level of a user's own knob adds to the SNR."""


class KnobGains:
    """Learns the dB that each level of some knobs adds to the SNR, by a Kalman filter on their changes."""

    def __init__(self, levels: Mapping[str, tuple[float, ...]]) -> None:
        self._levels = {knob: np.array(each, float) for knob, each in levels.items()}
        ends = np.cumsum([0, *map(len, levels.values())]).tolist()
        self._rows = dict(zip(levels, map(slice, ends, ends[1:]), strict=True))
        self._gains_db, blocks = np.zeros(ends[-1]), []
        for knob, each in self._levels.items():
            if knob == "tx_power_db":
                self._gains_db[self._rows[knob]] = each
                blocks.append(SLOPE_STD**2 * np.outer(each, each) + ROUNDING_DB**2 * np.eye(len(each)))
            else:
                blocks.append(EXTRA_KNOB_DB**2 * np.eye(len(each)))
        self._prior = self._covariance = block_diag(*blocks)
        self.knobs = tuple(levels)
        declared = ((knob, level) for knob, each in levels.items() for level in each)
        self._row_of = {knob_and_level: row for row, knob_and_level in enumerate(declared)}

    def __call__(self, levels: Inputs) -> Array | float:
        return sum(np.interp(levels[k], v, self._gains_db[self._rows[k]]) for k, v in self._levels.items())

    def at(self, levels: Mapping[str, float]) -> float:
        """Return the gain in dB at one action's levels. A declared level needs no interpolation."""
        rows = [self._row_of.get((knob, levels[knob]), -1) for knob in self.knobs]
        return float(self(levels) if -1 in rows else sum(map(self._gains_db.item, rows)))

    def learn(
        self, before: Mapping[str, float], now: Mapping[str, float], error_db: float, std_db: float
    ) -> None:
        """Learn from the SNR's forecast error just after a change. ``std_db`` is the usual error."""
        moved = np.zeros(len(self._gains_db))
        for knob, levels in self._levels.items():
            for sign, level in ((1, now[knob]), (-1, before[knob])):
                moved[self._rows[knob].start + np.abs(levels - level).argmin()] += sign
        # The gains change slowly with the channel, so some of the prior's uncertainty returns at each move.
        covariance = self._covariance + (self._prior - self._covariance) / 100
        pull = covariance @ moved
        # However steady the channel has been, either of the two readings may have slipped to the next CQI.
        variance = float(moved @ pull) + std_db**2 + 2 * ROUNDING_DB**2
        # A large error may be a UE that came or went. It counts for less, but it may also recur.
        variance /= min(robust_weight(error_db / math.sqrt(variance)), 1)
        self._gains_db += pull * error_db / variance
        self._covariance = covariance - pull[:, None] * pull / variance


class ChannelModel:
    """Models a link's UEs as two groups, the weakest UEs and the rest, with one SNR for each group.

    A group's SNR in dB is a smoothed estimate of its channel, plus what TX power and other knobs add.

    One mean CQI would not do: CQI stops at 15, and the weakest UE takes most of the airtime.
    """

    def __init__(self, carrier: Carrier, gains: KnobGains) -> None:
        self._carrier, self.gains = carrier, gains
        self._levels_db = AdaptiveSmoother(prior_std=1.0), AdaptiveSmoother(prior_std=1.0)
        # LTE reaches its top rate well below the top CQI. NR does not, so there every CQI under 15 matters.
        top_rate_cqi = int(np.argmax(carrier.downlink.mcs_by_cqi))
        self._clipped_cqi = max(_CLIPPED_CQI, top_rate_cqi - 0.1)
        shown_db = float(np.ptp(carrier.snr_for_cqi([top_rate_cqi, MAX_CQI])))
        self._unseen_db, self._unclipped_at = max(_SPARE_DB - shown_db, 0.0), [-math.inf, -math.inf]
        self._measured_at: Mapping[str, float] | None = None
        self._period = self._heard_at = self._ue_count = 0
        self._left: deque[tuple[int, float]] = deque(maxlen=32)
        """Recent departures of UEs: the period, and the weakest UEs' SNR then, in dB less the knobs' gains.

        A departure is dropped once a later one has an SNR as low or lower, so the lowest SNR comes first.
        """
        self.weak_share = 1 / 2
        """The share of the UEs that are modelled at the weakest UE's SNR. The rest share one higher SNR."""

    @property
    def known(self) -> bool:
        """Whether the link has ever reported a CQI."""
        return self._levels_db[0].mean is not None

    def weakest_db(self, within_periods: float = 0) -> float:
        """Return the lowest SNR, less the knobs' gains, of the UEs now or in the last ``within_periods``."""
        now_db = math.inf if self._levels_db[0].mean is None else self._levels_db[0].mean
        if not within_periods:
            return now_db
        left_db = (level_db for period, level_db in self._left if self._period - period < within_periods)
        return min(now_db, next(left_db, math.inf))

    @property
    def std_db(self) -> float:
        """The standard deviation of the next period's SNR, which grows while no UE reports its CQI."""
        return self._levels_db[0].std * math.sqrt(min(1 + self._period - self._heard_at, FADE_PERIODS))

    def observe(self, link: Link, ue_count: int | None, levels: Mapping[str, float]) -> list[float]:
        """Learn from one period, and return that period's CQI of the weakest UEs and of the other UEs."""
        self._period += 1
        weakest_db, fewer = self.weakest_db(), (ue_count or 0) < self._ue_count
        self._ue_count = ue_count or 0
        cqis = self._track(link, ue_count, levels)
        # A node that does not count its UEs shows that the weakest has left by a jump in the level.
        if (
            fewer or self.weakest_db() > weakest_db + OUTLIER_SIGMAS * (self.std_db + 1)
        ) and weakest_db > LEAST_SNR_DB:
            while self._left and self._left[-1][1] >= weakest_db:
                self._left.pop()
            self._left.append((self._period, weakest_db))
        return cqis

    def _track(self, link: Link, ue_count: int | None, levels: Mapping[str, float]) -> list[float]:
        if link.cqi_mean is None:
            self._measured_at = None
            return list(self.cqis(levels).tolist())
        cqis, weak, before = self._split(link, ue_count), self._levels_db[0], self._measured_at
        self._heard_at = self._period
        snrs_db = self._carrier.snr_for_cqi(cqis).tolist()
        self._measured_at = levels if 0 < cqis[0] < self._clipped_cqi else None
        if before and self._measured_at and any(before[knob] != levels[knob] for knob in self.gains.knobs):
            snr_before_db = (weak.mean or 0.0) + self.gains.at(before)
            error_db = snrs_db[0] - (weak.mean or 0.0) - self.gains.at(levels)
            self.gains.learn(before, levels, error_db, weak.std)
            weak.reset(snr_before_db - self.gains.at(before))
        gain_db = self.gains.at(levels)
        for group, (smoother, cqi, snr_db) in enumerate(zip(self._levels_db, cqis, snrs_db, strict=True)):
            if cqi < self._clipped_cqi:
                smoother.update(snr_db - gain_db)
                self._unclipped_at[group] = self._period
                continue
            long_clipped = self._period - self._unclipped_at[group] > _LONG_CLIPPED_PERIODS
            least_db = snr_db - gain_db + long_clipped * self._unseen_db  # The SNR is this or more.
            if smoother.mean is None or smoother.mean < least_db:
                smoother.reset(least_db)
        return cqis

    def cqis(self, levels: Inputs, offset_db: Array | float = 0.0) -> Array:
        """Forecast the CQIs of the weakest UEs (row 0) and the other UEs (row 1) under the knobs' ``levels``.

        ``offset_db`` is added to the SNR. A link that has never reported a CQI is forecast at CQI 15.
        """
        levels_db = [math.inf if each.mean is None else each.mean for each in self._levels_db]
        return self._carrier.cqi_for_snr(np.add.outer(levels_db, offset_db + self.gains(levels)))

    def _split(self, link: Link, ue_count: int | None) -> list[float]:
        """Return two CQIs that have the reported mean, variance and minimum. For two UEs they are exact."""
        mean, variance = link.cqi_mean or 0.0, link.cqi_variance or 0.0
        weak = weakest_cqi(link, ue_count) or 0.0
        if mean - weak < 0.01:
            return [mean, mean]
        strong = min(mean + variance / (mean - weak), MAX_CQI)
        self.weak_share = (strong - mean) / (strong - weak)
        return [weak, strong]
