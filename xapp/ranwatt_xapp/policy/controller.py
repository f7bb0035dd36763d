"""Chooses one cell's action in each period, under the cell's rules and by its planner."""

from dataclasses import replace

from ranwatt_common.actions import Action
from ranwatt_common.messages import ActionSource, Report
from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.base import Decision, Mode
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.site import SiteModel
from ranwatt_xapp.policy.planner import SEARCH_PERIODS, Planner
from ranwatt_xapp.policy.rules.combined import Rules
from ranwatt_xapp.policy.rules.knob_range import KnobRange
from ranwatt_xapp.policy.settings import Settings


class CellController:
    """Holds one cell's latest decision, and has the planner search again when that may be out of date."""

    def __init__(self, site: SiteModel, cell: CellModel, settings: Settings) -> None:
        self._site, self.cell, self._setup = site, cell, cell.setup
        self.planner = Planner(site, cell, settings)
        self.rules = Rules(site, cell, newcomer_probes=settings.newcomer_probes)
        self._latest: Decision | None = None
        self._searched_for: tuple[Goal | None, list[KnobRange]] = None, []
        self._paused = False
        self.must_search = False
        """Whether the site has changed since the latest search, as by a jump in its power."""

    def action_during(self, report: Report | None, planned: Report | None) -> Action:
        """Return the action of a period, from its report as sent and with the planner's knobs, if it came."""
        if report and planned:
            self.rules.stuck.observe(planned, awake=report.applied is None or report.applied.awake)
        return self.rules.stuck.applied

    def observe(self, report: Report, goal: Goal) -> None:
        """Update the rules with a period, after the models. A sleeping cell has no UEs to lose."""
        if self.cell.awake:
            self.rules.observe(report, goal, baseline_is_safe=self.planner.baseline_is_safe)
        else:  # A probe would last as long as the sleep, and could hold up the host's clocks.
            self.rules.probes.stop()
        self._paused = report.ruled_by == ActionSource.OPERATOR

    def recall(self, report: Report | None) -> None:
        """Update the rules with one of the cell's stored periods, if that has a report."""
        if report and report.applied and self.cell.awake:
            self.rules.recall(report, report.applied)

    def evaluate_applied(self, goal: Goal) -> Evaluation:
        """Return the evaluation of the baseline, followed by the action in force."""
        self._site.learn()
        return self.planner.evaluate(goal, [self.rules.stuck.applied])

    def decide(self, goal: Goal) -> Decision:
        ranges = self.rules.ranges(
            goal,
            baseline_is_safe=self.planner.baseline_is_safe,
            cap_unreachable=self._latest is not None and self._latest.cap_unreachable,
        )
        if self._latest is None or self._search_is_due(goal, self._latest.action, ranges):
            self._site.learn()
            measured = self._site.power.gp.inliers
            self._latest = self._search(goal, ranges) if measured else self._initial_decision(goal, ranges)
        decision = self._retrying_stuck_knobs(goal, self._latest)
        self.rules.stuck.asked.append(decision.action)
        return decision

    def _search_is_due(self, goal: Goal, action: Action, ranges: list[KnobRange]) -> bool:
        """Return whether to search now, because a few periods have passed or ``action`` may be infeasible."""
        earlier_goal, earlier_ranges = self._searched_for
        fixed = self._setup.actions.size == 1  # The search then only renews the estimates.
        age, most_age = self.planner.periods_since_search, LOAD_PERIODS if fixed else SEARCH_PERIODS
        if age >= most_age or self._site.periods < LOAD_PERIODS:
            return True
        if self._site.meter.window and self._site.meter.span > 1:  # A slow meter has just given a reading.
            return True
        if goal != earlier_goal or goal.supply_limited or not goal.constraints:
            return True
        if self.must_search or self.planner.must_search or any(k.urgent for k in earlier_ranges):
            return True
        if not all(each.low <= action[each.knob] <= each.high for each in ranges):
            return True
        if fixed:
            return False
        violations = self.planner.evaluate(goal, [action]).violations
        return any(violation[1] > constraint.tolerance for constraint, violation in violations.items())

    def _search(self, goal: Goal, ranges: list[KnobRange]) -> Decision:
        self._searched_for, self.must_search = (goal, ranges), False
        rules = self.rules
        return self.planner.search(
            goal,
            ranges,
            self._latest,
            rules.stuck.applied,
            probing=rules.probes.active,
            paused=self._paused,
        )

    def _initial_decision(self, goal: Goal, ranges: list[KnobRange]) -> Decision:
        """Return the action to hold until the first power reading."""
        setup = self._setup
        if not goal.supply_limited:
            reason = "waiting for a complete report with a power reading"
            return Decision(setup.uncontrolled, setup.uncontrolled, Mode.FALLBACK, reason)
        # The initial safe action's TX power could lose a UE that is already attached.
        floors_db = [k.low for k in ranges if k.knob == "tx_power_db" and not k.soft]
        least_db = max([setup.safe_actions[0].tx_power_db, *floors_db])
        level_db = min((k for k in setup.actions.tx_power_db if k >= least_db), default=least_db)
        action = setup.actions.nearest(setup.safe_actions[0].with_levels({"tx_power_db": level_db}))
        return Decision(action, action, Mode.FALLBACK, "measuring the initial safe action's power")

    def _retrying_stuck_knobs(self, goal: Goal, decision: Decision) -> Decision:
        """Return the decision, changed to ask again for the levels that the node ignores, if that is safe.

        A knob that is asked only for the level at which it is stuck would seem to work again.
        """
        stuck, space = self.rules.stuck, self._setup.actions
        nearest = space.nearest(stuck.applied)
        lower = {k: space[k][max(space[k].index(nearest[k]) - 1, 0)] for k in stuck.cannot_fall}
        wanted = lower | stuck.ignored_levels
        ignored = {knob: level for knob, level in wanted.items() if decision.action[knob] == nearest[knob]}
        if not (ignored and self._site.power.gp.inliers):
            return decision
        action = space.nearest(decision.action.with_levels(ignored))
        forecast = self.planner.evaluate(goal, [decision.action, action]).forecast
        violations = Evaluation(goal, forecast.with_confidence(trusts_steps_down=True)).violations
        less_safe = any(
            constraint.priority.is_safety and retried > max(planned, 0)
            for constraint, (_, planned, retried) in violations.items()
        )
        return decision if less_safe else replace(decision, action=action)
