"""Each cell's saving and its users' speed, live. They are read off the store, so no report waits."""

import itertools
import logging
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final

import numpy as np

from ranwatt_common.radio.carrier import Carrier
from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting.estimated import PowerRegressors, knots_of
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.limits import LimitResult, recent_outcomes
from ranwatt_xapp.accounting.readings import Mask
from ranwatt_xapp.accounting.savings import Saving, SavingSums, is_determined
from ranwatt_xapp.accounting.users import (
    SpeedKept,
    StandingQueue,
    by_control,
    counted,
    speed_kept,
    standing_queue,
)
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import Cell
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime

log = logging.getLogger(__name__)

RECENT_PERIODS: Final = 300
"""The present speed and saved watts are means over this many periods."""
BOOKING_INTERVAL_S: Final = 300.0
"""How often each cell is booked. A booking takes tens of milliseconds of CPU time."""
_READING_PERIODS: Final = 60
"""A period waits this many periods for a slow meter's reading, and a reading may cover this many."""
_PAUSE_S: Final = 0.5
"""The time between two cells' bookings, which keeps a fleet's bookings from delaying its answers."""
_BOOKED_ON_REQUEST: Final = 16
"""A scrape or a status call first has this many cells booked: those whose figures are oldest."""
_LONGEST_WAIT_S: Final = 1.0


@dataclass(frozen=True, slots=True)
class LiveFigures:
    """What is unknown is absent."""

    savings: list[Saving] = field(default_factory=list)
    """Since the cell attached to this process."""
    saved_w: Mapping[str, float] = field(default_factory=dict)
    """Recently, by basis: ``estimate`` or ``modelled``."""
    speed: Mapping[str, SpeedKept] = field(default_factory=dict)
    """Recently, by link."""
    limits: list[LimitResult] = field(default_factory=list)
    """Recently, for those limits of the present goal that could be judged."""
    ues_lost: int | None = None
    """Recently."""
    standing_queue: Mapping[str, StandingQueue] = field(default_factory=dict)
    """By link, the queue that stands now under control."""


@dataclass(slots=True)
class _Books:
    """Running sums that all belong to one fit of the cell's power."""

    origin: Origin
    peaks_bps: tuple[float, float]
    knots: Mapping[str, Array]
    carried_over: list[Saving]
    """What was saved under earlier fits."""
    accounts: dict[str, SavingSums] = field(default_factory=dict)
    """By basis."""

    def suit(self, history: History) -> bool:
        """Tell whether the history has this fit's meter and carrier, and no knob or level that it lacks."""
        declared = history.setup.actions.more
        return (self.origin, self.peaks_bps) == (history.origin, Carrier.of(history.setup).peaks_bps) and all(
            np.isin(
                np.r_[declared.get(knob, ()), baseline[~np.isnan(baseline)]], self.knots.get(knob, ())
            ).all()
            for knob in history.more
            for baseline in [history.baseline(knob)]
        )

    def savings(self) -> list[Saving]:
        own = (account.savings(modelled=basis == "modelled") for basis, account in self.accounts.items())
        return [*self.carried_over, *itertools.chain(*own)]


class SavingAccumulator:
    """Books a cell's stored periods: adds each of them once to the cell's running sums."""

    def __init__(self, cell_id: str) -> None:
        self._cell_id = cell_id
        self._books: _Books | None = None
        self._seen_id = 0
        self._waiting_ids = np.empty(0)
        """Seen, but not booked for want of a reading. A backlog's older periods can have higher ids."""
        self._from_id = 0
        self.figures = LiveFigures()

    def catch_up(self, database: Database, after_id: int) -> None:
        """:param after_id: the last row that another process stored. Earlier rows only inform the fit."""

        def load(latest: int) -> list[History]:
            from_id = min(max(self._from_id, after_id), database.nth_latest_id(self._cell_id, latest) or 0)
            return History.by_origin(database, self._cell_id, from_id=from_id)

        histories = load(RECENT_PERIODS if self._books else RECALL_PERIODS)
        if not histories:
            return
        if self._books and not self._books.suit(histories[-1]):
            histories = load(RECALL_PERIODS)  # A new fit starts from as many periods as a policy does.
        latest = histories[-1]
        for history in histories:
            ids = history["id"]
            unbooked = (ids > self._seen_id) | np.isin(ids, self._waiting_ids)
            unread = np.isnan(history.power_w[::-1][:_READING_PERIODS])
            end = len(history) - (0 if unread.all() else int(unread.argmin()))
            ready = np.arange(len(history)) < end
            if history is latest or (history.origin == latest.origin and unbooked.any()):
                self._book(history, ready, unbooked & ready, ids > after_id)
        self._seen_id = max(self._seen_id, *(int(history["id"].max()) for history in histories))
        self._waiting_ids = ids[unbooked & ~ready]
        self._from_id = int(ids[max(end - _READING_PERIODS, 0) :].min())

    def _book(self, history: History, ready: Mask, new: Mask, own: Mask) -> None:
        books, fitted = self._books, new
        if not (books and books.suit(history)):
            # The watts of different meters are never added, so another meter starts from nothing.
            earlier = books.savings() if books and books.origin == history.origin else []
            books = self._books = _Books(
                history.origin, Carrier.of(history.setup).peaks_bps, knots_of(history), earlier
            )
            fitted = ready
        recent = np.arange(len(history)) >= len(history) - RECENT_PERIODS
        model, saved_w = PowerRegressors.of(history, books.knots), {}
        for basis, power_w in (("estimate", history.metered_w), ("modelled", history.modelled_w)):
            if np.nansum(power_w):
                account = SavingSums.of(history, model, power_w, fitted, new & own)
                books.accounts[basis] = (
                    books.accounts[basis] + account if basis in books.accounts else account
                )
            if basis in books.accounts:
                change = model.change(power_w, recent & history.under(Regime.CONTROLLED))
                watts = books.accounts[basis].fit.saving_w(change)
                if watts and is_determined(watts, change.energy_j / change.complete_s):
                    saved_w[basis] = watts.value * change.duration_s / history.duration_s[recent].sum()
        speed = {link: kept for link in LINKS if (kept := speed_kept(history, link, recent))}
        lost, controlled = counted(history, "ues_lost", recent), recent & by_control(history)
        self.figures = LiveFigures(
            books.savings(),
            saved_w,
            speed,
            recent_outcomes(history),
            None if lost is None else lost.controlled + lost.uncontrolled,
            {link: queue for link in LINKS if (queue := standing_queue(history, link, controlled, now=True))},
        )


@dataclass(slots=True)
class _Entry:
    ledger: SavingAccumulator
    reports: int = 0
    """How many of the cell's reports have been booked."""
    booked_s: float = field(default_factory=time.monotonic)


class LiveAccounting:
    """Keeps a ledger for each cell in memory, on a thread of its own."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._entries: dict[Cell, _Entry] = {}
        self._asked: list[threading.Event] = []
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_books, name="accounts", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join(_LONGEST_WAIT_S)

    def figures(self) -> dict[Cell, LiveFigures]:
        """Return the cells' figures: fresh if that takes little time, and otherwise the last."""
        if self._behind():
            self._asked.append(done := threading.Event())
            self._wake.set()
            done.wait(_LONGEST_WAIT_S)
        return {cell: entry.ledger.figures for cell, entry in self._entries.items()}

    def _behind(self) -> list[tuple[Cell, bool]]:
        """Return the cells that have reports to book, each with whether it is attached."""
        entries = self._entries
        return [
            (cell, attached)
            for cell, attached in self._fleet.cells()
            if cell.counters.reports > (entries[cell].reports if cell in entries else 0)
        ]

    def _keep_books(self) -> None:
        while not self._closing.is_set():
            self._wake.wait(_PAUSE_S)
            self._wake.clear()
            waiting = [self._asked.pop() for _ in range(len(self._asked))]
            behind = self._behind()
            self._entries = entries = {
                cell: self._entries.get(cell) or _Entry(SavingAccumulator(cell.setup.cell_id))
                for cell, _ in (*self._fleet.cells(), *behind)
            }
            # A detached cell is booked at once, before another replica stores further periods of it.
            due_s = time.monotonic() - BOOKING_INTERVAL_S
            due = [
                cell
                for cell, attached in sorted(behind, key=lambda each: (each[1], entries[each[0]].booked_s))
                if waiting or not attached or entries[cell].booked_s <= due_s
            ]
            for cell in due[: _BOOKED_ON_REQUEST if waiting else 1]:
                if not self._closing.is_set():
                    self._book(cell, entries[cell])
            for done in waiting:
                done.set()

    def _book(self, cell: Cell, entry: _Entry) -> None:
        store, reports = self._fleet.store, cell.counters.reports
        entry.booked_s = time.monotonic()
        try:
            written = store.await_written(cell.setup.cell_id)
            entry.ledger.catch_up(store.database, cell.counters.after_id)
        except Unavailable:  # The store says so itself. An old speed must not pass for the present one.
            written = False
        except Exception:
            log.exception("cell %r: its saving could not be worked out", cell.setup.cell_id)
            entry.ledger.figures, written = LiveFigures(), True
        if written:
            entry.reports = reports
        elif store.error:
            entry.ledger.figures = LiveFigures(entry.ledger.figures.savings)
