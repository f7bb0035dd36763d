import os
import subprocess

import pytest

from ranwatt_agent.linux.tasks import threads
from ranwatt_agent.profiler.allocation.allocator import allocating
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.allocation.undo import HostJournal
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_sim.host.hardware import RESCTRL, Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
from tests.agent.profiler.counters.support import kernel_state, started, workload  # noqa: F401
from tests.waiting import eventually

SMALL = Allocation(cpus="2", cache_ways=2, memguard_mibps=100)
ELSEWHERE = Allocation(cpus="6", cache_ways=8, mba_percent=50)
BASELINE = Allocation(cpus="2")


def test_nothing_of_one_allocation_lingers_in_the_next(make_host):
    host = make_host()
    kernel, untouched = host.machine, host.machine.schemata()
    with allocating(host.journal, [SMALL, ELSEWHERE, BASELINE]) as allocator:
        assert kernel.affinity(0) == {0, 1, 3, 4, 5, 7}  # The sampler keeps out of the way.
        allocator.apply(SMALL)
        allocator.apply(ELSEWHERE)
        assert kernel.schemata()["L3"] == {0: 0xFFFFF, 2: 0xFFF00}
        assert kernel.schemata("ranwatt") == {"L3": {0: 0xFFFFF, 2: 0xFF}, "MB": {0: 100, 2: 50}}
        assert set(kernel.budgets("read_limit")) == {131072}
        allocator.apply(BASELINE)
        assert kernel.schemata() == untouched
    assert kernel.affinity(0) == set(range(8))


def test_an_error_restores_the_host(make_host):
    host = make_host()
    before = kernel_state(host.machine.root)
    with pytest.raises(ZeroDivisionError), allocating(host.journal, [SMALL]) as allocator:
        allocator.apply(SMALL)
        assert kernel_state(host.machine.root) != before
        raise ZeroDivisionError


def test_one_impossible_allocation_stops_everything_before_the_first_write(make_host):
    host = make_host(faults=("unprivileged",))
    with (
        pytest.raises(InputError, match="this host has 0-7"),
        allocating(host.journal, [SMALL, Allocation(cpus="9")]),
    ):
        pass


def test_a_second_allocation_is_refused_and_the_first_kept(make_host, tmp_path):
    host = make_host()
    with allocating(host.journal, [SMALL]) as allocator:
        allocator.apply(SMALL)
        held = kernel_state(host.machine.root)
        with (
            pytest.raises(RanwattError, match=f"holds an allocation.*{os.getpid()}"),
            allocating(host.journal, [SMALL]),
        ):
            pass
        stranger = HostJournal(host.machine, tmp_path / "another-container")
        with pytest.raises(RanwattError, match="another ranwatt process"), allocating(stranger, [SMALL]):
            pass
        assert stranger.restore() is None
        assert kernel_state(host.machine.root) == held


def test_a_thread_that_resctrl_ignores_is_noticed(make_host):
    host = make_host(faults=("ignores-tasks",))
    with (
        pytest.raises(RanwattError, match="does not list it"),
        allocating(host.journal, [SMALL]) as allocator,
    ):
        allocator.apply(SMALL)
        allocator.place(2**22 + 1)


def test_a_running_process_is_moved_whole_and_put_back(workload, tmp_path):  # noqa: F811
    everywhere = os.sched_getaffinity(0)
    kernel = SimulatedKernel(tmp_path, Hardware(cpus=max(everywhere) + 2))
    allocation = Allocation(cpus=str(min(everywhere)), cache_ways=2)
    with started(workload, "attach", 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        eventually(lambda: len(threads(process.pid)) == 7)
        tids = threads(process.pid)
        special = max(tids)
        os.sched_setaffinity(special, {max(everywhere)})
        kernel.mkdir(f"{RESCTRL}/gold")
        kernel.write(f"{RESCTRL}/gold/schemata", "L3:0=30000\n")
        kernel.write(f"{RESCTRL}/gold/tasks", f"{special}\n")
        before = kernel_state(tmp_path), {tid: os.sched_getaffinity(tid) for tid in tids}
        with allocating(HostJournal(kernel, tmp_path), [allocation], adopts=True) as allocator:
            allocator.apply(allocation)
            allocator.adopt(process.pid)
            assert set(map(int, kernel.tasks("ranwatt"))) == tids
            assert all(os.sched_getaffinity(tid) == {min(everywhere)} for tid in tids)
        assert (kernel_state(tmp_path), {tid: os.sched_getaffinity(tid) for tid in tids}) == before
        process.stdin.close()
        process.wait()
    assert os.sched_getaffinity(0) == everywhere


def test_an_allocation_that_has_no_record_yet_still_refuses_a_second(make_host):
    host = make_host()
    with (
        host.journal.hold(),
        pytest.raises(RanwattError, match=r"holds an allocation.*just starting or ending"),
        allocating(host.journal, [SMALL]),
    ):
        pass


def test_a_clock_is_capped_for_its_allocation_alone_and_can_be_undone_from_the_journal(make_host):
    host, slow, free = make_host(), Allocation(cpus="2", cpu_mhz=1200), Allocation(cpus="2")
    with allocating(host.journal, [slow, free]) as allocator:
        assert allocator.apply(slow) == {"cpu_mhz": 1200}
        assert (host.machine.core_mhz(2), host.machine.core_mhz(3)) == (1200, 3000)
        allocator.apply(free)
        assert host.machine.core_mhz(2) == 3000
        allocator.apply(slow)
        host.journal.load().perform(host.machine)  # As the watchdog would.
        assert host.machine.core_mhz(2) == 3000
        host.machine.throttle(2, None)  # Lets the kernel's lagging file catch up.
        with pytest.raises(RanwattError, match="another program changed it"):
            allocator.check_clock()
