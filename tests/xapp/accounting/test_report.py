"""What ``ranwatt-xapp report`` makes of a reading's origin and age, and of who chose a period's action."""

import json
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report
from ranwatt_common.nr_setup import NrLink, NrSetup
from ranwatt_common.tables import reader as tables
from ranwatt_xapp.accounting.exported import read_sites
from ranwatt_xapp.cli import app
from ranwatt_xapp.policy import Decision, Mode, Save
from ranwatt_xapp.store.records import PeriodPlan, PeriodRecord, Regime
from tests.memory import peak_memory
from tests.xapp.commands.test_commands import run
from tests.xapp.toys import CHOICE, SPACE, report, setup

LINKS = Link(12.0, 0.0, 4e6, 4e6), Link(12.0, 0.0, 1e6, 1e6)
BLOCK, GROUP = 20, 80


@pytest.fixture
def figures(open_fleet, config, tmp_path):
    """Store some periods, and return ``report``'s JSON for each entry, or its text."""

    def figures(periods, *, text=False):
        fleet = open_fleet()
        fleet.attach(periods[-1].setup).close()
        for each in periods:
            fleet.store.writer.append(each)
        fleet.close()
        form = ["--out", str(tmp_path / "page.html")] if text else ["--json"]
        result = CliRunner().invoke(
            app, ["report", "--state", str(config.state), *form], catch_exceptions=False
        )
        return result.stdout if text else json.loads(result.stdout)["cells"]

    return figures


def period(sent, regime="controlled", group=None, cell=None, rejected=""):
    plan = PeriodPlan(sent.applied, Regime(regime), Save(), Decision(CHOICE, CHOICE, Mode.EXPLOIT, ""), group)
    return PeriodRecord(cell or setup(), sent, plan, rejected, 1_700_000_000_000)


def trial(count=12 * GROUP, cell=None, start=0):
    """10 W under control and 12.5 W without, so the saving is 20 %."""
    periods = []
    for index in range(start, start + count):
        group = index // GROUP
        free = index % GROUP // BLOCK == group % 4
        sent = Report(index + 1, SPACE.highest if free else CHOICE, *LINKS, 12.5 if free else 10.0)
        periods.append(period(sent, "uncontrolled" if free else "controlled", group, cell))
    return periods


def changed(each, **changes):
    return replace(each, report=replace(each.report, **changes))


def slowly(periods, every, *, stated):
    """Return the periods as a meter gives them that refreshes its mean once in ``every``."""
    true_w, seen = [each.report.power_w for each in periods], []
    for count, each in enumerate(periods, 1):
        age = count % every
        mean_w = fmean(true_w[count - age - every : count - age]) if count >= every else None
        if stated:
            seen.append(changed(each, power_w=mean_w, power_span_ms=1000 * every, power_age_ms=1000 * age))
        else:
            seen.append(replace(changed(each, power_w=mean_w), rejected="power_w" if age else ""))
    return seen


def saving_percent(cell):
    [saving] = cell["metered"]["savings"]
    assert saving["basis"] == "measured"
    return saving["percent"]["value"]


@pytest.mark.parametrize("change", ["kind", "radio", "amplifier", "simulated"])
def test_each_origin_has_its_own_figures(figures, change):
    first, second = {
        "kind": lambda: (setup(meter="redfish"), setup(meter="gpm8213")),
        "radio": lambda: (setup(power_excludes_radio=True), setup()),
        "amplifier": lambda: (setup(), setup()),
        "simulated": lambda: (setup(simulated=True), setup()),
    }[change]()
    modelled_w = 1.0 if change == "amplifier" else 0.0
    before = [
        changed(each, power_w=each.report.power_w + modelled_w, modelled_power_w=modelled_w or None)
        for each in trial(400, first)
    ]
    for unread in (0, 100):
        before[unread] = changed(before[unread], power_w=None, modelled_power_w=None)
    after = [changed(each, power_w=each.report.power_w + 37.5) for each in trial(480, second, start=400)]
    cells = figures(before + after)
    assert [(cell["periods"], saving_percent(cell)) for cell in cells] == [
        (400, pytest.approx(20)),
        (480, pytest.approx(5)),
    ]


def test_a_simulated_cell_is_not_called_metered(figures, tmp_path):
    text = figures(trial(40, setup(simulated=True)), text=True)
    for shown in (text, (tmp_path / "page.html").read_text()):
        assert "the cell is simulated" in shown and "Simulated energy" in shown and "Metered" not in shown


@pytest.mark.parametrize("stated", [True, False])
def test_a_slow_meter_gives_the_true_saving_and_energy(figures, stated):
    periods = trial(24 * GROUP)
    [cell] = figures(slowly(periods, 15, stated=stated))
    # A group whose uncontrolled block holds no whole reading has its saving estimated.
    measured, estimated = cell["metered"]["savings"]
    assert (measured["percent"]["value"], estimated["percent"]["value"]) == pytest.approx((20, 20), rel=0.03)
    assert measured["percent"]["value"] == pytest.approx(20)
    assert measured["periods"] + estimated["periods"] >= 22 * (GROUP - BLOCK)
    assert cell["periods_without_power"] == 0
    true_j = sum(each.report.power_w for each in periods)
    assert cell["metered"]["used_j"] == pytest.approx(true_j, rel=0.003)


def test_a_late_meter_s_readings_count_for_the_periods_that_they_measured(figures):
    periods = trial()
    late = [
        changed(
            each, power_w=periods[max(index - 5, 0)].report.power_w, power_span_ms=1000, power_age_ms=5000
        )
        for index, each in enumerate(periods)
    ]
    [cell] = figures(late)
    assert (saving_percent(cell), cell["periods_without_power"]) == (pytest.approx(20), 5)


def test_a_frozen_meter_covers_nothing(figures):
    periods = trial()
    stuck_w = periods[499].report.power_w
    periods[500:800] = [
        replace(changed(each, power_w=stuck_w), rejected="power_w") for each in periods[500:800]
    ]
    assert figures(periods)[0]["periods_without_power"] == 300


def test_a_slow_meter_s_estimate_is_near_the_truth(figures):
    actions = random.Random(0).choices([action for action in SPACE if action.tx_power_db < 0], k=1000)
    periods = [period(report(index, action)) for index, action in enumerate(actions, 1)]
    true_j = sum(
        report(each.report.sequence, SPACE.highest).power_w - each.report.power_w for each in periods
    )
    [saving] = figures(slowly(periods, 10, stated=True))[0]["metered"]["savings"]
    assert saving["energy_j"]["value"] == pytest.approx(true_j, rel=0.1)


def test_a_slow_meter_s_first_reading_shows_a_clock_that_left_its_baseline_at_once(figures):
    """The meter does not state its span, and each upper level of the clock lasts for only one period."""
    space = replace(SPACE, more={"cpu_mhz": (1000, 1500, 2000, 2500, 3000)})
    levels = [3000, 2500, 2000, 1500] + [1000] * 296
    periods = [
        period(
            Report(n, space.highest.with_levels({"cpu_mhz": mhz}), *LINKS, 40 + mhz / 100 + n % 2 / 100),
            cell=setup(actions=space),
        )
        for n, mhz in enumerate(levels, 1)
    ]
    [saving] = figures(slowly(periods, 5, stated=False))[0]["metered"]["savings"]
    assert saving["energy_j"]["value"] == pytest.approx(sum(3000 - mhz for mhz in levels) / 100, rel=0.05)


def test_repeated_readings_that_nobody_marked_are_named(figures):
    unmarked = [replace(each, rejected="") for each in slowly(trial(), 15, stated=False)]
    assert "if the meter is slow" in figures(unmarked, text=True)


def test_fallback_and_guard_periods_are_on_neither_side_but_the_guard_s_losses_count(figures):
    periods, dead = trial(), replace(LINKS[0], throughput_bps=0.0)
    for index, each in enumerate(periods):
        if each.plan.regime == "controlled" and index % BLOCK < 10:
            regime = Regime.GUARD if index % BLOCK < 2 else Regime.FALLBACK
            each = changed(each, applied=SPACE.highest, power_w=12.5, ruled_by=regime.value)
            each = changed(each, downlink=dead) if regime == "guard" else each
            late = regime == "fallback" and index % 2
            periods[index] = replace(each, plan=None if late else replace(each.plan, regime=regime))
    [cell] = figures(periods)
    assert saving_percent(cell) == pytest.approx(20)
    assert cell["traffic_against_uncontrolled_percent"]["value"] == pytest.approx(100 * (10 + 2 / 5) / 12)
    assert "360 controlled, 288 on the node's fallback, 72 overridden by its guard" in figures(
        periods, text=True
    )


def test_nothing_is_called_served_of_which_only_the_admitted_part_is_known(figures):
    downlink, uplink = (replace(link, arrivals_admitted_only=True) for link in LINKS)
    text = figures([changed(each, downlink=downlink, uplink=uplink) for each in trial(40)], text=True)
    assert "Traffic served     unknown: the node counts only admitted traffic" in text


def test_delay_and_bler_are_given_with_and_without_control(figures):
    def seen(each):
        delay_ms, bler = (60, 0.2) if each.plan.regime == "controlled" else (20, 0.05)
        return changed(each, downlink=replace(LINKS[0], delay_ms=delay_ms, bler=bler))

    text = figures(list(map(seen, trial(GROUP))), text=True)
    assert "DL delay           60.0 ms [60.0 to 60.0] under control; 20.0 ms [20.0 to 20.0] without" in text
    assert "DL BLER            20.0 % [20.0 to 20.0] under control; 5.0 % [5.0 to 5.0] without" in text
    assert "UL delay" not in text


def test_it_says_how_long_until_the_saving_is_measured(figures):
    [cell] = figures(trial(2 * GROUP + 30))
    assert cell["metered"]["measured_in_s"] == 3 * GROUP - 30


def test_the_total_is_in_money_and_co2_and_keeps_kinds_of_watts_apart(figures, config):
    figures(
        [
            changed(each, power_w=each.report.power_w + 1, modelled_power_w=1.0)
            for each in trial(cell=setup("a"))
        ]
    )
    figures(trial(cell=setup("b")))
    figures(trial(cell=setup("c", simulated=True)))
    factors = ("--price-per-kwh", "0.36", "--co2-g-per-kwh", "720")
    total = json.loads(run("report", "--state", config.state, "--json", *factors))["total"]
    one_j = 2.5 * 12 * (GROUP - BLOCK)
    measured = total["savings"]["measured"]
    assert [measured[name]["value"] for name in ("energy_j", "money", "co2_kg")] == pytest.approx(
        [2 * one_j, 2 * one_j * 1e-7, 2 * one_j * 2e-7]
    )
    assert total["savings"]["simulated measured"]["energy_j"]["value"] == pytest.approx(one_j)
    assert (total["cells"], total["used_j"]["modelled"]) == (3, 12 * GROUP)


def test_an_export_gives_the_store_s_figures(figures, config, tmp_path):
    periods = trial(6 * GROUP)
    periods[7] = replace(changed(periods[7], power_w=900.0), rejected="power_w")
    cells = figures(periods)
    (tmp_path / "export.csv").write_text(run("export", "--state", config.state))
    assert json.loads(run("report", "--export", tmp_path / "export.csv", "--json"))["cells"] == cells


def test_an_export_keeps_an_nr_carrier(figures, config, tmp_path):
    cells = figures(trial(2, setup(prbs=52, nr=NrSetup(15, (), NrLink("qam64", layers=2)))))
    assert cells[0]["peak_bps"][0] > 60e6  # Twice one layer's rate.
    (tmp_path / "export.csv").write_text(run("export", "--state", config.state))
    assert json.loads(run("report", "--export", tmp_path / "export.csv", "--json"))["cells"] == cells


def test_a_real_srsenb_that_served_everything_shows_its_users_loss():
    """Its 1 MB downloads took 555 ms in place of 337 ms. The bulk transfer that would follow is left out."""
    export = Path(__file__).with_name("srsenb-downloads.csv")
    [cell] = json.loads(run("report", "--export", export, "--json"))["cells"]
    assert cell["speed"]["dl"]["mean_share"] == pytest.approx(337 / 555, abs=0.12)
    assert cell["traffic_served_percent"] is None


def test_a_regime_that_was_retyped_is_refused_and_not_left_out(tmp_path):
    text = Path(__file__).with_name("srsenb-downloads.csv").read_text()
    (tmp_path / "export.csv").write_text(text.replace("controlled", "Controlled.", 1))
    with pytest.raises(InputError, match=r"the regime 'Controlled\.' is none of controlled, "):
        run("report", "--export", tmp_path / "export.csv", "--json")


def test_the_memory_for_an_export_does_not_grow_with_its_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_CHUNK_ROWS", 50)
    header, *rows = Path(__file__).with_name("srsenb-downloads.csv").read_text().splitlines(True)

    def peak_bytes(cells):
        lines = (f"c{cell}{row[row.index(',') :]}" for row in rows for cell in range(cells))
        (tmp_path / "export.csv").write_text(header + "".join(lines))
        with peak_memory() as peak:
            periods = [len(history) for history in read_sites(tmp_path / "export.csv", None, None)]
        assert periods == [len(rows)] * cells
        return peak.bytes

    assert peak_bytes(12) < 1.5 * peak_bytes(2)


def test_a_baseline_that_was_partly_deleted_is_refused(figures, config, tmp_path):
    figures(trial(3))
    text = run("export", "--state", config.state)
    (tmp_path / "export.csv").write_text(text.replace("baseline_dl_mcs", "notes"))
    with pytest.raises(InputError, match="missing or impossible baseline_dl_mcs"):
        run("report", "--export", tmp_path / "export.csv", "--json")


@pytest.mark.parametrize(("declared", "peaks_bps"), [({}, [None, None]), ({"dl_peak_bps": 9e7}, [9e7, None])])
def test_a_peak_rate_that_the_node_did_not_declare_is_unknown(figures, declared, peaks_bps):
    [cell] = figures(trial(2, setup(prbs=None, **declared)))
    assert cell["peak_bps"] == peaks_bps
