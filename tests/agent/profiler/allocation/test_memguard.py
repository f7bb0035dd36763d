import pytest

from ranwatt_agent.profiler.allocation.allocator import allocating, plan_writes
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_sim.host.hardware import MEMGUARD

BUDGET = Allocation(cpus="2", memguard_mibps=100)
VERSIONS = pytest.mark.parametrize("version", ["2014", "2018", "current"])


@VERSIONS
def test_only_the_pinned_cpu_gets_the_budget(make_host, version):
    host = make_host(memguard=version, cpus=4)
    with allocating(host.journal, [BUDGET]) as allocator:
        assert allocator.apply(BUDGET)["memguard"]["events_per_period"] == [1638]
        for name in host.machine.hardware.budget_files:
            assert host.machine.budgets(name) == [131072, 131072, 1638, 131072]


@VERSIONS
def test_a_write_that_succeeds_and_is_ignored_is_caught(make_host, version):
    host = make_host(memguard=version, faults=("ignores-budgets",))
    with (
        pytest.raises(RanwattError, match="ignored `mb 8000 8000 100`"),
        allocating(host.journal, [BUDGET]) as allocator,
    ):
        allocator.apply(BUDGET)


@VERSIONS
def test_a_budget_that_the_module_applies_late_is_waited_for(make_host, monkeypatch, version):
    host = make_host(memguard=version)
    read, write, stale = host.machine.read, host.machine.write, {}

    def write_late(path, text):
        before = read(path)
        write(path, text)
        stale[path] = [before] * 3

    monkeypatch.setattr(host.machine, "write", write_late)
    monkeypatch.setattr(
        host.machine, "read", lambda path: stale[path].pop() if stale.get(path) else read(path)
    )
    with allocating(host.journal, [BUDGET]) as allocator:
        assert allocator.apply(BUDGET)["memguard"]["events_per_period"] == [1638]


def test_a_budget_on_an_unpinned_workload_is_refused():
    with pytest.raises(InputError, match="pin the workload"):
        Allocation.of(memguard_mibps=100)


@pytest.mark.parametrize("budget", [0, -5, 1.5, True])
def test_what_would_derail_the_modules_parser_is_refused(budget):
    with pytest.raises(InputError, match="memguard_mibps"):
        Allocation.of(cpus="0", memguard_mibps=budget)


def test_budgets_that_were_set_as_event_counts_come_back_exactly(make_host):
    host = make_host(lambda kernel: kernel.write(f"{MEMGUARD}/read_limit", "1001 1002 1003\n"))
    with allocating(host.journal, [BUDGET]) as allocator:
        allocator.apply(BUDGET)
        assert host.machine.budgets("read_limit")[:4] == [1001, 1002, 1638, 131072]


def test_a_cpu_beyond_the_modules_buffer_is_refused(make_host):
    kernel = make_host(cpus=52).machine
    assert plan_writes(kernel, Allocation(cpus="49", memguard_mibps=100)).budgets["read_limit"] == {49: 1638}
    with pytest.raises(InputError, match="256 bytes"):
        plan_writes(kernel, Allocation(cpus="51", memguard_mibps=100))


@pytest.mark.parametrize(
    ("name", "old", "new", "remedy"),
    [("control", "reclaim: 0", "reclaim: 1", "echo reclaim 0"), ("read_limit", "No", "Yes", "echo rt 2 0")],
)
def test_a_budget_that_would_be_soft_is_refused(make_host, name, old, new, remedy):
    def prepare(kernel):
        path = kernel.root / MEMGUARD / name
        path.write_text(path.read_text().replace(old, new))

    with pytest.raises(RanwattError, match=remedy):
        plan_writes(make_host(prepare).machine, BUDGET)


def test_a_missing_module_names_the_remedy(make_host):
    with pytest.raises(RanwattError, match="insmod"):
        plan_writes(make_host(memguard=None).machine, BUDGET)
