"""One site's control loop: match its cells' Reports, learn from each period, and answer with Controls."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Final, NamedTuple, Protocol

from ranwatt_common.messages import Control, Setup
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.tables.report_csv import unflatten
from ranwatt_xapp import defaults
from ranwatt_xapp.config import CellConfig, XAppConfig, describe_goal
from ranwatt_xapp.control.cell import Cell, Received
from ranwatt_xapp.control.decider import Decider
from ranwatt_xapp.control.matching import SILENT_PERIODS, ClosedPeriod, PeriodMatcher
from ranwatt_xapp.control.members import site_config, with_absent
from ranwatt_xapp.control.site_meter import SiteMeter
from ranwatt_xapp.control.warm_start import Exported, Stored, choose_periods, periods_missed
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.store import Store

log = logging.getLogger(__name__)

_BUSY_WAIT_S: Final = 30.0


class CellStream(Protocol):
    """One node's connection, as the site sees it."""

    setup: Setup
    ended: threading.Event

    def check(self) -> None:
        """Raise the reason why the stream has ended, if it has."""


class _Waiting(NamedTuple):
    sequences: list[int]
    controls: Future[list[Control]]


class _Running(NamedTuple):
    """The parts of the control loop that are made for one set of cells."""

    cells: dict[str, Cell]
    matcher: PeriodMatcher
    meter: SiteMeter
    decider: Decider


class ControlledSite:
    """The cells that share a meter, a goal and a policy. A cell that names no site is a site of one.

    The policy is made for every cell that the site is known to have, attached or not. So a restart builds it
    once, and an absent cell keeps its part of a power cap. A cell that stays away for 1,000 periods is left
    out, because the power that it draws is by then part of every reading that the policy learns from.

    :param resume_lock: is held while the site learns from its stored periods, which takes a lot of CPU time.
    :param exported: gives the periods in a cell's ``--start-from`` file.
    """

    def __init__(
        self,
        setup: Setup,
        config: XAppConfig,
        store: Store,
        resume_lock: Callable[[], AbstractContextManager[None]],
        exported: Callable[[CellConfig], Exported],
    ) -> None:
        self._site_id = setup.site_id
        self._name = f"site {self._site_id!r}" if self._site_id else f"cell {setup.cell_id!r}"
        self._config, self._store, self._resume_lock, self._exported = config, store, resume_lock, exported
        self._lock = threading.Condition(threading.Lock())
        self._joining: set[CellStream] = set()
        self._cells: dict[str, Cell] = {}
        """Every cell that is known to be of this site, including any that the policy leaves out."""
        self._running: _Running | None = None
        self._waiting: dict[str, _Waiting] = {}
        self._closed: deque[ClosedPeriod] = deque(maxlen=2 * defaults.MAX_UNANSWERED if self._site_id else 0)
        self._clock_problem = ProblemLog(log, f"{self._name}: ")

    def join(self, stream: CellStream) -> tuple[Cell, Control]:
        """Take ownership of a cell, learn from the earlier periods if need be, and return the first Control.

        :raises InputError: if the cell does not fit with the site's attached cells.
        """
        self._joining.add(stream)
        if not self._lock.acquire(timeout=_BUSY_WAIT_S):
            self._joining.discard(stream)
            raise Unavailable(f"{self._name} is still busy with an earlier stream")
        try:
            try:
                cell = self._admit(stream)
            finally:
                self._joining.discard(stream)
                self._lock.notify_all()
            # Cells that attach together are all admitted first, so that the policy is built once for them.
            self._lock.wait_for(lambda: not self._joining, _BUSY_WAIT_S)
            stream.check()
            earlier, running = self._running, self._run()
            if running is earlier:
                running.matcher.missed[cell.setup.cell_id] = 0
                running.decider.follow_orders()
                self._plan(running, learned=False)
            log.info(
                "cell %r attached%s with %d actions: %s",
                *(cell.setup.cell_id, f" to {self._name}" * bool(self._site_id)),
                *(cell.setup.actions.size, describe_goal(running.decider.goal)),
            )
            return cell, cell.controls([0])[0]
        finally:
            self._lock.release()

    def submit(self, stream: CellStream, received: Sequence[Received]) -> Future[list[Control]]:
        """Take in a cell's Reports. Their Controls come once the site's other cells have reported too."""
        cell_id, backlog = stream.setup.cell_id, len(received) > 1
        with self._turn(stream) as running:
            cell, matcher = running.cells[cell_id], running.matcher
            for each in received:
                if admitted := cell.admit(each, backlog=backlog):
                    closed = (
                        matcher.place(admitted) if admitted.late else matcher.add(admitted, backlog=backlog)
                    )
                    if closed:
                        running.meter.take_in_late(admitted, closed)
            if (apart_s := matcher.correct_clocks()) is not None:
                problem = (
                    f"its nodes' clocks differ by {apart_s:.1f} s, so Reports are matched as they arrive"
                )
                self._clock_problem.note(f"{problem}; set the clocks with NTP", key=round(apart_s))
            waiting = self._waiting[cell_id] = _Waiting([each.report.sequence for each in received], Future())
            impatient = cell_id if matcher.is_early(cell_id) and not backlog else None
            self._advance(running, received[-1].at_s, impatient)
            return waiting.controls

    def stop_waiting(self, stream: CellStream) -> None:
        """Give a cell the Controls that it waits for, without the Reports that have not come."""
        with self._turn(stream) as running:
            if stream.setup.cell_id in self._waiting:
                self._advance(running, time.monotonic(), stream.setup.cell_id)
                running.matcher.note_vain_wait(stream.setup.cell_id)

    def dismiss(self, cell_id: str) -> None:
        """Leave a cell out from the next period on, because it has attached as part of another site."""
        if cell := self._cells.get(cell_id):
            cell.moved = True

    def settle(self, timeout_s: float = 0.0) -> None:
        """If no cell is attached, store the Reports that wait for a match. It waits only ``timeout_s``."""
        if not any(cell.attached for cell in self._cells.values()) and self._lock.acquire(timeout=timeout_s):
            try:
                self._store_queued()
            finally:
                self._lock.release()

    @contextlib.contextmanager
    def _turn(self, stream: CellStream) -> Iterator[_Running]:
        try:
            with self._lock:
                stream.check()
                yield self._run()
        finally:
            if stream.ended.is_set():  # The stream's own call of `settle` may have found the lock taken.
                self.settle()

    def _admit(self, stream: CellStream) -> Cell:
        stream.check()
        setup, cell_id = stream.setup, stream.setup.cell_id
        others = [cell.setup for other, cell in self._cells.items() if cell.attached and other != cell_id]
        site_config(self._config, [*others, setup])
        cells = {other: cell for other, cell in self._cells.items() if not cell.moved}
        if not (self._store.claim(setup) and cells):  # Another replica may have run the site meanwhile.
            self._stop()
            stored = self._store.site_setups(self._site_id) if self._site_id else {}
            stored |= {each.cell_id: each for each in (*others, setup)}
            cells = {other: self._restored(declared, cells.get(other)) for other, declared in stored.items()}
        cell = cells.get(cell_id) or self._restored(setup)
        self._cells = cells | {cell_id: cell}
        self._waiting.pop(cell_id, None)
        unchanged = cell.attach(setup, stream.ended)
        if not (unchanged and self._running and self._running.cells.get(cell_id) is cell):
            self._stop()
        return cell

    def _restored(self, setup: Setup, earlier: Cell | None = None) -> Cell:
        """Return a cell as the store knows it. If it was here ``earlier``, it keeps its counters."""
        if earlier and earlier.attached:
            return earlier
        cell = earlier or Cell(setup, self._config.cell(setup.cell_id, self._site_id), self._store.writer)
        cell.setup, cell.counters.after_id = setup, self._store.last_id(setup.cell_id)
        cell.forget_reports()
        return cell

    def _run(self) -> _Running:
        """Return the control loop, after making it anew if the site's cells have changed."""
        if running := self._running:
            missed = running.matcher.missed
            if not any(_has_left(cell, missed[cell_id]) for cell_id, cell in running.cells.items()):
                return running
            self._stop()
        with self._resume_lock():
            running = self._resume()
            self._plan(running, learned=True)
        self._running = running
        return running

    def _stop(self) -> None:
        self._store_queued()
        self._running = None

    def _store_queued(self) -> None:
        if running := self._running:
            for matched in running.matcher.close(attached=()):
                running.meter.take_in(matched, {})

    def _resume(self) -> _Running:
        known = [cell for _, cell in sorted(self._cells.items()) if not cell.moved]
        attached = [cell.setup for cell in known if cell.attached]
        if not attached:
            raise Unavailable("the attachment is closed")
        setups = with_absent(self._config, attached, [cell.setup for cell in known if not cell.attached])
        config = site_config(self._config, setups)
        stored = {setup.cell_id: self._history(setup) for setup in setups}
        exported = {setup.cell_id: self._exported(self._cells[setup.cell_id].config) for setup in setups}
        similar, own = choose_periods(setups, stored, exported)
        missed = {setup.cell_id: periods_missed(setup.cell_id, own) for setup in setups}
        cells = {
            cell_id: cell
            for cell_id in sorted(missed)
            if not _has_left(cell := self._cells[cell_id], missed[cell_id])
        }
        rows = [row for each in stored.values() for _, row in each]
        last_id, last_number = (
            max((row[name] or 0 for row in rows), default=0) for name in ("id", "site_period")
        )
        seed = repr((config.settings.seed, self._site_id or min(cells), last_id))
        decider = Decider(cells, config, self._store, seed)
        decider.learner.recall(similar, similar=True)
        decider.learner.recall(own)
        matcher = PeriodMatcher(attached[0].period_ms, last_number, self._closed)
        matcher.missed = {cell_id: 0 if cell.attached else missed[cell_id] for cell_id, cell in cells.items()}
        members = f", with the cells {', '.join(map(repr, cells))}" * bool(self._site_id)
        log.info("%s resumes from %d periods%s", self._name, len(own), members)
        if decider.goal != config.goal:
            configured = describe_goal(config.goal)
            log.warning("%s: an operator's goal overrides the configured one (%s)", self._name, configured)
        return _Running(cells, matcher, SiteMeter(cells), decider)

    def _history(self, setup: Setup) -> list[Stored]:
        try:
            stored = [Stored(unflatten(row), row) for row in self._store.history(setup.cell_id)]
        except Unavailable as error:
            log.warning("cell %r starts without its earlier periods: %s", setup.cell_id, error)
            stored = []
        self._cells[setup.cell_id].remember(report for report, row in stored if row["run_id"] == setup.run_id)
        return stored

    def _advance(self, running: _Running, since_s: float, impatient: str | None) -> None:
        """Learn from the periods that can close, decide once, and answer the cells that need wait no more."""
        cells, matcher, meter, decider = running
        heard: set[str] = set()
        for matched in matcher.close(
            [cell_id for cell_id, cell in cells.items() if cell.attached], impatient
        ):
            heard.update(matched.reports)
            reports = {
                cell_id: each.sent if each.sent.ruled_by == source else replace(each.sent, ruled_by=source)
                for cell_id, each in matched.reports.items()
                for source in [each.attribution.source]
            }
            meter.take_in(matched, decider.learner.observe(reports))
        if decider.follow_orders() or heard:
            self._plan(running, learned=bool(heard))
            for cell in map(cells.__getitem__, heard or self._waiting.keys() & cells.keys()):
                cell.counters.modes[cell.plan.decision.mode] += 1
                cell.counters.count_decision_time(time.monotonic() - since_s)
        for cell_id in [each for each in self._waiting if each == impatient or not matcher.queued(each)]:
            waiting = self._waiting.pop(cell_id)
            matcher.note_answer(cell_id)
            if cell_id in cells:
                waiting.controls.set_result(cells[cell_id].controls(waiting.sequences))

    def _plan(self, running: _Running, *, learned: bool) -> None:
        cells, matcher, meter, decider = running
        reporting = [
            cell_id
            for cell_id, cell in cells.items()
            if cell.attached and cell.has_reported and matcher.missed[cell_id] < SILENT_PERIODS
        ]
        decider.plan(reporting, meter.reading_periods, learned=learned, in_step=matcher.in_step)


def _has_left(cell: Cell, missed_periods: int) -> bool:
    return cell.moved or (missed_periods >= RECALL_PERIODS and not cell.attached)
