"""Estimates each link's capacity, and a download's speed, under each setting that ``calibrate`` tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_agent.node.calibration.trials import Setting
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report, Setup
from ranwatt_common.radio.capacity import Array, LinkCapacity, capacities, columns_of
from ranwatt_common.radio.carrier import LINKS
from ranwatt_common.radio.speed import download_speed_bps

_FULL_SHARE: Final = 0.9
"""A link loaded below this share of its capacity does not show the highest MCS that it could reach."""
_SAME_SHARE: Final = 0.995


@dataclass(frozen=True, slots=True)
class LinkEstimate:
    """The estimated capacity and download speed of one link under one setting, at the baseline's load."""

    capacity_bps: float
    speed_bps: float
    speed_share: float
    """The mean UE's speed, as a share of its speed at the baseline."""
    weakest_speed_share: float
    may_be_more: bool
    """Whether the capacity is only a lower bound, because it rests on the CQI of a lightly loaded link."""


class SpeedEstimator:
    """Estimates users' download speed under a setting, which can fall while the throughput stays the same.

    Every setting is judged at the baseline's load, or at as much of that load as TCP would let through.

    :param reports: all periods of the calibration, in order.
    """

    def __init__(self, setup: Setup, reports: Sequence[Report], baseline: Setting) -> None:
        self._columns, more = columns_of(reports)
        self._rows = {report.sequence: row for row, report in enumerate(reports)}
        self._capacities = {link: capacities(setup, link, self._columns, more) for link in LINKS}
        self._baseline = baseline

    def links(self, setting: Setting) -> dict[str, LinkEstimate]:
        """Return the setting's estimate for each link (``dl``, ``ul``) whose UEs reported a CQI."""
        return {link: found for link in LINKS if (found := self._link(link, setting))}

    def _link(self, link: str, setting: Setting) -> LinkEstimate | None:
        as_set, uncontrolled = self._capacities[link]
        usual_bps = self._rates_bps(as_set, self._baseline)
        # Comparing each period with itself uncontrolled takes out fading. What a user's own knob does to
        # the CQI is not modelled, so such a setting is compared with the baseline's periods.
        levels = setting.action.more.items()
        own_knob = any(level != self._baseline.action[knob] for knob, level in levels if knob not in CLOCKS)
        reference_bps = usual_bps if own_knob else self._rates_bps(uncontrolled, setting)
        own_bps = usual_bps * self._rates_bps(as_set, setting) / reference_bps
        load_bps = self._mean(self._columns[f"{link}_throughput_bps"], self._baseline)
        if not (own_bps[0] > 0 and load_bps >= 0):
            return None
        speed_bps, usual_speed_bps = (
            download_speed_bps(rates[0], min(load_bps, rates[0])) * rates / rates[0]
            for rates in (own_bps, usual_bps)
        )
        _, mean_share, weakest_share = speed_bps / usual_speed_bps
        return LinkEstimate(
            float(own_bps[0]),
            float(speed_bps[1]),
            float(mean_share),
            float(mean_share if np.isnan(weakest_share) else weakest_share),
            may_be_more=bool(
                setting.action.tx_power_db < self._baseline.action.tx_power_db
                and load_bps < _FULL_SHARE * own_bps[0]
                and own_bps[0] < _SAME_SHARE * usual_bps[0]
            ),
        )

    def _rates_bps(self, capacity: LinkCapacity, setting: Setting) -> Array:
        """Return a setting's mean capacity: of the link, of the mean UE alone, and of the weakest alone."""
        rates_bps = capacity.link_bps, capacity.mean_bps, capacity.weakest_bps
        return np.array([self._mean(each, setting) or np.nan for each in rates_bps])

    def _mean(self, values: Array, setting: Setting) -> float:
        own = values[[self._rows[report.sequence] for report in setting.reports]]
        return np.nan if np.isnan(own).all() else float(np.nanmean(own))
