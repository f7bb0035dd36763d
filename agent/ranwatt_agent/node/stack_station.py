"""A real base station: a feed of its metrics, and its knobs."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final

from ranwatt_agent.node.knobs import Knobs
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_agent.node.periods import Collected, Collector, Feed, PeriodTimer
from ranwatt_agent.node.slack.watch import SrsenbWatch
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_agent.node.stations.kpi.aggregation import Aggregator
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_common.actions import Action
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Link, Processing, Report, Setup
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

RETURN_S: Final = 30.0
"""For this many seconds after a cell has woken, its cover's UEs may leave for it without a handover."""
_NO_TRAFFIC: Final = Link(arrivals_bps=0.0, throughput_bps=0.0, backlog_bits=0, airtime_used=0.0)


class StackMeter:
    """A power meter fed by the stack's own metrics, which carry the RAPL reading of the stack's host."""

    excludes_radio = True

    def __init__(self) -> None:
        self._reading: PowerReading | None = None

    def take(self, reading: PowerReading) -> None:
        self._reading = reading

    def read(self) -> PowerReading | None:
        reading, self._reading = self._reading, None
        return reading

    def close(self) -> None:
        pass


class StackStation:
    """One cell of a real base station. A period merges the stack's reports, if those come more often.

    :param periods: ends the periods of all the node's cells together.
    :param on_power: receives the stack's own figure for each period's power, if it has one.
    :param watch: times the slots of a stack that does not time its own. The caller closes it.
    """

    def __init__(
        self,
        declared: Setup,
        feed: Feed,
        knobs: Knobs,
        periods: PeriodTimer,
        on_power: Callable[[PowerReading], None] | None = None,
        watch: SrsenbWatch | None = None,
    ) -> None:
        self._declared, self.feed, self.knobs, self._periods = declared, feed, knobs, periods
        self._on_power, self.watch = on_power, watch
        self._period_s = declared.period_ms / 1000
        self._collector = Collector(feed, self._period_s, lambda: knobs.serving, self._note_poll, watch)
        periods.collectors.append(self._collector)
        self._aggregator = Aggregator()
        self.has_reported = False
        self.covered: list[StackStation] = []
        """The node's cells whose users this cell takes while they sleep."""
        self._woke_s = -math.inf
        station = f"{declared.cell_id}: the base station"
        self._silence = ProblemLog(log, f"{station} is silent: ", f"{station} is reporting")

    def setup(self) -> Setup:
        space = self.knobs.space
        safe = tuple(map(space.nearest, self._declared.initial_safe))
        return replace(self._declared, actions=space, baseline=self.knobs.baseline, initial_safe=safe)

    def apply(self, action: Action) -> None:
        self.knobs.apply(action)

    def wake(self) -> None:
        self.knobs.wake()

    def measure(self) -> Report | None:
        period = self._periods.take(self._collector)
        if not self.knobs.serving:
            self._follow_wake(period)
        if not self.knobs.serving:
            return self._finish(self._asleep(period), period)
        if period.silence:
            # A base station that is still starting is silent too, which is no cause for a warning.
            self._silence.note(period.silence, level=logging.WARNING if self.has_reported else logging.INFO)
            self._aggregator = Aggregator()
            self.knobs.invalidate()
        if not period.snapshots:
            return None
        self._silence.note(None)
        self.has_reported = True
        report = self._aggregate(period)
        for actuator in self.knobs.actuators:
            report = actuator.amend(report, period.ended_s - period.began_s)
        return self._finish(report, period)

    def seen_at_work(self) -> tuple[str, ...]:
        return tuple(knob for each in self.knobs.actuators if each.seen_at_work for knob in each.knobs)

    def close(self) -> None:
        self._collector.close()

    @property
    def complaint(self) -> str | None:
        """Why the base station sent no report in the last period, or ``None`` if it sent one or is asleep."""
        return self._silence.text

    def _note_poll(self, snapshots: list[Snapshot]) -> None:
        if (restarted := self.knobs.connections.restarted).is_set():
            restarted.clear()
            self.knobs.note_restart()
        for snapshot in () if self.watch else snapshots:
            self.knobs.note_slots(snapshot.processing.peak_share, snapshot.processing.late_slots)

    def _aggregate(self, period: Collected) -> Report:
        moving = any(each._draws_ues_back() for each in self.covered)
        report = self._aggregator.report(period.snapshots, self._period_s, moving=moving)
        if self._on_power and report.power_w is not None:
            self._on_power(PowerReading(report.power_w, None, report.power_span_ms, report.power_age_ms))
        return replace(report, power_span_ms=None, power_age_ms=None)  # They are the meter's to give.

    def _draws_ues_back(self) -> bool:
        """Return whether the cell is waking or has just woken, so that UEs may leave its cover for it."""
        sleeper = self.knobs.sleeper
        waking = sleeper is not None and sleeper.waking and sleeper.wake_problem is None
        return waking or time.monotonic() < self._woke_s + RETURN_S

    def _follow_wake(self, period: Collected) -> None:
        assert self.knobs.sleeper
        self._aggregator = Aggregator()  # The UEs that it knew left because the cell went to sleep.
        if period.snapshots:
            ues, middle_s = period.snapshots[-1].downlink.values(), period.ended_s - self._period_s / 2
            self.knobs.sleeper.note_metrics(middle_s, ue_count=len(ues), ue_heard=any(ue.cqi for ue in ues))
        if self.knobs.serving:  # The stack may be a new process, on other CPUs and with other settings.
            self._woke_s = time.monotonic()
            self.knobs.connections.invalidate()
            self.knobs.announce(afresh=True)

    def _asleep(self, period: Collected) -> Report:
        """Return the Report of a cell that serves nobody, although its stack may still list UEs."""
        self._silence.note(None)
        processing = self._aggregate(period).processing if period.snapshots else Processing()
        if not period.snapshots and not self.watch:
            self.knobs.note_slots(None)
        duration_ms = max(round(1000 * (period.ended_s - period.began_s)), 1)
        links = _NO_TRAFFIC, _NO_TRAFFIC
        return Report(0, None, *links, ue_count=0, duration_ms=duration_ms, ues_lost=0, processing=processing)

    def _finish(self, report: Report, period: Collected) -> Report:
        """Add the action that was in force to a period's Report."""
        self.knobs.read_back()
        # A setting that came in the second half of the period leaves it without one action to speak for.
        settled = self.knobs.changed_s < (period.began_s + period.ended_s) / 2
        report = replace(
            report, end_unix_ms=period.end_unix_ms, processing=period.processing or report.processing
        )
        with self.knobs.host.lock:
            applied = self.knobs.in_force
            report = self.knobs.host.end_period(replace(report, applied=applied if settled else None))
        if report.applied is None and not self.knobs.serving:  # That the cell sleeps is certain all the same.
            known = {knob: level for knob, level in self.knobs.levels.items() if level is not None}
            report = replace(report, applied=self.knobs.baseline.with_levels(known))
        return report


class NoStation:
    """Stands in for a base station and only counts periods, for an agent that has just a meter to read."""

    def __init__(self, declared: Setup, stop: threading.Event) -> None:
        self._declared, self._stop = declared, stop
        self._began_s = time.monotonic()

    def setup(self) -> Setup:
        return self._declared

    def apply(self, action: Action) -> None:
        raise RanwattError("there is no base station to set")

    def measure(self) -> Report:
        if self._stop.wait(self._began_s + self._declared.period_ms / 1000 - time.monotonic()):
            raise Stopped
        began_s, self._began_s = self._began_s, time.monotonic()
        return Report(
            0, end_unix_ms=round(1000 * time.time()), duration_ms=round(1000 * (self._began_s - began_s))
        )

    def close(self) -> None:
        pass
