import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.tables.report_csv import write_reports
from ranwatt_xapp.config import CellConfig, goal_values
from ranwatt_xapp.control import fleet as fleet_module
from ranwatt_xapp.errors import AlreadyAttached, LimitReached, Superseded, Unavailable
from ranwatt_xapp.policy import Cap, Save
from tests.waiting import eventually
from tests.xapp.toys import SPACE, report, setup, stored

REPORTS = [report(sequence) for sequence in range(1, 6)]


def run(fleet, declared, reports=REPORTS):
    with fleet.attach(declared) as cell:
        for sent in reports:
            cell.answer(sent)


def test_a_restart_recalls_every_report_and_knows_the_repeats(open_fleet, policies, either_store):
    first = open_fleet(**either_store)
    run(first, setup())
    first.close()
    second = open_fleet(**either_store)
    run(second, setup(), [*REPORTS[-2:], report(6)])
    assert (policies[1].recalled, policies[1].observed) == (REPORTS, [report(6)])
    assert [row["sequence"] for row in stored(second)] == [1, 2, 3, 4, 5, 6]


def test_a_cell_that_comes_back_keeps_its_policy(open_fleet, policies, either_store):
    fleet = open_fleet(**either_store)
    run(fleet, setup(run_id=None))
    stored(fleet)
    run(fleet, setup(run_id=None))
    [policy] = policies
    assert policy.observed == REPORTS * 2
    assert len(stored(fleet)) == 10  # Without a run_id, each stream is a run of its own.


def test_new_knobs_keep_the_learning_and_a_new_bandwidth_does_not(open_fleet, policies):
    fleet = open_fleet()
    run(fleet, setup())
    fewer = setup(actions=replace(SPACE, tx_power_db=(0.0,)))
    with fleet.attach(fewer) as cell:
        assert cell.first_control.action in fewer.actions
    run(fleet, setup(prbs=100), [])
    assert [policy.recalled for policy in policies] == [[], REPORTS, []]


def test_the_same_run_takes_over_its_half_dead_stream(open_fleet, policies):
    fleet, endings = open_fleet(), []
    old = fleet.attach(setup(period_ms=3_600_000), endings.append)
    new = fleet.attach(setup(period_ms=3_600_000))
    assert [type(ending) for ending in endings] == [Superseded]
    with pytest.raises(Superseded):
        old.answer(report(1))
    old.close()
    assert new.answer(report(1)).sequence == 1
    assert [attached for _, attached in fleet.cells()] == [True]


def test_another_run_takes_over_a_stream_that_has_gone_silent(open_fleet):
    fleet = open_fleet()
    old = fleet.attach(setup(period_ms=10))
    fleet.attach(setup(run_id="restarted"))
    with pytest.raises(Superseded):
        old.answer(report(1))


def test_a_second_node_cannot_take_a_live_cell(open_fleet):
    fleet, sequences = open_fleet(), itertools.count(1)
    live = fleet.attach(setup(period_ms=60_000))
    with ThreadPoolExecutor() as pool:
        second = pool.submit(fleet.attach, setup(run_id="twin"))
        eventually(lambda: live.answer(report(next(sequences))) and second.done())
    assert isinstance(second.exception(), AlreadyAttached)


def test_cells_past_the_limit_are_refused_and_detached_ones_make_room(open_fleet):
    fleet = open_fleet(max_cells=2)
    first, _ = fleet.attach(setup("a")), fleet.attach(setup("b"))
    with pytest.raises(LimitReached, match="--max-cells"):
        fleet.attach(setup("c"))
    first.close()
    fleet.attach(setup("c"))
    assert [cell.setup.cell_id for cell, _ in fleet.cells()] == ["b", "c"]


def test_a_detached_cell_is_forgotten_in_time(open_fleet, monkeypatch):
    fleet = open_fleet()
    run(fleet, setup())
    assert [attached for _, attached in fleet.cells()] == [False]
    monkeypatch.setattr(fleet_module, "FORGET_AFTER_S", 0)
    assert fleet.cells() == []


def test_each_cell_has_its_own_goal(open_fleet, policies):
    fleet = open_fleet(cells={"capped": CellConfig(goal=Cap(12))})
    run(fleet, setup("capped"))
    run(fleet, setup("other"))
    assert [policy.goal for policy in policies] == [Cap(12), Save()]


def test_overrides_keep_the_learning_and_outlast_a_restart(open_fleet, policies, either_store, caplog):
    first = open_fleet(**either_store)
    cell = first.attach(setup())
    assert first.store.set_overrides("cell", goal=goal_values(Cap(12)))
    assert first.store.set_overrides("cell", paused=True)
    cell.answer(report(1))
    assert [policy.goal for policy in policies] == [Cap(12)]
    first.close()
    assert open_fleet(**either_store).attach(setup()).first_control.action == SPACE.lowest
    assert policies[1].goal == Cap(12)
    assert "overrides the configured one" in caplog.text


def test_a_cell_starts_from_a_similar_one_and_then_its_own(open_fleet, policies, tmp_path):
    similar = [report(sequence) for sequence in (70, 71)]
    with (tmp_path / "export.csv").open("w") as file:
        write_reports(file, setup("neighbour"), similar)
    for _ in range(2):
        fleet = open_fleet(CellConfig(start_from=tmp_path / "export.csv"))
        run(fleet, setup())
        fleet.close()
    assert [(policy.transferred, policy.recalled) for policy in policies] == [
        (similar, []),
        (similar, REPORTS),
    ]


def test_a_cell_s_own_export_is_not_taken_for_another_s_nor_learned_twice(open_fleet, policies, tmp_path):
    first = open_fleet()
    run(first, setup(), REPORTS[2:])
    first.close()
    with (tmp_path / "export.csv").open("w") as file:
        write_reports(file, setup(), REPORTS[:4])
    run(open_fleet(CellConfig(start_from=tmp_path / "export.csv")), setup(), [])
    assert (policies[1].transferred, policies[1].recalled) == ([], REPORTS)


def test_a_bad_file_to_start_from_stops_the_start(open_fleet, tmp_path):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError, match="no header row that names cell_id"):
        open_fleet(CellConfig(start_from=tmp_path / "other.csv"))


def test_a_state_folder_has_one_xapp(open_fleet):
    open_fleet()
    with pytest.raises(RanwattError, match="another xApp is serving"):
        open_fleet()


def test_a_closed_fleet_ends_its_cells_and_takes_no_more(open_fleet):
    fleet = open_fleet()
    cell = fleet.attach(setup())
    fleet.close()
    for call in (lambda: cell.answer(report(1)), lambda: fleet.attach(setup("new"))):
        with pytest.raises(Unavailable, match="stopping"):
            call()


def test_a_cell_that_is_stuck_while_it_resumes_keeps_no_other_waiting(open_fleet, monkeypatch):
    monkeypatch.setattr(fleet_module, "_RESUME_WAIT_S", 0.01)
    fleet = open_fleet()
    with fleet._resume_lock():
        assert fleet.attach(setup()).answer(report(1)).sequence == 1


def test_cells_that_wait_to_resume_do_not_hold_up_a_stop(open_fleet, policies):
    fleet = open_fleet()
    with ThreadPoolExecutor() as pool:
        with fleet._resume_lock():
            attaching = pool.submit(fleet.attach, setup())
            eventually(lambda: fleet.store._override_rows)
            fleet.end_all()
        with pytest.raises(Unavailable, match="stopping"):
            attaching.result()
    assert not policies
