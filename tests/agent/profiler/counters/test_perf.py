import errno
import math
import os
from pathlib import Path

import pytest

from ranwatt_agent.linux import perf
from ranwatt_agent.linux.events import Event
from ranwatt_agent.linux.perf import Counters, scale
from ranwatt_common.errors import RanwattError
from tests.agent.profiler.counters.support import SOFTWARE, needs_perf


def test_each_interval_is_scaled_by_its_own_share_of_the_pmu():
    assert scale([(2, 1000, 1000, 500, 50)], [(2, 1100, 1025, 510, 53)]) == ([40, 12], 0.25)


def test_each_group_is_scaled_apart():
    assert scale([(1, 0, 0, 0)] * 2, [(1, 100, 50, 10), (1, 300, 300, 7)]) == ([27], 0.875)


def test_asleep_is_a_true_zero():
    assert scale([(1, 70, 30, 5)], [(1, 70, 30, 5)]) == ([0], 1)


def test_enabled_without_running_is_missing_as_on_an_efficiency_core():
    interval = scale([(1, 0, 0, 0)] * 2, [(1, 100, 0, 0), (1, 100, 100, 9)])
    assert math.isnan(interval.counts[0])


@pytest.mark.parametrize(
    ("number", "remedy"),
    [
        (errno.EACCES, "sysctl kernel.perf_event_paranoid=2"),
        (errno.EPERM, "PERFMON"),
        (errno.EINVAL, "fewer --events"),
        (errno.EMFILE, "ulimit"),
        (errno.EBUSY, "exclusively"),
    ],
)
def test_a_refusal_names_its_remedy(monkeypatch, number, remedy):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(perf, "perf_event_open", refuse)
    monkeypatch.setattr(Path, "read_text", lambda _: "2\n")
    with pytest.raises(RanwattError, match=f"cannot count page-faults.*{remedy}"):
        Counters(SOFTWARE).follow_exec(0)


@pytest.mark.parametrize("level", [3, 4])
def test_a_level_that_refuses_cap_perfmon_does_not_ask_for_it(monkeypatch, level):
    def refuse(*_):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(perf, "perf_event_open", refuse)
    monkeypatch.setattr(Path, "read_text", lambda _: f"{level}\n")
    with pytest.raises(RanwattError, match=rf"is {level}.*refuse even CAP_PERFMON.*60-ranwatt-perf\.conf"):
        Counters(SOFTWARE).follow_exec(0)


@needs_perf
def test_an_event_that_the_kernel_lacks_is_an_error_and_leaks_nothing():
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    with pytest.raises(RanwattError, match="cannot count made-up: this CPU does not offer it"):
        Counters([*SOFTWARE, Event("made-up", 1, 9999)]).follow_exec(0)
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
