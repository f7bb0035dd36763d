import numpy as np
import pytest

from ranwatt_agent.bridge import Prediction
from ranwatt_common.errors import InputError

FOUR = Prediction(np.array([[0.0, 40], [1, 30], [2, 20], [3, 10]]))


def test_quantiles_and_chances_by_hand():
    assert FOUR.quantiles([0, 0.5, 0.76]).tolist() == [[0, 10], [1, 20], [3, 40]]
    assert FOUR.exceedance({0: 1}) == 0.5
    assert FOUR.exceedance({0: 2, 1: 25}) == 0.75


def test_draws_are_joint_stratified_and_shuffled():
    draws = FOUR.sample(400, np.random.default_rng(0))
    points, counts = np.unique(draws, axis=0, return_counts=True)
    assert points.tolist() == FOUR.points.tolist()
    assert counts.tolist() == [100] * 4
    assert len(np.unique(draws[:30], axis=0)) == 4


def test_a_percentage_is_not_a_level():
    with pytest.raises(InputError, match="from 0 to 1"):
        FOUR.quantiles([95])
