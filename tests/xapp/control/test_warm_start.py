import tracemalloc
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from ranwatt_common.tables.report_csv import write_reports
from ranwatt_xapp.cli import app
from ranwatt_xapp.config import CellConfig
from tests.xapp.toys import report, setup

REPORTS = [report(sequence) for sequence in (1, 2, 3)]
RATES_ONLY = [replace(each, power_w=None) for each in REPORTS]


@pytest.fixture
def exported(open_fleet, tmp_path):
    """Run cells in a store of their own, and return a configuration that starts from its export."""

    def exported(*setups, reports=REPORTS):
        fleet = open_fleet(state=tmp_path / "old")
        for each in setups:
            cell = fleet.attach(each)
            for sent in reports:
                cell.answer(sent)
        fleet.close()
        text = CliRunner().invoke(app, ["export", "--state", str(tmp_path / "old")]).stdout
        (tmp_path / "export.csv").write_text(text)
        return CellConfig(start_from=tmp_path / "export.csv")

    return exported


def learned(policy):
    return policy.transferred + policy.recalled


@pytest.mark.parametrize("cell_id", ["cell", "neighbour"])
@pytest.mark.parametrize(
    "origin", [{"power_excludes_radio": True}, {"meter": "redfish"}, {"simulated": True}]
)
def test_an_export_teaches_power_only_under_its_own_origin(exported, open_fleet, policies, cell_id, origin):
    fleet = open_fleet(exported(setup(cell_id, **origin)))
    fleet.attach(setup()).close()
    assert learned(policies[-1]) == RATES_ONLY
    fleet.attach(setup(**origin))
    assert learned(policies[-1]) == REPORTS


def test_modelled_watts_are_not_taken_for_a_wall_meter_s(exported, open_fleet, policies):
    modelled = [replace(each, modelled_power_w=2.0) for each in REPORTS]
    open_fleet(exported(setup(), reports=modelled)).attach(setup())
    assert learned(policies[-1]) == RATES_ONLY


def test_a_file_that_names_no_origin_teaches_no_power(open_fleet, policies, tmp_path):
    with (tmp_path / "rows.csv").open("w") as file:
        write_reports(file, "cell", REPORTS)
    open_fleet(CellConfig(start_from=tmp_path / "rows.csv")).attach(setup())
    assert learned(policies[-1]) == RATES_ONLY


def test_a_cell_keeps_its_rates_when_its_meter_changes(exported, open_fleet, policies, tmp_path):
    exported(setup(power_excludes_radio=True))
    open_fleet(state=tmp_path / "old").attach(setup())
    assert learned(policies[-1]) == RATES_ONLY


def test_ids_that_differ_by_a_space_are_different_cells(exported, open_fleet, policies):
    ids = (" lead", "lead", "lead ")
    fleet = open_fleet(exported(*map(setup, ids)))
    for cell_id in ids:
        fleet.attach(setup(cell_id))
        assert (policies[-1].transferred, policies[-1].recalled) == ([], REPORTS)


def test_a_total_is_named_but_a_cell_may_be_called_so(exported, open_fleet):
    cell = exported(setup("Total"), setup(), reports=REPORTS[:1])
    open_fleet(cell).close()
    header, _, row = cell.start_from.read_text().splitlines()
    for label in ("Total", "Gesamt"):
        cell.start_from.write_text("\n".join([header, row, f"{label},,{row.split(',', 2)[2]}"]))
        with pytest.raises(Exception, match=f"row 3, column cell_id: '{label}' is a total"):
            open_fleet(cell)


def test_a_long_export_takes_no_more_memory_than_a_short_one(open_fleet, policies, tmp_path):
    path, peaks = tmp_path / "export.csv", []
    for count in (2000, 20_000):
        with path.open("w") as file:
            file.write("cell_id,sequence,dl_arrivals_bps,ul_arrivals_bps,power_w,reason\n")
            file.writelines(f"cell,{index},1e6,1e6,12,{'x' * 300}\n" for index in range(1, count + 1))
        tracemalloc.start()
        fleet = open_fleet(CellConfig(start_from=path))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        fleet.attach(setup())
        assert [each.sequence for each in policies[-1].recalled] == list(range(count - 999, count + 1))
        fleet.close()
    assert peaks[1] < 1.5 * peaks[0]


def test_an_export_with_a_late_backlog_is_learned_in_the_order_measured(exported, open_fleet, policies):
    cell = exported(setup())
    header, first, *later = cell.start_from.read_text().splitlines()
    cell.start_from.write_text("\n".join([header, *later, first]))
    open_fleet(cell).attach(setup())
    assert learned(policies[-1]) == REPORTS
