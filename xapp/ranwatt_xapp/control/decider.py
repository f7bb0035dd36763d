"""Plans each period of a site: from the policy, operators' overrides, the rules of sleep and the trial."""

import math
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Final, NamedTuple

from ranwatt_common.knobs import AWAKE
from ranwatt_xapp import defaults
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.control.cell import Cell, SleepVerdict
from ranwatt_xapp.control.learner import Learner
from ranwatt_xapp.control.sleep import SleepRules
from ranwatt_xapp.control.trial import RandomisedTrial
from ranwatt_xapp.control.wakefulness import wake_ms
from ranwatt_xapp.policy import Decision, Goal
from ranwatt_xapp.store.overrides import Overrides, SleepOrder
from ranwatt_xapp.store.records import PeriodPlan, Regime, SleepRule, site_key
from ranwatt_xapp.store.store import Store

_SLEEPERS_BLOCK_MS: Final = 1_800_000
"""The default length of a trial's block where cells sleep by load, as each uncontrolled block wakes them."""
_WAKES_PER_BLOCK: Final = 10
_POWER_KNOBS: Final = ("tx_power_db", "dl_airtime", "ul_airtime")
"""The knobs of a cell whose higher levels never draw less power."""
_PAUSED: Final = SleepVerdict(True, SleepRule.PAUSE, "its site is paused")
_IN_TRIAL: Final = SleepVerdict(
    True, SleepRule.TRIAL, "the site runs uncontrolled for a while, to measure the saving"
)


class _Orders(NamedTuple):
    """Everything that operators have told a site, as it stands at one moment."""

    site: Overrides
    sleep: Mapping[str, SleepOrder]


class Decider:
    """Decides for a fixed set of cells. It is made anew, with a new policy, when the site's cells change.

    :param seed: seeds the randomised trial.
    """

    def __init__(self, cells: Mapping[str, Cell], config: CellConfig, store: Store, seed: str) -> None:
        self._cells, self._config, self._store = cells, config, store
        setups = [cell.setup for cell in cells.values()]
        self._key = site_key(setups[0])
        self._sleepers = [setup.cell_id for setup in setups if setup.can_sleep]
        self._orders = self._read_orders()
        self.goal: Goal = self._orders.site.goal_in_force(config)
        self.learner = Learner(setups, self.goal, config.settings, self._count_failure)
        self._decisions: Mapping[str, Decision] = {}
        self._earlier: Mapping[str, Decision] = {}
        self._decided_for: object = None
        share = config.uncontrolled_share
        self._trial = RandomisedTrial(share, self._block_periods(), seed) if share else None

    def follow_orders(self) -> bool:
        """Take up the operators' latest orders, and tell whether they have changed."""
        if changed := (orders := self._read_orders()) != self._orders:
            self.goal, self._orders = orders.site.goal_in_force(self._config), orders
        return changed

    def plan(self, reporting: Collection[str], reading_periods: int, *, learned: bool, in_step: bool) -> None:
        """Give each cell its plan for the next period.

        :param reporting: the ids of the cells that are attached and are sending Reports.
        :param reading_periods: how many periods one reading of the site's meter averages.
        :param learned: whether the policy has learned since it last decided. If not, that decision may stand.
        :param in_step: whether the cells get each decision together. If not, watts of a cap that pass from
            one cell to another would be drawn by both for a while, so a cell takes them a period later.
        """
        verdicts = SleepRules(self._cells, reporting, self._orders.sleep).verdicts() if self._sleepers else {}
        regime, group = self._regime(verdicts, reporting, reading_periods)
        if regime is not Regime.CONTROLLED:
            verdicts = dict.fromkeys(verdicts, _PAUSED if regime is Regime.PAUSED else _IN_TRIAL)
        awake = {cell_id: each.awake for cell_id, each in verdicts.items() if each.awake is not None}
        if learned or self._decided_for != (self.goal, awake):
            self._earlier = self._decisions
            self._decisions, self._decided_for = self.learner.decide(self.goal, awake), (self.goal, awake)
        for cell_id, cell in self._cells.items():
            decision = self._decisions[cell_id]
            if verdict := verdicts.get(cell_id):
                decision = _obeying(decision, verdict)
            cell.verdict = verdict and self._explained(cell, verdict, decision)
            action, own = decision.action, Regime.OBSERVED if cell.setup.observe_only else regime
            if self.goal.supply_limited and not in_step and (earlier := self._earlier.get(cell_id)):
                action = action.with_levels({k: min(action[k], earlier.action[k]) for k in _POWER_KNOBS})
            if own in (Regime.PAUSED, Regime.UNCONTROLLED):
                action = decision.fallback if self.goal.supply_limited else cell.setup.uncontrolled
            rule = cell.verdict.rule if cell.verdict else None
            cell.plan = PeriodPlan(action, own, self.goal, decision, group, rule)
        if decision.cap_unreachable:
            whose = "cell" if len(self._cells) == 1 else "site"
            problem = f"the cap of {self.goal.power_cap_w} W is unreachable"
            cell.warn("cap", f"{problem}; the {whose} runs at its lowest known power")

    def _explained(self, cell: Cell, verdict: SleepVerdict, decision: Decision) -> SleepVerdict:
        """Return the verdict with the policy's reason if the policy decided, and warn of a missing cover."""
        cover = cell.setup.covered_by
        cell.cover_missing = cover is not None and not (cover in self._cells and self._cells[cover].attached)
        # Cells attach in any order, so the warning waits for the cell's first Report.
        if cell.cover_missing and cell.attached and cell.has_reported and verdict.rule is SleepRule.COVER:
            cell.warn("cover", f"it stays awake, as {verdict.reason}")
        return (
            verdict._replace(reason=decision.sleep_reason or verdict.reason)
            if verdict.awake is None
            else verdict
        )

    def _regime(
        self, verdicts: Mapping[str, SleepVerdict], reporting: Collection[str], reading_periods: int
    ) -> tuple[Regime, int | None]:
        """Return the site's regime for the next period, and the id of the period's group in the trial."""
        paused, trial = self._orders.site.paused, self._trial
        if trial is None:
            return Regime.PAUSED if paused else Regime.CONTROLLED, None
        # The trial never wakes a cell that the user has sent to sleep, by an order or by stating its hours.
        held_asleep = any(verdict.awake is False for verdict in verdicts.values())
        observed = all(cell.setup.observe_only for cell in self._cells.values())
        if paused or held_asleep or observed or self.goal.supply_limited:
            trial.restart()
            return Regime.PAUSED if paused else Regime.CONTROLLED, None
        states = [self._cells[cell_id].wakefulness for cell_id in reporting]
        group, uncontrolled = trial.next_period(reading_periods, ready=all(each.serving for each in states))
        if any(each.failed for each in states):  # No block could then run at the baseline.
            trial.restart()
            return Regime.CONTROLLED, None
        return Regime.UNCONTROLLED if uncontrolled else Regime.CONTROLLED, group

    def _block_periods(self) -> int:
        by_load = [setup for each in self._sleepers if (setup := self._cells[each].setup).covered_by]
        if not by_load or self._config.block_periods != defaults.BLOCK_PERIODS:
            return self._config.block_periods
        block_ms = max(_SLEEPERS_BLOCK_MS, *(_WAKES_PER_BLOCK * wake_ms(setup) for setup in by_load))
        return max(defaults.BLOCK_PERIODS, math.ceil(block_ms / by_load[0].period_ms))

    def _read_orders(self) -> _Orders:
        now_ms = time.time_ns() // 1_000_000
        sleep = {
            cell_id: order
            for cell_id in self._sleepers
            if (order := self._store.overrides(cell_id).sleep_order) and order.holds_at(now_ms)
        }
        return _Orders(self._store.overrides(self._key), sleep)

    def _count_failure(self) -> None:
        for cell in self._cells.values():
            cell.counters.policy_failures += 1


def _obeying(decision: Decision, verdict: SleepVerdict) -> Decision:
    """Return a decision that keeps to the verdict, and whose fallback is awake, even if the policy failed."""
    if verdict.awake not in (None, decision.action.awake):
        decision = replace(decision, action=decision.action.with_levels({AWAKE: float(bool(verdict.awake))}))
    if not decision.fallback.awake:
        decision = replace(decision, fallback=decision.fallback.with_levels({AWAKE: 1}))
    return decision
