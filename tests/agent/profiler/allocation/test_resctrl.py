import errno
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.profiler.allocation.allocator import allocating, dry_run_commands, plan_writes
from ranwatt_agent.profiler.allocation.resctrl import Cache, Resctrl, Throttle
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_sim.host.hardware import RESCTRL, Hardware

FOUR_WAYS = Allocation(cpus="2", cache_ways=4)


def applied(host, allocation):
    with allocating(host.journal, [allocation]) as allocator:
        granted = allocator.apply(allocation)
        return host.machine.schemata("ranwatt"), host.machine.schemata(), granted


def group(name, schemata, cpus="7"):
    def prepare(kernel):
        kernel.mkdir(f"{RESCTRL}/{name}")
        kernel.write(f"{RESCTRL}/{name}/schemata", schemata)
        (kernel.root / RESCTRL / name / "cpus_list").write_text(f"{cpus}\n")

    return prepare


def test_the_ways_are_taken_from_the_root_on_the_workloads_cache_alone(make_host):
    ours, root, granted = applied(make_host(), Allocation(cpus="5", cache_ways=4))
    assert ours["L3"] == {0: 0xFFFFF, 2: 0x0000F}  # The second cache's id is 2.
    assert root["L3"] == {0: 0xFFFFF, 2: 0xFFFF0}
    assert granted["cache_mib"] == 8


def test_under_cdp_code_and_data_get_the_same_ways(make_host):
    ours, root, _ = applied(make_host(caches=("L3DATA", "L3CODE")), FOUR_WAYS)
    assert (ours["L3DATA"][0], ours["L3CODE"][0], root["L3DATA"][0], root["L3CODE"][0]) == (
        15,
        15,
        0xFFFF0,
        0xFFFF0,
    )


def test_a_host_without_l3_fails_before_any_write_and_names_the_boot_option(make_host):
    host = make_host(caches=(), faults=("unprivileged",))  # Any write would raise something else.
    with pytest.raises(RanwattError, match="rdt=l3cat"):
        applied(host, FOUR_WAYS)


def seven_groups(kernel):
    for number in range(1, 8):
        kernel.mkdir(f"{RESCTRL}/COS{number}")


def test_the_scarcest_resource_decides_how_many_groups_fit(make_host):
    host = make_host(seven_groups, cache_classes=16, bandwidth_classes=8)
    assert Resctrl(host.machine).capacity() == 7
    with pytest.raises(RanwattError, match=r"allows 7 groups, and has: COS1, .*COS7"):
        applied(host, FOUR_WAYS)


def test_running_out_of_classes_at_mkdir_lists_the_groups_and_leaves_the_root(make_host, monkeypatch):
    monkeypatch.setattr(Resctrl, "capacity", lambda _: 15)
    with pytest.raises(RanwattError, match=r"COS1, .*COS7.*Out of CLOSIDs"):
        applied(make_host(seven_groups), FOUR_WAYS)


def test_mkdir_is_retried_while_monitoring_ids_drain(make_host, monkeypatch):
    host, refusals = make_host(), [OSError(errno.EBUSY, "busy")]
    mkdir = type(host.machine).mkdir

    def draining(kernel, path):
        if refusals:
            raise refusals.pop()
        mkdir(kernel, path)

    monkeypatch.setattr(type(host.machine), "mkdir", draining)
    assert applied(host, FOUR_WAYS)[0]["L3"][0] == 0xF


def test_masks_avoid_the_ways_that_io_shares(make_host):
    host = make_host(ways=11, shareable_bits=0x600)
    assert plan_writes(host.machine, Allocation(cpus="0", cache_ways=9)).groups[0]["L3"][0] == 0x1FF
    with pytest.raises(InputError, match=r"1 to 9 are possible.*0x600"):
        plan_writes(host.machine, Allocation(cpus="0", cache_ways=10))


def test_a_mask_that_reads_back_changed_fails_the_run(make_host):
    with pytest.raises(RanwattError, match=r"given L3:0=f;.* kept L3:0=1f;"):
        applied(make_host(faults=("widens-masks",)), FOUR_WAYS)


def test_another_groups_ways_are_avoided_unless_it_is_empty(make_host):
    busy, idle = (make_host(group("db", "L3:0=7\n", cpus)) for cpus in ("7", ""))
    ours, root, _ = applied(busy, FOUR_WAYS)
    assert (ours["L3"][0], root["L3"][0]) == (0x3C000, 0x3FFF)
    assert plan_writes(idle.machine, FOUR_WAYS).groups[0]["L3"][0] == 0xF


def test_a_group_that_uses_every_way_is_named(make_host):
    with pytest.raises(InputError, match=r"none is free.*groups db use ways 0xfffff"):
        plan_writes(make_host(group("db", "L3:0=fffff\n")).machine, FOUR_WAYS)


@given(st.integers(2, 12), st.integers(1, 12), st.integers(0, 4095), st.integers(0, 2), st.booleans())
def test_a_carved_mask_is_legal_and_none_is_missed(total, ways, avoided, min_bits, sparse):
    cache = Cache(everything := 2**total - 1, avoided, min_bits, sparse)
    legal = []
    for low in range(total - ways + 1):
        high = total - ways - low
        left = low + high if sparse else max(low, high)
        if not (2**ways - 1 << low) & avoided and ways >= min_bits and left >= max(min_bits, 1):
            legal.append(2**ways - 1 << low)
    mask = cache.carve(ways, [everything], 0)
    assert mask in legal if legal else mask is None
    if mask:
        root = cache.remainder(everything, mask)
        assert not root & mask
        assert sparse or "01" not in f"{root:b}"


def test_intels_percentage_is_recorded_as_the_kernel_rounds_it(make_host):
    host = make_host()
    ours, root, granted = applied(host, Allocation(cpus="2", mba_percent=25))
    assert (ours["MB"], root["MB"], granted["mba_percent"]) == ({0: 30, 2: 100}, {0: 100, 2: 100}, 30)
    with pytest.raises(InputError, match="at least 10"):
        plan_writes(host.machine, Allocation(cpus="2", mba_percent=5))


@pytest.mark.parametrize(
    ("hardware", "value"),
    [
        ({"bandwidth": "amd", "vendor": "AuthenticAMD"}, 50),
        ({"bandwidth": "amd"}, 50),
        ({"bandwidth": "mibps"}, 5960),
    ],
)
def test_a_percentage_is_never_written_where_bandwidth_is_absolute(make_host, hardware, value):
    host = make_host(**hardware)
    with pytest.raises(InputError, match="give mba_mibps"):
        plan_writes(host.machine, Allocation(cpus="2", mba_percent=50))
    assert applied(host, Allocation(cpus="2", mba_mibps=5960))[0]["MB"][0] == value  # 6.25 GB/s


def test_a_user_without_root_is_told_so(make_host):
    with pytest.raises(RanwattError, match="needs root"):
        applied(make_host(faults=("unprivileged",)), FOUR_WAYS)


@pytest.mark.parametrize(("filesystems", "remedy"), [("nodev\tresctrl", "mount -t resctrl"), ("", "RDT")])
def test_a_missing_mount_names_the_remedy(tmp_path, filesystems, remedy):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/filesystems").write_text(filesystems)
    with pytest.raises(RanwattError, match=remedy):
        Resctrl(Machine(tmp_path))


def test_a_dry_run_shows_every_write(make_host):
    host = make_host(bandwidth=None, memguard="2018")
    lines = dry_run_commands(host.machine, Allocation(cpus="1-2", cache_ways=2, memguard_mibps=100))
    assert [line.replace(str(host.machine.root), "") for line in lines] == [
        "mkdir /sys/fs/resctrl/ranwatt",
        "echo 'L3:0=3;2=fffff' > /sys/fs/resctrl/ranwatt/schemata",
        "echo 'L3:0=ffffc' > /sys/fs/resctrl/schemata",
        "echo $TID > /sys/fs/resctrl/ranwatt/tasks",
        "echo 'mb 8000 100 100' > /sys/kernel/debug/memguard/limit",
        "taskset -pc 1-2 $TID",
    ]


@pytest.mark.parametrize(
    ("tree", "capacity", "throttle", "masks"),
    [
        ("intel-4domain-l3-mb", 7, Throttle.PERCENT, (0xF, 0xFFFF0)),
        ("intel-2domain-l2-l3-mb", 7, Throttle.PERCENT, (0x1E, 0xFFFE0)),  # I/O shares both ends.
        ("intel-cdp", 7, None, (0x1E00, 0x1FF)),  # The root was already cut down.
        ("intel-mb-only-mbps", 7, Throttle.MIBPS, None),
    ],
)
def test_goresctrls_trees_are_understood(shared_data, tmp_path, tree, capacity, throttle, masks):
    Hardware().install(tmp_path)
    shutil.rmtree(tmp_path / RESCTRL)
    (tmp_path / RESCTRL).symlink_to(shared_data / "host/resctrl" / tree)
    resctrl = Resctrl(Machine(tmp_path))
    assert resctrl.capacity() == capacity
    assert throttle is None or resctrl.throttle() is throttle
    if masks:
        (ours,), root = resctrl.plan([FOUR_WAYS])
        assert {(ours[name][0], root[name][0]) for name in ours if name != "MB"} == {masks}
        assert "L2" not in ours
