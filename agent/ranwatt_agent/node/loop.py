"""The control loop: measure a period of each cell, report it, and put the answers in force."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.meter import PowerMeter
from ranwatt_agent.node.stations.base_station import BaseStation, Stopped, Wakeable
from ranwatt_agent.node.xapp_stream import Stream
from ranwatt_common.actions import Action
from ranwatt_common.errors import RanwattError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import ActionSource, Control, Report
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.sites import check_site

log = logging.getLogger(__name__)

WAIT_SHARE: Final = 0.25
"""The share of a period for which the node waits for a Control. A later Control applies a period later."""


@dataclass(frozen=True, slots=True)
class Period:
    """One turn of the control loop: a period's Report, and the action chosen for the next period."""

    report: Report
    control: Control | None
    """The newest Control, or ``None`` until the xApp has answered. In lockstep it answers ``report``."""
    action: Action
    """The action chosen for the next period. A node that only observes does not set it."""
    chosen_by: ActionSource
    cell_id: str = ""

    @property
    def source(self) -> str:
        """Who chose the action, as a label for metrics and the log. Before any Control it is ``baseline``."""
        return (
            "baseline"
            if self.chosen_by is ActionSource.FALLBACK and self.control is None
            else self.chosen_by.value
        )


class NodeCell:
    """One of a node's cells, with its stream to the xApp and the Control that it follows."""

    def __init__(self, cell: GuardedCell, station: BaseStation) -> None:
        self.cell, self.cell_id = cell, cell.setup.cell_id
        self.wake = station.wake if isinstance(station, Wakeable) else lambda: None
        self.stream: Stream | None = None
        self.control: Control | None = None
        self.expired = self.silent = False
        self.chosen_by = ActionSource.FALLBACK
        self.problem = ProblemLog(log, f"{self.cell_id}: ")

    @property
    def overruled(self) -> bool:
        """Whether the cell is to run at its fallback, and not at the action of a Control."""
        return self.control is None or self.expired or self.cell.guard.holding


class Node:
    """Runs the control loop of one or more cells with the xApp at address ``xapp``.

    The cells share the meter. Only one may have the host's clocks, and that cell comes first. The caller
    closes the stations and the meter.

    :param lockstep: wait for every Control, as a simulation can. Controls then never expire.
    :param patience_s: in lockstep, how long to wait for one Control before giving up.
    :param observe: send Reports, but set no knob.
    :param protect: put the fallback in force when a UE, its CQI or its traffic is lost.
    :param before_change: called once, before the cell first leaves its baseline.
    """

    def __init__(
        self,
        station: BaseStation,
        meter: PowerMeter,
        xapp: str,
        *,
        tls_dir: Path | None = None,
        lockstep: bool = False,
        patience_s: float = math.inf,
        observe: bool = False,
        protect: bool = True,
        amplifier: Amplifier | None = None,
        before_change: Callable[[], None] | None = None,
    ) -> None:
        self._meter, self._xapp, self._tls_dir = meter, xapp, tls_dir
        self._lockstep, self._patience_s, self._observe = lockstep, patience_s, observe
        self.cells: list[NodeCell] = []
        self._connections = 0
        self.add_cell(station, protect=protect, amplifier=amplifier, before_change=before_change)

    @property
    def cell(self) -> GuardedCell:
        """The node's first cell, which reads the meter."""
        return self.cells[0].cell

    @property
    def by_id(self) -> dict[str, NodeCell]:
        return {each.cell_id: each for each in self.cells}

    @property
    def stream(self) -> Stream | None:
        """The first cell's stream to the xApp, or ``None`` until the node runs."""
        return self.cells[0].stream

    def add_cell(
        self,
        station: BaseStation,
        *,
        protect: bool = True,
        amplifier: Amplifier | None = None,
        before_change: Callable[[], None] | None = None,
    ) -> None:
        """Add a cell of the same site, whose periods end with the other cells'.

        :raises InputError: if the cells cannot form one site.
        """
        cell = GuardedCell(
            station,
            self._meter,
            amplifier=amplifier,
            observe=self._observe,
            protect=protect,
            simulated=self._lockstep,
            before_change=before_change,
        )
        check_site([*(each.cell.setup for each in self.cells), cell.setup])
        if self.cells and cell.setup.actions.more.keys() & CLOCKS:
            self.cell.metered = None  # It no longer reads the meter.
            self.cells = [NodeCell(cell, station), *self.cells]
        else:
            self.cells = [*self.cells, NodeCell(cell, station)]

    def run(
        self,
        periods: int | None = None,
        stop: threading.Event | None = None,
        on_period: Callable[[Period], None] | None = None,
        on_silence: Callable[[], None] | None = None,
    ) -> int:
        """Run for ``periods`` periods or until ``stop``, restore the baselines, and return how many ran.

        :param on_period: is called for each cell that has reported.
        :param on_silence: is called for a period in which no cell has reported.
        :raises RanwattError: if the xApp refuses a cell for good, or does not answer within ``patience_s``.
        """
        stop, done = stop or threading.Event(), 0
        with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
            stack.callback(self._let_go)
            for each in self.cells:
                each.stream = None  # An earlier run has closed it.
            self._open_streams()
            # A real cell is first seen at its baseline, so that the guard knows which UEs it had.
            if self._lockstep and self._await_controls(self.cells, stop):
                self._follow()
            while done != periods and not stop.is_set():
                reports = self._report()
                self._attach_together()
                if not self._await_controls(list(reports), stop):
                    break
                self._follow()
                done += bool(reports)
                for each, report in reports.items():
                    if on_period:
                        on_period(
                            Period(report, each.control, each.cell.guard.chosen, each.chosen_by, each.cell_id)
                        )
                if on_silence and not reports:
                    on_silence()
                self._add_late_cells()
                self._open_streams()
        return done

    def _add_late_cells(self) -> None:
        """Is called after each period, so that a subclass can add the cells that have begun to report."""

    def _open_streams(self) -> None:
        for each in self.cells:
            each.stream = each.stream or Stream(self._xapp, each.cell.setup, self._tls_dir, each.wake)

    def _let_go(self) -> None:
        """Restore every cell's baseline, and then close the streams."""
        with contextlib.ExitStack() as stack:
            for each in self.cells:
                if each.stream:
                    stack.callback(each.stream.close)
            for each in reversed(self.cells):  # The first cell's clocks rise before any cap is lifted.
                stack.callback(each.cell.guard.restore)

    def _report(self) -> dict[NodeCell, Report]:
        """Wait for the period to end, and send and return the Report of each cell that is not silent."""
        reports = {}
        measured = self.cell.measure_with([each.cell for each in self.cells[1:]])
        for each, report in zip(self.cells, measured, strict=True):
            assert each.stream
            each.silent = report is None
            if report is None:
                each.stream.wait(0)
            else:
                followed = each.control.sequence if each.control else None
                reports[each] = replace(report, ruled_by=each.chosen_by, control_sequence=followed)
                each.stream.send(reports[each])
        return reports

    def _attach_together(self) -> None:
        """When a cell has attached, have the others try at once. The xApp relearns a site as it grows."""
        streams = [each.stream for each in self.cells if each.stream]
        before, self._connections = self._connections, sum(stream.connections for stream in streams)
        if self._connections > before:
            for stream in streams:
                stream.retry_now()

    def _await_controls(self, cells: Sequence[NodeCell], stop: threading.Event) -> bool:
        """Wait a while for the answers to the cells' latest Reports. Return false if the node is to stop."""
        patience_s = self._patience_s if self._lockstep else WAIT_SHARE * self.cell.setup.period_ms / 1000
        deadline_s = time.monotonic() + patience_s
        for stream in (each.stream for each in cells if each.stream):
            if not self._lockstep:
                stream.wait(deadline_s - time.monotonic() if stream.connected else 0)
            while self._lockstep and not stream.wait(0.1):
                if stop.is_set():
                    return False
                if time.monotonic() > deadline_s:
                    raise RanwattError(f"no Control from the xApp at {self._xapp} ({stream.complaint})")
        return self._lockstep or not stop.is_set()

    def _follow(self) -> None:
        """Put each cell's Control in force. Clocks rise before any cell's caps change, and fall after."""
        for each in self.cells:
            self._take_answer(each)
        first, *others = self.cells
        control = first.control
        if control and any(each.overruled for each in others):  # The xApp chose the clocks for their caps.
            clocks = control.action.more.keys() & CLOCKS
            least = {clock: max(control.action[clock], control.fallback[clock]) for clock in clocks}
            control = replace(control, action=control.action.with_levels(least))
        now = first.cell.guard.in_force or first.cell.guard.baseline
        falling = (
            control
            and not first.overruled
            and all(control.action.more.get(k, 0) <= now.more.get(k, 0) for k in CLOCKS)
        )
        for each in [*others, first] if falling else self.cells:
            source = each.cell.guard.follow(control if each is first else each.control, expired=each.expired)
            raised = each is first and source is ActionSource.XAPP and control != each.control
            each.chosen_by = ActionSource.GUARD if raised else source

    def _take_answer(self, cell: NodeCell) -> None:
        """Take a cell's newest Control. An order to sleep expires once the xApp or the cover has gone."""
        assert cell.stream
        problem = None
        if answer := cell.stream.answer:
            cell.control = answer.control
            valid_for_ms = answer.control.valid_for_ms or 3 * cell.cell.setup.period_ms + 1000
            sleeping, cover = not answer.control.action.awake, cell.cell.setup.covered_by
            if not self._lockstep and time.monotonic() - answer.received_s > valid_for_ms / 1000:
                problem = "the last Control has expired, so its fallback applies"
            elif sleeping and not (self._lockstep or cell.stream.connected):
                problem = "the xApp has gone, so the cell wakes"
            elif sleeping and any(each.silent and each.cell_id == cover for each in self.cells):
                problem = f"its cover {cover!r} is silent, so the cell wakes"
        cell.expired = problem is not None
        cell.problem.note(problem)
