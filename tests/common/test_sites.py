from dataclasses import replace

import pytest

from ranwatt_common import wire
from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report, Setup, Site
from ranwatt_common.sites import check_site, site_reading


def cell(name, covered_by=None, period_ms=1000, **more):
    return Setup(name, replace(ActionSpace.full(), more=more), period_ms, site=Site("roof", covered_by))


@pytest.mark.parametrize(
    ("setups", "message"),
    [
        ([cell("a"), cell("b", period_ms=500)], "'a' has 1000 and 'b' has 500"),
        (
            [cell("x", "a"), cell("a", "b"), cell("b", "c"), cell("c", "a")],
            "circle: 'a' is covered by 'b', which is covered by 'c', which is covered by 'a'",
        ),
        ([cell("a", cpu_mhz=(800, 900)), cell("b", cpu_mhz=(800, 1000))], "levels of cpu_mhz"),
        ([cell(str(number)) for number in range(33)], "at most 32 cells"),
    ],
)
def test_cells_that_cannot_form_a_site_are_refused_by_name(setups, message):
    with pytest.raises(InputError, match=message):
        check_site(setups)


def test_a_cell_cannot_cover_itself_or_sleep_at_its_baseline():
    with pytest.raises(InputError, match="must name another cell"):
        cell("a", "a")
    with pytest.raises(InputError, match=r"baseline\.awake must be 1"):
        cell("a", awake=(0,))


def test_a_site_survives_the_wire():
    setup = replace(cell("b", awake=(0, 1)), site=Site("roof", "a", 0))
    assert wire.decode_setup(wire.encode_setup(setup)) == setup


def test_the_meter_counts_once_and_each_modelled_radio_is_added():
    whole, radio = Report(1, power_w=100.0, modelled_power_w=10.0), Report(1, modelled_power_w=4.0)
    reading = site_reading([radio, whole, whole, Report(1)])
    assert (reading.power_w, reading.modelled_power_w) == (104.0, 14.0)
    assert site_reading([radio]) is None
