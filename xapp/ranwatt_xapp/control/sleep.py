"""Decides which cells must be awake or asleep whatever their load. The policy decides for the other cells."""

import time
from collections.abc import Collection, Mapping
from typing import Final

from ranwatt_xapp.control.cell import Cell, SleepVerdict
from ranwatt_xapp.control.wakefulness import wake_ms
from ranwatt_xapp.store.overrides import SleepOrder
from ranwatt_xapp.store.records import SleepRule

_SPARE_PERIODS: Final = 3
"""A cell is woken this many periods early, because a decision can take two periods to reach its node."""


class SleepRules:
    """Applies operators' orders, the hours of sleep and the rules on covers to a site at one moment.

    :param reporting: the ids of the cells that are attached and are sending Reports.
    :param orders: the operators' orders that are in force, by cell id.
    """

    def __init__(
        self, cells: Mapping[str, Cell], reporting: Collection[str], orders: Mapping[str, SleepOrder]
    ) -> None:
        self._cells, self._reporting, self._orders = cells, reporting, orders
        self._sleepers = {
            cell_id: cell
            for cell_id, cell in cells.items()
            if cell.setup.can_sleep and not cell.setup.observe_only
        }
        self._held = {cell_id: self._held_verdict(cell) for cell_id, cell in self._sleepers.items()}

    def verdicts(self) -> dict[str, SleepVerdict]:
        """Return the verdict on each cell that has a way to sleep, by its id."""
        return {
            cell_id: self._verdict(cell)
            if cell_id in self._held
            else SleepVerdict(True, None, "its node only observes")
            for cell_id, cell in self._cells.items()
            if cell.setup.can_sleep
        }

    def _held_verdict(self, cell: Cell) -> SleepVerdict | None:
        """Return the verdict on a cell that an order, a missing cover or the clock holds awake or asleep."""
        cell_id, cover = cell.setup.cell_id, cell.setup.covered_by
        order = self._orders.get(cell_id)
        if order and order.awake:
            return SleepVerdict(True, SleepRule.ORDER, "an operator woke it")
        if cover and (problem := self._cover_problem(cover)):
            return SleepVerdict(True, SleepRule.COVER, problem)
        if order:
            return SleepVerdict(False, SleepRule.ORDER, "an operator sent it to sleep")
        if cover and cover in self._sleepers and cover in self._orders and not self._orders[cover].awake:
            return SleepVerdict(True, SleepRule.COVER, f"an operator sent its cover {cover!r} to sleep")
        if cell_id not in self._reporting:
            return SleepVerdict(True, None, "no Report has come from it lately")
        if cell.wakefulness.failed:
            return SleepVerdict(True, None, "it was asked to wake, and does not serve")
        if self._in_hours(cell) and self._idle(cell):
            return SleepVerdict(False, SleepRule.HOURS, "these are its hours of sleep, and it has had no UE")
        return None

    def _verdict(self, cell: Cell) -> SleepVerdict:
        cell_id, cover = cell.setup.cell_id, cell.setup.covered_by
        covered = [other for other, each in self._cells.items() if each.setup.covered_by == cell_id]
        if held := self._held[cell_id]:
            waking = next(filter(self._is_needed_awake, covered), None)
            if waking and not held.awake and cell.asked_awake:
                return SleepVerdict(
                    True, SleepRule.COVER, f"it will sleep once {waking!r}, which it covers, is awake"
                )
            return held
        if cover and covered:
            return SleepVerdict(True, SleepRule.COVER, f"it covers {covered[0]!r}")
        if cover and (self._is_held_asleep(cover) or not self._cells[cover].wakefulness.serving):
            return SleepVerdict(True, SleepRule.COVER, f"its cover {cover!r} is not awake")
        if cover:
            return SleepVerdict(None, SleepRule.LOAD, "the site's load decides")
        if not cell.hours:
            return SleepVerdict(True, None, "it has neither a cover nor hours of sleep")
        if self._in_hours(cell):
            return SleepVerdict(
                True, SleepRule.HOURS, f"it sleeps after {cell.config.sleep_after_s:g} s with no UE"
            )
        return SleepVerdict(True, SleepRule.HOURS, "its hours of sleep have not begun, or are about to end")

    def _cover_problem(self, cover: str) -> str | None:
        if cover not in self._cells:
            return (
                f"its cover {cover!r} is no cell of this site: it has yet to attach, or covered_by is wrong"
            )
        if not self._cells[cover].attached:
            return f"its cover {cover!r} is not attached"
        return None if cover in self._reporting else f"its cover {cover!r} is not reporting"

    def _is_held_asleep(self, cell_id: str) -> bool:
        return (held := self._held.get(cell_id)) is not None and not held.awake

    def _is_needed_awake(self, cell_id: str) -> bool:
        """Tell whether a cell that does not serve will soon do so, if its cover waits for it."""
        state = self._cells[cell_id].wakefulness
        return cell_id in self._reporting and not (
            state.serving or state.failed or self._is_held_asleep(cell_id)
        )

    def _idle(self, cell: Cell) -> bool:
        """Tell whether the cell has had no UE for long enough, nor its cover, where its users would be."""
        cover = cell.setup.covered_by
        watched = (cell, self._cells[cover]) if cover else (cell,)
        return all(each.wakefulness.idle_ms >= 1000 * cell.config.sleep_after_s for each in watched)

    @staticmethod
    def _in_hours(cell: Cell) -> bool:
        """Tell whether the cell is in its hours of sleep, and could still wake before they end."""
        if not cell.hours:
            return False
        # A simulation has its own time. A real node's clock may be wrong, so the xApp's is used.
        now_ms = (cell.setup.simulated and cell.end_unix_ms) or time.time_ns() // 1_000_000
        notice_ms = wake_ms(cell.setup) + _SPARE_PERIODS * cell.setup.period_ms
        return cell.hours.end_unix_ms(now_ms, within_ms=notice_ms) is None
