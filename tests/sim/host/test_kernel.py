"""The expected answers are those of Linux 6.12's resctrl and of MemGuard's source."""

import errno

import pytest

from ranwatt_sim.host.hardware import MEMGUARD, RESCTRL, Hardware
from ranwatt_sim.host.kernel import SimulatedKernel


@pytest.fixture
def kernel(tmp_path):
    return SimulatedKernel(tmp_path, Hardware(min_bits=2, cpus=4))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("L3:0=ff", "ok"),
        ("L3:1=ff\n", "ok"),
        ("L3:0=f7\n", "The mask f7 has non-consecutive 1-bits"),
        ("L3:0=0\n", "Mask out of range"),
        ("L3:0=1fffff\n", "Mask out of range"),
        ("L3:0=4\n", "Need at least 2 bits in the mask"),
        ("L3:0=ff\nMB:0=5\n", "MB value 5 out of range [10,100]"),
        ("L3DATA:0=ff\n", "Unknown or unsupported resource name 'L3DATA'"),
        ("L3:0=ff;0=f\n", "Duplicate domain 0"),
        ("L3:0=ff\n\n", "Missing ':'"),
    ],
)
def test_bad_schemata_are_refused_whole(kernel, text, status):
    before = kernel.schemata()
    with pytest.raises(OSError) as refusal:
        kernel.write(f"{RESCTRL}/schemata", text)
    assert (refusal.value.errno, kernel.read(f"{RESCTRL}/info/last_cmd_status")) == (errno.EINVAL, status)
    assert kernel.schemata() == before


def test_bandwidth_rounds_up_and_what_is_omitted_stays(kernel):
    kernel.write(f"{RESCTRL}/schemata", "MB:2=25;\n")
    assert kernel.schemata() == {"L3": {0: 0xFFFFF, 2: 0xFFFFF}, "MB": {0: 100, 2: 30}}


def test_a_thread_that_is_gone_is_refused(kernel):
    with pytest.raises(ProcessLookupError):
        kernel.write(f"{RESCTRL}/tasks", f"{2**22 + 9}\n")


def test_memguard_skips_every_cpu_after_a_zero_and_says_nothing(kernel):
    kernel.write(f"{MEMGUARD}/read_limit", "mb 1000 0 100 100\n")
    assert kernel.budgets("read_limit") == [16384, 131072, 131072, 131072]
