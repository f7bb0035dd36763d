"""Searches for the setting that the default goal would choose: the least power that keeps users' speed."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_agent.node.calibration.clocks import lowest_safe
from ranwatt_agent.node.calibration.effects import mean
from ranwatt_agent.node.calibration.speeds import SpeedEstimator
from ranwatt_agent.node.calibration.treatment import Treatment
from ranwatt_agent.node.calibration.trials import Setting, TrialRunner
from ranwatt_common.actions import Action
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Setup
from ranwatt_common.radio.carrier import LINKS

log = logging.getLogger(__name__)

SPEED_SHARE: Final = 0.9
"""The default goal keeps this share of the mean UE's speed. The weakest UE may lose twice as much."""
TX_POWER_LOWERED_SHARE: Final = 0.975
"""The share of time for which the default goal lowers TX power. Otherwise it lets distant UEs attach."""
_ALWAYS_SAVE: Final = ("tx_power_db", *CLOCKS)
"""The knobs for which a lower level never draws more power, whatever a noisy meter has shown."""


@dataclass(frozen=True, slots=True)
class Choice:
    """The setting that the default goal would choose, and the share of their speed that users then keep."""

    setting: Setting
    """The knobs' levels. They are the baseline's if no other setting saves power and keeps users' speed."""
    speed_share: float


class SettingSearch:
    """Finds the default goal's setting greedily, moving first the knob that saves the most power.

    Each knob goes as far towards its cheapest level as users' speed allows, which bisection finds.
    """

    def __init__(
        self, setup: Setup, trials: TrialRunner, baseline: Treatment, treatments: Sequence[Treatment]
    ) -> None:
        self._setup, self._trials, self._baseline, self._treatments = setup, trials, baseline, treatments
        self._tried: dict[Action, Treatment] = {one.action: one for one in (baseline, *treatments)}

    def run(self) -> Choice:
        log.info("searching for the least power that keeps %.0f %% of users' speed", 100 * SPEED_SHARE)
        chosen, knobs = self._baseline, dict.fromkeys(one.knob for one in self._treatments)
        alone = [self._move_towards(chosen, knob, self._cheapest_level(knob)) for knob in knobs]
        for one in sorted((one for one in alone if one is not self._baseline), key=self._change_w):
            if one.knob in _ALWAYS_SAVE or self._change_w(one) < 0:
                chosen = self._move_towards(chosen, one.knob, one.level)
        return Choice(chosen, self._speed_shares(chosen)[0])

    def _cheapest_level(self, knob: str) -> float:
        """Return the knob's level of least power, among those that neither lost a UE nor made slots late."""
        usual = self._baseline.action[knob]
        if knob in CLOCKS:
            return lowest_safe(self._trials.slot_peaks(knob)) or usual
        own = [one for one in self._treatments if one.knob == knob and not one.given_up]
        if knob in _ALWAYS_SAVE:
            return min([usual, *(one.level for one in own)])
        changes_w = {one.level: one.effects["power_w"].change for one in own if "power_w" in one.effects}
        changes_w = {usual: 0.0} | changes_w
        return min(changes_w, key=changes_w.__getitem__)

    def _move_towards(self, start: Treatment, knob: str, target: float) -> Treatment:
        """Return ``start`` with ``knob`` moved as near to the level ``target`` as users' speed allows."""
        space, usual = self._setup.actions, start.action[knob]
        between = (level for level in space[knob] if min(usual, target) <= level <= max(usual, target))
        levels = sorted((level for level in between if level != usual), key=lambda level: abs(level - usual))
        best, low, high, index = start, 0, len(levels), len(levels) - 1
        while low < high:  # The levels before ``low`` keep the speed, and those from ``high`` on do not.
            one = self._try(Treatment.of(space, start.action, knob, levels[index]))
            mean_share, weakest_share = self._speed_shares(one)
            if mean_share >= SPEED_SHARE and weakest_share >= 2 * SPEED_SHARE - 1:
                best, low = one, index + 1
            else:
                high = index
            index = (low + high) // 2
        return best

    def _try(self, new: Treatment) -> Treatment:
        one = self._tried.setdefault(new.action, new)
        if one is new and (reports := self._trials.run(one, await_meter=False)):
            one.blocks[0] = reports
        return one

    def _speed_shares(self, one: Treatment) -> tuple[float, float]:
        """Return the shares of their speed that the mean and the weakest UE keep, or zeros if unknown."""
        if one is self._baseline:
            return 1.0, 1.0
        links = SpeedEstimator(self._setup, self._trials.reports, self._baseline).links(one)
        moved = {knob for knob, level in one.action.items() if level != self._baseline.action[knob]}
        if not (links or one.given_up) and moved <= set(CLOCKS):  # A safe clock costs no speed at any rate.
            return 1.0, 1.0
        unknown = ({knob[:2] for knob in moved} & set(LINKS)) - links.keys()
        # One cap may serve both links, and the idle one then has no CQI.
        if one.given_up or not links or (unknown and not self._setup.actions.shared_airtime):
            return 0.0, 0.0
        mean_shares = [link.speed_share for link in links.values()]
        for quantity in (f"{link}_bps" for link in LINKS):  # A fall in throughput overrules the estimate.
            effect, usual_bps = one.effects.get(quantity), mean(self._baseline, quantity)
            if effect and effect.measurable and usual_bps:
                mean_shares.append(1 + effect.change / usual_bps)
        return min(mean_shares), min(link.weakest_speed_share for link in links.values())

    def _change_w(self, one: Treatment) -> float:
        """Return the change in watts that a knob's level causes, interpolated between measured levels."""
        known = {
            other.level: other.effects["power_w"].change
            for other in self._treatments
            if other.knob == one.knob and "power_w" in other.effects
        }
        levels, changes_w = np.array(sorted((known | {self._baseline.action[one.knob]: 0.0}).items())).T
        if one.knob == "tx_power_db":  # An amplifier's power is linear in radiated watts, not in dB.
            return float(np.interp(10 ** (one.level / 10), 10 ** (levels / 10), changes_w))
        return float(np.interp(one.level, levels, changes_w))
