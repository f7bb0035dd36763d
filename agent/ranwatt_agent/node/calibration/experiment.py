"""Measures what each knob does to watts and throughput, in randomised complete blocks.

Each block visits the baseline and every treatment once, in random order. With y_tb the mean of treatment
t in block b, and the baseline as t = 0::

    effect_t = mean_b(y_tb − y_0b) ± T_(n − 1, 1 − α / 2m) · sd_b(y_tb − y_0b) / √n

over the n blocks that measured both. Differences within a block take out drift in load and temperature.
Dividing α = 0.05 among the m treatments keeps to 5 % the chance that any useless one seems to work.
"""

import logging
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Final

import numpy as np
from scipy.special import stdtrit

from ranwatt_agent.clocks.levels import thinned
from ranwatt_agent.node.calibration.clocks import TRIED_LEVELS, may_try, peaks
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.kpi.aggregation import IDLE_BPS
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_common.actions import Action
from ranwatt_common.capacity import LINKS, Array, capacities, columns_of
from ranwatt_common.errors import RanwattError
from ranwatt_common.guard import Trouble
from ranwatt_common.knobs.clocks import CLOCKS
from ranwatt_common.messages import Report, Ruler
from ranwatt_common.speed import download_speed_bps

log = logging.getLogger(__name__)

ALPHA: Final = 0.05
MIN_BLOCKS: Final = 3
POWER_STEP_DB: Final = 3.0
"""The most that TX power falls in one period, unless its levels lie further apart."""
LEAST_CQI: Final = 3.0
_DB_PER_CQI: Final = 2.0
_MAX_SILENT_PERIODS: Final = 10
_NO_SLACK: Final = "skipped: too little slack, or none in sight"


def _measured_w(report: Report) -> float | None:
    if report.power_w is None or report.power_w == report.modelled_power_w:
        return None
    return report.power_w - (report.modelled_power_w or 0.0)


QUANTITIES: Final[dict[str, Callable[[Report], float | None]]] = {
    "measured_w": _measured_w,
    "modelled_w": lambda report: report.modelled_power_w,
    "dl_bps": lambda report: report.downlink.throughput_bps,
    "ul_bps": lambda report: report.uplink.throughput_bps,
}


@dataclass(frozen=True, slots=True)
class Effect:
    """A change from the baseline, and the half-width of its interval."""

    change: float
    margin: float

    @property
    def measurable(self) -> bool:
        return abs(self.change) > self.margin + 1e-9


@dataclass(slots=True)
class Treatment:
    """One knob at one level, with the others at their baseline."""

    knob: str
    level: float
    action: Action
    blocks: dict[int, list[Report]] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)
    """By quantity. One that too few blocks measured is absent."""
    capacity_bps: dict[str, float] = field(default_factory=dict)
    """By link, as is ``speed_bps``. Both are estimates, and absent where the link gave no CQI."""
    speed_bps: dict[str, float] = field(default_factory=dict)
    note: str = ""
    """Why it was skipped or given up, if it was."""
    given_up: bool = False


def estimate(differences: Sequence[float], treatments: int) -> Effect | None:
    blocks = len(differences)
    if blocks < MIN_BLOCKS:
        return None
    quantile = float(stdtrit(blocks - 1, 1 - ALPHA / (2 * treatments)))
    return Effect(fmean(differences), quantile * stdev(differences) / math.sqrt(blocks))


class Calibration:
    """Tries each knob at the middle and the end of its levels, on each side of its baseline.

    A clock is tried at more levels, but only as far down as the slots timed so far allow.

    Every setting goes through the cell's guard.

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
        self._cell, self._dwell, self._on_report = cell, dwell, on_report
        self._random = random.Random(seed)
        self._last: Report | None = None
        self._reports: list[Report] = []
        space, baseline = cell.setup.actions, cell.guard.baseline
        self.baseline = Treatment("baseline", 0, baseline)
        self.treatments: list[Treatment] = []
        for knob, levels in space.free.items():
            moved = [knob, *(follower for follower, leader in space.tied.items() if leader == knob)]
            for level in _tried_levels(knob, levels, baseline[knob]):
                action = baseline.with_levels(dict.fromkeys(moved, level))
                self.treatments.append(Treatment("airtime" if moved[1:] else knob, level, action))
        if not self.treatments:
            raise RanwattError("this cell has no knob to calibrate: `ranwatt-agent doctor --config` says why")

    def run(self, blocks: int) -> None:
        """Run the blocks, or as many as fit before a stop, and fill in each treatment's effects."""
        try:
            self._await_traffic()
            for block in range(blocks):
                log.info("block %d of %d", block + 1, blocks)
                visits = [self.baseline, *(one for one in self.treatments if not one.given_up)]
                self._random.shuffle(visits)
                for treatment in visits:
                    self._visit(treatment, block)
        except Stopped:
            log.info("stopped early")
        finally:
            self._cell.guard.restore()
        for treatment in self.treatments:
            for name, quantity in QUANTITIES.items():
                own, base = (block_means(one, quantity) for one in (treatment, self.baseline))
                differences = [own[block] - base[block] for block in own.keys() & base.keys()]
                if effect := estimate(differences, len(self.treatments)):
                    treatment.effects[name] = effect
        if self.baseline.blocks:
            self._estimate_speeds()

    def slot_peaks(self, clock: str) -> dict[float, list[float]]:
        """Return each period's slowest slot by the clock's level, with every other knob at its baseline."""
        return {
            one.action[clock]: peaks(report for report in self._reports if report.applied == one.action)
            for one in (self.baseline, *self.treatments)
            if one is self.baseline or one.knob == clock
        }

    def _estimate_speeds(self) -> None:
        """Under light load a cap leaves throughput as it was, and still slows each download.

        Every setting is given the baseline's load, or as much of it as TCP would let through.
        """
        columns, more = columns_of(self._reports)
        rows = {report.sequence: row for row, report in enumerate(self._reports)}

        def mean(values: Array, treatment: Treatment) -> float | None:
            own = values[[rows[report.sequence] for kept in treatment.blocks.values() for report in kept]]
            return None if np.isnan(own).all() else float(np.nanmean(own))

        for link in LINKS:
            as_set, _ = capacities(self._cell.setup, link, columns, more)
            load_bps = mean(columns[f"{link}_throughput_bps"], self.baseline)
            for treatment in (self.baseline, *self.treatments):
                if capacity_bps := mean(as_set.link_bps, treatment):
                    treatment.capacity_bps[link] = capacity_bps
                    if load_bps is not None:
                        speed_bps = download_speed_bps(capacity_bps, min(load_bps, capacity_bps))
                        treatment.speed_bps[link] = float(speed_bps)

    def _await_traffic(self) -> None:
        """MCS and airtime act only under load, and only a UE can show how low TX power may go."""
        self._cell.guard.restore()
        if not _loaded(self._step()):
            log.info("waiting for a UE with traffic of %g Mbit/s or more", IDLE_BPS / 1e6)
            while not _loaded(self._step()):
                pass

    def _visit(self, treatment: Treatment, block: int) -> None:
        guard = self._cell.guard
        while guard.holding:
            guard.restore()
            self._step()
        if self._last and self._last.ue_count == 0:
            self._await_traffic()
        troubles, failures = guard.troubles.copy(), guard.failures
        if treatment.knob in CLOCKS and not may_try(treatment.level, self.slot_peaks(treatment.knob)):
            treatment.note = treatment.note or _NO_SLACK
            reports: list[Report] = []
        elif not self._approach(treatment.action):
            treatment.note = "skipped: no UE, or too little margin for the weakest"
            reports = []
        else:
            guard.set(treatment.action)
            reports = [self._step() for _ in range(1 + self._dwell) if not guard.holding][1:]
        if new := guard.troubles - troubles:
            treatment.given_up = treatment is not self.baseline and new.keys() != {Trouble.SILENCE}
            treatment.note = f"{'given up' if treatment.given_up else 'interrupted'}: {', '.join(new)}"
        elif guard.failures > failures:
            treatment.note = "the setting failed"
        elif kept := [report for report in reports if report.applied == treatment.action]:
            treatment.blocks[block] = kept
            treatment.note = treatment.note.removeprefix(_NO_SLACK)
        if any(treatment.action[knob] != guard.baseline[knob] for knob in guard.ineffective):
            treatment.note = "acknowledged, but without effect"

    def _approach(self, action: Action) -> bool:
        """Lower TX power step by step while the weakest UE can spare it, and return whether it can all."""
        guard, levels_db = self._cell.guard, self._cell.setup.actions.tx_power_db
        while (now_db := (guard.in_force or guard.baseline).tx_power_db) > action.tx_power_db:
            below = [level_db for level_db in levels_db if action.tx_power_db <= level_db < now_db]
            next_db = min((db for db in below if db >= now_db - POWER_STEP_DB), default=below[-1])
            cqi = self._last.downlink.cqi_worst if self._last else None
            if cqi is None or cqi - (now_db - next_db) / _DB_PER_CQI < LEAST_CQI or guard.holding:
                guard.restore()
                self._step()
                return False
            if next_db == action.tx_power_db:
                break
            guard.set(replace(action, tx_power_db=next_db))
            self._step()
            if guard.in_force is None:
                break
        return True

    def _step(self) -> Report:
        for _ in range(_MAX_SILENT_PERIODS):
            held = self._cell.guard.holding
            if report := self._cell.measure():
                report = self._last = replace(report, ruled_by=Ruler.GUARD if held else Ruler.OPERATOR)
                self._reports.append(report)
                if self._on_report:
                    self._on_report(report)
                return report
        raise RanwattError("the base station has stopped reporting")


def _tried_levels(knob: str, levels: Sequence[float], baseline: float) -> list[float]:
    if knob in CLOCKS:
        return [level for level in thinned(levels, TRIED_LEVELS)[::-1] if level < baseline]
    below, above = [one for one in levels if one < baseline], [one for one in levels[::-1] if one > baseline]
    return sorted({side[at] for side in (below, above) if side for at in (0, len(side) // 2)}, reverse=True)


def _loaded(report: Report) -> bool:
    return report.ue_count != 0 and sum(link.throughput_bps or 0.0 for link in report.links) >= IDLE_BPS


def block_means(treatment: Treatment, quantity: Callable[[Report], float | None]) -> dict[int, float]:
    values = {
        block: [value for report in reports if (value := quantity(report)) is not None]
        for block, reports in treatment.blocks.items()
    }
    return {block: fmean(known) for block, known in values.items() if known}
