"""The control loop: measure a period, report it, and put the answer in force."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.meter import PowerMeter
from ranwatt_agent.node.stations.base_station import BaseStation, Stopped
from ranwatt_agent.node.xapp_stream import Stream
from ranwatt_common.actions import Action
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import ActionSource, Control, Report
from ranwatt_common.problem_log import ProblemLog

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

    @property
    def source(self) -> str:
        """Who chose the action, as a label for metrics and the log. Before any Control it is ``baseline``."""
        return (
            "baseline"
            if self.chosen_by is ActionSource.FALLBACK and self.control is None
            else self.chosen_by.value
        )


class Node:
    """Runs one cell's control loop with the xApp at address ``xapp``. The caller closes station and meter.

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
        self._xapp, self._tls_dir = xapp, tls_dir
        self._lockstep, self._patience_s = lockstep, patience_s
        self._protect = protect
        self._chosen_by = ActionSource.FALLBACK
        self._followed: Control | None = None
        self.cell = GuardedCell(
            station,
            meter,
            amplifier=amplifier,
            observe=observe,
            protect=protect,
            simulated=lockstep,
            before_change=before_change,
        )
        self._expiry = ProblemLog(log, f"{self.cell.setup.cell_id}: ")
        self.stream: Stream | None = None

    def run(
        self,
        periods: int | None = None,
        stop: threading.Event | None = None,
        on_period: Callable[[Period], None] | None = None,
        on_silence: Callable[[], None] | None = None,
    ) -> int:
        """Run for ``periods`` Reports or until ``stop``, restore the baseline, and return how many ran.

        :raises RanwattError: if the xApp refuses the cell for good, or does not answer within ``patience_s``.
        """
        stop = stop or threading.Event()
        stream = self.stream = Stream(self._xapp, self.cell.setup, self._tls_dir)
        done = 0
        try:
            # A real cell is first seen at its baseline, so that the guard knows which UEs it had.
            if self._lockstep and self._await_control(stream, stop):
                self._follow(stream)
            while done != periods and not stop.is_set():
                report = self.cell.measure()
                if report is None:
                    stream.wait(0)
                    self._follow(stream)
                    if on_silence:
                        on_silence()
                    continue
                followed = self._followed.sequence if self._followed else None
                report = replace(report, ruled_by=self._chosen_by, control_sequence=followed)
                stream.send(report)
                if not self._await_control(stream, stop):
                    break
                self._follow(stream)
                done += 1
                if on_period:
                    on_period(Period(report, self._followed, self.cell.guard.chosen, self._chosen_by))
        except Stopped:
            pass
        finally:
            self.cell.guard.restore()
            stream.close()
        return done

    def _await_control(self, stream: Stream, stop: threading.Event) -> bool:
        """Wait a while for the xApp to answer the latest Report. Return false if the node is to stop."""
        if not self._lockstep:
            stream.wait(WAIT_SHARE * self.cell.setup.period_ms / 1000 if stream.connected else 0)
            return not stop.is_set()
        deadline_s = time.monotonic() + self._patience_s
        while not stream.wait(0.1):
            if stop.is_set():
                return False
            if time.monotonic() > deadline_s:
                raise RanwattError(f"no Control from the xApp at {self._xapp} ({stream.complaint})")
        return True

    def _follow(self, stream: Stream) -> None:
        expired = False
        if answer := stream.answer:
            self._followed = answer.control
            valid_for_ms = answer.control.valid_for_ms or 3 * self.cell.setup.period_ms + 1000
            expired = not self._lockstep and time.monotonic() - answer.received_s > valid_for_ms / 1000
        self._expiry.note("the last Control has expired, so its fallback applies" if expired else None)
        self._chosen_by = self.cell.guard.follow(self._followed, expired=expired)
