import pytest

from ranwatt_agent.linux.events import DEFAULT_EVENTS, resolve_events
from ranwatt_agent.linux.machine import PMU_DIR, Machine
from ranwatt_common.errors import InputError, RanwattError

INTEL, AMD, ARM = "vendor_id\t: GenuineIntel", "vendor_id\t: AuthenticAMD", "CPU implementer\t: 0x41"


def machine(root, cpuinfo, **pmus):
    files = {"proc/cpuinfo": cpuinfo, "sys/devices/system/cpu/online": "0-7", f"{PMU_DIR}/software/type": "1"}
    for name, (number, cpus) in pmus.items():
        files[f"{PMU_DIR}/{name}/type"] = str(number)
        files |= {f"{PMU_DIR}/{name}/cpus": cpus} if cpus else {}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return Machine(root)


def codes(*arguments):
    return [(event.type, event.config) for event in resolve_events(*arguments)]


def test_the_llc_is_the_generic_cache_on_intel(tmp_path):
    assert codes(DEFAULT_EVENTS, machine(tmp_path, INTEL, cpu=(4, None))) == [(0, 1), (0, 2), (0, 3)]


def test_the_llc_is_not_the_generic_cache_on_arm(tmp_path):
    arm = machine(tmp_path, ARM, armv8_pmuv3_0=(8, "0-7"))
    assert codes(DEFAULT_EVENTS, arm) == [(0, 1), (3, 0x2), (3, 0x10002)]


def test_amds_l2_is_never_passed_off_as_the_llc(tmp_path):
    amd = machine(tmp_path, AMD, cpu=(4, None))
    with pytest.raises(RanwattError, match="counts the L2 cache"):
        resolve_events(DEFAULT_EVENTS, amd)
    (event,) = resolve_events(["dram-fills=r4844"], amd)
    assert (event.column, event.type, event.config) == ("dram_fills", 4, 0x4844)


@pytest.mark.parametrize("names", [DEFAULT_EVENTS, ["task-clock", "cycles"], ["r00c0"]])
def test_a_missing_pmu_names_the_remedy(tmp_path, names):
    with pytest.raises(RanwattError, match=r"no hardware counters.*--events task-clock,page-faults"):
        resolve_events(names, machine(tmp_path, INTEL))


def test_efficiency_cores_get_their_own_pmu_and_a_mixture_is_refused(tmp_path):
    hybrid = machine(tmp_path, INTEL, cpu_core=(4, "0-3"), cpu_atom=(10, "4-7"))
    assert codes(["instructions", "r412e", "page-faults"], hybrid, {5}) == [
        (0, 0xA_0000_0001),
        (10, 0x412E),
        (1, 2),
    ]
    with pytest.raises(RanwattError, match=r"4-7 \(cpu_atom\) or 0-3 \(cpu_core\)"):
        resolve_events(["instructions"], hybrid, {3, 4})


def test_events_that_would_read_zero_in_user_mode_count_the_kernel(tmp_path):
    events = resolve_events([" Context_Switches", "PAGE-FAULTS"], machine(tmp_path, INTEL))
    assert [(event.column, event.kernel) for event in events] == [
        ("context_switches", True),
        ("page_faults", False),
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["flops"], "unknown event 'flops'"),
        (["page-faults", "page_faults"], "twice"),
        ([], "1 to 16"),
        (["run=r00c0"], "cannot name"),
    ],
)
def test_bad_names_are_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        resolve_events(names, machine(tmp_path, INTEL))
