"""Runs one calibration trial: applies a setting through the cell's guard, and measures a few periods."""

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
"""The largest fall in TX power from one period to the next, unless its levels lie further apart."""
LONGEST_WAIT_PERIODS: Final = 200
"""The most periods for which a setting is kept while waiting for a slow meter to measure it."""
_MAX_SILENT_PERIODS: Final = 10
_NO_SLACK: Final = "skipped: slots would be too near their deadline, or cannot be timed"


@dataclass(slots=True)
class Setting:
    """A level for every knob that ``calibrate`` tries, with the Reports measured under those levels."""

    action: Action
    blocks: dict[int, list[Report]] = field(default_factory=dict)
    """The Reports of each try of this setting. Their power is ``None`` unless measured under this setting."""
    note: str = ""
    """Why the setting was skipped or given up, for the printed table. It is empty otherwise."""
    given_up: bool = False

    @property
    def reports(self) -> list[Report]:
        return [report for reports in self.blocks.values() for report in reports]


def measured_w(report: Report) -> float | None:
    """Return a period's power without its modelled part, or ``None`` if no meter measured any of it."""
    if report.power_w is None or report.power_w == report.modelled_power_w:
        return None
    return report.power_w - (report.modelled_power_w or 0.0)


class TrialRunner:
    """Applies settings to a cell one at a time, within the guard's limits, and records every period.

    :param dwell: the periods measured in each trial, after one period to settle. A slow meter needs more.
    :param on_report: receives the Report of every period, also of those between trials.
    """

    def __init__(self, cell: GuardedCell, dwell: int, on_report: Callable[[Report], None] | None) -> None:
        self._cell, self._dwell, self._on_report = cell, dwell, on_report
        self.reports: list[Report] = []
        self.refresh = RefreshTracker()

    def await_traffic(self) -> None:
        """Restore the baseline and wait for a UE with traffic, without which the knobs show no effect."""
        self._cell.guard.restore()
        if not _loaded(self.step()):
            log.info("waiting for a UE with traffic of %g Mbit/s or more", IDLE_BPS / 1e6)
            while not _loaded(self.step()):
                pass

    def run(self, setting: Setting, *, await_meter: bool = True) -> list[Report]:
        """Try a setting once, and return the Reports measured under it: none if it was skipped or failed."""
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
            setting.note = "skipped: no UE, or the weakest UE's CQI would be too low"
        else:
            reports = self._measure_under(action, await_meter)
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
        """Return the slowest slot of each period, by level of ``clock``, with all other knobs at baseline."""
        baseline = self._cell.guard.baseline
        actions = {mhz: baseline.with_levels({clock: mhz}) for mhz in self._cell.setup.actions[clock][::-1]}
        seen = {mhz: peaks(r for r in self.reports if r.applied == action) for mhz, action in actions.items()}
        return {mhz: shares for mhz, shares in seen.items() if shares}

    def step(self) -> Report:
        """Wait for the next period's Report and record it, without changing the knobs."""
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

    def _measure_under(self, action: Action, await_meter: bool) -> list[Report]:
        """Apply the action for ``dwell`` periods, and longer until the meter has measured it."""
        guard, refresh = self._cell.guard, self.refresh
        guard.set(action)
        since, applied_ms, reports = refresh.periods, 0, []
        for period in range(max(1 + self._dwell, LONGEST_WAIT_PERIODS)):
            if guard.holding:
                break
            report = self.step()
            if report.applied == action:
                applied_ms += report.duration_ms or self._cell.setup.period_ms
            else:  # The meter has seen another action, as when the clocks were raised in mid-period.
                since, applied_ms = refresh.periods, 0
            declared_ms = (report.power_age_ms or 0) + (report.power_span_ms or 0)
            measured = refresh.measured_after(since) and declared_ms <= applied_ms
            power_is_valid = refresh.latest_w is None or (measured and report.power_w is not None)
            if period and report.applied == action:
                reports.append(report if power_is_valid else replace(report, power_w=None))
            meter_cannot_tell = refresh.interval_periods is None or refresh.frozen or report.applied != action
            if period >= self._dwell and (power_is_valid or meter_cannot_tell or not await_meter):
                break
        return reports

    def _approach(self, action: Action) -> bool:
        """Step TX power down towards the action's. Return ``False`` if the weakest UE's CQI forbids that."""
        guard, levels_db = self._cell.guard, self._cell.setup.actions.tx_power_db
        carrier = Carrier.of(self._cell.setup)
        least_cqi = carrier.failing_cqi + 1
        while (now_db := (guard.in_force or guard.baseline).tx_power_db) > action.tx_power_db:
            below = [level_db for level_db in levels_db if action.tx_power_db <= level_db < now_db]
            next_db = min((db for db in below if db >= now_db - POWER_STEP_DB), default=below[-1])
            cqi = self.reports[-1].downlink.cqi_worst
            if cqi is None or cqi - (now_db - next_db) / carrier.db_per_cqi < least_cqi or guard.holding:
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
