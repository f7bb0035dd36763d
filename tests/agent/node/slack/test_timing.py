import subprocess
from contextlib import closing

import pytest

from ranwatt_agent.linux.on_cpu import BusySpanFinder, ThreadBusySpans
from ranwatt_agent.linux.probes import FunctionSpans, probes
from ranwatt_agent.linux.ring import RecordsLost
from ranwatt_agent.linux.symbols import NoSuchFunction, function_offset
from ranwatt_common.errors import InputError, RanwattError

IN, SLEEP, PREEMPTED = 0, 1 << 13, 1 << 13 | 1 << 14
WORK, END = "srsenb::lte::sf_worker::work_imp", "srsenb::phy_common::worker_end"


def test_a_busy_span_runs_through_a_preemption_and_a_short_wait():
    switches = [(IN, 0), (SLEEP, 5), (IN, 100), (PREEMPTED, 110), (IN, 150), (SLEEP, 160), (IN, 165)]
    switches += [(SLEEP, 170), (IN, 200)]
    assert BusySpanFinder().feed(switches) == [(100, 160), (165, 170)]
    timer = BusySpanFinder(pause_ns=10)
    assert [span for switch in switches for span in timer.feed([switch])] == [(100, 170)]
    assert timer.busy_since_ns == 200


def test_each_job_of_a_stripped_program_lies_within_one_busy_span(start):
    worker = start("stripped")
    with closing(ThreadBusySpans(worker.pid)) as timer:
        worker.work(0)
        jobs = [worker.work(us) for us in (300, 900, 100)]
        worker.work(0)
        found = timer.drain()
    around = [[span for span in found if span[0] <= begin and end <= span[1]] for begin, end in jobs]
    assert len({span for (span,) in around}) == 3


def test_a_full_ring_is_not_taken_for_slack(start):
    worker = start()
    with closing(ThreadBusySpans(worker.pid)) as timer:
        worker.work(-4000)
        with pytest.raises(RecordsLost):
            timer.drain()
        worker.work(0)
        with pytest.raises(RecordsLost):  # The kernel's own notice comes with the next record.
            timer.drain()
        worker.work(0)
        begin, end = worker.work(200)
        assert any(span[0] <= begin and end <= span[1] for span in timer.drain())


def spans_of(worker, ends):
    try:
        return closing(FunctionSpans(worker.pid, *ends))
    except RanwattError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("until", [None, END])
def test_a_functions_span_encloses_its_own_timing(start, program, until):
    worker = start()
    with spans_of(worker, probes(program, WORK, until)) as spans:
        jobs = [worker.work(us) for us in (300, 900, 100)]
        found = spans.drain()
    times = [t for (begin, end), job in zip(found, jobs, strict=True) for t in (begin, *job, end)]
    assert times == sorted(times)


def test_a_recursion_is_one_span(start, program):
    worker = start()
    with spans_of(worker, probes(program, "recur")) as spans:
        worker.work(0)
        assert len(spans.drain()) == 1


def test_offsets_agree_with_objdump(program):
    listing = subprocess.run(["objdump", "-dFC", program], capture_output=True, text=True, check=True).stdout
    for name, shown in ((WORK, f"{WORK}()"), (END, f"{END}(int)"), ("recur", "recur")):
        assert f"<{shown}> (File Offset: {function_offset(program, name):#x}):" in listing


def test_a_function_that_cannot_be_found_is_named(program, tmp_path):
    with pytest.raises(NoSuchFunction, match="stripped"):
        function_offset(program.with_name("stripped"), WORK)
    with pytest.raises(NoSuchFunction):
        function_offset(program, "puts")
    with pytest.raises(InputError, match=r"several functions twice: give one of _Z5twice[id], "):
        function_offset(program, "twice")
    for content in (b"", b"#!/bin/sh\n", program.read_bytes()[:2000]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(InputError, match="not a whole 64-bit"):
            function_offset(tmp_path / "bad", WORK)
