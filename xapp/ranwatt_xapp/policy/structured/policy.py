"""GP-UCB on the structured model, under the rules that keep a real cell alive."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.base import Decision, Estimate, Mode
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, Save
from ranwatt_xapp.policy.screening import screen
from ranwatt_xapp.policy.settings import Settings
from ranwatt_xapp.policy.structured.beliefs import Beliefs
from ranwatt_xapp.policy.structured.knobs import Knobs
from ranwatt_xapp.policy.structured.objectives import BalanceObjective, CapObjective, Objective, SaveObjective
from ranwatt_xapp.policy.structured.options import Options
from ranwatt_xapp.policy.structured.reach import Reach
from ranwatt_xapp.policy.structured.search import BELOW_FLOOR_COST, Search, Shortlist

EXPLORE_SIGMAS: Final = 1.0
SAFETY_SIGMAS: Final = 2.5
_READINGS_BEFORE_LEAVING_SAFETY: Final = 3
_FALLBACK_SHARE_OF_CAP: Final = 0.98
_MAX_RECALL_BATCH: Final = 64


class StructuredPolicy:
    """Learns each link's rate and the cell's power, and chooses by their confidence bounds."""

    def __init__(self, setup: Setup, goal: Goal, settings: Settings) -> None:
        self.goal = goal
        self.beliefs = Beliefs(setup)
        self._setup, self._settings = setup, settings
        self._knobs, self._reach = Knobs(setup), Reach(setup)
        self._live = False
        self._credits = [1.0, 1.0]

    def observe(self, report: Report) -> tuple[str, ...]:
        self._live = True
        report, impossible = screen(report)
        self._knobs.observe(report.applied)
        implausible = self.beliefs.note(report, self._knobs.applied.tx_power_db) + self.beliefs.learn()
        links = self.beliefs.links
        self._reach.observe(report, self._knobs.applied, collapsed=any(link.collapsed for link in links))
        if isinstance(self.goal, Save):
            for at, link in enumerate(links):
                lost = link.lost_bps / (link.demand.level_bps or math.inf)
                self._credits[at] = min(max(self._credits[at] + 1 - self.goal.serve_share - lost, -0.2), 1)
        return tuple(dict.fromkeys([*impossible, *implausible]))

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        if self._live:
            return
        batch = 0
        for report in reports:
            if report.applied is not None and (report := screen(report)[0]).applied is not None:
                self.beliefs.note(report, report.applied.tx_power_db)
                batch += 1
            if batch > min(self.beliefs.periods // 4, _MAX_RECALL_BATCH):
                self.beliefs.learn()
                batch = 0
        self.beliefs.learn()
        if similar:
            for model in (self.beliefs.power, *(link.rate for link in self.beliefs.links)):
                model.gp.distrust_level()

    def decide(self) -> Decision:
        decision = self._decide_under(self.goal) if isinstance(self.goal, Cap) else self._decide()
        self._knobs.asked = decision.action
        return decision

    def _decide(self) -> Decision:
        uncontrolled, beliefs = self._setup.uncontrolled, self.beliefs
        reason = self._reach.alarm
        if not beliefs.power.gp.believed:
            reason = "no complete report with a power reading has been learned from yet"
        elif any(link.needs_probe for link in beliefs.links):
            reason = reason or "checking whether a link carries more without its caps"
        if reason:
            return self._explain(uncontrolled, uncontrolled, Mode.FALLBACK, reason)

        def choose(fixed: dict[str, float]) -> tuple[Action, Shortlist]:
            shortlist = self._search(fixed).shortlist()
            return shortlist.action(int((shortlist.earnings - shortlist.cost).argmax())), shortlist

        action, _ = choose({})
        return self._explain(action, uncontrolled, Mode.EXPLOIT, "")

    def _decide_under(self, cap: Cap) -> Decision:
        setup = self._setup
        trusted = setup.safe_actions[0]
        if self.beliefs.power.gp.believed < _READINGS_BEFORE_LEAVING_SAFETY - (
            self.beliefs.power.gp.count > 3
        ):
            return self._explain(trusted, trusted, Mode.FALLBACK, "measuring the initial safe action")
        shortlist = self._search({}).shortlist()
        earnings = np.where(shortlist.cost <= cap.power_cap_w, shortlist.earnings, -np.inf)
        if earnings.max() < -BELOW_FLOOR_COST / 2:
            return self._explain(trusted, trusted, Mode.FALLBACK, "nothing else is known to be safe")
        action = shortlist.action(int(earnings.argmax()))
        return replace(self._explain(action, trusted, Mode.EXPLOIT, ""), safe_share=shortlist.safe_share)

    def _objective(self) -> Objective:
        settings, goal, beliefs = self._settings, self.goal, self.beliefs
        explore = EXPLORE_SIGMAS if settings.explore_sigmas is None else settings.explore_sigmas
        explore *= settings.growth(beliefs.periods, self._setup.actions.size)
        if isinstance(goal, Balance):
            return BalanceObjective(goal, explore)
        if isinstance(goal, Cap):
            safety = SAFETY_SIGMAS if settings.safety_sigmas is None else settings.safety_sigmas
            return CapObjective(goal, explore, safety)
        probing = tuple(
            link
            for link, credit in zip(beliefs.links, self._credits, strict=True)
            if credit > 0.3 and not (link.shows_rate or link.blind or link.backlog_bps)
        )
        return SaveObjective(goal, explore, beliefs.power.gp.unit, probing)

    def _search(self, fixed: dict[str, float]) -> Search:
        beliefs, floors = self.beliefs, self._reach.floors()
        levels = self._knobs.levels(floors["tx_power_db"], fixed, below=isinstance(self.goal, Cap))
        shared = self._setup.actions.shared_airtime
        return Search(
            beliefs.links, beliefs.power, self._objective(), levels, floors, self._knobs.applied, shared
        )

    def _explain(self, action: Action, fallback: Action, mode: Mode, reason: str) -> Decision:
        return Decision(action, fallback, mode, reason)
