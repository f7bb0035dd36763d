from dataclasses import replace

import numpy as np
import pytest

from ranwatt_agent.bridge import ConvergenceError, Settings
from ranwatt_agent.models import fit_model
from ranwatt_common.errors import InputError
from tests.agent.models.workloads import CONTEXTS, ramp


@pytest.fixture(scope="module")
def model():
    return fit_model(ramp())


def test_each_context_has_its_own_prediction(model):
    for context, runs in ramp().by_context().items():
        measured = np.mean([run.counts[3:5, 0] for run in runs])
        fitted = model.select(context)
        assert fitted.bridge.predict(0.045).mean[0] == pytest.approx(measured, rel=0.01)
        assert (fitted.runs, fitted.interval_s, fitted.bridge.span_s) == (20, 0.01, (0.01, 0.08))
        np.testing.assert_allclose(fitted.timing.cycle_times_s, [[0.04, 0.03]] * 20)


def test_a_context_is_found_however_it_is_typed(model):
    assert model.select("Input=a, allocation=8mb") is model.fitted["allocation=8MB,input=a"]


@pytest.mark.parametrize("context", [None, "allocation=4MB,input=a"])
def test_an_unknown_context_is_refused_with_those_known(model, context):
    with pytest.raises(InputError, match="\n  ".join(CONTEXTS)):
        model.select(context)


def test_a_counter_without_values_is_left_out_and_few_runs_are_flagged(caplog):
    profile = ramp(runs=3, contexts={"": 50})
    profile = replace(profile, runs=[replace(run, counts=run.counts * [np.nan, 1]) for run in profile.runs])
    assert fit_model(profile).counters == ("page_faults",)
    assert "llc_misses has no values" in caplog.text
    assert "with 3 runs the predicted bands are too narrow" in caplog.text


def test_progress_counts_every_pair_of_every_context():
    calls = []
    model = fit_model(
        ramp(4), counters=["LLC-misses"], snapshots=3, progress=lambda *call: calls.append(call)
    )
    assert calls == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert model.counters == ("llc_misses",)


def test_a_failure_names_its_context():
    with pytest.raises(ConvergenceError, match="context allocation=2MB,input=a: Sinkhorn"):
        fit_model(ramp(), Settings(max_iterations=1))
