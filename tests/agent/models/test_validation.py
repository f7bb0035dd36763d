from dataclasses import replace

import numpy as np
import pytest

from ranwatt_agent.models import fit_model, load_model, save_model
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
        validate_context(model, replace(ramp(2, 1, ONE), **change), "")


def test_it_beats_the_published_settings_on_their_authors_data(shared_data):
    train, holdout = (
        read_profile(shared_data / f"nmpc-counters/{name}.csv") for name in ("train", "holdout")
    )
    scores = validate_context(fit_model(train), holdout, "").scores
    assert scores["published"].w2.mean() == pytest.approx(0.56, abs=0.01)
    assert scores["model"].w2.mean() <= 0.94 * scores["published"].w2.mean()
    assert 0.82 <= np.mean(scores["model"].coverage) <= 0.96


@pytest.mark.parametrize(("old", "new"), [(40, 0), (40, 10), (5, 0), (1, 39)])
def test_training_runs_are_not_passed_off_as_held_out(model, tmp_path, old, new):
    save_model(tmp_path / "model", model)
    holdout = ramp(new, 1, ONE)
    runs = [*holdout.runs, *(replace(run, name=f"old-{run.name}") for run in ramp(old, 0, ONE).runs)]
    with pytest.raises(InputError, match=f"fitted to {old} of these {old + new} runs"):
        validate_context(load_model(tmp_path / "model"), replace(holdout, runs=runs), "")


def test_training_runs_with_few_different_counts_are_known_by_their_snapshots():
    model = fit_model(ramp(40, 0, ONE), counters=["page_faults"])
    assert len(validate_context(model, ramp(40, 1, ONE), "").scores) == 5
    with pytest.raises(InputError, match="fitted to 40 of these 40 runs"):
        validate_context(model, ramp(40, 0, ONE), "")


def test_a_workload_that_always_counts_the_same_can_be_validated():
    profile = ramp(1, 0, ONE)
    profile = replace(profile, runs=[replace(profile.runs[0], name=str(number)) for number in range(20)])
    assert validate_context(fit_model(profile), profile, "").holdout.clouds[0].shape == (20, 2)
