import pytest

from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.labels import read_label, spelled_label
from ranwatt_common.errors import InputError


@pytest.mark.parametrize(
    "allocation", [Allocation(), Allocation(cpus="3"), Allocation(cpus="0,2-3", cache_ways=4)]
)
def test_a_single_profiles_label_needs_no_metadata(allocation):
    assert read_label(spelled_label(allocation), {}).allocation == allocation


def test_a_campaigns_label_is_looked_up():
    conditions = read_label("input=7, allocation=x", {"allocations": {"x": {"cpus": "1", "mba_percent": 20}}})
    assert (conditions.name, conditions.allocation.mba_percent, conditions.input) == ("x", 20, "7")
    with pytest.raises(InputError, match=r"\.csv\.json"):
        read_label("allocation=x", {})
