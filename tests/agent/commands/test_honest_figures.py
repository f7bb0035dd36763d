"""`fit`, `predict` and `validate` claim no more than their runs show."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.models import fit_model, load_model, save_model
from ranwatt_agent.profiles import Profile, Run, read_profile, write_profile


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(line):
    return CliRunner().invoke(app, line.split())


def write_runs(name, lengths_s):
    rng, runs = np.random.default_rng(len(name)), []
    for number, length_s in enumerate(lengths_s):
        time_s = np.append(np.arange(1, length_s / 0.02 - 0.01) * 0.02, length_s)
        runs.append(Run(str(number), time_s, rng.poisson(1000, (len(time_s), 1)) * 1.0))
    write_profile(Path(name), Profile(("instructions",), runs, {"interval_s": 0.02, "duration_s": None}))


def test_one_run_is_its_own_prediction_and_says_so():
    write_runs("one.csv", [3.0])  # It has more samples than snapshots.
    invoke("fit one.csv --out model")
    (run,), fitted = read_profile(Path("one.csv")).runs, load_model(Path("model")).select()
    assert [fitted.predict(time_s).mean[0] for time_s in run.time_s] == run.counts[:, 0].tolist()
    assert "Profiled with one run" in invoke("predict model").stdout


def test_perfs_files_give_a_run_time_only_once_they_are_declared_whole():
    for number in (1, 2, 10):
        lines = (
            f"{step / 100:.9f},{900 + step},,instructions,1000,100.00,," for step in range(1, 5 + number)
        )
        Path(f"run{number}.txt").write_text("\n".join(lines))
    invoke("fit run1.txt run10.txt run2.txt --out model")
    assert "--whole-runs" in str(invoke("predict model").exception)
    assert "run_time_s" not in invoke("predict model --at 0.02").stdout
    assert "--whole-runs" in str(invoke("recommend model --deadline 1").exception)
    invoke("fit run1.txt run10.txt run2.txt --out model --whole-runs")
    assert load_model(Path("model")).select().timing.run_times_s.tolist() == [0.05, 0.06, 0.14]


def test_numbered_runs_are_read_in_their_order_however_the_table_is_sorted():
    Path("p.csv").write_text("time_s,run,n\n" + "".join(f"0.1,{run},5\n" for run in ("r1", "r10", "r2")))
    assert [run.name for run in read_profile(Path("p.csv")).runs] == ["r1", "r2", "r10"]


def test_validate_checks_run_times_and_the_claim_about_a_deadline():
    lengths_s = np.tile([0.09, 0.11], 30)
    write_runs("train.csv", lengths_s)
    write_runs("same.csv", lengths_s[:20])
    write_runs("slower.csv", lengths_s[:20] + 0.02)
    invoke("fit train.csv --out model --snapshots 2")
    (same,) = json.loads(invoke("validate model same.csv --json").stdout)["contexts"]
    assert (same["deadline"]["deadline_s"], same["deadline"]["broken"]) == (
        pytest.approx(0.11, abs=2e-4),
        False,
    )
    slower = invoke("validate model slower.csv --deadline 0.12")
    assert "run_time_s: the median is 0.12," in slower.stdout
    assert "In 20 held-out runs, 50.0 % met it: the claim is broken." in slower.stdout
    assert "break 1 of 1 claims" in str(slower.exception)
    assert "do not prove a deadline of 0.1 s" in invoke("validate model slower.csv --deadline 0.1").stdout


def test_a_context_whose_held_out_runs_all_timed_out_breaks_its_claim():
    write_runs("train.csv", np.tile([0.09, 0.11], 30))
    write_runs("new.csv", [0.09, 0.11])
    train, new = read_profile(Path("train.csv")), read_profile(Path("new.csv"))
    runs = [replace(run, context=f"cache_ways={ways}") for ways in (2, 4) for run in train.runs]
    save_model(Path("model"), fit_model(replace(train, runs=runs), snapshots=2, always_bridge=True))
    failed = [{"context": "cache_ways=2", "run": number, "timed_out": True} for number in (1, 2)]
    runs = [replace(run, context="cache_ways=4") for run in new.runs]
    write_profile(Path("new.csv"), replace(new, runs=runs, metadata={**new.metadata, "failed_runs": failed}))
    result = invoke("validate model new.csv --deadline 0.12")
    assert "Every held-out run of cache_ways=2 timed out." in result.stdout
    assert "break 1 of 2 claims" in str(result.exception)


@pytest.mark.parametrize("context", ["cache_ways=2", "cache_ways=3"], ids=["profiled", "unprofiled"])
def test_joint_draws_of_each_cpus_counts_add_up_to_the_total(context):
    rng, runs = np.random.default_rng(0), []
    for ways, number in np.ndindex(2, 30):
        total = rng.poisson(1000 + 300 * ways, 8) * 1.0
        first = np.where(rng.random(8) < 0.3 + 0.4 * ways, total, 0)  # The program is on one CPU at a time.
        counts = np.column_stack([total, first, total - first])
        runs.append(Run(str(number), np.arange(1, 9) / 100, counts, f"cache_ways={2 + 2 * ways}"))
    profile = Profile(("n", "n_cpu_0", "n_cpu_1"), runs, {"interval_s": 0.01})
    save_model(Path("model"), fit_model(profile, snapshots=3, always_bridge=True))
    draws = load_model(Path("model")).forecast(context).predict(0.03).sample(1000, rng)
    assert draws[:, 1:].sum(axis=1) == pytest.approx(draws[:, 0])
    assert (draws >= 0).all()
    partial = fit_model(profile, counters=["n", "n_cpu_0"], snapshots=3, always_bridge=True)
    assert partial.select("cache_ways=2").predict(0.03).mean[1] < 600  # One CPU alone is not the total.
