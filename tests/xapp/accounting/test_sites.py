"""A site's saving, speed and sleep, against the truth of a site that can be worked out by hand."""

import json
import random
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest

from ranwatt_common.errors import InputError
from ranwatt_common.sites import site_reading
from ranwatt_common.wire import encode_setup
from ranwatt_xapp.accounting import accumulator
from ranwatt_xapp.accounting import site as site_module
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.estimated import PowerFit, lowest_power_w
from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import summarise
from ranwatt_xapp.accounting.wording import describe
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime, SleepRule
from ranwatt_xapp.store.schema import to_row
from tests.xapp.accounting.toy_site import ToySite
from tests.xapp.commands.test_commands import run

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def histories(site):
    cells = sorted({each.setup.cell_id for each in site.records})
    pages = map(site.page, cells)
    return SiteHistory.all_of([each for page, setup in pages for each in History.of_pages([page], setup)])


def summary(site):
    [history] = histories(site)
    return summarise(Analysis.of(history))


def saved_j(energy):
    return sum(saving.energy_j.value for saving in energy.savings)


@pytest.fixture
def store(config, closing):
    """Return a function that stores a toy site's new periods, and returns the database."""
    config.state.mkdir()
    database = closing(Database.open(config.state, create=True))

    def store(site):
        records, site.records = site.records, []
        for setup in {each.setup.cell_id: each.setup for each in records}.values():
            row = {"setup": encode_setup(setup).SerializeToString(), "site_id": setup.site_id}
            database.update_cells({setup.cell_id: row})
        database.insert_periods(list(map(to_row, records)))
        return database

    return store


@pytest.mark.parametrize("readers", ["a", "c", "abc"])
def test_the_saving_and_the_energy_count_once_whichever_cells_carry_the_reading(readers):
    site = ToySite(readers=readers).night()
    energy = summary(site).metered
    assert (saved_j(energy), energy.used_j) == pytest.approx((site.saved_j, site.used_j), rel=0.02)


def test_the_reading_is_that_of_site_reading():
    site, rng = ToySite(readers="abc").run(60), random.Random(0)
    site.change(
        "abc", power_w=lambda sent: rng.choice([sent.power_w, None]), modelled_power_w=lambda _: rng.random()
    )
    expected = [site_reading(each.report for each in site.records[at : at + 3]) for at in range(0, 180, 3)]
    [history] = histories(site)
    read = ~np.isnan(history["power_w"])
    assert read.tolist() == [each is not None for each in expected]
    for name in ("power_w", "modelled_power_w"):
        assert history[name][read] == pytest.approx([getattr(each, name) for each in expected if each])


def test_the_plot_s_saving_in_each_period_adds_up_to_the_truth():
    [history] = histories(site := ToySite().night())
    model = Analysis.of(history).model
    saved_w = PowerFit.of(model, history.power_w, np.full(len(history), True)).saved_w(model)
    assert (saved_w[:60].max(), saved_w.sum()) == pytest.approx((0, site.saved_j), rel=0.02, abs=1e-6)


def test_a_radio_s_modelled_watts_are_saved_apart_from_the_meter_s():
    site = ToySite().night().change("c", modelled_power_w=lambda sent: 7.0 if sent.applied.awake else None)
    figures = summary(site)
    assert (saved_j(figures.metered), saved_j(figures.modelled)) == pytest.approx(
        (site.saved_j, 7 * 185), rel=0.02
    )


def test_a_slow_meter_gives_the_same_saving():
    site = ToySite().night(200)
    true_w = [each.report.power_w for each in site.records[::3]]
    site.change(
        "a",
        power_w=lambda sent: None if sent.sequence % 5 else fmean(true_w[sent.sequence - 5 : sent.sequence]),
        power_span_ms=5000,
    )
    assert saved_j(summary(site).metered) == pytest.approx(site.saved_j, rel=0.02)


def test_lost_reports_and_readings_lose_none_of_the_saving():
    """Most readings are missing while both cells sleep, when the saving is highest."""
    site, rng = ToySite().night(100), random.Random(1)
    site.change("a", power_w=lambda sent: None if 220 < sent.sequence < 300 else sent.power_w)
    site.records = [each for each in site.records if rng.random() > 0.1]
    assert saved_j(summary(site).metered) == pytest.approx(site.saved_j, rel=0.03)


def test_a_cell_that_joins_or_leaves_saves_nothing_by_its_absence():
    site = ToySite("ab").run(60).run(60, "b")
    site.cells = "abc"
    site.night()
    site.cells = "ac"
    figures = summary(site.run(60).run(60, "c"))
    assert saved_j(figures.metered) == pytest.approx(site.saved_j, rel=0.02)
    assert [cell.periods for cell in figures.cells] == [485, 365, 365]


def test_a_restart_with_new_carriers_splits_the_site_once_although_its_cells_return_one_by_one():
    site = ToySite().night().night()
    site.records[3 * 243 :] = [
        replace(each, setup=replace(each.setup, dl_peak_bps=4e7))
        for each in site.records[3 * 243 :]
        if each.site_period > 243 + "abc".index(each.setup.cell_id)
    ]
    assert [(len(each), len(each.members)) for each in histories(site)] == [(243, 3), (247, 3)]


@pytest.mark.parametrize("site_id", [None, "lab"])
def test_a_lone_cell_that_sleeps_by_the_clock_saves_its_fixed_power_and_slows_nobody(site_id):
    """It is awake for under a twentieth of the time, which is less than one slice of the jackknife."""
    site = ToySite("a", site_id).run(30).run(700, "a", rule=SleepRule.HOURS)
    [history] = histories(site)
    figures = summarise(Analysis.of(history))
    [saving] = figures.metered.savings
    assert saving.determined and saving.energy_j.value == pytest.approx(50 * 700, rel=0.03)
    assert figures.speed["dl"].mean_share == 1 and not any(each.periods_missed for each in figures.limits)
    assert dict(describe(figures))["Sleep"] == "a slept 11.7 min (96 %), in its hours of sleep; 1 sleep"
    assert lowest_power_w(history) == pytest.approx(150, rel=0.02)


def test_the_saving_of_a_cell_that_was_never_seen_awake_is_unknown():
    figures = summary(ToySite().run(60, "c").run(60, "bc"))
    assert figures.metered.savings == [] and "dl" not in figures.speed
    assert dict(describe(figures))["Metered saving"] == "unknown: cell 'c' was never seen awake"


def test_the_saving_is_unknown_if_the_meter_sleeps_with_its_cell():
    site = ToySite(readers="c").night()
    site.change("c", power_w=lambda sent: sent.power_w if sent.applied.awake else None)
    assert summary(site).metered.savings == []


def test_a_trial_measures_the_saving_and_the_time_spent_waking_is_estimated():
    site = ToySite()
    for group in range(6):
        site.run(20, "bc", group=group).run(4, "", "bc", regime=Regime.UNCONTROLLED)
        site.run(10, regime=Regime.UNCONTROLLED, group=group).run(10, "c", group=group)
    energy = summary(site).metered
    assert [(each.basis, each.periods) for each in energy.savings] == [("measured", 180), ("estimate", 24)]
    assert saved_j(energy) == pytest.approx(site.saved_j, rel=0.03)


@pytest.mark.parametrize(("rule", "missed"), [(SleepRule.LOAD, True), (SleepRule.ORDER, False)])
def test_the_speed_is_the_site_s_and_an_ordered_sleep_misses_no_limit(rule, missed):
    """A download gets the capacity less the load. The cells' own users load them by 0.2, 0.12 and 0.08."""
    figures = summary(ToySite().run(100, regime=Regime.PAUSED).run(150, "bc", rule=rule))
    by_hand = 0.6 * (0.5 / 0.8 + 0.3 / 0.88 + 0.2 / 0.92)
    assert figures.speed["dl"].mean_share == pytest.approx(by_hand, abs=0.015)
    assert {each.key: bool(each.periods_missed) for each in figures.limits} == {
        "speed_share": missed,
        "serve_share": False,
    }


def test_sleeps_are_counted_by_rule_and_by_day():
    site = ToySite().night(10).run(3).run(7, "b", rule=SleepRule.ORDER).change("abc", duration_ms=3_600_000)
    sleep = summary(site).cells[1].sleep
    assert sleep.asleep_by_rule_s == {"load": 10 * 3600, "order": 7 * 3600}
    assert (sleep.sleeps, sleep.sleeps_per_day, sleep.waking_s) == (2, pytest.approx(2 * 24 / 55), 5 * 3600)


def test_the_report_adds_sites_once_and_names_what_it_leaves_out(store, config, tmp_path):
    roof, lone, dark = ToySite(readers="abc").night(), ToySite("a", None), ToySite("a", None).run(50, "a")
    lone.run(50).run(50, "a", rule=SleepRule.HOURS)
    for name, site in (("lone", lone), ("dark", dark)):
        site.records = [replace(each, setup=replace(each.setup, cell_id=name)) for each in site.records]
    for site in (roof, lone, dark):
        store(site)
    figures = json.loads(run("report", "--state", config.state, "--json"))
    total, true_j = figures["total"], roof.saved_j + lone.saved_j
    assert (total["sites"], total["cells"], total["sites_with_unknown_saving"]) == (3, 5, 1)
    assert total["savings"]["estimate"]["energy_j"]["value"] == pytest.approx(true_j, rel=0.02)
    assert total["used_j"]["metered"] == pytest.approx(roof.used_j + lone.used_j + dark.used_j, rel=0.001)
    share = true_j / (true_j + roof.used_j + lone.used_j)
    assert figures["headline"]["saved_share"] == pytest.approx(share, rel=0.02)
    assert [cell["cell_id"] for cell in figures["cells"] if "metered" in cell] == ["dark", "lone"]

    (export := tmp_path / "export.csv").write_text(text := run("export", "--state", config.state))
    assert json.loads(run("report", "--export", export, "--json")) == figures
    for source in (("--state", config.state), ("--export", export)):
        assert json.loads(run("report", *source, "--json", "--cell", "b"))["sites"] == figures["sites"][2:]
    export.write_text(text + text.splitlines(True)[1])
    with pytest.raises(InputError, match="two rows have the same site_period"):
        run("report", "--export", export, "--json")


def test_the_text_and_the_page_open_with_the_headline_and_keep_ids_as_text(store, config, tmp_path):
    site = ToySite().night()
    site.records = [
        replace(each, setup=replace(each.setup, cell_id=r"_$\c$")) if each.setup.cell_id == "c" else each
        for each in site.records
    ]
    store(site)
    text = run("report", "--state", config.state, "--out", tmp_path / "page.html")
    percent = float(text.partition(" % of the energy saved (")[0])
    assert percent == pytest.approx(100 * site.saved_j / (site.saved_j + site.used_j), abs=0.2)
    assert "b slept 60 s (24 %), for low load; 1 sleep; waking took 5 s in all" in text
    page = (tmp_path / "page.html").read_text()
    assert page.index(f"<strong>{percent} %</strong>") < page.index("Site roof, 3 cells")


def test_the_live_figures_outlast_a_long_sleep_and_a_cell_that_joins(store, monkeypatch):
    monkeypatch.setattr(accumulator, "RECENT_PERIODS", 70)
    site, live = ToySite("ab"), accumulator.SavingAccumulator("roof")
    for cells, asleep in (("ab", ""), ("ab", "b"), ("abc", ""), *[("abc", "bc")] * 3):
        site.cells = cells
        live.update(store(site.run(60, asleep)), dict.fromkeys(cells, 0))
    figures = live.figures_of("b")
    assert saved_j(figures) == pytest.approx(site.saved_j, rel=0.03)
    assert figures.saved_w["estimate"] == pytest.approx(70 + 0.12 * (90 - 60) + 0.08 * (20 - 60), rel=0.03)
    assert figures.speed["dl"].mean_share == pytest.approx(0.71, abs=0.02)


def test_a_cell_too_idle_to_show_its_rate_is_compared_with_its_cover_alike(store, monkeypatch):
    """Only the cover's link is loaded enough to show that it beats the table, and only once it covers."""
    monkeypatch.setattr(accumulator, "RECENT_PERIODS", 30)
    site, live = ToySite(load=0.06, cqi=11.0), accumulator.SavingAccumulator("roof")
    for asleep in ("", "bc", "bc", "bc"):
        live.update(store(site.run(40, asleep)), dict.fromkeys("abc", 0))
    by_hand = 0.94 * (0.5 / 0.97 + 0.3 / 0.982 + 0.2 / 0.988)
    assert live.figures.speed["dl"].mean_share == pytest.approx(by_hand, abs=0.01)


def test_a_long_history_is_reported_in_parts_that_add_up(store, config, tmp_path, monkeypatch):
    monkeypatch.setattr(site_module, "PART_ROWS", 3 * 85)
    store(site := ToySite().night(20).night(20).night(20).run(30))
    (export := tmp_path / "export.csv").write_text(run("export", "--state", config.state))
    for source in (("--state", config.state), ("--export", export)):
        figures = json.loads(run("report", *source, "--json"))
        assert [each["periods"] for each in figures["sites"]] == pytest.approx([115, 85, 85], abs=1)
        assert figures["headline"]["saved_j"] == pytest.approx(site.saved_j, rel=0.03)


def test_an_estimates_interval_allows_for_the_form_of_the_fit_even_with_a_quiet_meter():
    [saving] = summary(ToySite().night()).metered.savings
    energy_j = saving.energy_j
    assert 0.06 < energy_j.high / energy_j.value - 1 < 0.1
