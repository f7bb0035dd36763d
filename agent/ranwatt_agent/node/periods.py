"""Collects the metrics of a node's cells, and ends their periods together."""

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from typing import Final, Protocol

from ranwatt_agent.node.slack.watch import SrsenbWatch
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_agent.node.stations.records import Decoder
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Processing

_POLL_S: Final = 0.25
_GRACE_S: Final = 1.0
_NEARLY_A_PERIOD: Final = 0.9
_PATIENCE_PERIODS: Final = 1.25
"""For how many periods after a cell's last metrics the node waits for more, if it can do without them."""
_NO_METRICS: Final = "it sends no metrics, or far less often than period_ms"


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


@dataclass(frozen=True, slots=True)
class Collected:
    """What one cell's stack sent in one of the node's periods."""

    snapshots: list[Snapshot]
    """The cell's metrics. The list is empty unless they cover a period."""
    began_s: float
    ended_s: float
    """When the metrics' time began and ended, on the monotonic clock. Each stack has a timer of its own."""
    end_unix_ms: int
    """When the node's period ended, which is the same for all its cells."""
    processing: Processing | None
    """The slot times of a stack that the node times itself."""
    silence: str | None
    """Why the stack has sent nothing for far longer than a period, if it has not."""


class Collector:
    """Polls one cell's feed in a thread, so that a stack that hangs, stops or starts holds up no other.

    :param serving: returns whether the cell serves. The node does not wait long for one that does not.
    :param on_poll: gets each poll's metrics, in the thread that waits for the period's end.
    :param watch: times the slots of a stack that does not time its own.
    """

    def __init__(
        self,
        feed: Feed,
        period_s: float,
        serving: Callable[[], bool],
        on_poll: Callable[[list[Snapshot]], None],
        watch: SrsenbWatch | None,
    ) -> None:
        self._feed, self.serving, self._on_poll, self.watch = feed, serving, on_poll, watch
        self._period_s = self._stack_period_s = period_s
        self._thread = futures.ThreadPoolExecutor(1, "feed")
        self.poll: futures.Future[tuple[list[Snapshot], float]] | None = None
        self._snapshots: list[Snapshot] = []
        self._began_s = self.arrived_s = time.monotonic()
        self._silent_at_s = math.inf
        self._complaint = _NO_METRICS
        self.reporting = False
        """Whether the stack sent the cell's metrics in the last period, so that the node waits for them."""

    @property
    def complete(self) -> bool:
        """Whether the metrics that have arrived cover a period, to within half of the stack's interval."""
        durations_s = [snapshot.duration_s or self._period_s for snapshot in self._snapshots]
        return bool(durations_s) and sum(durations_s) + durations_s[-1] / 2 >= self._period_s

    @property
    def end_unix_s(self) -> float:
        return self._snapshots[-1].end_unix_s

    @property
    def deadline_s(self) -> float:
        """Until when the node waits for this cell's metrics, on the monotonic clock."""
        if self.complete:
            return -math.inf
        return self._silent_at_s if self.serving() else self._began_s + _PATIENCE_PERIODS * self._period_s

    def begin_wait(self) -> None:
        patience_s = 2 * max(self._period_s, self._stack_period_s) + _GRACE_S
        self._silent_at_s = min(self._silent_at_s, time.monotonic() + patience_s)

    def start_poll(self) -> None:
        self.poll = self.poll or self._thread.submit(self._poll)

    def finish_poll(self) -> None:
        """Take the metrics of a poll that has ended, or raise the :class:`InputError` that it met."""
        if self.poll and self.poll.done():
            poll, self.poll = self.poll, None
            snapshots, arrived_s = poll.result()
            if snapshots:
                self._snapshots += snapshots
                self.arrived_s = arrived_s
            self._on_poll(snapshots)

    def end_period(self, end_unix_ms: int, processing: Processing | None) -> Collected:
        """Hand over the period's metrics. Too few are kept for the next period, until the stack is silent."""
        snapshots: list[Snapshot] = []
        silence, ended_s, self.reporting = None, time.monotonic(), self.complete
        if self.reporting:
            snapshots, ended_s = self._snapshots, self.arrived_s
            self._stack_period_s = min(snapshots[-1].duration_s or self._period_s, 2 * self._stack_period_s)
        elif ended_s >= self._silent_at_s:
            silence = self._feed.decoder.problem or self._complaint
            self._thread.submit(self._feed.renew)
        if self.reporting or silence:
            self._snapshots, self._silent_at_s, self._complaint = [], math.inf, _NO_METRICS
        began_s, self._began_s = self._began_s, ended_s
        return Collected(snapshots, began_s, ended_s, end_unix_ms, processing, silence)

    def close(self) -> None:
        self._thread.shutdown()
        self._feed.close()

    def _poll(self) -> tuple[list[Snapshot], float]:
        try:
            return self._feed.poll(_POLL_S), time.monotonic()
        except InputError:
            raise
        except (RanwattError, OSError) as error:
            self._complaint = str(error)
            time.sleep(min(_POLL_S, self._period_s))
            return [], time.monotonic()


class PeriodTimer:
    """Ends a period when each cell that reported in the last one has sent a period's metrics, or is silent.

    While no stack reports and a cell sleeps, the node's own clock ends the periods.
    """

    def __init__(self, period_s: float, stop: threading.Event) -> None:
        self._period_s, self._stop = period_s, stop
        self.collectors: list[Collector] = []
        self._ended: dict[Collector, Collected] = {}
        self._began_s = time.monotonic()

    def take(self, collector: Collector) -> Collected:
        """Return a cell's part of the last period. If it has had that, wait for the next period to end.

        :raises Stopped: if the node is asked to shut down meanwhile.
        """
        if collector not in self._ended:
            self._wait()
            self._end()
        return self._ended.pop(collector)

    def _wait(self) -> None:
        for each in self.collectors:
            each.begin_wait()
        while True:
            if self._stop.is_set():
                raise Stopped
            for each in self.collectors:
                each.finish_poll()
            if (left_s := self._end_s() - time.monotonic()) <= 0:
                return
            for each in self.collectors:
                each.start_poll()
            polls = [each.poll for each in self.collectors if each.poll]
            futures.wait(polls, min(left_s, _POLL_S), futures.FIRST_COMPLETED)

    def _end_s(self) -> float:
        """Return when the period ends if no more metrics arrive, on the monotonic clock."""
        if any(each.reporting for each in self.collectors):
            awaited = [each for each in self.collectors if each.reporting or each.complete]
            # Metrics that are nearly a period older than the newest are about to be followed. Without a wait
            # for those, a cell that once missed its stack's report would stay a period behind the others.
            stale_s = max(each.arrived_s for each in awaited) - _NEARLY_A_PERIOD * self._period_s
            return max(
                each.arrived_s + _PATIENCE_PERIODS * self._period_s
                if each.complete and each.arrived_s < stale_s
                else each.deadline_s
                for each in awaited
            )
        if all(each.serving() for each in self.collectors):
            return min(each.deadline_s for each in self.collectors)
        # A stack that reports again sets the pace from now on, unless that would leave a very short period.
        return self._began_s + self._period_s / (2 if any(each.complete for each in self.collectors) else 1)

    def _end(self) -> None:
        self._began_s = time.monotonic()
        end_unix_s = max((each.end_unix_s for each in self.collectors if each.complete), default=time.time())
        timed = {watch: watch.take() for watch in {each.watch for each in self.collectors} if watch}
        self._ended = {
            each: each.end_period(round(1000 * end_unix_s), timed[each.watch] if each.watch else None)
            for each in self.collectors
        }
