"""GP-UCB on the structured model, under the rules that keep a real cell alive."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Final

import numpy as np

from ranwatt_common.actions import KNOBS
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.base import Decision
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, Save
from ranwatt_xapp.policy.screening import screen
from ranwatt_xapp.policy.settings import Settings
from ranwatt_xapp.policy.structured import choice
from ranwatt_xapp.policy.structured.beliefs import Beliefs
from ranwatt_xapp.policy.structured.knobs import Knobs
from ranwatt_xapp.policy.structured.objectives import BalanceObjective, CapObjective, Objective, SaveObjective
from ranwatt_xapp.policy.structured.reach import Reach
from ranwatt_xapp.policy.structured.search import Search

EXPLORE_SIGMAS: Final = 1.0
SAFETY_SIGMAS: Final = 2.5
_REACH_MARGINS_DB: Final = {"save": 6.0, "bp": 3.0, "sbp": 3.0}
_READINGS_BEFORE_LEAVING_SAFETY: Final = 2
_CREDIT_TO_PROBE: Final = 0.3


class StructuredPolicy:
    """Learns each link's rate and the cell's power, and chooses by their confidence bounds."""

    def __init__(self, setup: Setup, goal: Goal, settings: Settings) -> None:
        self.goal = goal
        self.beliefs = Beliefs(setup)
        self._setup, self._settings = setup, settings
        self._knobs, self._reach = Knobs(setup), Reach(setup)
        self._live = False
        # What each link may still lose under Save, in periods of its traffic.
        self._credits = [0.0, 0.0]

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
        if not self._live:
            self.beliefs.recall((screen(report)[0] for report in reports), similar=similar)

    def decide(self) -> Decision:
        floors = self._reach.floors(_REACH_MARGINS_DB[self.goal.name])
        search = Search(self.beliefs.links, self.beliefs.power, self._objective(), floors)
        decision = self._by_rule(search) or self._by_model(search)
        self._knobs.asked = decision.action
        return decision

    def _by_rule(self, search: Search) -> Decision | None:
        beliefs, setup = self.beliefs, self._setup
        if isinstance(self.goal, Cap):
            if beliefs.power.gp.believed >= _READINGS_BEFORE_LEAVING_SAFETY:
                return None
            action = replace(setup.safe_actions[0], **self._pinned())
            return choice.imposed(search, action, action, "measuring the initial safe action's power")
        reason = self._reach.alarm
        if not beliefs.power.gp.believed:
            reason = "waiting for a complete report with a power reading"
        elif any(link.needs_probe for link in beliefs.links):
            reason = reason or "checking whether a link carries more without its caps"
        return choice.imposed(search, setup.uncontrolled, setup.uncontrolled, reason) if reason else None

    def _by_model(self, search: Search) -> Decision:
        """Choose around any knobs that are stuck, but keep asking for them, so as to notice if they obey."""
        pinned = self._pinned()
        wanted = self._search(search, pinned)
        if not (stuck := self._knobs.stuck()):
            return wanted
        around = self._search(search, stuck | pinned)
        levels = {}
        for knob, free, bound in zip(KNOBS, wanted.action.levels(), around.action.levels(), strict=True):
            # Under a cap the other knobs must be safe whether the stuck ones obey or not.
            levels[knob] = (
                free if knob in stuck else min(free, bound) if isinstance(self.goal, Cap) else bound
            )
        action = self._setup.actions.nearest(replace(wanted.action, **levels))
        reason = f"{around.reason}, with {' and '.join(stuck)} not following"
        return replace(around, action=action, fallback=wanted.fallback, reason=reason)

    def _search(self, search: Search, fixed: Mapping[str, float]) -> Decision:
        goal, setup = self.goal, self._setup
        levels = self._knobs.levels(search.floors["tx_power_db"], fixed, below=isinstance(goal, Cap))
        shared = setup.actions.shared_airtime and not fixed.keys() & {"dl_airtime", "ul_airtime"}
        shortlist = search.shortlist(levels, self._knobs.applied, shared_airtime=shared)
        if not isinstance(goal, Cap):
            return choice.best(search, shortlist, setup.uncontrolled)
        trusted = [replace(action, **fixed) for action in setup.safe_actions]
        safe_share = np.interp(
            setup.actions.tx_power_db, levels["tx_power_db"], shortlist.safe_by_power
        ).mean()
        return replace(choice.best_within(goal, search, shortlist, trusted), safe_share=float(safe_share))

    def _pinned(self) -> dict[str, float]:
        """TX power is never traded against a reading that cannot respond to it."""
        if not self.beliefs.blind_to_amplifier:
            return {}
        return {"tx_power_db": self._setup.actions.nearest(self._setup.uncontrolled).tx_power_db}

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
            if credit > _CREDIT_TO_PROBE and not (link.shows_rate or link.blind or link.backlog_bps)
        )
        return SaveObjective(goal, explore, beliefs.power.gp.unit, probing)
