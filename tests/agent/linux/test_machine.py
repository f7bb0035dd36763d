import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_agent.linux.machine import Machine, format_cpus, parse_cpus
from ranwatt_common.errors import InputError


def test_cpu_lists_use_the_kernels_notation():
    assert parse_cpus("2-5, 8") == {2, 3, 4, 5, 8}
    assert format_cpus([8, 3, 2, 4, 5]) == "2-5,8"


@given(st.frozensets(st.integers(0, 40), min_size=1))
def test_cpu_lists_round_trip(cpus):
    assert parse_cpus(format_cpus(cpus)) == cpus


@pytest.mark.parametrize("text", ["", "5-2", "a", "1,,2", "-1", "0-999999999"])
def test_a_bad_cpu_list_is_refused(text):
    with pytest.raises(InputError, match="not a list of CPUs"):
        parse_cpus(text)


def test_what_the_host_does_not_say_is_unknown(tmp_path):
    (tmp_path / "sys/devices/system/cpu").mkdir(parents=True)
    (tmp_path / "sys/devices/system/cpu/online").write_text("0-1\n")
    facts = Machine(tmp_path).describe()
    assert facts["governor"] is facts["smt"] is facts["cpu"] is None
