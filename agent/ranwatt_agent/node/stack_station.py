"""A real base station: a feed of its metrics, and its knobs."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Final, Protocol

from ranwatt_agent.node.knobs import Knobs
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_agent.node.slack.watch import SrsenbWatch
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_agent.node.stations.kpi.aggregation import Aggregator
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_agent.node.stations.records import Decoder
from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

_POLL_S: Final = 0.25
_GRACE_S: Final = 1.0


class Feed(Protocol):
    """A source of the metrics that a running stack sends."""

    @property
    def decoder(self) -> Decoder: ...

    def poll(self, timeout_s: float) -> list[Snapshot]:
        """Return the metrics that have arrived since the last call, waiting about ``timeout_s`` at most.

        :raises InputError: if the config is wrong for this stack.
        :raises RanwattError, OSError: if the stack cannot be reached now.
        """

    def renew(self) -> None:
        """Reconnect or reset the feed, after a period in which the stack sent no metrics."""

    def close(self) -> None: ...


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
    """A real base station. A period ends with a stack report, and merges several if those come more often.

    :param on_power: receives the stack's own figure for each period's power, if it has one.
    :param watch: times the slots of a stack that does not time its own.
    """

    def __init__(
        self,
        declared: Setup,
        feed: Feed,
        knobs: Knobs,
        stop: threading.Event,
        on_power: Callable[[PowerReading], None] | None = None,
        watch: SrsenbWatch | None = None,
    ) -> None:
        self._declared, self.feed, self.knobs, self._stop = declared, feed, knobs, stop
        self._on_power, self.watch = on_power, watch
        self._period_s = self._stack_period_s = declared.period_ms / 1000
        self._aggregator = Aggregator()
        self._began_s = time.monotonic()
        self._has_reported = False
        station = f"{declared.cell_id}: the base station"
        self._silence = ProblemLog(log, f"{station} is silent: ", f"{station} is reporting")

    def setup(self) -> Setup:
        space = self.knobs.space
        safe = tuple(map(space.nearest, self._declared.initial_safe))
        return replace(self._declared, actions=space, baseline=self.knobs.baseline, initial_safe=safe)

    def apply(self, action: Action) -> None:
        self.knobs.apply(action)

    def measure(self) -> Report | None:
        snapshots = self._collect()
        began_s, self._began_s = self._began_s, time.monotonic()
        if not snapshots:
            self._aggregator = Aggregator()
            self.knobs.invalidate()
            self.feed.renew()
            return None
        report = self._aggregator.report(snapshots, self._period_s)
        if self._on_power and report.power_w is not None:
            self._on_power(PowerReading(report.power_w, None, report.power_span_ms, report.power_age_ms))
        report = replace(report, power_span_ms=None, power_age_ms=None)  # They are the meter's to give.
        for actuator in self.knobs.actuators:
            report = actuator.amend(report, self._began_s - began_s)
        self.knobs.read_back()
        # A setting that came in the second half of the period leaves it without one action to speak for.
        settled = self.knobs.changed_s < (began_s + self._began_s) / 2
        if self.watch:
            report = replace(report, processing=self.watch.take())
        with self.knobs.host.lock:
            return self.knobs.host.end_period(
                replace(report, applied=self.knobs.in_force if settled else None)
            )

    def seen_at_work(self) -> tuple[str, ...]:
        return tuple(knob for each in self.knobs.actuators if each.seen_at_work for knob in each.knobs)

    def close(self) -> None:
        self.feed.close()
        if self.watch:
            self.watch.close()

    def _collect(self) -> list[Snapshot]:
        snapshots: list[Snapshot] = []
        complaint = "it sends no metrics, or far less often than period_ms"
        deadline_s = time.monotonic() + 2 * max(self._period_s, self._stack_period_s) + _GRACE_S
        while time.monotonic() < deadline_s:
            if self._stop.is_set():
                raise Stopped
            try:
                for snapshot in self.feed.poll(_POLL_S):
                    snapshots.append(snapshot)
                    if not self.watch:
                        self.knobs.host.note_slots(
                            snapshot.processing.peak_share, snapshot.processing.late_slots
                        )
            except InputError:
                raise
            except (RanwattError, OSError) as error:
                complaint = str(error)
                self._stop.wait(min(_POLL_S, self._period_s))
            durations_s = [snapshot.duration_s or self._period_s for snapshot in snapshots]
            if snapshots and sum(durations_s) + durations_s[-1] / 2 >= self._period_s:
                self._stack_period_s = min(durations_s[-1], 2 * self._stack_period_s)
                self._silence.note(None)
                self._has_reported = True
                return snapshots
        # A base station that is still starting is silent too, which is no cause for a warning.
        level = logging.WARNING if self._has_reported else logging.INFO
        self._silence.note(self.feed.decoder.problem or complaint, level=level)
        return []

    @property
    def complaint(self) -> str | None:
        """Why the base station sent no report in the last period, or ``None`` if it sent one."""
        return self._silence.text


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
