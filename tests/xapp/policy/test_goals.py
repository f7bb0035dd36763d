import math

import pytest

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report
from ranwatt_xapp.policy import Balance, Cap, Save, Settings, reward


def carried(arrivals_bps, throughput_bps):
    return Link(arrivals_bps=arrivals_bps, throughput_bps=throughput_bps)


@pytest.mark.parametrize(
    ("downlink", "uplink", "expected"),
    [
        (carried(10, 5), carried(4, 4), math.log(1.5) + math.log(2)),
        (carried(10, 30), carried(0, 7), math.log(2)),  # Draining a queue earns nothing extra.
        (carried(0, 0), carried(0, None), 0),
        (carried(10, None), carried(4, 4), None),
    ],
)
def test_the_reward_by_hand(downlink, uplink, expected):
    assert reward(Report(1, None, downlink, uplink)) == pytest.approx(expected)


def test_a_cost_curve_is_joined_and_extended_by_straight_lines():
    goal = Balance(2.0, ((10, 0), (12, 1), (13, 5)))
    assert goal.penalty([8, 11, 12.5, 14]) == pytest.approx([-2, 1, 6, 18])
    assert Balance(0.25).penalty(12) == 3


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Save(0), "serve_share"),
        (lambda: Save(99), "serve_share"),
        (lambda: Balance(math.nan), "delta"),
        (lambda: Balance(1, ((10, 2), (12, 1))), "cost_curve"),
        (lambda: Cap(-1), "power_cap_w"),
        (lambda: Settings(safety_sigmas=-1), "safety_sigmas"),
    ],
)
def test_a_senseless_value_is_refused_by_name(make, named):
    with pytest.raises(InputError, match=named):
        make()


def test_a_growing_beta_follows_srinivas():
    def beta(period):
        return 2 * math.log(1000 * period**2)

    assert Settings(growing_beta=True).growth(50, 1000) == pytest.approx(math.sqrt(beta(50) / beta(1)))
    assert Settings().growth(50, 1000) == 1
