"""Keeps the UEs in radio coverage. A cell that has lost its UEs draws the least power, so this is a rule."""

import math
from collections.abc import Iterator
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.guard.departures import Departures
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Setup
from ranwatt_xapp.policy.models.channel import IDLE_UE_RETURN_S, LEAST_SNR_DB, ChannelModel
from ranwatt_xapp.policy.numerics import OUTLIER_SIGMAS
from ranwatt_xapp.policy.rules.knob_range import KnobRange

MAX_STEP_DOWN_DB: Final = 3.0
"""TX power falls by at most this in a period, so that the CQI shows what a step did before the next."""
LINK_TIMEOUT_S: Final = 3.0
"""A connected UE that is out of reach loses its link in about this time, by the timer T310 of at most 2 s."""
CAMPED_S: Final = 54 * 60
"""An idle UE that is still in the cell signals within this time, by LTE's tracking-area timer T3412."""
IN_REACH: Final = "a lower TX power could lose the weakest UE"


class RadioCoverage:
    """Lets TX power fall step by step, and only while the weakest UE, connected or idle, stays in reach."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._applied = setup.uncontrolled
        self._usual_db = self._applied.tx_power_db
        self._empty = self._all_heard = False
        self._ue_count = 0

    def observe(self, applied: Action, ue_count: int, departures: Departures, *, probed: bool) -> None:
        """Record a period. After a probe in which no UE attached, TX power may fall back in one step."""
        probed, self._ue_count = probed and ue_count <= self._ue_count, ue_count
        self._applied, self._empty, self._all_heard = applied, departures.empty, departures.all_heard
        self._usual_db = min(self._usual_db, applied.tx_power_db) if probed else applied.tx_power_db

    def ranges(self, channel: ChannelModel, *, stepwise: bool, cap_has_room: bool) -> Iterator[KnobRange]:
        """Yield the ranges.

        :param stepwise: whether TX power falls in steps, and not at once as far as it keeps the UEs in reach.
        :param cap_has_room: whether the meter shows room under a power cap, although the downlink is full.
            TX power must then rise by a level if a connected UE has lost its margin.
        """
        setup, now_db, usual_db = self._setup, self._applied.tx_power_db, self._usual_db
        baseline = setup.uncontrolled
        if self._empty:  # No UE is there to show what a user's own knob does to service.
            for knob in (each for each in baseline.more if each not in CLOCKS):
                yield KnobRange(knob, "the cell has no UEs", baseline[knob], baseline[knob], soft=True)
        if not channel.known:
            least_db, reason = baseline.tx_power_db, "no UE has reported its CQI"
        elif not (self._all_heard or self._empty):
            least_db, reason = now_db, "a UE's CQI is unknown"
        else:
            levels_db = setup.actions.tx_power_db
            next_db = max((level for level in levels_db if level < usual_db), default=usual_db)
            least_gain_db = now_db + LEAST_SNR_DB - float(channel.gains(dict(self._applied.items())))
            connected_db, reach_db, idle_db = (
                least_gain_db - channel.weakest_db(1000 * idle_s / setup.period_ms)
                for idle_s in (0, IDLE_UE_RETURN_S, CAMPED_S)
            )
            faded_db = connected_db + OUTLIER_SIGMAS * channel.std_db
            up_db = min((level for level in levels_db if level > now_db and cap_has_room), default=now_db)
            needed_db = max(now_db, min(connected_db, up_db, baseline.tx_power_db))
            yield KnobRange("tx_power_db", IN_REACH, min(reach_db, needed_db), keeps_ue=True)
            step_db = usual_db if self._empty else min(usual_db - MAX_STEP_DOWN_DB, next_db)
            step_db = step_db if stepwise or self._empty else -math.inf
            least_db, reason = max(
                (step_db, "TX power falls step by step, while UEs report their CQI"),
                (max(faded_db, idle_db), IN_REACH),
            )
        yield KnobRange("tx_power_db", reason, min(least_db, baseline.tx_power_db), soft=True)
