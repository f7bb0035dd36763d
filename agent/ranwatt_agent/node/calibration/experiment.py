"""Runs a calibration: it times the meter, tries each knob alone, and measures the default goal's saving."""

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
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.messages import Report

log = logging.getLogger(__name__)

_FIRST_PERIODS: Final = 4
"""The periods needed to see that a meter updates its reading in every period."""
_COMPARISON_PERIODS_A_BLOCK: Final = 40
_WANTED_MARGIN: Final = 0.15
"""The measurement of the saving ends once its confidence margin is within this share of the saving."""
_NEGLIGIBLE_SHARE: Final = 0.005
"""The measurement of the saving also ends once its margin is within this share of the baseline's power."""


class KnobCalibration:
    """An experiment that measures each knob's effect on a cell's power, throughput and users' speed.

    Each knob is tried at the middle and the end of its levels, on each side of its baseline. A clock is tried
    at more levels, but only as far down as the slot times measured so far allow.

    :param dwell: the periods measured in each trial of a setting, after one period to settle.
    :param on_report: receives the Report of every period, also of those between trials.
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
            if knob != AWAKE
            for level in _tried_levels(knob, levels, baseline[knob])
        ]
        if not self.treatments:
            raise RanwattError("this cell has no knob to calibrate: `ranwatt-agent doctor --config` says why")
        self.blocks = 0
        self.stopped = False
        self.choice: Choice | None = None
        """The setting that the default goal would choose, or ``None`` until it has been found."""
        self.saving: Effect | None = None
        """The measured change in watts under the default goal's setting. A saving is negative."""

    def run(self, blocks: int) -> None:
        """Try every setting ``blocks`` times, find the default goal's setting, and measure its saving."""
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
            if (self.trials.refresh.interval_periods or 1) > 1:
                # A node that starts next would take a slow meter's last reading for the baseline's.
                self.trials.run(self.baseline)
        except Stopped:
            log.info("stopped early")
            self.stopped = True
        finally:
            self._cell.guard.restore()
        self._estimate()

    def name(self, knob: str) -> str:
        """Return the name to print for a knob: ``airtime`` if one cap covers both links, or else its own."""
        return "airtime" if knob in self.setup.actions.tied.values() else knob

    def _time_the_meter(self) -> None:
        """Find the meter's update interval, changing settings if need be so that its reading moves."""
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
        remaining = [setting for setting in settings if not setting.given_up]
        self._random.shuffle(remaining)
        for setting in remaining:
            if reports := self.trials.run(setting):
                setting.blocks[block] = reports

    def _estimate(self) -> None:
        if self.baseline.blocks:
            speeds = SpeedEstimator(self.setup, self.trials.reports, self.baseline)
            for one in (self.baseline, *self.treatments):
                one.effects, one.links = effects(one, self.baseline, len(self.treatments)), speeds.links(one)

    def _measure_saving(self, chosen: Setting) -> None:
        """Measure ``chosen`` against the baseline in new periods, since those that chose it are biased."""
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
