"""The order of a calibration: the meter, each knob on its own, and then the default goal's setting."""

import logging
import random
from collections.abc import Callable, Sequence
from typing import Final

from ranwatt_agent.linux.clocks.levels import thinned
from ranwatt_agent.node.calibration.clocks import TRIED_LEVELS
from ranwatt_agent.node.calibration.default_goal import Choice, SettingSearch
from ranwatt_agent.node.calibration.effects import Effect, effects, mean
from ranwatt_agent.node.calibration.speeds import SpeedEstimator
from ranwatt_agent.node.calibration.treatment import Treatment
from ranwatt_agent.node.calibration.trials import LONGEST_WAIT_PERIODS, Setting, TrialRunner, measured_w
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_common.errors import RanwattError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report

log = logging.getLogger(__name__)

_FIRST_PERIODS: Final = 4
"""A meter that is refreshed in every period has shown that by then."""
_COMPARISON_PERIODS_A_BLOCK: Final = 40
_WANTED_MARGIN: Final = 0.15
"""The last comparison ends once its margin is this share of the saving."""
_NEGLIGIBLE_SHARE: Final = 0.005
"""It also ends once its margin is this share of the baseline's power."""


class KnobCalibration:
    """Tries each knob at the middle and the end of its levels, on each side of its baseline.

    A clock is tried at more levels, but only as far down as the slots timed so far allow.

    :param dwell: periods measured on each visit, after one to settle.
    :param on_report: receives every period, those in between too.
    """

    def __init__(
        self,
        cell: GuardedCell,
        dwell: int,
        seed: int | None = None,
        on_report: Callable[[Report], None] | None = None,
    ) -> None:
        self._cell, self._random = cell, random.Random(seed)
        self.setup, self.trials = cell.setup, TrialRunner(cell, dwell, on_report)
        space, baseline = cell.setup.actions, cell.guard.baseline
        self.baseline = Treatment(baseline)
        self.treatments = [
            Treatment.of(space, baseline, knob, level)
            for knob, levels in space.free.items()
            for level in _tried_levels(knob, levels, baseline[knob])
        ]
        if not self.treatments:
            raise RanwattError("this cell has no knob to calibrate: `ranwatt-agent doctor --config` says why")
        self.blocks = 0
        self.stopped = False
        self.choice: Choice | None = None
        """The setting that the default goal would settle on, once it has been found."""
        self.saving: Effect | None = None
        """That setting's change in power, in watts."""

    def run(self, blocks: int) -> None:
        """Run the blocks, or as many as fit before a stop, and fill in the results."""
        self.blocks = blocks
        try:
            self.trials.await_traffic()
            self._time_the_meter()
            for block in range(blocks):
                log.info("block %d of %d", block + 1, blocks)
                self._run_block([self.baseline, *self.treatments], block)
            self._estimate()
            if mean(self.baseline, "power_w") is not None:
                self.choice = SettingSearch(self.setup, self.trials, self.baseline, self.treatments).run()
                self._measure_saving(self.choice.setting)
        except Stopped:
            log.info("stopped early")
            self.stopped = True
        finally:
            self._cell.guard.restore()
        self._estimate()

    def name(self, knob: str) -> str:
        """Return a knob's name for the user. One cap on the airtime of both links is just ``airtime``."""
        return "airtime" if knob in self.setup.actions.tied.values() else knob

    def _time_the_meter(self) -> None:
        """Find how often the meter is refreshed. One without noise shows that only while the power moves."""
        trials, refresh = self.trials, self.trials.refresh
        first = [trials.step() for _ in range(_FIRST_PERIODS)]
        if refresh.interval_periods or all(measured_w(report) is None for report in first):
            return
        log.info("the meter repeats its reading: finding how often it is refreshed")
        last_period = refresh.periods + LONGEST_WAIT_PERIODS
        while not refresh.interval_periods and refresh.periods < last_period:
            for setting in (self._random.choice(self.treatments), self.baseline):
                if not setting.given_up:
                    trials.run(setting, await_meter=False)
        if refresh.interval_periods:
            log.info("each setting is held for up to %d periods", 2 * refresh.interval_periods)

    def _run_block(self, settings: Sequence[Setting], block: int) -> None:
        visits = [setting for setting in settings if not setting.given_up]
        self._random.shuffle(visits)
        for setting in visits:
            if reports := self.trials.run(setting):
                setting.blocks[block] = reports

    def _estimate(self) -> None:
        if self.baseline.blocks:
            speeds = SpeedEstimator(self.setup, self.trials.reports, self.baseline)
            for one in (self.baseline, *self.treatments):
                one.effects, one.links = effects(one, self.baseline, len(self.treatments)), speeds.links(one)

    def _measure_saving(self, chosen: Setting) -> None:
        """Compare the setting with the baseline in new blocks: those that chose it would flatter it."""
        if chosen.action == self.baseline.action:
            return
        log.info("comparing the default goal's setting with the baseline")
        setting, baseline = Setting(chosen.action), Setting(self.baseline.action)
        negligible_w = _NEGLIGIBLE_SHARE * (mean(self.baseline, "power_w") or 0.0)
        last_period, block = len(self.trials.reports) + self.blocks * _COMPARISON_PERIODS_A_BLOCK, 0
        while not setting.given_up and (block < self.blocks or len(self.trials.reports) < last_period):
            self._run_block([baseline, setting], block)
            block += 1
            self.saving = saving = effects(setting, baseline, 1).get("power_w")
            if saving and saving.margin <= max(_WANTED_MARGIN * abs(saving.change), negligible_w):
                break
        chosen.note, chosen.given_up = setting.note, setting.given_up


def _tried_levels(knob: str, levels: Sequence[float], baseline: float) -> list[float]:
    if knob in CLOCKS:
        return [level for level in thinned(levels, TRIED_LEVELS)[::-1] if level < baseline]
    below, above = [one for one in levels if one < baseline], [one for one in levels[::-1] if one > baseline]
    return sorted({side[at] for side in (below, above) if side for at in (0, len(side) // 2)}, reverse=True)
