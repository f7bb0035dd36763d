import csv
import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.models import fit_model, load_model, save_model
from ranwatt_agent.profiler.advice.service import Advisor
from ranwatt_agent.profiles import Profile, Run, metadata_path, write_profile
from ranwatt_common.errors import InputError
from ranwatt_proto import advisor_pb2 as pb
from ranwatt_sim.host.workload import EVENTS, Resources, Workload

BETWEEN = "cache_ways=3,memguard_mibps=550"
CYCLE_S = Workload(1).median_cycle_s(Resources(6, 550))


def simulate(allocations, runs, seed=0):
    rng, made = np.random.default_rng(seed), []
    for (ways, mibps), number in itertools.product(allocations, range(runs)):
        time_s, counts, cycles_s = Workload(1).simulate(Resources(2 * ways, mibps), 0.01, rng)
        label = f"cpus=2,cache_ways={ways},memguard_mibps={mibps}"
        made.append(Run(str(number), time_s, counts, label, cycles_s))
    return Profile(EVENTS, made, {"interval_s": 0.01})


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("unprofiled") / "model"
    profile = simulate(itertools.product((2, 4, 8), (400, 700, 1200)), 12)
    save_model(path, fit_model(profile, snapshots=8, always_bridge=True))
    return path


def test_the_command_and_the_service_predict_the_simulations_own_times(path):
    report = json.loads(run("predict", path, "--context", BETWEEN, "--at", 0.2, "--json"))
    assert (report["profiled"], report["allocations"]) == (False, 9)
    assert report["cycle_time_s"]["0.5"] == pytest.approx(CYCLE_S, rel=0.04)
    assert report["run_time_s"]["0.05"] < 5 * CYCLE_S < report["run_time_s"]["0.95"]
    header, *rows = csv.reader(run("predict", path, "--context", BETWEEN, "--curve").splitlines())
    curve = np.array(rows, dtype=float)
    assert header == ["time_s", "instructions", "llc_requests", "llc_misses"]
    assert curve[-1, 0] == pytest.approx(report["run_time_s"]["0.5"], abs=0.005)
    assert curve[:, 3].sum() == pytest.approx(5 * Workload(1).misses(Resources(6, 550)), rel=0.05)

    answer = Advisor(load_model(path)).Predict(pb.PredictRequest(context=BETWEEN, curve=True), None)
    assert list(answer.run_time_s) == list(report["run_time_s"].values())
    assert (answer.unprofiled.allocations, len(answer.curve)) == (9, len(rows))


def test_held_out_allocations_are_scored_and_mapped(path, tmp_path, caplog):
    write_profile(tmp_path / "new.csv", simulate([(3, 550), (6, 500), (3, 450), (16, 500)], 20, seed=1))
    report = json.loads(run("validate", path, tmp_path / "new.csv", "--json", "--plots", tmp_path))
    ours, nearest = report["allocations"]["predictors"].values()
    assert ours["w2"]["mean"] <= 0.7 * nearest["w2"]["mean"]
    assert (tmp_path / "allocations.png").read_bytes().startswith(b"\x89PNG")
    assert "1 contexts are not scored" in caplog.text


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ("cache_ways=9,memguard_mibps=500", "cache_ways=9 is outside.*cache_ways=2 to 8"),
        ("cache_ways=3", "or anything within cpus=2,cache_ways=2 to 8,memguard_mibps=400 to 1200"),
        (f"{BETWEEN},cpus=3", "there is no context"),
        (f"{BETWEEN},cpu_mhz=900", "there is no context"),
        (f"{BETWEEN},cache_ways=4", "a key twice"),
        ("cache_ways=nan,memguard_mibps=500", "there is no context"),
    ],
)
def test_what_lies_outside_the_profile_is_refused(path, context, message):
    with pytest.raises(InputError, match=message):
        load_model(path).forecast(context)


def test_a_campaigns_names_stand_for_their_amounts_and_inputs_stay_apart():
    profile = simulate([(2, 400), (8, 400)], 1)
    runs = [
        replace(each, context=f"allocation={name},input={number}")
        for name, each in zip("ab", profile.runs, strict=True)
        for number in (1, 3)
    ]
    allocations = {"a": {"cpus": "2,4", "cache_ways": 2}, "b": {"cpus": "2,4", "cache_ways": 8}}
    model = fit_model(Profile(EVENTS, runs, {"interval_s": 0.01, "allocations": allocations}), snapshots=2)
    assert model.find("cpus=2+4,cache_ways=8,input=3") == "allocation=b,input=3"
    assert model.find("cache_ways=4,input=1").family.labels == [
        "allocation=a,input=1",
        "allocation=b,input=1",
    ]
    for context, message in (("cache_ways=4", "ambiguous"), ("cache_ways=4,input=2", "there is no context")):
        with pytest.raises(InputError, match=message):
            model.forecast(context)


def test_a_plain_table_of_one_run_for_each_allocation_is_enough(tmp_path):
    runs = [
        Run(
            "1",
            np.arange(1, 1 + 48 // ways) / 100,
            np.full((48 // ways, 1), ways * 100.0),
            f"cache_ways={ways}",
        )
        for ways in (1, 2, 4, 8)
    ]
    write_profile(tmp_path / "p.csv", Profile(("instructions",), runs))
    metadata_path(tmp_path / "p.csv").unlink()
    run("fit", tmp_path / "p.csv", "--out", tmp_path / "model")
    times_s, counts = load_model(tmp_path / "model").forecast("cache_ways=3").curve()
    assert (times_s[-1], counts) == (0.16, pytest.approx(np.full((16, 1), 300), rel=0.03))


def test_phases_between_the_snapshots_make_fit_choose_the_runs():
    rng, runs = np.random.default_rng(0), []
    for number in range(40):
        samples = rng.integers(20, 40)
        counts = np.column_stack([np.full(samples, 1e6 / samples), np.arange(samples) // (samples / 4) % 2])
        runs.append(Run(str(number), np.arange(1, samples + 1) / 100, counts))
    profile = Profile(("instructions", "faults"), runs, {"interval_s": 0.01})
    assert fit_model(profile, snapshots=3).select().predictor in ("sampled", "aligned")
    assert fit_model(profile, snapshots=3, always_bridge=True).select().predictor == "bridge"


def test_a_version_2_model_opens_whole():
    model = load_model(Path(__file__).parent / "data/v2.model")
    fitted = model.select("cache_ways=2")
    assert (fitted.predictor, fitted.timing.period_s) == ("aligned", 0.02)
    assert (fitted.timing.energy_j.tolist(), fitted.timing.unfinished_s.tolist()) == ([1.5], [0.25])
    assert fitted.paths.runs[0].totals[:, 1].tolist() == [0, 10, 20, 30, 40]
    assert 0.02 < model.forecast("cache_ways=4").run_time_s.quantiles([0.5]) < 0.04
