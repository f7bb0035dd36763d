import json
import subprocess
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import RanwattError
from ranwatt_common.report_csv import read_reports
from ranwatt_xapp.cli import app
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Balance, Cap
from tests.xapp.servers import read_csv
from tests.xapp.toys import report, setup, stored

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
    assert lines == [
        "  goal     sbp, cap 12 W",
        "  action   TX -3 dB; DL MCS 16, airtime 0.6; UL MCS 16, airtime 0.6",
        "  power    12.50 W (2.00 W of it modelled), OVER a cap of 12 W",
        "  traffic  80.0 % served; DL 6.00 of 8.00, UL 3.00 of 2.00 Mbit/s",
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
    assert xapp.fleet.store.orders("cell").goal == Balance(2, ((1, 0), (2, 5)))
    for command in ("pause", "resume"):
        run(command, "cell", *at)
        assert json.loads(run("status", "--json", *at))["cells"][0]["paused"] == (command == "pause")
    run("goal", "cell", "--reset", *at)
    assert xapp.fleet.store.orders("cell").goal is None
    with pytest.raises(RanwattError, match="give either a goal"):
        run("goal", "cell", *at)
    with pytest.raises(RanwattError, match="these have: 'cell'"):
        run("pause", "other", *at)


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
