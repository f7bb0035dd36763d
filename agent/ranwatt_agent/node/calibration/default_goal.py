"""Finds the setting that the default goal would settle on: the least power that keeps the speed of users."""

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
"""The default goal keeps this share of users' speed. The weakest UE may lose twice as much."""
TX_POWER_LOWERED_SHARE: Final = 0.975
"""For the rest of the time, the default goal is at nominal TX power so that far newcomers can attach."""
_ALWAYS_SAVE: Final = ("tx_power_db", *CLOCKS)
"""A lower level of these knobs never draws more, whatever a noisy meter has shown."""


@dataclass(frozen=True, slots=True)
class Choice:
    setting: Setting
    """It is the baseline if no other setting both saves power and keeps users' speed."""
    speed_share: float


class SettingSearch:
    """Moves one knob after another, the one that saves most first, as far as users' speed allows.

    Between a level that keeps the speed and the next one tried, the limit is found by bisection.
    """

    def __init__(
        self, setup: Setup, trials: TrialRunner, baseline: Treatment, treatments: Sequence[Treatment]
    ) -> None:
        self._setup, self._visitor, self._baseline, self._treatments = setup, trials, baseline, treatments
        self._tried: dict[Action, Treatment] = {one.action: one for one in (baseline, *treatments)}

    def run(self) -> Choice:
        log.info("searching for the least power that keeps %.0f %% of users' speed", 100 * SPEED_SHARE)
        chosen, knobs = self._baseline, dict.fromkeys(one.knob for one in self._treatments)
        alone = [self._furthest(chosen, knob, self._cheapest_level(knob)) for knob in knobs]
        for one in sorted((one for one in alone if one is not self._baseline), key=self._change_w):
            if one.knob in _ALWAYS_SAVE or self._change_w(one) < 0:
                chosen = self._furthest(chosen, one.knob, one.level)
        return Choice(chosen, self._speed_shares(chosen)[0])

    def _cheapest_level(self, knob: str) -> float:
        """Return the knob's level of least power, among those that neither lost a UE nor made slots late."""
        usual = self._baseline.action[knob]
        if knob in CLOCKS:
            return lowest_safe(self._visitor.slot_peaks(knob)) or usual
        own = [one for one in self._treatments if one.knob == knob and not one.given_up]
        if knob in _ALWAYS_SAVE:
            return min([usual, *(one.level for one in own)])
        changes_w = {one.level: one.effects["power_w"].change for one in own if "power_w" in one.effects}
        changes_w = {usual: 0.0} | changes_w
        return min(changes_w, key=changes_w.__getitem__)

    def _furthest(self, start: Treatment, knob: str, target: float) -> Treatment:
        """Return ``start`` with the knob as near to ``target`` as keeps users' speed."""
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
        if one is new and (reports := self._visitor.visit(one, await_meter=False)):
            one.blocks[0] = reports
        return one

    def _speed_shares(self, one: Treatment) -> tuple[float, float]:
        """Return what the mean UE and the weakest keep of their speed, on the worse link. Unknown is 0."""
        if one is self._baseline:
            return 1.0, 1.0
        links = SpeedEstimator(self._setup, self._visitor.reports, self._baseline).links(one)
        capped = {knob[:2] for knob, level in one.action.items() if level != self._baseline.action[knob]}
        unknown = (capped & set(LINKS)) - links.keys()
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
        """Interpolate a level's change in power between the levels that the blocks measured."""
        known = {
            other.level: other.effects["power_w"].change
            for other in self._treatments
            if other.knob == one.knob and "power_w" in other.effects
        }
        levels, changes_w = np.array(sorted((known | {self._baseline.action[one.knob]: 0.0}).items())).T
        if one.knob == "tx_power_db":  # An amplifier's draw follows the watts radiated.
            return float(np.interp(10 ** (one.level / 10), 10 ** (levels / 10), changes_w))
        return float(np.interp(one.level, levels, changes_w))
