"""Computes from the store each cell's live saving and its users' speed, for ``status`` and the metrics."""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple, Self

import numpy as np

from ranwatt_common.radio.carrier import Carrier
from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting import users
from ranwatt_xapp.accounting.estimated import PowerRegressors, knots_of
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.limits import LimitResult, recent_outcomes
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.phrases import describe_shared_meter
from ranwatt_xapp.accounting.savings import Saving, SavingSums, is_determined
from ranwatt_xapp.accounting.shared_meters import MeterTrace
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import Cell
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime

log = logging.getLogger(__name__)

RECENT_PERIODS: Final = 300
"""The live speed and the live saving in watts are means over this many periods."""
UPDATE_INTERVAL_S: Final = 300.0
"""The seconds between background updates of a cell's figures. One takes tens of milliseconds of CPU time."""
_READING_PERIODS: Final = 60
"""The most periods that a slow meter's reading may lag by, or be the mean of."""
_TICK_S: Final = 0.5
"""The seconds between background updates of any two cells. The pause keeps updates from delaying Controls."""
_LONGEST_WAIT_S: Final = 1.0


@dataclass(frozen=True, slots=True)
class LiveFigures:
    """One cell's figures over its last 300 periods. Whatever is unknown is absent or ``None``."""

    savings: list[Saving] = field(default_factory=list)
    """The energy saved in the whole time since the cell attached to this process."""
    saved_w: Mapping[str, float] = field(default_factory=dict)
    """The mean watts saved: metered ones under ``estimate``, and modelled ones under ``modelled``."""
    speed: Mapping[str, users.SpeedKept] = field(default_factory=dict)
    limits: list[LimitResult] = field(default_factory=list)
    """How well each limit of the present goal was kept, if that could be judged."""
    ues_lost: int | None = None
    standing_queue: Mapping[str, users.StandingQueue] = field(default_factory=dict)
    """By link, the queue that has not drained under control and is still there."""
    late_slots: int | None = None
    """The slots that missed their deadline under control, while a clock was below its baseline."""
    shares_meter_with: str | None = None
    """Another cell whose readings have shown that it is on this cell's meter."""

    def on_shared_meter(self, cell_id: str) -> Self:
        """Return these figures without the metered savings, since cell ``cell_id`` reads the same meter."""
        savings = [saving for saving in self.savings if saving.basis == "modelled"]
        saved_w = {basis: watts for basis, watts in self.saved_w.items() if basis == "modelled"}
        return replace(self, savings=savings, saved_w=saved_w, shares_meter_with=cell_id)


@dataclass(slots=True)
class _Totals:
    """A cell's running sums for one regression of its power. A new meter, carrier or knob starts new sums."""

    origin: Origin
    peaks_bps: tuple[float, float]
    knots: Mapping[str, Array]
    carried_over: list[Saving]
    """The savings from earlier regressions, before the carrier or the knobs changed."""
    sums: dict[str, SavingSums] = field(default_factory=dict)
    """The sums of metered watts under ``estimate``, and of modelled watts under ``modelled``."""

    def accepts(self, history: History) -> bool:
        """Tell whether the history can be added: it has the same meter and carrier, and no new knob level."""
        declared = history.setup.actions.more
        return (self.origin, self.peaks_bps) == (history.origin, Carrier.of(history.setup).peaks_bps) and all(
            np.isin(
                np.r_[declared.get(knob, ()), baseline[~np.isnan(baseline)]], self.knots.get(knob, ())
            ).all()
            for knob in history.more
            for baseline in [history.baseline(knob)]
        )

    def savings(self) -> list[Saving]:
        own = (part.savings(modelled=basis == "modelled") for basis, part in self.sums.items())
        return [*self.carried_over, *itertools.chain(*own)]


class SavingAccumulator:
    """Adds each of a cell's stored periods once to running sums, and derives the live figures from them."""

    def __init__(self, cell_id: str) -> None:
        self._cell_id = cell_id
        self._totals: _Totals | None = None
        self._seen_id = 0
        self._waiting_ids = np.empty(0)
        """The ids of the rows that have been read but not yet added, because they await a slow meter."""
        self._from_id = 0
        self.figures = LiveFigures()
        self.trace: MeterTrace | None = None
        self.shares_meter_with: str | None = None
        self.reports, self.updated_s = 0, time.monotonic()
        """How many of the cell's Reports the figures include, and when they were last updated."""

    def update(self, database: Database, after_id: int) -> None:
        """Add the cell's newly stored periods to the running sums.

        Periods with a row id up to ``after_id`` help to fit the power model, but add nothing to the saving.
        """

        def load(latest: int) -> list[History]:
            from_id = min(max(self._from_id, after_id), database.nth_latest_id(self._cell_id, latest) or 0)
            return History.by_origin(database, self._cell_id, from_id=from_id)

        histories = load(RECENT_PERIODS if self._totals else RECALL_PERIODS)
        if not histories:
            return
        if self._totals and not self._totals.accepts(histories[-1]):
            histories = load(RECALL_PERIODS)  # A new fit starts from as many periods as a policy does.
        latest = histories[-1]
        self.trace = MeterTrace.of(latest)
        for history in histories:
            ids = history["id"]
            pending = (ids > self._seen_id) | np.isin(ids, self._waiting_ids)
            unread = np.isnan(history.power_w[::-1][:_READING_PERIODS])
            end = len(history) - (0 if unread.all() else int(unread.argmin()))
            ready = np.arange(len(history)) < end
            if history is latest or (history.origin == latest.origin and pending.any()):
                self._add(history, ready, pending & ready, ids > after_id)
        self._seen_id = max(self._seen_id, *(int(history["id"].max()) for history in histories))
        self._waiting_ids = ids[pending & ~ready]
        self._from_id = int(ids[max(end - _READING_PERIODS, 0) :].min())

    def _add(self, history: History, ready: Mask, new: Mask, own: Mask) -> None:
        totals, fitted = self._totals, new
        if not (totals and totals.accepts(history)):
            # Watts from different kinds of meter are never added, so a new kind restarts the totals.
            earlier = totals.savings() if totals and totals.origin == history.origin else []
            totals = self._totals = _Totals(
                history.origin, Carrier.of(history.setup).peaks_bps, knots_of(history), earlier
            )
            fitted = ready
        recent = np.arange(len(history)) >= len(history) - RECENT_PERIODS
        model, saved_w = PowerRegressors.of(history, totals.knots), {}
        for basis, power_w in (("estimate", history.metered_w), ("modelled", history.modelled_w)):
            if np.nansum(power_w):
                part = SavingSums.of(history, model, power_w, fitted, new & own)
                totals.sums[basis] = totals.sums[basis] + part if basis in totals.sums else part
            if basis in totals.sums:
                change = model.change(power_w, recent & history.under(Regime.CONTROLLED))
                watts = totals.sums[basis].fit.saving_w(change)
                if watts and is_determined(watts, change.energy_j / change.complete_s):
                    saved_w[basis] = watts.value * change.duration_s / history.duration_s[recent].sum()
        speed = {link: kept for link in LINKS if (kept := users.speed_kept(history, link, recent))}
        lost, controlled = users.counted(history, "ues_lost", recent), recent & users.by_control(history)
        late = users.counted(history, "processing_late_slots", recent & users.under_lowered_clock(history))
        self.figures = LiveFigures(
            totals.savings(),
            saved_w,
            speed,
            recent_outcomes(history),
            None if lost is None else lost.controlled + lost.uncontrolled,
            {
                link: each
                for link in LINKS
                if (each := users.standing_queue(history, link, controlled, now=True))
            },
            late.controlled if late else None,
        )


class _Request(NamedTuple):
    cells: Collection[Cell]
    refresh: int
    done: threading.Event


class LiveAccounting:
    """Keeps the live figures of every cell in memory up to date, in a thread of its own."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._accumulators: dict[Cell, SavingAccumulator] = {}
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="accounting", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._requests.put(_Request([], 0, threading.Event()))
        self._thread.join(_LONGEST_WAIT_S)

    def figures(self, cells: Collection[Cell], *, refresh: int) -> dict[Cell, LiveFigures]:
        """Update the ``refresh`` stalest of ``cells``, wait up to a second, and return all cells' figures."""
        self._requests.put(_Request(cells, refresh, done := threading.Event()))
        done.wait(_LONGEST_WAIT_S)
        return {
            cell: each.figures.on_shared_meter(other) if (other := each.shares_meter_with) else each.figures
            for cell, each in self._accumulators.items()
        }

    def _run(self) -> None:
        while not self._closed:
            try:
                request = self._requests.get(timeout=_TICK_S)
            except queue.Empty:
                self._update_oldest(None, 1, older_than_s=UPDATE_INTERVAL_S)
            else:
                self._update_oldest(request.cells, request.refresh, older_than_s=0.0)
                request.done.set()

    def _update_oldest(self, among: Collection[Cell] | None, count: int, older_than_s: float) -> None:
        """Update the cells with the oldest figures. A detached cell goes first, whatever its age."""
        attached = dict(self._fleet.cells())
        self._accumulators = of = {
            cell: self._accumulators.get(cell) or SavingAccumulator(cell.setup.cell_id) for cell in attached
        }
        # A detached cell must be updated before another replica stores periods that are not this one's.
        due = [
            cell
            for cell in sorted(attached, key=lambda cell: (attached[cell], of[cell].updated_s))
            if (among is None or cell in among)
            and cell.counters.reports > of[cell].reports
            and (not attached[cell] or time.monotonic() - of[cell].updated_s >= older_than_s)
        ]
        for cell in due[:count]:
            if not self._closed:
                self._update(cell, of[cell])

    def _update(self, cell: Cell, accumulator: SavingAccumulator) -> None:
        store, reports = self._fleet.store, cell.counters.reports
        accumulator.updated_s = time.monotonic()
        try:
            written = store.await_written(cell.setup.cell_id)
            accumulator.update(store.database, cell.counters.after_id)
            self._compare_meters(cell, accumulator)
        except Unavailable:  # The store logs its own outage.
            written = False
        except Exception:
            log.exception("cell %r: its saving could not be computed", cell.setup.cell_id)
            accumulator.figures, written = LiveFigures(), True
        if written:
            accumulator.reports = reports
        elif store.error:  # An old speed must not be shown as the present one. The total saving still holds.
            accumulator.figures = LiveFigures(accumulator.figures.savings)

    def _compare_meters(self, cell: Cell, own: SavingAccumulator) -> None:
        """If another cell's power readings match this cell's, mark both cells as sharing one meter.

        A marked cell's metered saving is not counted for as long as the cell stays in memory.
        """
        for other, theirs in self._accumulators.items():
            if (
                other is not cell
                and not own.shares_meter_with
                and own.trace
                and own.trace.matches(theirs.trace)
            ):
                own.shares_meter_with, theirs.shares_meter_with = other.setup.cell_id, cell.setup.cell_id
                reason = describe_shared_meter(other.setup.cell_id)
                log.warning("cell %r: %s; neither's saving is counted", cell.setup.cell_id, reason)
