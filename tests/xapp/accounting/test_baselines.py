"""A period keeps its saving and its users' speed when the node later declares another Setup."""

import json
import random
from dataclasses import replace

import pytest

from ranwatt_common.messages import Link, Report
from ranwatt_xapp.accounting import live
from tests.xapp.commands.test_commands import run
from tests.xapp.servers import read_csv, scrape
from tests.xapp.store.test_database import thaw
from tests.xapp.toys import SPACE, setup, stored

CLOCKS_MHZ = (1000.0, 1500.0, 2000.0, 2500.0, 3000.0)


def power_w(action):
    return 30 + 30 * (action.more.get("cpu_mhz", 3000) / 3000) ** 2 + 8 * 10 ** (action.tx_power_db / 10)


def links(action):
    return Link(12 + action.tx_power_db / 2, 0.0, 4e6, 4e6), Link(12.0, 0.0, 1e6, 1e6)


def declared(top_mhz=3000, tx_power_db=0.0, **changes):
    """The node's Setup, under an operator's limit on the clock. Without a limit, it offers no clock."""
    actions = replace(SPACE, more={"cpu_mhz": [f for f in CLOCKS_MHZ if f <= top_mhz]} if top_mhz else {})
    changes = {"prbs": 50} | changes
    return setup(
        actions=actions, baseline=actions.highest.with_levels({"tx_power_db": tx_power_db}), **changes
    )


def play(xapp, policies, cell_setup, periods, run_id):
    """Run at random levels up to the baseline, and return the joules truly saved."""
    rng, baseline, saved_j = random.Random(run_id), cell_setup.uncontrolled, 0.0
    knobs, action = ("tx_power_db", *baseline.more), baseline
    with xapp.fleet.attach(replace(cell_setup, run_id=run_id)) as cell:
        for sequence in range(1, periods + 1):
            levels = {k: rng.choice([x for x in cell_setup.actions[k] if x <= baseline[k]]) for k in knobs}
            policies[-1].decision = replace(policies[-1].decision, action=baseline.with_levels(levels))
            saved_j += power_w(baseline) - power_w(action)
            watts = power_w(action) + rng.gauss(0, 0.05)
            action = cell.answer(Report(sequence, action, *links(action), watts, ruled_by="xapp")).action
    stored(xapp.fleet)
    return saved_j


def reported(*where):
    return json.loads(run("report", "--json", *where))


CHANGES = {
    "a lower clock limit": (declared(), declared(2000)),
    "a higher clock limit": (declared(2000), declared()),
    "a lower TX power": (declared(), declared(tx_power_db=-3.0)),
    "the clock is lost": (declared(), declared(None)),
    "the clock is gained": (declared(None), declared()),
    "a wider carrier": (declared(prbs=25), declared(prbs=100)),
}


@pytest.mark.parametrize("scraped_between", [True, False])
@pytest.mark.parametrize(("before", "after"), CHANGES.values(), ids=CHANGES)
def test_the_store_its_export_and_the_metric_keep_the_past_saving(
    open_xapp, policies, config, tmp_path, monkeypatch, before, after, scraped_between
):
    monkeypatch.setattr(live, "_LONGEST_WAIT_S", 60)
    xapp = open_xapp(metrics="127.0.0.1:0")
    true_j = play(xapp, policies, before, 60, "first")
    if scraped_between:
        scrape(xapp.metrics_address)
    true_j += play(xapp, policies, after, 50, "second")
    (tmp_path / "export.csv").write_text(run("export", "--state", config.state))
    totals_j = [
        reported(*where)["total"]["savings"]["estimate"]["energy_j"]["value"]
        for where in (("--state", config.state), ("--export", tmp_path / "export.csv"))
    ]
    live_j = scrape(xapp.metrics_address)["ranwatt_saved_joules", "estimate", "cell"]
    assert [*totals_j, live_j] == pytest.approx([true_j] * 3, rel=0.03)


@pytest.mark.parametrize("after", [declared(tx_power_db=-6.0), declared(prbs=6)], ids=["baseline", "carrier"])
def test_the_past_speed_stays(open_xapp, policies, config, after):
    xapp = open_xapp()
    play(xapp, policies, declared(), 60, "first")
    [before] = reported("--state", config.state)["cells"]
    xapp.fleet.attach(after).close()
    stored(xapp.fleet)
    assert before["speed"]["dl"]["mean_share"] < 0.9
    assert reported("--state", config.state)["cells"] == [before]


@pytest.mark.parametrize("version", [1, 2])
def test_an_upgraded_store_s_periods_keep_the_baseline_that_the_cell_had_then(
    open_xapp, policies, config, version
):
    thaw(config.state, version)
    before = reported("--state", config.state)["cells"]
    play(open_xapp(), policies, declared(None, -6.0, meter="other"), 1, "later")
    assert reported("--state", config.state)["cells"][:-1] == before
    rows = read_csv(run("export", "--state", config.state))
    assert [row["baseline_tx_power_db"] for row in rows] == ["0.0", "0.0", "-6.0"]


def test_a_clock_limit_that_another_program_sets_is_not_our_saving(open_xapp, policies, config, monkeypatch):
    """The xApp caps the clock for 80 periods. Then the operator holds it at 1,000 MHz, and lifts that again.

    Like the default policy, this one soon asks for the level that it finds the clock stuck at. A limit
    is recognised in its third period.
    """
    monkeypatch.setattr(live, "_LONGEST_WAIT_S", 60)
    xapp, cell_setup, rng, true_j = open_xapp(metrics="127.0.0.1:0"), declared(), random.Random(0), 0.0
    cell, baseline = xapp.fleet.attach(cell_setup), cell_setup.uncontrolled
    action = cell.first_control.action
    for sequence in range(1, 241):
        limited = 80 < sequence <= 200
        applied = action.with_levels({"cpu_mhz": 1000.0}) if limited else action
        true_j += power_w(baseline.with_levels({"cpu_mhz": 1000.0} if limited else {})) - power_w(applied)
        asked_mhz = 1000.0 if 85 < sequence < 199 else rng.choice(CLOCKS_MHZ[1:])
        policies[0].decision = replace(
            policies[0].decision, action=baseline.with_levels({"cpu_mhz": asked_mhz})
        )
        watts = power_w(applied) + rng.gauss(0, 0.05)
        action = cell.answer(Report(sequence, applied, *links(applied), watts, ruled_by="xapp")).action
    stored(xapp.fleet)
    total_j = reported("--state", config.state)["total"]["savings"]["estimate"]["energy_j"]["value"]
    live_j = scrape(xapp.metrics_address)["ranwatt_saved_joules", "estimate", "cell"]
    unnoticed_j = 2 * (power_w(baseline) - power_w(baseline.with_levels({"cpu_mhz": 1000.0})))
    assert [total_j, live_j] == pytest.approx([true_j + unnoticed_j] * 2, rel=0.02)
