"""GP-UCB on the structured model, under the rules that keep a real cell alive."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Final

import numpy as np

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.messages import Report, Ruler, Setup
from ranwatt_xapp.policy.base import Decision
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, Save
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.screening import screen
from ranwatt_xapp.policy.settings import Settings
from ranwatt_xapp.policy.structured import choice
from ranwatt_xapp.policy.structured.allowance import Allowance
from ranwatt_xapp.policy.structured.beliefs import Beliefs
from ranwatt_xapp.policy.structured.knobs import Knobs
from ranwatt_xapp.policy.structured.objectives import (
    BalanceObjective,
    CapObjective,
    Objective,
    Optimism,
    SaveObjective,
)
from ranwatt_xapp.policy.structured.reach import Reach
from ranwatt_xapp.policy.structured.search import Search, Shortlist

EXPLORE_SIGMAS: Final = 1.0
SAFETY_SIGMAS: Final = 2.5
_REACH_MARGINS_DB: Final = {"save": 6.0, "bp": 3.0, "sbp": 3.0}
_READINGS_BEFORE_LEAVING_SAFETY: Final = 2
_AIRTIME_REACH: Final = 1.8
_POWER_REACH_DB: Final = 2.5
_POWER_OPTIMISM: Final = 6.0
_WAITING_EXCESS: Final = 1.01  # An action's bound starts at the cap, where any fade would end the wait.
_WORTH_A_READING: Final = 0.1  # In reward: a fifth of one link's traffic.


class StructuredPolicy:
    """Learns each link's rate and the cell's power, and chooses by their confidence bounds."""

    def __init__(self, setup: Setup, goal: Goal, settings: Settings) -> None:
        self.goal = goal
        self.beliefs = Beliefs(setup)
        self._setup, self._settings = setup, settings
        self._knobs, self._reach = Knobs(setup), Reach(setup)
        self._live = self._paused = False
        self._expected_w: float | None = None
        (down, up), usual = self.beliefs.links, setup.uncontrolled
        self._allowances = {
            down: Allowance(down, usual.tx_power_db, usual.dl_mcs, usual.dl_airtime),
            up: Allowance(up, 0.0, usual.ul_mcs, usual.ul_airtime),
        }

    def observe(self, report: Report) -> tuple[str, ...]:
        self._live = True
        report, impossible = screen(report)
        self._knobs.observe(report)
        self._paused = report.ruled_by == Ruler.OPERATOR
        implausible = self.beliefs.note(report, self._knobs.applied.tx_power_db)
        implausible += self.beliefs.learn(self._expected_w if report.power_w else None)
        links = self.beliefs.links
        self._reach.observe(report, self._knobs.applied, collapsed=any(link.collapsed for link in links))
        if isinstance(self.goal, Save):
            for allowance in self._allowances.values():
                allowance.settle(self.goal.serve_share)
        return tuple(dict.fromkeys([*impossible, *implausible]))

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        if not self._live:
            self.beliefs.recall((screen(report)[0] for report in reports), similar=similar)

    def decide(self) -> Decision:
        search = self.search()
        decision = self._by_rule(search) or self._paced(search, self._by_model(search))
        if isinstance(self.goal, Cap):
            decision = replace(decision, fallback=self._steadied(search, decision.fallback))
        self._knobs.asked = decision.action
        self._expected_w = decision.power_w.mean if decision.power_w else None
        return decision

    def search(self) -> Search:
        """Return this period's search, with which any actions can be scored."""
        floors = self._reach.floors(_REACH_MARGINS_DB[self.goal.name])
        return Search(self.beliefs.links, self.beliefs.power, self._objective(), floors)

    def _by_rule(self, search: Search) -> Decision | None:
        beliefs, setup = self.beliefs, self._setup
        if isinstance(self.goal, Cap):
            if beliefs.power.gp.believed + (beliefs.metering.run > 1) >= _READINGS_BEFORE_LEAVING_SAFETY:
                return None
            action = _with(setup.safe_actions[0], self._pinned())
            return choice.imposed(search, action, action, "measuring the initial safe action's power")
        action, reason = self._reach.alarm or (setup.uncontrolled, None)
        if not beliefs.power.gp.believed:
            action, reason = setup.uncontrolled, "waiting for a complete report with a power reading"
        elif any(link.needs_probe for link in beliefs.links):
            reason = reason or "checking whether a link carries more without its caps"
        return choice.imposed(search, action, setup.uncontrolled, reason) if reason else None

    def _paced(self, search: Search, decision: Decision) -> Decision:
        """Keep the action until a slow meter has read it, unless the cap or the traffic cannot wait."""
        kept = self._knobs.applied
        if not self.beliefs.metering.waiting or self._knobs.stuck() or kept not in self._setup.actions:
            return decision
        both = search.only([kept, decision.action])
        (kept_earnings, earnings), kept_cost = both.earnings.ravel(), both.cost.flat[0]
        limit = search.objective.goal.power_cap_w if isinstance(search.objective, CapObjective) else np.inf
        if kept_cost > _WAITING_EXCESS * limit or kept_earnings < earnings - _WORTH_A_READING:
            return decision
        waiting = choice.imposed(search, kept, decision.fallback, "waiting for the meter's next reading")
        return replace(waiting, safe_share=decision.safe_share)

    def _steadied(self, search: Search, fallback: Action) -> Action:
        """A paused cell runs its fallback, which therefore moves only to the baseline or for the cap."""
        assert isinstance(search.objective, CapObjective)
        if not (self._paused and self.beliefs.power.gp.believed):
            return fallback
        usual, kept = self._setup.uncontrolled, self._knobs.applied
        offers = [usual, kept] if usual.tx_power_db <= self._ceilings()["tx_power_db"] else [kept]
        within = search.only(offers).cost.ravel() <= search.objective.goal.power_cap_w
        return next(itertools.compress(offers, within), fallback)

    def _by_model(self, search: Search) -> Decision:
        """Choose around any knobs that are stuck, but keep asking for them, so as to notice if they obey."""
        pinned = self._pinned()
        wanted = self._choose(search, pinned)
        if not (stuck := self._knobs.stuck()):
            return wanted
        around = self._choose(search, stuck | pinned)
        asked, needed = (dict(zip(KNOBS, each.action.levels(), strict=True)) for each in (wanted, around))
        if isinstance(self.goal, Cap):  # The other knobs must be safe whether the stuck ones obey or not.
            needed = {knob: min(level, asked[knob]) for knob, level in needed.items()}
        free = {knob: level for knob, level in needed.items() if knob not in stuck}
        action = self._setup.actions.nearest(_with(wanted.action, free))
        reason = f"{around.reason}; not at the level asked for: {', '.join(stuck)}"
        return replace(around, action=action, fallback=wanted.fallback, reason=reason)

    def _choose(self, search: Search, fixed: Mapping[str, float]) -> Decision:
        objective, setup = search.objective, self._setup
        allowed = self._knobs.within(self._ceilings() if isinstance(objective, CapObjective) else {})
        allowed |= {knob: np.array([level]) for knob, level in fixed.items()}
        if isinstance(objective, SaveObjective) and objective.wants_headroom:
            allowed = self._knobs.near_full_airtime(allowed)
        shared = setup.actions.shared_airtime and not fixed.keys() & {"dl_airtime", "ul_airtime"}

        def search_levels(*, below: bool) -> tuple[dict[str, Array], Shortlist]:
            levels = self._knobs.thinned(allowed, search.floors["tx_power_db"], below=below)
            return levels, search.shortlist(levels, self._knobs.applied, shared_airtime=shared)

        levels, shortlist = search_levels(below=False)
        if not isinstance(objective, CapObjective):
            return choice.best(search, shortlist, setup.uncontrolled)
        if shortlist.cost.min() > objective.goal.power_cap_w:  # The cap comes before the floor on TX power.
            levels, shortlist = search_levels(below=True)
        trusted = [_with(action, fixed) for action in setup.safe_actions]
        safe_share = np.interp(allowed["tx_power_db"], levels["tx_power_db"], shortlist.safe_by_power).mean()
        for knob, declared in zip(KNOBS[: 4 if shared else 5], setup.actions.levels(), strict=False):
            safe_share *= 1 if knob in fixed else len(allowed[knob]) / len(declared)
        return replace(
            choice.best_within(objective, search, shortlist, trusted), safe_share=float(safe_share)
        )

    def _ceilings(self) -> dict[str, float]:
        """No prior is trusted with more than about twice the work whose power has been measured."""
        power_db, *airtimes = self.beliefs.power.most_measured.tolist()
        # A blind link may be full without showing it.
        airtimes = [
            1.0 if link.blind else most for link, most in zip(self.beliefs.links, airtimes, strict=True)
        ]
        if self._setup.actions.shared_airtime:
            airtimes = [max(airtimes)] * 2
        dl_airtime, ul_airtime = (_AIRTIME_REACH * most for most in airtimes)
        return {"tx_power_db": power_db + _POWER_REACH_DB, "dl_airtime": dl_airtime, "ul_airtime": ul_airtime}

    def _pinned(self) -> dict[str, float]:
        """TX power is never traded against a reading that cannot respond to it."""
        if not self.beliefs.blind_to_amplifier:
            return {}
        return {"tx_power_db": self._setup.actions.nearest(self._setup.uncontrolled).tx_power_db}

    def _objective(self) -> Objective:
        settings, goal, space = self._settings, self.goal, self._setup.actions
        sigmas = EXPLORE_SIGMAS if settings.explore_sigmas is None else settings.explore_sigmas
        sigmas *= settings.growth(self.beliefs.periods, space.size)
        if self.beliefs.meter_is_stale:
            sigmas = 0.0  # Nothing would be learned.
        # The more knobs, the more actions look good by chance, and the more the same optimism costs.
        knobs = sum(len(levels) > 1 for levels in space.levels())
        optimism = Optimism(sigmas, sigmas * _POWER_OPTIMISM / max(knobs, 2))
        if isinstance(goal, Balance):
            return BalanceObjective(goal, optimism)
        if isinstance(goal, Save):
            return SaveObjective(goal, optimism, self._allowances)
        safety_sigmas = SAFETY_SIGMAS if settings.safety_sigmas is None else settings.safety_sigmas
        meter = self.beliefs.metering
        safety_sigmas += not meter.covered and meter.run > 2 * meter.pace  # No reading would reveal an error.
        within = Cap(max(goal.power_cap_w - meter.rounding_w, 1e-9))
        return CapObjective(within, optimism, safety_sigmas)


def _with(action: Action, levels: Mapping[str, Any]) -> Action:
    return replace(action, **levels)
