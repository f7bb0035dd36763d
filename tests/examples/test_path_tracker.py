import json
import shutil
import subprocess
import threading

import numpy as np
import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.commands.profiler import collect
from tests.agent.profiler.counters.support import REPOSITORY, needs_perf


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "path-tracker"
    shutil.copytree(REPOSITORY / "examples/path-tracker", folder, ignore=shutil.ignore_patterns("tracker"))
    subprocess.run(["make", "-C", folder, "tracker"], check=True)
    return folder / "tracker"


def drive(tracker, *options):
    trace = subprocess.check_output([tracker, *map(str, options), "--trace"], text=True)
    return np.genfromtxt(trace.splitlines(), delimiter=",", names=True)


@pytest.mark.parametrize(("controller", "rms_m"), [("pid", 0.35), ("nmpc", 0.02)])
def test_both_controllers_track_all_twelve_paths(tracker, controller, rms_m):
    for path in range(1, 13):
        car = drive(tracker, "--controller", controller, "--path", path, "--cycles", 60, "--horizon", 10)
        assert np.abs(car["steer_rad"]).max() <= 0.5
        assert np.sqrt(np.mean((car["y_m"] - car["path_y_m"])[30:] ** 2)) < rms_m
        assert car["speed_mps"][-1] == pytest.approx(10, abs=0.2)


def test_paths_have_the_gaussian_process_covariance(tracker):
    cars = [drive(tracker, "--controller", "pid", "--path", seed, "--cycles", 25) for seed in range(150)]
    covariance = np.cov([np.interp([0, 15], car["x_m"], car["path_y_m"]) for car in cars], rowvar=False)
    assert covariance == pytest.approx(9 * np.array([[1, np.exp(-0.5)], [np.exp(-0.5), 1]]), rel=0.3)


@needs_perf
def test_the_small_case_study_goes_from_real_counters_to_advice(tracker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(collect, "stop_on_signals", threading.Event)

    def agent(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout

    for name, runs in (("train", 20), ("holdout", 5)):
        agent(f"profile --runs {runs} --events task-clock,page-faults --out {name}.csv -- {tracker}")
    agent("fit train.csv --out model")
    assert "nearest" in agent("validate model holdout.csv").lower()
    advice = json.loads(agent("recommend model --deadline 30 --probability 0.8 --json"))
    assert (advice["choice"]["runs"], advice["choice"]["on_time"]) == (20, 1)
    assert 0 < advice["predicted"][0]["counts"][1] < 1.1e7  # One thread has at most 10 ms in 10 ms.
