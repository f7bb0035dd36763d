import json
from pathlib import Path

import numpy as np
import pytest

from ranwatt_agent.bridge import Settings
from ranwatt_agent.models import fit_model, load_model, save_model
from ranwatt_common.errors import InputError
from tests.agent.models.workloads import CONTEXTS, ramp

V1 = Path(__file__).parent / "data/v1.model"


@pytest.mark.parametrize("published", [False, True])
def test_a_saved_model_predicts_exactly_the_same(tmp_path, published):
    model = fit_model(ramp(6), Settings(published))
    save_model(tmp_path / "model", model)
    loaded = load_model(tmp_path / "model")
    for context in CONTEXTS:
        points = [each.select(context).bridge.predict(0.033).points for each in (model, loaded)]
        np.testing.assert_array_equal(*points)


def test_a_version_1_model_opens_whole():
    model = load_model(V1)
    fitted = model.select("allocation=2MB,input=a")
    assert (model.counters, model.contexts) == (("llc_misses", "page_faults"), tuple(CONTEXTS))
    assert model.metadata == {"interval_s": 0.01, "cpu": "synthetic"}
    assert (fitted.runs, fitted.interval_s, fitted.timing.cycle_times_s.shape) == (6, 0.01, (6, 2))
    np.testing.assert_allclose(fitted.bridge.plan(1).sum(axis=0), 1 / 6, atol=1e-6)
    assert fitted.bridge.predict(0.045).quantiles([0.05, 0.5, 0.95])[:, 0].tolist() == [554, 591, 624]


def rewritten(tmp_path, **changes):
    with np.load(V1) as archive:
        np.savez(tmp_path / "changed.npz", **{**archive, **changes})
    return tmp_path / "changed.npz"


def test_a_newer_version_is_refused(tmp_path):
    header = json.dumps({"format": "ranwatt-bridge", "version": 3}).encode()
    with pytest.raises(InputError, match=r"version 3.*upgrade"):
        load_model(rewritten(tmp_path, header=np.frombuffer(header, np.uint8)))


@pytest.mark.parametrize("points", [np.zeros((3, 2)), np.array([{"needs": "pickle"}])])
def test_wrong_or_pickled_arrays_are_refused(tmp_path, points):
    with pytest.raises(InputError, match="damaged"):
        load_model(rewritten(tmp_path, **{"0/points": points}))


@pytest.mark.parametrize(
    "content", [b"", b"time_s,run\n", V1.read_bytes()[:900]], ids=["empty", "table", "cut"]
)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InputError, match="is not a model"):
        load_model(tmp_path / "model")
