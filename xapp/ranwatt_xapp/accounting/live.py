"""Computes from the store each site's live saving and its users' speed, for ``status`` and the metrics."""

import logging
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from ranwatt_xapp.accounting.accumulator import LiveFigures as LiveFigures
from ranwatt_xapp.accounting.accumulator import SavingAccumulator
from ranwatt_xapp.accounting.phrases import describe_shared_meter
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import Cell
from ranwatt_xapp.errors import Unavailable

log = logging.getLogger(__name__)

UPDATE_INTERVAL_S: Final = 300.0
"""The seconds between background updates of a site's figures. One takes tens of milliseconds of CPU time."""
_TICK_S: Final = 0.5
"""The seconds between background updates of any two sites. The pause keeps updates from delaying Controls."""
_LONGEST_WAIT_S: Final = 1.0


class _Request(NamedTuple):
    cells: Collection[Cell]
    refresh: int
    done: threading.Event


class LiveAccounting:
    """Keeps the live figures of every site in memory up to date, in a thread of its own."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._accumulators: dict[str | Cell, SavingAccumulator] = {}
        """By the name of a site, or by the cell itself if it names none."""
        self._requests: queue.SimpleQueue[_Request] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="accounting", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._requests.put(_Request([], 0, threading.Event()))
        self._thread.join(_LONGEST_WAIT_S)

    def figures(self, cells: Collection[Cell], *, refresh: int) -> dict[Cell, LiveFigures]:
        """Update the ``refresh`` stalest sites of ``cells``, wait up to a second, and return the figures."""
        self._requests.put(_Request(cells, refresh, done := threading.Event()))
        done.wait(_LONGEST_WAIT_S)
        of = self._accumulators
        return {cell: of[key].figures_of(cell.setup.cell_id) for cell in cells if (key := _key(cell)) in of}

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
        """Update the sites with the oldest figures. A detached site goes first, whatever its age."""
        sites: defaultdict[str | Cell, dict[Cell, bool]] = defaultdict(dict)
        for cell, is_attached in self._fleet.cells():
            sites[_key(cell)][cell] = is_attached
        attached = {key: any(cells.values()) for key, cells in sites.items()}
        self._accumulators = of = {
            key: self._accumulators.get(key) or SavingAccumulator(key if isinstance(key, str) else None)
            for key in sites
        }
        # A detached site must be updated before another replica stores periods that are not this one's.
        due = [
            key
            for key in sorted(sites, key=lambda key: (attached[key], of[key].updated_s))
            if (among is None or any(cell in among for cell in sites[key]))
            and any(cell.counters.reports > of[key].reports.get(cell, 0) for cell in sites[key])
            and (not attached[key] or time.monotonic() - of[key].updated_s >= older_than_s)
        ]
        for key in due[:count]:
            if not self._closed:
                self._update(list(sites[key]), of[key])

    def _update(self, cells: Sequence[Cell], accumulator: SavingAccumulator) -> None:
        store, reports = self._fleet.store, {cell: cell.counters.reports for cell in cells}
        accumulator.cell_id, accumulator.updated_s = cells[0].setup.cell_id, time.monotonic()
        try:
            written = all(store.await_written(cell.setup.cell_id) for cell in cells)
            accumulator.update(store.database, {cell.setup.cell_id: cell.counters.after_id for cell in cells})
            self._compare_meters(accumulator)
        except Unavailable:  # The store logs its own outage.
            written = False
        except Exception:
            log.exception("cell %r: its saving could not be computed", accumulator.cell_id)
            accumulator.figures, accumulator.cell_figures, written = LiveFigures(), {}, True
        if written:
            accumulator.reports = reports
        elif store.error:  # An old speed must not be shown as the present one. The total saving still holds.
            accumulator.figures, accumulator.cell_figures = LiveFigures(accumulator.figures.savings), {}

    def _compare_meters(self, own: SavingAccumulator) -> None:
        """If another site's power readings match this site's, mark both sites as sharing one meter.

        A marked site's metered saving is not counted for as long as the site stays in memory.
        """
        for other in self._accumulators.values():
            if (
                other is not own
                and not own.shares_meter_with
                and own.trace
                and own.trace.matches(other.trace)
            ):
                own.shares_meter_with, other.shares_meter_with = other.cell_id, own.cell_id
                reason = describe_shared_meter(other.cell_id)
                log.warning("cell %r: %s; neither's saving is counted", own.cell_id, reason)


def _key(cell: Cell) -> str | Cell:
    return cell.setup.site_id or cell
