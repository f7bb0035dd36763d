"""The saving in Prometheus, against the truth and against ``report``."""

import random
import time
from dataclasses import replace
from unittest.mock import patch

import pytest

from ranwatt_xapp.accounting import accumulator, live
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import summarise
from ranwatt_xapp.config import CellConfig
from tests.waiting import eventually
from tests.xapp.commands.test_commands import run
from tests.xapp.servers import scrape
from tests.xapp.toys import CHOICE, SPACE, report, setup, stored


@pytest.fixture(autouse=True)
def patient_with_short_memory(monkeypatch):
    monkeypatch.setattr(live, "_LONGEST_WAIT_S", 60)
    monkeypatch.setattr(accumulator, "RECENT_PERIODS", 70)


def drive(xapp, cell, sequences, choose):
    """Scrape now and then, and return the last samples and the joules truly saved."""
    action, true_j = cell.first_control.action, 0.0
    for sequence in sequences:
        sent = report(sequence, choose(action), ruled_by="xapp")
        true_j += report(sequence, SPACE.highest).power_w - sent.power_w
        modelled_w = 1 + 10 ** (sent.applied.tx_power_db / 10)
        action = cell.answer(
            replace(sent, power_w=sent.power_w + modelled_w, modelled_power_w=modelled_w)
        ).action
        if sequence % 97 == 0:
            scrape(xapp.metrics_address)
    return scrape(xapp.metrics_address), true_j


def at_random(_, choice=random.Random(0).choice, actions=tuple(SPACE)):  # noqa: B008
    return choice(actions)


@pytest.mark.parametrize(
    ("share", "periods", "basis", "tolerance"),
    [(0, 400, "estimate", 0.01), (0.25, 400, "measured", 1e-6), (0.5, 600, "measured", 0.01)],
    ids=["no blocks", "blocks", "groups pooled"],
)
def test_the_saving_agrees_with_the_report_s(open_xapp, share, periods, basis, tolerance):
    xapp = open_xapp(CellConfig(uncontrolled_share=share, block_periods=3), metrics="127.0.0.1:0")
    cell = xapp.fleet.attach(setup())
    samples, true_j = drive(xapp, cell, range(1, periods + 1), (lambda asked: asked) if share else at_random)
    summary = summarise(Analysis.of(SiteHistory.load(xapp.fleet.store.database, "cell")))
    for name, energy in {basis: summary.metered, "modelled": summary.modelled}.items():
        [saving] = energy.savings
        assert samples["ranwatt_saved_joules", name, "cell"] == pytest.approx(
            saving.energy_j.value, rel=tolerance
        )
    assert samples["ranwatt_saved_joules", basis, "cell"] == pytest.approx(true_j, rel=0.1)
    assert samples["ranwatt_speed_ratio", "cell", "dl"] < 0.9

    cell.close()
    after = scrape(xapp.metrics_address)
    assert ("ranwatt_saved_joules", basis, "cell") in after
    assert ("ranwatt_speed_ratio", "cell", "dl") not in after


def test_after_a_restart_earlier_periods_inform_the_fit_but_save_nothing(open_xapp):
    first = open_xapp(metrics="127.0.0.1:0")
    drive(first, first.fleet.attach(setup()), range(1, 91), at_random)
    stored(first.fleet)
    first.close()
    second = open_xapp(metrics="127.0.0.1:0")
    samples, true_j = drive(second, second.fleet.attach(setup()), range(91, 171), lambda _: CHOICE)
    assert samples["ranwatt_saved_joules", "estimate", "cell"] == pytest.approx(true_j, rel=0.1)
    assert samples["ranwatt_saved_watts", "estimate", "cell"] == pytest.approx(true_j / 80, rel=0.1)


def below_nominal(_):
    return at_random(None, actions=[action for action in SPACE if action.tx_power_db < 0])


def step_clock(monkeypatch, step_s, time_ns=time.time_ns):
    monkeypatch.setattr(time, "time_ns", lambda: time_ns() + step_s * 10**9)


def test_the_saving_goes_on_when_the_wall_clock_steps_back(open_xapp, monkeypatch):
    xapp = open_xapp(metrics="127.0.0.1:0")
    cell = xapp.fleet.attach(setup())
    _, before_j = drive(xapp, cell, range(1, 91), below_nominal)
    step_clock(monkeypatch, -3600)
    samples, after_j = drive(xapp, cell, range(91, 181), below_nominal)
    assert samples["ranwatt_saved_joules", "estimate", "cell"] == pytest.approx(before_j + after_j, rel=0.1)


def test_an_earlier_process_s_periods_save_nothing_even_if_its_clock_was_ahead(open_xapp, monkeypatch):
    step_clock(monkeypatch, 3600)
    first = open_xapp(metrics="127.0.0.1:0")
    drive(first, first.fleet.attach(setup()), range(1, 91), below_nominal)
    first.close()
    step_clock(monkeypatch, 0)
    second = open_xapp(metrics="127.0.0.1:0")
    samples, true_j = drive(second, second.fleet.attach(setup()), range(91, 171), below_nominal)
    assert samples["ranwatt_saved_joules", "estimate", "cell"] == pytest.approx(true_j, rel=0.1)


def test_cells_that_nobody_asks_about_are_updated_at_the_interval(open_xapp, monkeypatch):
    monkeypatch.setattr(live, "UPDATE_INTERVAL_S", 0.01)
    monkeypatch.setattr(live, "_TICK_S", 0.01)
    added = set()
    monkeypatch.setattr(live.SavingAccumulator, "update", lambda accumulator, *_: added.add(accumulator))
    xapp = open_xapp()
    for name in "abc":
        xapp.fleet.attach(setup(name)).answer(report(1))
    eventually(lambda: len(added) == 3)


def test_each_request_updates_the_cells_whose_figures_are_oldest(open_xapp, monkeypatch):
    monkeypatch.setattr("ranwatt_xapp.metrics._CELLS_PER_SCRAPE", 2)
    xapp = open_xapp(metrics="127.0.0.1:0")
    cells, with_a_speed = {name: xapp.fleet.attach(setup(name)) for name in "abcde"}, []
    for sequence in (1, 2, 3):
        for cell in cells.values():
            cell.answer(report(sequence))
        samples = scrape(xapp.metrics_address)
        with_a_speed.append(sum(("ranwatt_speed_ratio", name, "dl") in samples for name in cells))
    assert with_a_speed == [2, 4, 5]


def test_status_updates_the_cell_that_it_asks_about_however_many_are_older(open_xapp, monkeypatch):
    monkeypatch.setattr("ranwatt_xapp.rpc.status._CELLS_PER_STATUS", 1)
    xapp = open_xapp()
    for name in "abc":
        xapp.fleet.attach(setup(name)).answer(report(1))
    assert "  speed    DL " in run("status", "c", "--xapp", xapp.address)


def test_a_backlog_that_is_stored_late_is_added_once_and_in_its_place(open_xapp):
    """A slow meter reads every fifth period, so periods 161 and 162 wait while 21 to 102 arrive."""
    xapp = open_xapp()
    cell, database = xapp.fleet.attach(setup()), xapp.fleet.store.database
    sums, added = live.SavingAccumulator(None), []
    account = accumulator.SavingSums.of

    def note(model, power_w, new, counted):
        added.extend(model.site.metered["sequence"][new])
        return account(model, power_w, new, counted)

    with patch.object(accumulator.SavingSums, "of", note):
        for first, last in ((1, 20), (103, 162), (21, 102), (163, 170)):
            for sequence in range(first, last + 1):
                power = {"power_w": None} if sequence % 5 else {"power_span_ms": 5 * setup().period_ms}
                cell.answer(replace(report(sequence, at_random(None)), **power))
            stored(xapp.fleet)
            sums.update(database, {"cell": 0})
    history = SiteHistory.load(database, "cell")
    assert history.metered["id"].tolist() != sorted(history.metered["id"])
    assert history.metered["sequence"].tolist() == sorted(added) == list(range(1, 171))
    assert all(history.power_w > 0)
