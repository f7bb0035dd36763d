"""Turns the models, a goal and the rules' knob ranges into a decision."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from ranwatt_common.actions import Action
from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.base import Decision, Mode
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.explanation import explain
from ranwatt_xapp.policy.fallback import choose_fallback
from ranwatt_xapp.policy.forecast import Confidence, Forecast, RestOfSite
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.site import SiteModel
from ranwatt_xapp.policy.numerics import Mask
from ranwatt_xapp.policy.rules.coverage import IN_REACH, LINK_TIMEOUT_S, MAX_STEP_DOWN_DB
from ranwatt_xapp.policy.rules.extrapolation import TX_STEP, stepwise_rise
from ranwatt_xapp.policy.rules.knob_range import KnobRange
from ranwatt_xapp.policy.search import FALLBACK, INCUMBENT, MAX_EXHAUSTIVE, LocalSearch, sample_of
from ranwatt_xapp.policy.settings import Settings
from ranwatt_xapp.policy.switching import Hysteresis
from ranwatt_xapp.policy.trial import REASON, Trials
from ranwatt_xapp.policy.tx_trial import TxPowerTrials

EXPLORE_SIGMAS: Final = 1.0
SAFETY_SIGMAS: Final = 2.5
"""The default β of the bound μ + β·σ on power, as in Ayala-Romero et al."""
SEARCH_PERIODS: Final = 4
"""While the action in force meets every constraint, the search runs only once in this many periods."""
SEARCH_ROUNDS: Final = 4
ROUND_GAIN: Final = 2.0
"""The search repeats from its best action if its last round gained this many times the cost of a switch."""
CAP_FIRST: Final = "the cap comes before the weakest UE's margin of signal"


class SearchOutcome(NamedTuple):
    """The candidates that a search ended with, and the one that it chose."""

    evaluation: Evaluation
    chosen: int
    allowed: Mask
    """The candidates that the rules allow as much as they allow the chosen one."""


class Planner:
    """Searches for one cell's best action, and keeps the incumbent until a switch is worth its cost."""

    def __init__(self, site: SiteModel, cell: CellModel, settings: Settings) -> None:
        self._site, self._cell, self._setup, self._settings = site, cell, cell.setup, settings
        self.rest = RestOfSite()
        """What the site's other cells do in the next period."""
        self.outcome: SearchOutcome | None = None
        """The result of the latest search."""
        self._hysteresis, self._trials, self._tx_trials = Hysteresis(), Trials(), TxPowerTrials()
        self._incumbent: Action | None = None
        self._centre: Action | None = None
        self._searched_at = self._rounds = 0
        self._safe_share: tuple[Goal | None, int, float] = None, 0, 0.0
        self._within_ranges_at = 0
        """The latest period in which no supply limit kept the action outside a soft range."""
        self.baseline_is_safe = False
        self.must_search = False
        """Whether the next period needs a search: after a trial, or after leaving an unsafe action."""

    @property
    def periods_since_search(self) -> int:
        return self._site.periods - self._searched_at

    def evaluate(self, goal: Goal, actions: Sequence[Action]) -> Evaluation:
        """Return the evaluation of the baseline, followed by ``actions``."""
        candidates = Candidates.of([self._setup.uncontrolled, *actions])
        return Evaluation(goal, self._forecast(candidates))

    def search(
        self,
        goal: Goal,
        ranges: list[KnobRange],
        latest: Decision | None,
        applied: Action,
        *,
        probing: bool,
        paused: bool,
    ) -> Decision:
        """Return the decision for the next period.

        :param probing: whether ``ranges`` hold a probe, after which the incumbent action comes back.
        :param paused: whether an operator has paused the cell, which then runs at its fallback action.
        """
        incumbent = self._incumbent or applied
        named = [incumbent, latest.fallback if latest else incumbent, self._setup.uncontrolled]
        named += self._setup.safe_actions if goal.supply_limited else ()
        search, evaluation, best = self._climb(goal, ranges, named)
        if self._may_release_queue(evaluation):
            rise = stepwise_rise(self._setup.actions.tx_power_db, applied.tx_power_db)
            if evaluation.candidates["tx_power_db"][best] > rise.high:
                search, evaluation, best = self._climb(goal, ranges := [*ranges, rise], named)
        needs_margin = self._cap_needs_ue_margin(evaluation, best)
        widened = self._without_ue_margin(goal, ranges, named, applied.tx_power_db) if needs_margin else None
        if widened:
            search, evaluation, best = self._climb(goal, widened, named, relaxed=True)
        elif self._idle_cell_may_wait(evaluation, best):
            kept = KnobRange("tx_power_db", IN_REACH, evaluation.candidates.action(INCUMBENT).tx_power_db)
            search, evaluation, best = self._climb(goal, [*ranges, kept], named)

        outside = search.distance_outside()
        allowed = (
            evaluation.candidates.action(INCUMBENT) == self._incumbent and outside[INCUMBENT] <= outside[best]
        )
        stays = allowed and self._hysteresis.keeps(evaluation, INCUMBENT, best, self.periods_since_search)
        chosen = INCUMBENT if stays else best
        if not probing:
            self._centre = evaluation.candidates.action(best)
            if not stays:
                self._incumbent, self._hysteresis = self._centre, Hysteresis()
        self._searched_at = self._site.periods
        if not outside[chosen]:
            self._within_ranges_at = self._site.periods
        self.must_search = bool(evaluation.safety_violation[INCUMBENT] > 0)
        self.outcome = SearchOutcome(evaluation, chosen, permitted := outside <= outside[chosen])
        if not goal.supply_limited:
            decision = explain(evaluation, chosen, self._setup.uncontrolled, ranges, new=not stays)
            may_try = not (probing or paused) and self._settings.explore_sigmas != 0
            tried = self._tx_trials.decide(evaluation, decision, ranges) if may_try else None
            self.must_search |= tried is not None
            return tried or decision

        self.baseline_is_safe = evaluation.baseline_is_safe
        keep = FALLBACK if paused or self._site.periods % SEARCH_PERIODS else None
        fallback = choose_fallback(evaluation, ranges, permitted, chosen, latest, keep)
        if trial := self._trials.choose(evaluation, permitted, chosen):
            self.outcome = SearchOutcome(*trial, permitted)
            decision = replace(explain(*trial, fallback, ranges, new=False), mode=Mode.EXPLORE, reason=REASON)
            self._incumbent = self._incumbent if probing else decision.action
        else:
            decision = explain(evaluation, chosen, fallback, widened or ranges, new=not stays)
        return replace(decision, safe_share=self._share_safe(goal, ranges)) if goal.power_cap_w else decision

    def _may_release_queue(self, evaluation: Evaluation) -> bool:
        """Return whether a much higher TX power could break a power cap, although it is predicted to hold.

        A downlink that the cap has kept short of TX power may hold traffic back. A higher TX power would let
        that traffic through, which only the bounds for peaks allow for. Until the UEs have outlasted their
        link's timeout, though, one of them may need a large step.
        """
        short_s = (self._site.periods - self._within_ranges_at) * self._setup.period_ms / 1000
        return bool(
            evaluation.goal.power_cap_w
            and short_s > LINK_TIMEOUT_S
            and self._cell.links[0].demand.active
            and not evaluation.forecast.confidence.for_peaks
        )

    def _idle_cell_may_wait(self, evaluation: Evaluation, best: int) -> bool:
        """Return whether an idle cell keeps its TX power, although ``best`` has a lower one.

        It does if neither is in the safe set, and the action in force should hold the power cap while in use.
        A lower TX power would only risk a UE that comes back weaker than it left.
        """
        levels_db = evaluation.candidates["tx_power_db"]
        return bool(
            evaluation.goal.power_cap_w
            and evaluation.safety_violation[best] > 0
            and levels_db[best] < levels_db[INCUMBENT]
            and not any(link.demand.active for link in self._cell.links)
            and evaluation.holds_cap_in_use(INCUMBENT)
        )

    def _cap_needs_ue_margin(self, evaluation: Evaluation, best: int) -> bool:
        """Return whether ``best``, which keeps the UEs in reach, is expected to break a power cap."""
        cap_w = evaluation.goal.power_cap_w
        return bool(
            cap_w
            and not self.rest.can_shed  # The other cells shed power first.
            and evaluation.safety_violation[best] > 0
            and evaluation.forecast.present_power_w.mean[best] > cap_w
        )

    def _without_ue_margin(
        self, goal: Goal, ranges: list[KnobRange], named: list[Action], now_db: float
    ) -> list[KnobRange] | None:
        """Return ``ranges`` with TX power let down as far as a power cap needs, or ``None`` to keep them.

        The cap comes before the weakest UE, but only if giving that UE up may meet the cap. Its margin goes
        in steps, since a part of it may be enough. While the meter works, each step takes a new reading over
        the cap, so that no UE is lost to an error of the model.
        """
        site, cap_w = self._site, goal.power_cap_w
        assert cap_w
        _, wider, _ = self._climb(goal, [each for each in ranges if not each.keeps_ue], named, relaxed=True)
        power_w, levels_db = wider.forecast.present_power_w, wider.candidates["tx_power_db"][1:]
        for sigmas in (0.0, wider.forecast.confidence.safety_sigmas):
            holds = (power_w.mean - sigmas * power_w.std)[1:] <= cap_w
            if len(enough_db := levels_db[holds & (levels_db <= now_db)]):
                break
        else:
            return None
        steps = (site.latest_power_w > cap_w and not site.meter.stale) or not site.meter.on_time
        target_db = enough_db.max()

        def lowered(kept: KnobRange) -> KnobRange:
            if kept.low <= target_db:
                return kept
            low_db = min(kept.low, now_db)
            next_db = max((k for k in self._setup.actions.tx_power_db if k < low_db), default=low_db)
            low_db = min(low_db - MAX_STEP_DOWN_DB, next_db) if steps else low_db
            return kept._replace(reason=CAP_FIRST, low=min(kept.low, max(low_db, target_db)))

        # The step is compulsory, because one step alone can cost more in airtime than it saves.
        step = [KnobRange("tx_power_db", "the cap needs a lower TX power", high=target_db)] if steps else []
        return [*(lowered(each) if each.keeps_ue else each for each in ranges), *step]

    def _forecast(self, candidates: Candidates) -> Forecast:
        settings, site = self._settings, self._site
        explore = EXPLORE_SIGMAS if settings.explore_sigmas is None else settings.explore_sigmas
        explore *= settings.growth(site.periods, self._setup.actions.size) * site.learning
        safety = SAFETY_SIGMAS if settings.safety_sigmas is None else settings.safety_sigmas
        # While the meter is late, no reading would reveal an error, so the margin is one σ wider.
        safety += not site.meter.window and site.meter.run_length > 2 * site.meter.update_periods
        faint = 10 ** (self._cell.levels["tx_power_db"] / 10) < TX_STEP
        young = site.periods * self._setup.period_ms < 1000 * LINK_TIMEOUT_S
        confidence = Confidence(explore, safety, starting=young and faint)
        return Forecast(site, self._cell, self.rest, confidence, candidates)

    def _climb(
        self, goal: Goal, ranges: list[KnobRange], named: list[Action], *, relaxed: bool = False
    ) -> tuple[LocalSearch, Evaluation, int]:
        """Run the local search. Return it, its last candidates' evaluation, and the best one's index.

        :param relaxed: whether the bounds on power cover only the present load, and no burst.
        """
        setup, centre = self._setup, self._centre or named[0]
        search = LocalSearch(setup.actions, ranges, soft_ranges_yield=goal.supply_limited)
        for _ in range(SEARCH_ROUNDS):
            self._rounds += 1
            candidates = search.candidates(setup.uncontrolled, named, centre, self._rounds)
            evaluation = Evaluation(goal, self._forecast(candidates))
            # Where no action is known to be safe, starving the cell would not make it so: relax the bounds.
            for change in ({"trusts_steps_down": True}, {"for_peaks": False}) if goal.supply_limited else ():
                if relaxed or evaluation.safety_violation[1:].min() > 0:
                    evaluation = Evaluation(goal, evaluation.forecast.with_confidence(**change))
            best = search.best(evaluation)
            gain = abs(evaluation.value[best] - evaluation.value[len(named) + 1])
            if setup.actions.size <= MAX_EXHAUSTIVE or gain < ROUND_GAIN * goal.objective.switching_cost:
                break
            centre = candidates.action(best)
        return search, evaluation, best

    def _share_safe(self, goal: Goal, ranges: list[KnobRange]) -> float:
        """Return the share of all actions that should meet the power cap. It may be 25 periods old."""
        (earlier_goal, due, share), periods = self._safe_share, self._site.periods
        if goal != earlier_goal or periods >= due:
            sample = sample_of(self._setup.actions, self._setup.uncontrolled)
            safe = Evaluation(goal, self._forecast(sample)).safety_violation <= 0
            for each in ranges:
                safe &= each.soft | ((each.low <= sample[each.knob]) & (sample[each.knob] <= each.high))
            share = float(safe[1:].mean())
            self._safe_share = goal, periods + min(periods // 4, LOAD_PERIODS), share
        return share
