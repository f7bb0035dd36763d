import json
import random
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Link
from ranwatt_common.tables.report_csv import read_reports
from ranwatt_xapp.cli import app
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Balance, Cap, Estimate, Save
from ranwatt_xapp.store.records import Regime
from tests.xapp.servers import read_csv
from tests.xapp.toys import SPACE, report, setup, stored

ODD_ID = '=1+1,"<script>x</script>{{7*7}}$\\'


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_help_loads_no_heavy_library():
    code = "import sys, ranwatt_xapp.cli; print(*{'numpy', 'grpc', 'sqlalchemy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_status_explains_a_cell(open_xapp, policies):
    xapp = open_xapp(CellConfig(goal=Cap(12)))
    assert run("status", "--xapp", xapp.address) == "No cell has attached yet.\n"
    cell = xapp.fleet.attach(setup(period_ms=600_000))
    policies[0].decision = replace(policies[0].decision, cap_unreachable=True)
    sent = report(1, power_w=12.5, modelled_power_w=2.0)
    links = {"downlink": replace(sent.downlink, arrivals_bps=8e6, throughput_bps=6e6)}
    cell.answer(replace(sent, **links, uplink=replace(sent.uplink, arrivals_bps=2e6, throughput_bps=3e6)))
    first, *lines = run("status", "--xapp", xapp.address).splitlines()
    assert first.startswith("cell: controlled, last report ")
    assert re.fullmatch(
        r"  speed    DL \d+ %; UL \d+ %, of the speed without control \(estimate\)", lines.pop(4)
    )
    assert lines == [
        "  goal     sbp, cap 12 W",
        "  action   TX -3 dB; DL MCS 16, airtime 0.6; UL MCS 16, airtime 0.6",
        "  power    12.50 W (2.00 W of it modelled), OVER a cap of 12 W",
        "  saving   unknown",
        "  traffic  80.0 % served; DL 6.00 of 8.00 Mbit/s, UL 3.00 of 2.00 Mbit/s",
        "  why      exploit: as ever",
        "  expects  13.00 ± 0.25 W, DL 5.50 ± 0.10 Mbit/s, 50.0 % of actions within the cap",
        "  warning  the cap is unreachable",
    ]


def test_goal_pause_and_resume(open_xapp):
    xapp = open_xapp()
    xapp.fleet.attach(setup())
    at = ("--xapp", xapp.address)
    assert (
        run("goal", "cell", "--delta", 2, "--cost-curve", "1:0,2:5", *at)
        == "cell: bp, delta 2 on a cost curve\n"
    )
    assert xapp.fleet.store.overrides("cell").goal_in_force(CellConfig()) == Balance(2, ((1, 0), (2, 5)))
    for command in ("pause", "resume"):
        run(command, "cell", *at)
        assert json.loads(run("status", "--json", *at))["cells"][0]["paused"] == (command == "pause")
    run("goal", "cell", "--reset", *at)
    assert xapp.fleet.store.overrides("cell").goal is None
    with pytest.raises(RanwattError, match="give either a goal"):
        run("goal", "cell", *at)
    with pytest.raises(RanwattError, match="these have: 'cell'"):
        run("pause", "other", *at)


def test_one_command_reaches_several_cells_or_all(open_xapp):
    xapp, names = open_xapp(), ("a", "b", "c")
    at, overrides = ("--xapp", xapp.address), xapp.fleet.store.overrides
    for name in names:
        xapp.fleet.attach(setup(name))
    assert run("pause", "--all", *at) == "a: paused\nb: paused\nc: paused\n"
    with pytest.raises(RanwattError, match="no cell 'typo'"):
        run("resume", "a", "typo", "c", *at)
    assert [overrides(name).paused for name in names] == [False, True, False]
    run("goal", "a", "b", "--power-cap-w", 12, *at)
    assert [overrides(name).goal_in_force(CellConfig()) for name in names] == [Cap(12), Cap(12), Save()]
    run("goal", "c", "--speed-share", 0.7, "--limit", "serve_share=0.8", *at)
    assert overrides("c").goal_in_force(CellConfig()).limits == {"serve_share": 0.8, "speed_share": 0.7}
    for cells in ((), ("a", "--all")):
        with pytest.raises(RanwattError, match="either the ids of cells, or --all"):
            run("pause", *cells, *at)


def test_status_calls_nothing_served_of_which_only_the_admitted_part_is_known(open_xapp):
    xapp = open_xapp()
    cell, counted = xapp.fleet.attach(setup()), Link(12, 0, 4e6, 3e6)
    admitted = Link(12, 0, 2e6, 2e6, arrivals_admitted_only=True, bler=0.25, delay_ms=40)
    for sequence, (downlink, start) in enumerate(
        {
            admitted: "DL 2.00 Mbit/s (delay 40 ms, BLER 25.0 %), ",
            counted: "75.0 % served on the DL; ",
        }.items(),
        1,
    ):
        cell.answer(report(sequence, downlink=downlink, uplink=admitted))
        assert f"  traffic  {start}" in run("status", "--xapp", xapp.address)


def test_an_export_reads_back_exactly_and_keeps_ids_as_text(open_fleet, config, tmp_path):
    fleet, reports = open_fleet(), [report(1), report(2, applied=None, power_w=None)]
    for cell_id in (ODD_ID, "plain"):
        with fleet.attach(setup(cell_id)) as cell:
            for sent in reports:
                cell.answer(sent)
        stored(fleet, cell_id)
    text = run("export", "--state", config.state)
    assert read_csv(text)[0]["cell_id"] == f"'{ODD_ID}"
    (tmp_path / "export.csv").write_text(text)
    assert read_reports(tmp_path / "export.csv") == {ODD_ID: reports, "plain": reports}
    assert len(read_csv(run("export", "--state", config.state, "--cell", "plain", "--days", 1))) == 2
    assert read_csv(run("export", "--state", config.state, "--days", 0)) == []
    with pytest.raises(RanwattError, match="no cell 'other'"):
        run("export", "--state", config.state, "--cell", "other")


def test_the_report_is_one_page_on_which_ids_are_text(open_fleet, config, tmp_path):
    fleet = open_fleet(CellConfig(uncontrolled_share=0.5, block_periods=2))
    cell = fleet.attach(setup(ODD_ID))
    control = cell.first_control
    for sequence in range(1, 41):
        control = cell.answer(report(sequence, control.action))
    stored(fleet, ODD_ID)
    assert "Saving, measured" in run("report", "--state", config.state, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;x&lt;/script&gt;{{7*7}}" in page
    assert "<script" not in page and 'src="data:image/png;base64,' in page
    [summary] = json.loads(run("report", "--state", config.state, "--json"))["cells"]
    assert (summary["cell_id"], summary["periods"], summary["modelled"]) == (ODD_ID, 40, None)
    with pytest.raises(RanwattError, match=r"must end in \.html"):
        run("report", "--state", config.state, "--out", config.state / "ranwatt.sqlite")


def test_status_gives_small_rates_in_units_that_fit(open_xapp, policies):
    xapp = open_xapp()
    cell = xapp.fleet.attach(setup())
    policies[0].decision = replace(policies[0].decision, dl_throughput_bps=Estimate(3200, 400))
    cell.answer(report(1, downlink=Link(12, 0, 3500, 3400), uplink=Link(12, 0, 672, 672)))
    text = run("status", "--xapp", xapp.address)
    assert "DL 3.40 of 3.50 kbit/s, UL 672.00 of 672.00 bit/s" in text and "DL 3.20 ± 0.40 kbit/s" in text


def test_status_says_when_the_node_chose_the_action_and_what_is_wrong_with_the_meter(open_xapp):
    xapp = open_xapp()
    xapp.fleet.attach(setup(period_ms=600_000)).answer(report(1))
    [(cell, _)] = xapp.fleet.cells()
    cell.meter_warning = "the meter is frozen"
    for regime, words in ((Regime.FALLBACK, "ran its fallback"), (Regime.GUARD, "guard overrode")):
        cell.latest = replace(cell.latest, plan=replace(cell.latest.plan, regime=regime))
        text = run("status", "--xapp", xapp.address)
        assert text.startswith(f"cell: {regime}, ") and words in text
        assert text.endswith("  warning  the meter is frozen\n")


def test_any_replica_refuses_a_cap_below_the_lowest_power_known(open_xapp, either_store):
    owner = open_xapp(**either_store)
    at = ("--xapp", (open_xapp(**either_store) if either_store else owner).address)
    cell, actions = owner.fleet.attach(setup()), random.Random(0).choices(list(SPACE), k=60)
    reports = [report(sequence, action) for sequence, action in enumerate(actions, 1)]
    for sent in reports:
        cell.answer(sent)
    stored(owner.fleet)
    # With no traffic, at its lowest TX power, the toy draws 10 + 8 · 10^−0.6 · 0.2 = 10.4 W.
    with pytest.raises(RanwattError, match=r"lowest power known of cell 'cell' is 10\.[34]\d W.*--force"):
        run("goal", "cell", "--power-cap-w", 10, *at)
    assert not json.loads(run("status", "--json", *at))["cells"][0]["goal_from_operator"]
    assert min(sent.power_w for sent in reports) > 10.7  # So only throttling reaches the next cap.
    assert run("goal", "cell", "--power-cap-w", 10.7, *at) == "cell: sbp, cap 10.7 W\n"
    assert run("goal", "cell", "--power-cap-w", 10, "--force", *at) == "cell: sbp, cap 10 W\n"

    cell.close()
    owner.fleet.attach(setup(power_excludes_radio=True))
    stored(owner.fleet)
    assert run("goal", "cell", "--power-cap-w", 9, *at) == "cell: sbp, cap 9 W\n"
