import threading

import numpy as np
import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_xapp.policy import Balance, Cap, Model, Settings, make_policy
from ranwatt_xapp.policy.published import policy as published
from ranwatt_xapp.policy.published.search import IndexGrid
from tests.xapp import toys

ACTIONS = list(toys.SPACE)


def history(count):
    picks = np.random.default_rng(0).choice(len(ACTIONS), count)
    return [toys.report(sequence, ACTIONS[pick]) for sequence, pick in enumerate(picks, 1)]


@pytest.mark.parametrize(
    "goal", [Balance(0.2), Balance(1, ((10, 0), (13, 0.1), (14, 3))), Cap(12.5)], ids=str
)
def test_on_a_small_grid_the_choice_is_that_of_exhaustive_search(goal):
    setup = toys.setup()
    policy = make_policy(setup, goal, Settings(Model.PUBLISHED, explore_sigmas=1.5, safety_sigmas=2.0))
    policy.fit_hyperparameters(history(40))
    policy.recall(history(15))
    rows = IndexGrid(toys.SPACE).rows(ACTIONS)
    for sequence in range(16, 30):
        objective, *power = (gp.predict(policy.inputs(rows)) for gp in policy.posteriors())
        scores = objective[0] + 1.5 * objective[1]
        if power:
            safe = power[0][0] + 2.0 * power[0][1] <= goal.power_cap_w
            assert policy.decide().safe_share == pytest.approx(safe.mean())
            scores[~safe & [action not in setup.safe_actions for action in ACTIONS]] = -np.inf
        action = policy.decide().action
        assert scores[ACTIONS.index(action)] == pytest.approx(scores.max(), abs=1e-9)
        policy.observe(toys.report(sequence, action))


def test_on_the_full_grid_the_climb_finds_a_peak_that_the_sample_misses():
    grid = IndexGrid(ActionSpace.full())
    peak = np.array([13, 4, 7, 19, 2])

    def score(rows):
        return -np.abs((rows - peak) / grid.shape).sum(1)

    row, best = grid.maximise(score, grid.sample(np.random.default_rng(0)))
    assert (row.tolist(), best) == (peak.tolist(), 0)


def test_decisions_go_on_while_hyperparameters_are_fitted_and_then_use_them(monkeypatch):
    may_finish, fit = threading.Event(), published._fit
    monkeypatch.setattr(published, "_fit", lambda *data: may_finish.wait(60) and fit(*data))
    policy = make_policy(toys.setup(), Cap(30.0), Settings(Model.PUBLISHED))
    policy.recall(history(39))
    guessed = policy.decide()
    assert policy.decide() == guessed
    may_finish.set()
    toys.eventually(lambda: policy.decide().power_w != guessed.power_w)
