"""Converts between the interface of one cell's policy and that of a site's policy."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.base import Decision, Policy, SitePolicy
from ranwatt_xapp.policy.goals import Goal


class AsCellPolicy:
    """Runs the policy of a site with one cell as that cell's policy."""

    def __init__(self, setup: Setup, policy: SitePolicy) -> None:
        self._cell_id, self.site_policy = setup.cell_id, policy

    @property
    def goal(self) -> Goal:
        return self.site_policy.goal

    @goal.setter
    def goal(self, goal: Goal) -> None:
        self.site_policy.goal = goal

    def observe(self, report: Report) -> tuple[str, ...]:
        return self.site_policy.observe({self._cell_id: report})[self._cell_id]

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        self.site_policy.recall(({self._cell_id: report} for report in reports), similar=similar)

    def decide(self) -> Decision:
        return self.site_policy.decide()[self._cell_id]


class AsSitePolicy:
    """Runs one cell's policy, such as a plug-in, as the policy of a site with that one cell.

    The cell's policy does not choose when the cell sleeps, and learns nothing while the cell is asleep.
    """

    def __init__(self, setup: Setup, policy: Policy) -> None:
        self._setup, self._policy = setup, policy

    @property
    def goal(self) -> Goal:
        return self._policy.goal

    @goal.setter
    def goal(self, goal: Goal) -> None:
        self._policy.goal = goal

    def observe(self, reports: Mapping[str, Report]) -> dict[str, tuple[str, ...]]:
        return {cell_id: self._policy.observe(each) for cell_id, each in reports.items() if _awake(each)}

    def recall(self, periods: Iterable[Mapping[str, Report]], *, similar: bool = False) -> None:
        reports = [report for period in periods for report in period.values() if _awake(report)]
        self._policy.recall(reports, similar=similar)

    def decide(self, awake: Mapping[str, bool] | None = None) -> dict[str, Decision]:
        decision, cell_id = self._policy.decide(), self._setup.cell_id
        if self._setup.can_sleep:
            action = decision.action.with_levels({AWAKE: (awake or {}).get(cell_id, True)})
            decision = replace(decision, action=action, fallback=decision.fallback.with_levels({AWAKE: 1}))
        return {cell_id: decision}


def _awake(report: Report) -> bool:
    return report.applied is None or report.applied.awake
