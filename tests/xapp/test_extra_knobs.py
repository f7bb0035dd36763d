"""A knob that no code names, from a node's Setup to the store, the export, status, metrics and the report."""

import math
import random
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ranwatt_common import transport
from ranwatt_common.messages import Processing
from ranwatt_common.tables.report_csv import read_cell
from ranwatt_proto import operator_pb2, operator_pb2_grpc
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.estimated import lowest_power_w
from ranwatt_xapp.accounting.page import plot
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import summarise
from ranwatt_xapp.cli import app
from ranwatt_xapp.commands.status_text import render_status
from ranwatt_xapp.config import CellConfig
from tests.xapp.servers import read_csv, scrape
from tests.xapp.toys import CHOICE, SPACE, report, setup, stored

LEVELS = (1.0, 2.0, 3.0, 4.0)
SLACK = Processing(0.75, 0.25, 2)


def having(*knobs, **changes):
    """A cell with these extra knobs, whose baseline is 3."""
    baseline = SPACE.highest.with_levels(dict.fromkeys(knobs, 3))
    return setup(actions=replace(SPACE, more=dict.fromkeys(knobs, LEVELS)), baseline=baseline, **changes)


def run(fleet, declared, reports):
    cell = fleet.attach(declared)
    for each in reports:
        cell.answer(each)
    stored(fleet)
    cell.close()


def test_an_export_has_a_column_for_each_and_starts_another_xapp(open_fleet, either_store, config, policies):
    names = ("fan", "power_w", "mode", "knob_mode", "asked_fan", "more_knobs", "a_b", "a__b")
    applied = CHOICE.with_levels({name: 1 + index / 4 for index, name in enumerate(names)})
    sent = [report(1), report(2, applied, processing=SLACK), report(3, None)]
    fleet = open_fleet(**either_store)
    run(fleet, setup(), sent[:1])
    run(fleet, having(*names), sent[1:])
    where = [f"--database={url}" for url in either_store.values()] or [f"--state={config.state}"]
    text = CliRunner().invoke(app, ["export", *where], catch_exceptions=False).stdout
    header = text.partition("\n")[0].split(",")
    assert len(header) == len(set(header))
    rows = read_csv(text)
    assert [(row["fan"], row["asked_fan"]) for row in rows] == [("", ""), ("1.0", "4.0"), ("", "4.0")]
    assert (rows[1]["knob_power_w"], rows[1]["power_w"]) == ("1.25", str(sent[1].power_w))
    (path := config.state.parent / "export.csv").write_text(text)
    assert read_cell(path) == sent

    open_fleet(CellConfig(start_from=path), state=config.state.parent / "new").attach(having(*names))
    before = report(1, CHOICE.with_levels(dict.fromkeys(names, 3)))
    assert policies[-1].recalled == [before, *sent[1:]]


def test_periods_under_a_knob_that_is_gone_teach_rates_and_no_power(open_fleet, policies):
    fleet = open_fleet()
    run(fleet, having("fan"), [report(1, CHOICE.with_levels({"fan": 1}))])
    run(fleet, setup(), [report(2)])
    assert policies[-1].recalled == [report(1, power_w=None)]
    assert list(SiteHistory.load(fleet.store.database, "cell").metered.more["fan"]) == pytest.approx(
        [1, math.nan], nan_ok=True
    )


@pytest.mark.parametrize(
    ("more", "kept"),
    [
        ({}, None),
        ({"fan": math.nan}, None),
        ({"Bad name!": 1.0}, None),
        ({"fan": 2.0, "Bad\0": 1.0}, {"fan": 2.0}),
    ],
)
def test_an_action_counts_only_with_a_level_for_each_declared_knob(open_fleet, more, kept):
    fleet = open_fleet()
    run(fleet, having("fan"), [report(n, replace(CHOICE, more=more)) for n in (1, 2, 3)])
    assert [(row["more"], row["dl_mcs"]) for row in stored(fleet)] == [(kept, kept and 16)] * 3


def test_status_and_metrics_show_it_and_the_slots(open_xapp):
    xapp = open_xapp(metrics="127.0.0.1:0")
    slack = replace(SLACK, mean_share=-1.0)
    xapp.fleet.attach(having("fan")).answer(report(1, CHOICE.with_levels({"fan": 2}), processing=slack))
    samples = scrape(xapp.metrics_address)
    assert samples["ranwatt_knob_level", "cell", "fan"] == 2
    assert samples["ranwatt_ignored_settings_total", "cell", "fan"] == 0
    assert samples["ranwatt_rejected_values_total", "cell", "processing.mean_share"] == 1
    slots = [
        samples.get((f"ranwatt_{name}", "cell"))
        for name in ("slot_peak_ratio", "slot_mean_ratio", "late_slots")
    ]
    assert slots == [0.75, None, 2]
    with transport.open_channel(xapp.address, None) as channel:
        reply = operator_pb2_grpc.OperatorStub(channel).GetStatus(operator_pb2.StatusRequest())
    assert (dict(reply.cells[0].action.more), dict(reply.cells[0].report.applied.more)) == (
        {"fan": 4},
        {"fan": 2},
    )
    assert "; fan 4\n" in (text := render_status(reply)) and "peak share 0.75, late slots 2" in text


def test_the_estimated_saving_credits_a_level_in_mid_range(open_fleet):
    fleet, rng, added_w = open_fleet(), random.Random(0), {1: 3.0, 2: -2.0, 3: 0.0, 4: 1.0}
    levels = rng.choices((1, 2, 3, 4), (1, 12, 2, 1), k=120)
    reports = [report(n, SPACE.highest.with_levels({"fan": fan})) for n, fan in enumerate(levels, 1)]
    reports = [
        replace(each, power_w=each.power_w + added_w[each.applied["fan"]], ruled_by="xapp")
        for each in reports
    ]
    run(fleet, having("fan"), reports)
    history = SiteHistory.load(fleet.store.database, "cell")
    [saving] = summarise(Analysis.of(history)).metered.savings
    assert saving.energy_j.value == pytest.approx(-sum(map(added_w.get, levels)), rel=0.05)
    assert lowest_power_w(history) <= min(each.power_w for each in reports)
    assert plot(Analysis.of(history)).axes[-1].get_title("left") == "fan"
