import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_common import wire
from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup

SPACE = ActionSpace((-6.0, 0.0), (4, 16, 28), (0.25, 1.0), (10,), (0.25, 1.0))


def test_the_full_grid_is_the_paper_s():
    full = ActionSpace.full()
    assert full.size == 1_626_240
    assert (full.lowest, full.highest) == (Action(-19, 1, 0.05, 0, 0.05), Action(0, 28, 1, 23, 1))


@pytest.mark.parametrize(("shared", "size"), [(False, 24), (True, 12)])
def test_size_iteration_and_membership_agree(shared, size):
    space = replace(SPACE, shared_airtime=shared)
    assert space.size == len(set(space)) == size
    assert {action for action in SPACE if action in space} == set(space)


@given(
    st.builds(
        Action, st.floats(-30, 0), st.integers(0, 28), st.floats(0, 1), st.integers(0, 28), st.floats(0, 1)
    )
)
def test_nearest_equals_brute_force(wanted):
    def distance(action):
        return math.dist(action.levels(), wanted.levels())

    assert distance(SPACE.nearest(wanted)) == pytest.approx(min(map(distance, SPACE)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dl_mcs": ()}, "dl_mcs needs 1 to 32 levels"),
        ({"tx_power_db": tuple(range(-32, 1))}, "tx_power_db needs 1 to 32 levels"),
        ({"tx_power_db": (3.0,)}, "tx_power_db levels must lie"),
        ({"ul_airtime": (math.nan,)}, "ul_airtime levels must lie"),
        ({"ul_mcs": (9, 9)}, "ul_mcs levels must ascend"),
        ({"ul_mcs": (9.5,)}, "ul_mcs levels must be whole"),
        ({"ul_airtime": (1.0,), "shared_airtime": True}, "shared_airtime needs"),
    ],
)
def test_unusable_levels_are_refused_by_knob(changes, message):
    with pytest.raises(InputError, match=f"^{message}"):
        replace(SPACE, **changes)


@pytest.mark.parametrize("mcs", [16.0, 15.7])
def test_an_mcs_given_as_a_float_can_be_sent(mcs):
    space = replace(SPACE, ul_mcs=(10.0,))
    safe = space.nearest(Action(0.0, mcs, 1.0, 10.0, 1.0))
    sent = wire.encode_setup(Setup("cell", space, 1000, initial_safe=(safe,)))
    assert (sent.initial_safe[0].dl_mcs, sent.initial_safe[0].ul_mcs, sent.actions.ul_mcs) == (16, 10, [10])
