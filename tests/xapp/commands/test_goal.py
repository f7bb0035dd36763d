"""The command ``goal`` changes the settings that it names, and no other."""

import pytest

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Balance, Cap, Save
from tests.xapp.commands.test_commands import run
from tests.xapp.toys import report, setup


def set_goal(xapp, *changes):
    return [run("goal", "cell", *each.split(), "--xapp", xapp.address) for each in changes][-1]


def goal_in_force(xapp, policies):
    with xapp.fleet.attach(setup()) as cell:
        cell.answer(report(1))
    return policies[-1].goal


@pytest.mark.parametrize(
    ("configured", "changes", "goal"),
    [
        (Cap(18), ["--speed-share 0.8"], Cap(18, speed_share=0.8)),
        (Cap(18), ["--serve-share 0.9"], Save(0.9, power_cap_w=18)),
        (Cap(18), ["--policy save", "--power-cap-w 15"], Save(power_cap_w=15)),
        (Save(slot_share=0.6), ["--delta 0.1"], Balance(0.1, slot_share=0.6)),
        (Save(), ["--power-cap-w 18", "--limit slot_share=0.7"], Cap(18, slot_share=0.7)),
        (Save(), ["--speed-share 0.9", "--delta 1", "--power-cap-w 9"], Cap(9, speed_share=0.9)),
        (Balance(2), ["--cost-curve 1:0,2:5"], Balance(2, ((1, 0), (2, 5)))),
        (Cap(18), ["--unset power_cap_w", "--speed-share 0.8"], Save(speed_share=0.8)),
        (Cap(18), ["--unset power-cap-w", "--power-cap-w 12"], Cap(12)),
        (Cap(18), ["--unset power_cap_w --delta 1", "--reset"], Cap(18)),
    ],
)
def test_a_limit_stays_until_it_is_unset(open_xapp, policies, configured, changes, goal):
    xapp = open_xapp(CellConfig(configured))
    xapp.fleet.attach(setup())
    set_goal(xapp, *changes)
    assert goal_in_force(xapp, policies) == goal


def test_overrides_through_either_replica_add_up_and_the_whole_goal_is_printed(open_xapp, postgres):
    url = postgres.emptied()
    owner, other = open_xapp(database=url), open_xapp(database=url)
    owner.fleet.attach(setup())
    owner.fleet.store.await_written("cell")
    set_goal(other, "--power-cap-w 18")
    assert set_goal(owner, "--speed-share 0.8") == "cell: sbp, cap 18 W, keeping 80 % of users' speed\n"
    assert set_goal(other, "--power-cap-w 15") == "cell: sbp, cap 15 W, keeping 80 % of users' speed\n"


@pytest.mark.parametrize(
    ("before", "given", "after", "goal"),
    [
        (Save(), "--speed-share 0.8", Cap(15), Cap(15, speed_share=0.8)),
        (Cap(18), "--policy save", Cap(15), Save(power_cap_w=15)),
        (Save(power_cap_w=18), "--policy sbp", Save(), Cap(18)),  # sbp cannot go on without a cap.
    ],
)
def test_an_override_does_not_hide_a_later_change_to_the_configuration(
    open_xapp, policies, before, given, after, goal
):
    first = open_xapp(cells={"cell": CellConfig(before)})
    set_goal(first, given)
    first.close()
    assert goal_in_force(open_xapp(CellConfig(after)), policies) == goal


def test_a_whole_goal_that_an_earlier_release_stored_holds_and_can_be_changed(open_xapp, policies):
    xapp = open_xapp(CellConfig(Save(slot_share=0.6)))
    stored = {"policy": "sbp", "speed_share": 0.0, "power_cap_w": 12}
    xapp.fleet.store.database.update_cells({"cell": {"goal": stored}})
    assert goal_in_force(xapp, policies) == Cap(12)
    set_goal(xapp, "--policy save")
    assert goal_in_force(xapp, policies) == Save(power_cap_w=12)


def test_an_override_that_one_cell_cannot_take_still_reaches_the_others(open_xapp, policies):
    xapp = open_xapp(cells={"a": CellConfig(), "cell": CellConfig(Save(power_cap_w=18))})
    with pytest.raises(RanwattError, match="a: policy sbp needs power_cap_w"):
        run("goal", "--all", "--policy", "sbp", "--xapp", xapp.address)
    assert goal_in_force(xapp, policies) == Cap(18)
