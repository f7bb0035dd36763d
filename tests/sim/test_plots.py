import re

import pytest

from ranwatt_common.page import render
from ranwatt_sim import scenarios
from ranwatt_sim.closed_loop.demo import Day
from ranwatt_sim.report.plots import plot_day
from ranwatt_sim.report.text import figures_table
from ranwatt_xapp.policy import Save


def day_at_minus_6_db(scenario):
    action = scenario.setup.uncontrolled.with_levels({"tx_power_db": -6})
    return Day.of(scenario, Save(), scenario.play([action] * scenario.periods))


def last_point(day, title):
    [panel] = [each for each in plot_day(day.run, day.usual).axes if each.get_title("left").startswith(title)]
    return panel.get_title("left"), panel.lines[-1].get_ydata()[-1]


@pytest.mark.parametrize("periods", [12, 48])
def test_the_energy_saved_is_that_of_the_24_hours_on_the_axis(periods):
    day = day_at_minus_6_db(scenarios.day(0, periods))
    saved_w = (day.usual.column("power_w") - day.run.column("power_w")).mean()
    assert saved_w > 0.1
    assert last_point(day, "Energy saved") == ("Energy saved so far, Wh", pytest.approx(24 * saved_w))


def test_so_is_the_energy_beyond_the_oracle_s():
    day = day_at_minus_6_db(scenarios.inelastic_day(0, periods=6))
    title, regret_wh = last_point(day, "Regret")
    assert " Wh " in title and regret_wh == pytest.approx(24 * day.run.regret.mean())


def test_a_sub_row_keeps_its_indent_on_the_page():
    page = render("", "", [figures_table({"cell": {"energy_saved_percent": 5, "host_saved_percent": 1}})])
    assert '<th scope="row">  in the host' in page
    assert re.search(r"tbody th \{[^}]*white-space: pre;", page)
