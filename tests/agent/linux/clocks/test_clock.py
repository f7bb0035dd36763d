import contextlib
import json
import os
import shutil
from unittest.mock import Mock

import pytest

from ranwatt_agent.linux.clocks.clock import Interfered
from ranwatt_agent.linux.clocks.cpufreq import cpu_clock
from ranwatt_agent.linux.clocks.domain import ClockError, NoSuchClock
from ranwatt_agent.linux.clocks.restore import undo
from ranwatt_agent.linux.clocks.topology import process_cpus
from ranwatt_agent.linux.clocks.uncore import uncore_clock
from ranwatt_agent.linux.machine import CPU_DIR, Machine
from ranwatt_common.errors import InputError
from ranwatt_sim.host.cpufreq import POLICIES, UNCORE, Processor, SimulatedClocks, install, simulated_clocks
from tests.agent.linux.clocks.trees import REAL, real_host, settings

CAP = f"{POLICIES}/policy1/scaling_max_freq"
DIE = f"{UNCORE}/package_00_die_00"


@pytest.fixture(autouse=True)
def _short_patience(monkeypatch):
    monkeypatch.setattr("ranwatt_agent.linux.clocks.sysfs.SETTLE_S", 0.2)


@pytest.fixture
def host(tmp_path):
    return simulated_clocks(tmp_path)


def taken(clock):
    records = []
    clock.take(lambda record: records.append(json.loads(json.dumps(record))))
    clock.records = records
    return clock


def every_100(low, high):
    return tuple(range(low, high + 1, 100))


@pytest.mark.parametrize(
    ("name", "cpu_mhz", "uncore_mhz"),
    [
        ("adl0", every_100(400, 4700), every_100(400, 4000)),
        ("bdwup0", every_100(800, 3800), every_100(800, 3400)),
        ("cfl-u", every_100(400, 3800), every_100(400, 3500)),
        ("gnr0", every_100(800, 3900), every_100(800, 2500)),
        ("icx2s3", every_100(800, 3600), every_100(800, 2400)),
        ("icxd0", (*every_100(800, 2000), 2001), every_100(800, 2100)),
        ("rome0", (1500, 2000, 3415), None),
        ("rpl0", every_100(400, 4600), every_100(400, 4000)),
        ("turin0", (*every_100(2400, 4300), 4411), None),
    ],
)
def test_levels_of_real_hosts(shared_data, tmp_path, name, cpu_mhz, uncore_mhz):
    host = real_host(shared_data, name, tmp_path)
    assert cpu_clock(host, range(4)).levels() == cpu_mhz
    if uncore_mhz:
        assert uncore_clock(host, range(4)).levels() == uncore_mhz
    else:
        with pytest.raises(NoSuchClock, match="modprobe"):
            uncore_clock(host, range(4))


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("crash", [False, True])
def test_real_hosts_end_as_they_began(shared_data, tmp_path, name, crash):
    host = real_host(shared_data, name, tmp_path)
    before = settings(host)
    for find in (cpu_clock, uncore_clock)[: 1 + host.exists(UNCORE)]:
        clock = taken(find(host, range(4)))
        levels = clock.levels()
        for level in (levels[0], levels[-2], levels[-1], levels[1]):
            clock.set(level)
            assert clock.read() == level
        assert settings(host) != before
        undo(host, clock.records[-1]) if crash else clock.release()
        assert settings(host) == before


def test_a_hybrid_chips_policies_keep_their_own_ranges(shared_data, tmp_path):
    host = real_host(shared_data, "adl0", tmp_path)
    taken(cpu_clock(host, range(16))).set(4000)
    assert (host.core_mhz(0), host.core_mhz(15)) == (4000, 3400)


def test_each_die_of_granite_rapids_keeps_its_own_maximum(shared_data, tmp_path):
    host = real_host(shared_data, "gnr0", tmp_path)
    taken(uncore_clock(host, [0])).set(2400)
    caps = {value for path, value in settings(host).items() if "/uncore" in path and "max_" in path}
    assert caps == {"2200000", "2400000", "2500000"}  # Compute dies, I/O dies, and the other package's.


def test_a_late_read_back_is_waited_for(host, monkeypatch):
    monkeypatch.setattr("ranwatt_agent.linux.clocks.sysfs.SETTLE_S", 60)  # However busy this machine is.
    host.lag_reads = 6
    taken(cpu_clock(host, [1])).set(1200)
    assert (host.root / CAP).read_text() == "1200000\n"


def test_a_server_caps_the_siblings_and_no_other_core(host):
    taken(cpu_clock(host, [1])).set(1200)
    assert [host.core_mhz(cpu) for cpu in range(4)] == [3000, 1200, 3000, 3000]


@pytest.mark.parametrize(
    ("model", "capped"),
    [
        ("Intel(R) Core(TM) i7-8559U CPU @ 2.70GHz", 8),
        ("Intel(R) N100", 8),
        ("Intel(R) Xeon(R) 6710E", 2),
        ("AMD Ryzen 9 5950X 16-Core Processor", 8),
        ("Intel(R) Xeon(R) CPU E3-1285L v4 @ 3.40GHz", 8),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", 2),
        ("AMD EPYC 7742 64-Core Processor", 2),
    ],
)
def test_cores_on_one_rail_are_capped_together(tmp_path, model, capped):
    assert len(cpu_clock(simulated_clocks(tmp_path, Processor(model)), [1]).domains) == capped


def test_the_firmwares_frequency_domain_is_capped_whole(host):
    install(host.root, {f"{POLICIES}/policy1/freqdomain_cpus": "1 2"})
    taken(cpu_clock(host, [1])).set(1200)
    assert host.read(f"{POLICIES}/policy2/scaling_max_freq") == "1200000"


def test_only_the_stacks_socket_has_its_uncore_capped(tmp_path):
    host = simulated_clocks(tmp_path, Processor(packages=2))
    taken(uncore_clock(host, [3])).set(1000)
    assert (host.uncore_mhz(0), host.uncore_mhz(1)) == (2400, 1000)


@pytest.mark.parametrize("level", [1250, 1_200_000, 0, float("nan")])
def test_a_level_that_the_kernel_would_clamp_or_round_is_refused(host, level):
    with pytest.raises(InputError, match="which has 800, 900"):
        taken(cpu_clock(host, [1])).set(level)
    assert host.core_mhz(1) == 3000


def test_the_minimum_and_the_governor_are_never_written(host):
    install(host.root, {f"{POLICIES}/policy1/scaling_min_freq": 3_000_000})  # As tuned leaves it.
    before = settings(host)
    taken(cpu_clock(host, [1])).set(1200)
    changed = {path.rpartition("/")[2] for path, value in settings(host).items() if value != before[path]}
    assert changed == {"scaling_max_freq"}


@pytest.mark.parametrize("from_boot", [False, True])
def test_a_pinned_uncore_never_has_its_minimum_above_its_maximum(tmp_path, from_boot):
    host = simulated_clocks(
        tmp_path, Processor(uncore_mhz=(2400 if from_boot else 800, 2400), uncore_pinned=True)
    )
    before, clock = settings(host), taken(uncore_clock(host, [0]))
    for level in (1200, 2000, 1400):
        clock.set(level)
        assert host.uncore_mhz() == level
    clock.release()
    assert (settings(host), host.inversions()) == (before, 0)


def test_a_throttle_at_the_start_is_not_made_permanent(host, caplog):
    host.throttle(1, 2000)
    host.throttle(5, 2000)
    clock = taken(cpu_clock(host, [1]))
    for level in (1200, 2000, 1200):
        clock.set(level)
    undo(host, clock.records[-1])
    host.throttle(1, None)
    assert host.core_mhz(1) == 3000
    assert "heat or firmware" in caplog.text


def test_a_cap_that_the_user_had_set_is_the_top_level_and_comes_back(host):
    for policy in (1, 5):
        host.write(f"{POLICIES}/policy{policy}/scaling_max_freq", "2000000")
    before, clock = settings(host), taken(cpu_clock(host, [1]))
    assert (clock.levels()[-1], host.core_mhz(1)) == (2000, 2000)
    clock.set(1200)
    clock.release()
    assert settings(host) == before


def test_a_throttle_under_our_cap_does_not_strand_the_cap(host):
    clock = taken(cpu_clock(host, [1]))
    clock.set(2000)
    host.throttle(1, 1000)
    with pytest.raises(Interfered, match="reads 1000000, not 2000000"):
        clock.check()
    host.throttle(1, None)
    assert settings(host)[CAP] == "3000000"


@pytest.mark.parametrize(
    ("find", "path", "value"),
    [
        (cpu_clock, CAP, "1000000"),
        (cpu_clock, CAP, "2500000"),
        (cpu_clock, f"{POLICIES}/policy1/scaling_governor", "powersave"),
        (uncore_clock, f"{DIE}/max_freq_khz", "1000000"),
        (uncore_clock, f"{DIE}/min_freq_khz", "1000000"),
    ],
)
def test_a_clock_yields_to_another_program_and_leaves_its_setting(host, find, path, value):
    before, clock = settings(host), taken(find(host, [1]))
    clock.set(1500)
    SimulatedClocks(host.root).write(path, value)
    settings(host)
    for _ in range(2):
        with pytest.raises(Interfered, match=f"{path} reads {value}"):
            clock.set(1200)
    clock.release()
    assert settings(host) == before | {path: value}


def test_a_clock_has_one_owner(host):
    first = taken(cpu_clock(host, [1]))
    taken(cpu_clock(host, [2]))
    with pytest.raises(ClockError, match="only one may set"):
        taken(cpu_clock(host, [0, 5]))
    first.release()
    taken(cpu_clock(host, [0, 5])).set(900)
    assert host.core_mhz(0) == 900


def test_nothing_is_written_if_the_record_cannot_be_kept(host):
    def full_disk(record):
        raise InputError("no space")

    clock = cpu_clock(host, [1])
    with pytest.raises(InputError):
        clock.take(full_disk)
    with pytest.raises(ClockError, match="before take"):
        clock.set(1200)
    assert host.core_mhz(1) == 3000


def test_a_record_from_an_earlier_boot_is_void(host):
    clock = taken(cpu_clock(host, [1]))
    clock.set(1200)
    install(host.root, {"proc/sys/kernel/random/boot_id": "second-boot"})
    undo(host, clock.records[-1])
    assert host.core_mhz(1) == 1200


def test_a_write_that_fails_half_way_is_taken_back(host):
    before, clock = settings(host), taken(cpu_clock(host, [1]))
    host.lock(f"{POLICIES}/policy5")
    with pytest.raises(ClockError, match="firmware may have locked"):
        clock.set(1200)
    assert settings(host) == before


def test_a_write_without_effect_is_an_error(host):
    clock = taken(cpu_clock(host, [1]))
    host.lag_reads = 10**6
    with pytest.raises(ClockError, match="reads 3000000, not 1200000"):
        clock.set(1200)


def test_an_offline_policy_is_skipped(host):
    host.take_offline(5)
    assert [domain.cap_file for domain in cpu_clock(host, [1]).domains] == [CAP]


def test_a_cpu_that_goes_offline_does_not_keep_the_others_capped(host):
    clock = taken(cpu_clock(host, [1]))
    clock.set(1200)
    host.take_offline(5)
    with pytest.raises(ClockError, match="policy5"):
        clock.check()
    assert [host.read(CAP) for _ in range(3)][-1] == "3000000"


def test_a_virtual_machine_has_no_clock(tmp_path):
    with pytest.raises(NoSuchClock, match="virtual machine"):
        cpu_clock(Machine(tmp_path), [0])


def test_a_processs_cpus_are_those_of_its_threads():
    assert process_cpus(Machine(), os.getpid()) == os.sched_getaffinity(0)


@pytest.mark.parametrize(
    "module",
    [
        {"topology/cluster_cpus_list": "0-1,4-5"},
        {"cache/index2/level": 2, "cache/index2/shared_cpu_list": "0-1,4-5"},
    ],
)
def test_a_module_of_cores_is_capped_whole(host, module):
    whole_socket = {"cache/index3/level": 3, "cache/index3/shared_cpu_list": "0-7"}
    install(host.root, {f"{CPU_DIR}/cpu1/{name}": text for name, text in (module | whole_socket).items()})
    taken(cpu_clock(host, [1])).set(1200)
    assert [host.core_mhz(cpu) for cpu in range(4)] == [1200, 1200, 3000, 3000]


@pytest.mark.parametrize(
    ("find", "path", "value"),
    [
        (cpu_clock, CAP, "1000000"),
        (cpu_clock, CAP, "2000000"),  # A level that we had set earlier.
        (uncore_clock, f"{DIE}/max_freq_khz", "2000000"),
    ],
)
def test_a_limit_that_was_set_after_a_crash_is_not_undone(host, find, path, value):
    before, clock = settings(host), taken(find(host, [1]))
    for level in (2000, 1500):
        clock.set(level)
        clock.check()
    host.write(path, value)
    settings(host)
    undo(host, clock.records[-1])
    assert settings(host) == before | {path: value}


def test_a_throttle_after_a_crash_does_not_hide_our_cap(host):
    clock = taken(cpu_clock(host, [1]))
    clock.set(2000)
    host.throttle(1, 1000)
    undo(host, clock.records[-1])
    host.throttle(1, None)
    assert settings(host)[CAP] == "3000000"


def test_a_record_of_the_last_release_restores_every_file(host):
    host.write(CAP, "1200000")
    settings(host)
    undo(host, {"boot_id": "first-boot", "files_khz": {CAP: 3000000}})
    assert settings(host)[CAP] == "3000000"


@pytest.mark.parametrize(
    ("level", "ends"), [(3000, contextlib.nullcontext()), (2000, pytest.raises(ClockError))]
)
def test_a_full_disk_never_keeps_the_clock_down(host, level, ends):
    keep = Mock()
    (clock := cpu_clock(host, [1])).take(keep)
    clock.set(1200)
    keep.side_effect = InputError("no space")
    with ends:
        clock.set(level)
    assert host.core_mhz(1) == 3000


class Unprivileged(SimulatedClocks):
    def read(self, path):
        if path.endswith("/package_id"):
            raise PermissionError(13, "Permission denied")
        return super().read(path)


def test_dies_whose_package_only_root_may_read(tmp_path):
    simulated_clocks(tmp_path, Processor(packages=2))
    for die in range(2):
        shutil.copytree(tmp_path / UNCORE / f"package_0{die}_die_00", tmp_path / UNCORE / f"uncore0{die}")
        install(tmp_path, {f"{UNCORE}/uncore0{die}/package_id": die})
    folders = [domain.folder for domain in uncore_clock(Unprivileged(tmp_path), range(4)).domains]
    assert folders == [f"{UNCORE}/uncore00", f"{UNCORE}/uncore01"]
    with pytest.raises(NoSuchClock, match=r"may not read .*package_id.*60-ranwatt-clocks.conf"):
        uncore_clock(Unprivileged(tmp_path), [0])


@pytest.mark.parametrize(
    ("linux", "usable"), [("6.5.0-41-generic", False), ("6.7.1", True), ("6.30.2", True)]
)
def test_a_driver_that_is_known_to_ignore_caps_is_refused(tmp_path, linux, usable):
    host = simulated_clocks(tmp_path, Processor(driver="amd-pstate-epp"))
    install(tmp_path, {"proc/sys/kernel/osrelease": linux})
    with contextlib.nullcontext() if usable else pytest.raises(NoSuchClock, match="amd_pstate=passive"):
        assert cpu_clock(host, [1]).levels()[0] == 800


@pytest.mark.parametrize(
    ("readings_khz", "ignored"),
    [
        ([2999871, 3000012, 2999990, 2998761, 3000100], True),
        ([1200012, 1199870] * 5, False),
        ([2000000] * 10, False),  # The kernel's constant for an idle CPU.
        ([2000000, 1199870] * 5, False),
    ],
)
def test_a_cap_that_the_cpus_exceed_is_given_up(host, readings_khz, ignored):
    clock = taken(cpu_clock(host, [1]))
    clock.set(1200)
    with pytest.raises(Interfered, match="ignores the cap") if ignored else contextlib.nullcontext():
        for khz in readings_khz:
            install(host.root, {f"{POLICIES}/policy1/scaling_cur_freq": khz})
            clock.check()
    assert clock.read() == (3000 if ignored else 1200)


def test_intel_pstates_global_limit_counts_although_no_policy_shows_it(host):
    install(host.root, {f"{CPU_DIR}/intel_pstate/max_perf_pct": 65})
    before, clock = settings(host), taken(cpu_clock(host, [1]))
    assert clock.levels() == every_100(800, 2000)  # 65 % of 30 steps, rounded up.
    clock.set(1500)
    install(host.root, {f"{CPU_DIR}/intel_pstate/max_perf_pct": 40})
    with pytest.raises(Interfered, match="max_perf_pct reads 40"):
        clock.check()
    assert (clock.read(), settings(host)) == (1200, before)
