from pathlib import Path

import pytest

from ranwatt_agent.profiler.allocation.allocator import allocating
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_common.errors import RanwattError
from ranwatt_sim.host.hardware import MEMGUARD, RESCTRL, Hardware
from ranwatt_sim.host.server import simulated_host

RECORD = Path(__file__).with_name("undo-v1.json").read_text()


def leave_group(kernel):
    kernel.mkdir(f"{RESCTRL}/ranwatt")
    kernel.write(f"{RESCTRL}/ranwatt/schemata", "L3:0=3\n")
    kernel.write(f"{RESCTRL}/schemata", "L3:0=ffffc\n")


def leave_record(host, record=RECORD):
    host.journal.path.parent.mkdir(parents=True)
    host.journal.path.write_text(record.replace("ROOT", str(host.machine.root)))


def crash(host, record=RECORD):
    leave_group(host.machine)
    host.machine.write(f"{MEMGUARD}/read_limit", "mb 8000 8000 100\n")
    leave_record(host, record)


@pytest.mark.parametrize("sample", ["undo-v1.json", "undo-v2.json", "undo-v4.json"])
def test_a_stored_record_is_restored_and_a_reused_thread_id_is_left_alone(make_host, sample):
    host = make_host()
    crash(host, Path(__file__).with_name(sample).read_text())
    host.machine.set_affinity(1, {2})
    assert "by process 4321" in host.journal.survey()[1]
    assert "MemGuard budgets" in host.journal.restore()
    assert host.machine.affinity(1) == {2}
    assert host.journal.restore() is None


def test_the_next_allocation_restores_first(make_host):
    host, allocation = make_host(), Allocation(cpus="6", cache_ways=1)
    crash(host)
    with allocating(host.journal, [allocation]):
        assert host.machine.schemata()["L3"][0] == 0xFFFFF


def test_a_record_from_before_a_reboot_changes_nothing(make_host):
    host = make_host(lambda kernel: kernel.write(f"{RESCTRL}/schemata", "L3:0=ff\n"))
    leave_record(host, RECORD.replace("first", "an earlier boot"))
    assert host.journal.survey() == (None, None)
    assert host.journal.restore() is None


def test_a_group_whose_record_is_lost_gives_its_ways_back(make_host):
    host = make_host()
    leave_group(host.machine)
    assert "no record" in host.journal.survey()[1]
    assert "no record" in host.journal.restore()


def test_a_failed_restore_does_what_it_can_and_keeps_the_record(make_host):
    host = make_host()
    crash(host)
    stubborn = simulated_host(host.machine.root, Hardware(faults=("ignores-budgets",)))
    with pytest.raises(RanwattError, match="cannot restore the host: MemGuard ignored"):
        stubborn.journal.restore()
    assert host.machine.groups() == []
    assert host.journal.restore()


@pytest.mark.parametrize(
    ("record", "message"), [(RECORD.replace('"version": 1', '"version": 99'), "newer"), ("{", "damaged")]
)
def test_an_unreadable_record_is_refused(tmp_path, record, message):
    host = simulated_host(tmp_path)
    leave_record(host, record)
    with pytest.raises(RanwattError, match=message):
        host.journal.restore()


def test_the_groups_of_a_split_whose_record_is_lost_give_their_ways_back(make_host):
    host = make_host()
    leave_group(host.machine)
    host.machine.mkdir(f"{RESCTRL}/ranwatt-2")
    host.machine.write(f"{RESCTRL}/ranwatt-2/schemata", "L3:0=1c\n")
    host.machine.write(f"{RESCTRL}/schemata", "L3:0=fffe0\n")
    assert "no record" in host.journal.restore()
