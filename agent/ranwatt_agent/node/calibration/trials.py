"""Puts one setting in force for a few periods, through the cell's guard, and keeps what was measured."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Final

from ranwatt_agent.node.calibration.clocks import may_try, peaks
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.refresh import RefreshTracker
from ranwatt_agent.node.stations.kpi.aggregation import IDLE_BPS
from ranwatt_common.actions import Action
from ranwatt_common.errors import RanwattError
from ranwatt_common.guard import Trouble
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import ActionSource, Report
from ranwatt_common.radio.carrier import Carrier

log = logging.getLogger(__name__)

POWER_STEP_DB: Final = 3.0
"""The most that TX power falls in one period, unless its levels lie further apart."""
LEAST_CQI: Final = 3.0
LONGEST_WAIT_PERIODS: Final = 200
"""The longest that a setting is held for a slow meter."""
_MAX_SILENT_PERIODS: Final = 10
_NO_SLACK: Final = "skipped: too little slack, or none in sight"


@dataclass(slots=True)
class Setting:
    """An action that is tried, and the periods in which it was in force."""

    action: Action
    blocks: dict[int, list[Report]] = field(default_factory=dict)
    """Each visit's periods, by block. Their power is ``None`` unless it was measured under this action."""
    note: str = ""
    """Why it was skipped or given up, if it was."""
    given_up: bool = False

    @property
    def reports(self) -> list[Report]:
        return [report for reports in self.blocks.values() for report in reports]


def measured_w(report: Report) -> float | None:
    """Return the part of a period's power that a meter measured."""
    if report.power_w is None or report.power_w == report.modelled_power_w:
        return None
    return report.power_w - (report.modelled_power_w or 0.0)


class TrialRunner:
    """:param dwell: the periods measured on each visit, after one to settle. A slow meter takes more.
    :param on_report: receives every period, those between visits too.
    """

    def __init__(self, cell: GuardedCell, dwell: int, on_report: Callable[[Report], None] | None) -> None:
        self._cell, self._dwell, self._on_report = cell, dwell, on_report
        self.reports: list[Report] = []
        self.refresh = RefreshTracker()

    def await_traffic(self) -> None:
        """MCS and airtime act only under load, and only a UE can show how low TX power may go."""
        self._cell.guard.restore()
        if not _loaded(self.step()):
            log.info("waiting for a UE with traffic of %g Mbit/s or more", IDLE_BPS / 1e6)
            while not _loaded(self.step()):
                pass

    def run(self, setting: Setting, *, await_meter: bool = True) -> list[Report]:
        """Return the periods that ran under the setting. There are none if it was skipped or failed."""
        guard, action = self._cell.guard, setting.action
        while guard.holding:
            guard.restore()
            self.step()
        if self.reports[-1].ue_count == 0:
            self.await_traffic()
        troubles, failures, reports = guard.troubles.copy(), guard.failures, []
        lowered = [clock for clock in CLOCKS if action.more.get(clock) != guard.baseline.more.get(clock)]
        if not all(may_try(action[clock], self.slot_peaks(clock)) for clock in lowered):
            setting.note = setting.note or _NO_SLACK
        elif not self._approach(action):
            setting.note = "skipped: no UE, or too little margin for the weakest"
        else:
            reports = self._hold(action, await_meter)
        if any(action[knob] != guard.baseline[knob] for knob in guard.ineffective):
            setting.note = "acknowledged, but without effect"
        elif new := guard.troubles - troubles:
            setting.given_up = action != guard.baseline and new.keys() != {Trouble.SILENCE}
            setting.note = f"{'given up' if setting.given_up else 'interrupted'}: {', '.join(new)}"
        elif guard.failures > failures:
            setting.note = "the setting failed"
        elif reports:
            setting.note = setting.note.removeprefix(_NO_SLACK)
            return reports
        return []

    def slot_peaks(self, clock: str) -> dict[float, list[float]]:
        """Return each period's slowest slot by the clock's level, with every other knob at its baseline."""
        baseline = self._cell.guard.baseline
        actions = {mhz: baseline.with_levels({clock: mhz}) for mhz in self._cell.setup.actions[clock][::-1]}
        seen = {mhz: peaks(r for r in self.reports if r.applied == action) for mhz, action in actions.items()}
        return {mhz: shares for mhz, shares in seen.items() if shares}

    def step(self) -> Report:
        """Wait for the next period, with the setting as it is."""
        for _ in range(_MAX_SILENT_PERIODS):
            held = self._cell.guard.holding
            if report := self._cell.measure():
                report = replace(report, ruled_by=ActionSource.GUARD if held else ActionSource.OPERATOR)
                self.reports.append(report)
                self.refresh.note(measured_w(report))
                if self._on_report:
                    self._on_report(report)
                return report
        raise RanwattError("the base station has stopped reporting")

    def _hold(self, action: Action, await_meter: bool) -> list[Report]:
        """Keep the action for the dwell, and then until the meter has measured it."""
        guard, refresh = self._cell.guard, self.refresh
        guard.set(action)
        since, held_ms, reports = refresh.periods, 0, []
        for period in range(max(1 + self._dwell, LONGEST_WAIT_PERIODS)):
            if guard.holding:
                break
            report = self.step()
            if report.applied == action:
                held_ms += report.duration_ms or self._cell.setup.period_ms
            else:  # The meter has seen another action, as when the clocks were raised in mid-period.
                since, held_ms = refresh.periods, 0
            declared_ms = (report.power_age_ms or 0) + (report.power_span_ms or 0)
            measured = refresh.measured_after(since) and declared_ms <= held_ms
            own = refresh.latest_w is None or (measured and report.power_w is not None)
            if period and report.applied == action:
                reports.append(report if own else replace(report, power_w=None))
            hopeless = refresh.interval_periods is None or refresh.frozen or report.applied != action
            if period >= self._dwell and (own or hopeless or not await_meter):
                break
        return reports

    def _approach(self, action: Action) -> bool:
        """Lower TX power step by step while the weakest UE can spare it, and return whether it can all."""
        guard, levels_db = self._cell.guard, self._cell.setup.actions.tx_power_db
        db_per_cqi = Carrier.of(self._cell.setup).db_per_cqi
        while (now_db := (guard.in_force or guard.baseline).tx_power_db) > action.tx_power_db:
            below = [level_db for level_db in levels_db if action.tx_power_db <= level_db < now_db]
            next_db = min((db for db in below if db >= now_db - POWER_STEP_DB), default=below[-1])
            cqi = self.reports[-1].downlink.cqi_worst
            if cqi is None or cqi - (now_db - next_db) / db_per_cqi < LEAST_CQI or guard.holding:
                guard.restore()
                self.step()
                return False
            if next_db == action.tx_power_db:
                break
            guard.set(replace(action, tx_power_db=next_db))
            self.step()
            if guard.in_force is None:
                break
        return True


def _loaded(report: Report) -> bool:
    return report.ue_count != 0 and sum(link.throughput_bps or 0.0 for link in report.links) >= IDLE_BPS
