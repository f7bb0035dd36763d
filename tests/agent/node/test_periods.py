"""The periods of several cells, on feeds whose timing the test sets."""

import threading
import time
from unittest.mock import Mock

import pytest

from ranwatt_agent.node.periods import Collector, PeriodTimer
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot

PERIOD_S = 0.2


class TimedFeed:
    """Gives a report with the timestamp n at ``start_s`` + n periods. It hangs after ``last``."""

    def __init__(self, start_s, last=99):
        self._start_s, self._last, self._sent, self.decoder = start_s, last, 0, Mock(problem=None)
        self.renew = self.close = lambda: None
        self.released = threading.Event()

    def poll(self, _timeout_s):
        if self._sent == self._last:
            self.released.wait(30)
            return []
        self._sent += 1
        time.sleep(max(self._start_s + self._sent * PERIOD_S - time.monotonic(), 0))
        return [Snapshot(self._sent, PERIOD_S, {}, {})]


@pytest.fixture
def collect(closing):
    def run(feeds, serving, count):
        periods = PeriodTimer(PERIOD_S, threading.Event())
        for feed, serves in zip(feeds, serving, strict=True):
            periods.collectors.append(
                closing(Collector(feed, PERIOD_S, lambda on=serves: on, lambda _: None, None))
            )
        taken = [[periods.take(each) for each in periods.collectors] for _ in range(count)]
        for feed in feeds:
            feed.released.set()
        return [[[one.end_unix_s for one in cell.snapshots] for cell in period] for period in taken]

    return run


def test_a_cell_whose_metrics_come_just_after_its_sibling_s_does_not_stay_a_period_behind(collect):
    now_s = time.monotonic()
    *_, (first, second) = collect([TimedFeed(now_s), TimedFeed(now_s + 0.01)], [True, True], 6)
    assert first[-1] == second[-1]


def test_a_sleeping_cell_s_stack_that_hangs_holds_up_no_period(collect):
    now_s = time.monotonic()
    periods = collect([TimedFeed(now_s), TimedFeed(now_s - 0.1, last=2)], [True, False], 6)
    assert periods[-1][1] == []
    assert periods[-1][0][-1] <= 7  # A wait for silence would have taken seven periods by itself.
