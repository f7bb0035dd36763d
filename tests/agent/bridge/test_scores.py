import numpy as np
import ot
import pytest

from ranwatt_agent.bridge import Prediction, Snapshots, scores


def test_the_distance_is_pots():
    x, y = np.random.default_rng(0).normal([[[0]], [[3]]], 1, (2, 40, 3))
    assert scores.wasserstein(x, y) == pytest.approx(ot.emd2([], [], ot.dist(x, y)) ** 0.5)


def test_the_baselines_by_hand():
    snapshots = Snapshots(np.array([1.0, 2]), [np.zeros((3, 1)), np.full((2, 1), 8.0)])
    assert scores.nearest_snapshot(snapshots, 1.25).mean == 0
    assert scores.nearest_snapshot(snapshots, 1.75).mean == 8
    assert scores.mixture(snapshots, 1.25).exceedance({0: 7.9}) == 0.25


@pytest.mark.parametrize("repeats", [1, 500])
def test_a_score_by_hand(repeats):
    holdout = Snapshots(np.zeros(1), [np.repeat([[0.0], [6]], repeats, axis=0)])
    score = scores.score(
        lambda _: Prediction(np.zeros((1, 1))), holdout, np.array([2]), np.random.default_rng(0)
    )
    assert score.w2 == pytest.approx([4.5**0.5])
    assert score.coverage.tolist() == [[0.5]]
