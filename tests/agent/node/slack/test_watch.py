from contextlib import closing

import pytest

from ranwatt_agent.node.slack.watch import SrsenbWatch
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Processing
from tests.waiting import eventually


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr("ranwatt_agent.node.slack.watch._MAX_GAP_S", 60)
    monkeypatch.setattr("ranwatt_agent.node.slack.watch._RESCAN_S", 0.02)


def test_a_late_subframe_is_seen_without_symbols(start):
    worker, peaks = start("stripped"), []
    with closing(SrsenbWatch(lambda: worker.pid, None, peaks.append)) as watch:
        assert watch.workers.deadline_us == 1000  # One worker must be done before the next subframe.
        worker.work(0)
        begin_ns, end_ns = worker.work(3000)
        worker.work(0)
        eventually(lambda: max(peaks, default=0) >= 3)
        slack = watch.take()
    assert slack.peak_share >= (end_ns - begin_ns) / 1e6
    assert slack.late_slots >= 1


def test_a_subframe_that_is_still_under_way_counts(start):
    worker, peaks = start(), []
    with closing(SrsenbWatch(lambda: worker.pid, 2000, peaks.append)):
        worker.work(0)
        print(60_000_000, file=worker.stdin)
        assert eventually(lambda: max(peaks, default=0) > 5)


def test_a_restart_is_a_gap_in_the_view_and_is_followed(start):
    workers, peaks = [start()], []

    def find():
        if workers[-1].poll() is not None:
            raise RanwattError("it has gone")
        return workers[-1].pid

    with closing(SrsenbWatch(find, None, peaks.append)) as watch:
        workers[0].kill()
        workers[0].wait()
        eventually(lambda: watch.problem.text == "it has gone")
        assert (peaks[-1], watch.take().peak_share) == (None, None)
        workers.append(start())
        assert eventually(lambda: workers[1].work(100) and watch.take().peak_share)


def test_workers_that_fall_silent_are_no_view(start, monkeypatch):
    monkeypatch.setattr("ranwatt_agent.node.slack.watch._MAX_GAP_S", 0.05)
    worker, peaks = start(), []
    with closing(SrsenbWatch(lambda: worker.pid, None, peaks.append)) as watch:
        eventually(lambda: None in peaks)
        assert watch.take() == Processing()
