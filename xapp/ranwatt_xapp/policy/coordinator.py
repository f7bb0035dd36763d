"""Lets a site's cells choose their actions in turn, each knowing what the others do: coordinate ascent."""

from collections.abc import Sequence

import numpy as np

from ranwatt_xapp.policy.base import Decision
from ranwatt_xapp.policy.cap_split import NO_CHOICE, RESOLUTION, Offer, split_watts
from ranwatt_xapp.policy.constraints import PowerCap
from ranwatt_xapp.policy.controller import CellController
from ranwatt_xapp.policy.forecast import RestOfSite
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.planner import SearchOutcome


class Coordinator:
    """Gives each cell's planner the rest of the site, and its part of a power cap."""

    def __init__(self, controllers: Sequence[CellController]) -> None:
        self._controllers = controllers
        self._features: dict[CellController, Array] = {}
        """What each cell's latest chosen action adds to the features of the GP on power."""
        self._goal: Goal | None = None
        self._latest: SearchOutcome | None = None
        self._last_to_search = 0

    def search_all(self) -> None:
        """Have every cell search before its next decision, because the site has changed."""
        for each in self._controllers:
            each.must_search = True

    def note_sleep_change(self, controller: CellController) -> None:
        """Take in that a cell is to sleep or to wake. A silent cell's own search would not show that."""
        self.search_all()
        if not controller.cell.reporting:
            self._features.pop(controller, None)

    def decide(self, goal: Goal, speed_kept: float) -> tuple[list[Decision], Decision]:
        """Return each cell's decision, and the newest of them, whose estimate of power counts them all."""
        if goal != self._goal:
            self._goal, self._features, self._latest = goal, {}, None
        added_w, cap_shares, can_shed = self._split_cap(goal)
        decisions: dict[int, Decision] = {}
        # The cells that shed watts move first, and each later cell sees what the earlier ones really did.
        order = np.argsort(added_w, kind="stable").tolist()
        reserved_w = float(added_w.sum())
        total = sum(self._features_of(goal, each) for each in self._controllers) if len(order) > 1 else None
        for at in order:
            controller, reserved_w = self._controllers[at], reserved_w - added_w[at]
            others = None if total is None else total - self._features[controller]
            planner, before = controller.planner, controller.planner.outcome
            others_can_shed = sum(can_shed) > can_shed[at]
            planner.rest = RestOfSite(others, reserved_w, others_can_shed, cap_shares[at], speed_kept)
            decisions[at] = controller.decide(goal)
            if (outcome := planner.outcome) and outcome is not before:
                self._latest, self._last_to_search = outcome, at
                if others is not None and controller.cell.reporting:  # A silent cell follows no decision.
                    own = outcome.evaluation.forecast.features(outcome.chosen, bounds=goal.supply_limited)
                    self._features[controller], total = own, others + own
        return [decisions[at] for at in sorted(decisions)], decisions[self._last_to_search]

    def _features_of(self, goal: Goal, controller: CellController) -> Array:
        """Return a cell's features: of its latest choice under ``goal``, or else of the action in force."""
        if controller not in self._features:
            forecast = controller.evaluate_applied(goal).forecast
            self._features[controller] = forecast.features(1, bounds=goal.supply_limited)
        return self._features[controller]

    def _split_cap(self, goal: Goal) -> tuple[Array, list[float], list[bool]]:
        """Return each cell's watts to add under a cap, its ``cap_share``, and whether it can shed any."""
        cells = len(self._controllers)
        if cells == 1 or not (goal.power_cap_w and self._latest):
            return np.zeros(cells), [1 / cells] * cells, [True] * cells
        cap = PowerCap(goal.power_cap_w)
        offers = [
            Offer.of(outcome, cap) if (outcome := each.planner.outcome) and each.cell.reporting else NO_CHOICE
            for each in self._controllers
        ]
        evaluation, chosen, _ = self._latest
        room_w = -cap.limit * (evaluation.violations[cap][chosen] + cap.margin)
        step_w = RESOLUTION * cap.limit
        spans_w = np.array([np.ptp(offer.added_w) for offer in offers]) + step_w
        can_shed = [bool(offer.added_w.min() < -step_w) for offer in offers]
        return split_watts(offers, room_w, step_w), (spans_w / spans_w.sum()).tolist(), can_shed
