"""Which cells form a site, what it resumes from, and how its one meter is counted."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ranwatt_common.errors import InputError
from ranwatt_xapp.config import CellConfig, goal_values, load_cells
from ranwatt_xapp.control import site as site_module
from ranwatt_xapp.errors import AlreadyAttached
from ranwatt_xapp.policy import Cap, Model, Save, Settings
from tests.waiting import eventually
from tests.xapp.control.sites import Nodes, ending, member, submit
from tests.xapp.store.test_replicas import attach_or_none
from tests.xapp.toys import report, setup, stored

pytestmark = pytest.mark.usefixtures("site_policies")


def members(policy):
    return "".join(each.cell_id for each in policy.setups)


def test_a_restart_builds_one_policy_for_all_known_cells_from_the_site_s_periods(
    open_fleet, site_policies, either_store
):
    first = open_fleet(**either_store)
    nodes = Nodes(first, member("a"), member("b"))
    nodes.run(2)
    nodes.attach(member("c"))
    nodes.run(1)
    first.close()
    site_policies.clear()
    second = open_fleet(**either_store)
    b = second.attach(member("b"))
    assert submit(b, ending(4)).done()  # Absent cells are not waited for.
    a, _ = (second.attach(member(name)) for name in "ac")
    assert submit(a, replace(nodes.cell("a").latest.report)).done()  # A repeat.
    [policy] = site_policies
    assert members(policy) == "abc" and policy.observed == [{"b": 4}]
    assert ["".join(period) for period in policy.recalled] == ["ab", "ab", "abc"]
    assert all(each.power_w for period in policy.recalled for each in period.values())


def test_new_cells_that_attach_together_share_one_rebuild(open_fleet, site_policies):
    fleet = open_fleet()
    site = fleet.attach(member("a"))._site
    with ThreadPoolExecutor(5) as pool:
        with site._lock:
            joining = [pool.submit(fleet.attach, member(name)) for name in "bcdef"]
            eventually(lambda: len(site._joining) == 5)
        assert all(each.result().first_control for each in joining)
    assert list(map(members, site_policies)) == ["a", "abcdef"]


def test_a_cell_that_stays_away_is_left_out_in_the_end_but_its_cap_stays(
    open_fleet, site_policies, monkeypatch
):
    monkeypatch.setattr(site_module, "RECALL_PERIODS", 5)
    nodes = Nodes(open_fleet(cells={"b": CellConfig(goal=Cap(40))}), member("a"), member("b"))
    nodes.run()
    nodes.attached.pop("b").close()
    nodes.run(5)
    assert members(site_policies[-1]) == "ab"
    nodes.run()
    assert (members(site_policies[-1]), site_policies[-1].goal) == ("a", Cap(40))
    nodes.attach(member("b"))
    assert members(site_policies[-1]) == "ab"


@pytest.mark.parametrize("restarted", [False, True])
def test_a_cell_that_moves_leaves_its_site_and_the_site_s_watts_behind(open_fleet, site_policies, restarted):
    nodes = Nodes(open_fleet(), member("a"), member("b"))
    nodes.run(2)
    nodes.attached.pop("b").close()
    if restarted:
        nodes.fleet.close()
        nodes = Nodes(open_fleet(), member("a", run_id="next"))
    nodes.fleet.attach(setup("b"))
    assert [period["b"].power_w for period in site_policies[-1].recalled] == [None, None]
    nodes.run()
    assert members(site_policies[-1]) == "a"


def test_a_lone_cell_s_watts_and_cap_carry_over_to_a_site_of_one_only(open_fleet, site_policies, caplog):
    fleet = open_fleet()
    with fleet.attach(setup("a")) as lone:
        lone.answer(report(1))
        fleet.store.set_overrides("a", goal=goal_values(Cap(12)))
    fleet.attach(member("a"))
    fleet.attach(member("b"))
    assert [(each.goal, each.recalled[0]["a"].power_w) for each in site_policies[1:]] == [
        (Cap(12), report(1).power_w),
        (Cap(12), None),
    ]
    assert "now holds for its whole site" in caplog.text


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        (member("b", period_ms=500), "need the same period_ms, but 'a' has 1000 and 'b' has 500"),
        (member("b", "a"), "covered_by goes in a circle"),
        (member("b", meter_id="two"), "'a' reads 'one' and 'b' reads 'two'"),
        (member("capped"), r"\[sites.roof\] and \[cells.capped\] .* different goals"),
        (member("odd"), "the model 'published' controls one cell"),
    ],
)
def test_a_cell_that_does_not_fit_is_refused_and_the_site_runs_on(open_fleet, site_policies, second, problem):
    cells = {"capped": CellConfig(goal=Cap(12)), "odd": CellConfig(Cap(40), Settings(Model.PUBLISHED))}
    nodes = Nodes(
        open_fleet(cells=cells, sites={"roof": CellConfig(goal=Cap(40))}), member("a", "b", meter_id="one")
    )
    with pytest.raises(InputError, match=f"^site 'roof': .*{problem}"):
        nodes.fleet.attach(second)
    nodes.run()
    assert [(members(each), each.observed) for each in site_policies] == [("a", [{"a": 1}])]


def test_every_cell_s_period_can_be_changed_in_turn(open_fleet, site_policies):
    nodes = Nodes(open_fleet(), member("a"), member("b"))
    for attachment in nodes.attached.values():
        attachment.close()
    for name in "ab":
        nodes.attach(member(name, period_ms=500))
    assert list(map(members, site_policies[2:])) == ["a", "ab"]


def test_a_site_s_table_and_its_cells_tables_combine(config, tmp_path):
    (tmp_path / "cells.toml").write_text(
        '[sites.roof]\nsleep_hours = "22:00-06:00"\nseed = 4\n[cells.a]\nsleep_hours = []\n[cells.b]\n'
        "speed_share = 0.7\n[cells.c]\nspeed_share = 0.9"
    )
    config = replace(config, **load_cells(tmp_path / "cells.toml", {})._asdict())
    shared = config.site("roof", "ab")
    assert (shared.goal, shared.settings.seed) == (Save(speed_share=0.7), 4)
    assert [config.cell(name, "roof").sleep_hours for name in "ab"] == [(), ("22:00-06:00",)]
    with pytest.raises(InputError, match="different goals"):  # A stated default is still stated.
        config.site("roof", "bc")


def test_a_site_s_cells_share_a_meter_that_no_other_cell_may_read(open_fleet):
    fleet = open_fleet()
    first, *_ = (
        fleet.attach(member(name, meter_id=meter))
        for name, meter in zip("abc", ("m", "m", None), strict=True)
    )
    first.close()
    with pytest.raises(AlreadyAttached, match="same meter as cell 'b'"):
        fleet.attach(member("d", site_id="yard", meter_id="m"))


def test_one_replica_owns_a_site_until_its_last_cell_has_gone(postgres, open_fleet, site_policies):
    url = postgres.emptied()
    here, there = open_fleet(database=url), open_fleet(database=url)
    nodes = Nodes(here, member("a"), member("b"))
    nodes.run(2)
    nodes.attached.pop("a").close()
    eventually(lambda: "a" not in here.store._locks.owned)
    with pytest.raises(AlreadyAttached, match="site of cell 'a' is attached to another replica"):
        there.attach(member("a"))
    nodes.attached["b"].close()
    with eventually(lambda: attach_or_none(there, member("a"))) as moved:
        assert (members(site_policies[-1]), len(site_policies[-1].recalled)) == ("ab", 2)
        moved.answer(ending(3))
    eventually(lambda: attach_or_none(here, member("b")))
    assert len(site_policies[-1].recalled) == 3


def test_the_site_s_meter_is_counted_once_with_every_cell_s_modelled_radio(open_fleet, site_policies):
    fleet = open_fleet(CellConfig(goal=Cap(104)))
    cells = [fleet.attach(member(name)) for name in "abc"]
    powers = [{"power_w": None, "modelled_power_w": 5.0}, {"power_w": 100.0}, {"power_w": 100.0}]
    for n in (1, 2, 3):
        site_policies[-1].outliers = {"b": ("power_w",)} if n == 3 else {}
        for cell, power in zip(cells, powers, strict=True):
            submit(cell, ending(n, **power))
        if n == 2:
            assert [cell.accepted.power_w for cell, _ in fleet.cells()] == [None, 105, None]
    counted = [cell.counters for cell, _ in fleet.cells()]
    assert [(each.energy_j, each.modelled_energy_j, each.periods_over_cap) for each in counted] == [
        (0, 0, 0),
        (200, 10, 2),
        (0, 0, 0),
    ]
    assert not any(each.missing_fields for each in counted)
    assert [row["rejected"] for row in stored(fleet, "c")] == [None, None, "power_w"]


def test_a_silent_cell_s_last_reading_is_not_shown_beside_the_next_cell_s(open_fleet):
    nodes = Nodes(open_fleet(), member("a"), member("b"))
    nodes.run(power_w=100.0)
    nodes.mute.add("a")
    nodes.run(3, power_w=90.0)
    assert [nodes.cell(name).accepted.power_w for name in "ab"] == [None, 90]
