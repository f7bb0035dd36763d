from dataclasses import replace

import numpy as np
import pytest

from ranwatt_agent.models import fit_model
from ranwatt_agent.models.validation import validate_context
from ranwatt_agent.profiles import read_profile
from ranwatt_common.errors import InputError
from tests.agent.models.workloads import ramp

ONE = {"": 4000}


@pytest.fixture(scope="module")
def model():
    return fit_model(ramp(40, contexts=ONE), snapshots=3)


def test_new_runs_are_scored_between_the_snapshots(model):
    holdout = ramp(40, seed=1, contexts=ONE)
    swapped = [replace(run, counts=run.counts[:, ::-1]) for run in holdout.runs]
    result = validate_context(model, replace(holdout, counters=holdout.counters[::-1], runs=swapped), "")
    assert result.holdout.times_s.tolist() == [0.03, 0.07]
    w2 = {name: score.w2.mean() for name, score in result.scores.items()}
    assert w2["model"] < min(w2["nearest"], w2["mixture"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"counters": ("llc_misses", "cycles")}, "in the holdout, there is no counter 'page_faults'"),
        ({"metadata": {"interval_s": 0.1}}, r"sampled every 0\.1 s"),
    ],
)
def test_a_holdout_of_something_else_is_refused(model, change, message):
    with pytest.raises(InputError, match=message):
        validate_context(model, replace(ramp(2, contexts=ONE), **change), "")


def test_it_beats_the_published_settings_on_their_authors_data(shared_data):
    train, holdout = (
        read_profile(shared_data / f"nmpc-counters/{name}.csv") for name in ("train", "holdout")
    )
    scores = validate_context(fit_model(train), holdout, "").scores
    assert scores["published"].w2.mean() == pytest.approx(0.56, abs=0.01)
    assert scores["model"].w2.mean() <= 0.94 * scores["published"].w2.mean()
    assert 0.82 <= np.mean(scores["model"].coverage) <= 0.96


@pytest.mark.parametrize(("seed", "flagged"), [(0, True), (1, False)])
def test_the_training_runs_are_not_passed_off_as_held_out(model, caplog, seed, flagged):
    validate_context(model, ramp(40, seed, ONE), "")
    assert ("these very runs" in caplog.text) == flagged
