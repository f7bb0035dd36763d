"""Splitting a simulated host among programs: the advice, its confirmation, and applying and undoing it."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.commands.profiler import share as command
from ranwatt_agent.models import fit_model, load_model, save_model
from ranwatt_agent.profiler.advice.sharing import SharingProgram, best_split
from ranwatt_agent.profiles import Profile, Run
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError
from ranwatt_sim.commands.host import app as simulator
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
from ranwatt_sim.host.server import simulated_host
from ranwatt_sim.host.workload import Resources, Workload
from tests.agent.profiler.counters.support import agent_on, kernel_state, needs_perf, started
from tests.waiting import eventually

TOTALS = ["--cache-ways", 12, "--memguard-mibps", 1600]
NAMES = {"a": 0, "b": 1}  # Each program's command, and its CPU.


def cycle_s(name, ways, mibps):
    return Workload.of([name]).median_cycle_s(Resources(2 * ways, mibps))


def model_of(times_s, runs=1, cpus="0", commands=None):
    """Fit runs of two samples each, given their time by (ways, MiB/s). Several runs scatter by 0.5 %."""
    rng, made, contexts = np.random.default_rng(1), [], {}
    scatter = np.exp(0.005 * (runs > 1) * np.resize([1, -1], runs) * rng.random(runs))
    for (ways, mibps), time_s in times_s.items():
        label = f"cpus={cpus},cache_ways={ways},memguard_mibps={mibps}"
        contexts[label] = {"command": commands}
        for number, end_s in enumerate(time_s * scatter):
            made.append(Run(str(number), np.array([0.05, end_s]), np.ones((2, 1)), label))
    metadata = {"interval_s": 0.05, "duration_s": None, "contexts": contexts}
    return fit_model(Profile(("instructions",), made, metadata), snapshots=2, always_bridge=True)


def timings_of(model):
    return {label: fitted.timing for label, fitted in model.fitted.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, grid = tmp_path_factory.mktemp("share"), list(itertools.product((1, 3, 6, 10), (400, 700, 1200)))
    for name, cpu in NAMES.items():
        times_s = {each: 5 * cycle_s(name, *each) for each in grid}
        save_model(folder / name, model_of(times_s, 50, str(cpu), [name]))
    return folder


@pytest.fixture
def share(folder, monkeypatch, tmp_path):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(command, "stop_on_signals", threading.Event)

    def share(*options, models=NAMES, simulated=False):
        prefix = ["--dir", tmp_path] if simulated else []
        return CliRunner().invoke(
            simulator if simulated else app, list(map(str, [*prefix, "share", *models, *options]))
        )

    return share


@pytest.mark.parametrize("seed", range(3))
def test_the_split_is_what_brute_force_finds(seed):
    rng, grid = np.random.default_rng(seed), list(itertools.product((1, 2, 3), (100, 200, 300)))
    tables = [dict(zip(grid, rng.uniform(0.1, 0.3, len(grid)), strict=True)) for _ in range(3)]
    programs = [
        SharingProgram("", timings_of(model_of(table, cpus=cpus)), {}, ["cache_ways", "memguard_mibps"])
        for table, cpus in zip(
            tables, ("0", "1+2", "3"), strict=True
        )  # The second pays for two CPUs' budgets.
    ]
    fitting = [
        keys
        for keys in itertools.product(grid, repeat=3)
        if sum(ways for ways, _ in keys) <= 6 and np.dot([mibps for _, mibps in keys], [1, 2, 1]) <= 750
    ]
    best = min(fitting, key=lambda keys: sum(table[key] for table, key in zip(tables, keys, strict=True)))
    assert (
        tuple(tuple(each.allocation.amounts.values()) for each in best_split(programs, 6, 750, 100)) == best
    )


def program_of(times_s, name=""):
    return SharingProgram(name, timings_of(model_of(times_s)), {}, ["cache_ways", "memguard_mibps"])


def budgets_of(programs, mibps):
    return [each.allocation.memguard_mibps for each in best_split(programs, 12, mibps, None)]


def test_by_default_every_profiled_budget_can_be_chosen_whatever_the_other_models_steps():
    varied = program_of({(2, mibps): 200 / mibps for mibps in (288, 576, 1440)})
    assert budgets_of([varied, program_of({(2, 1001): 0.2})], 1001 + 576) == [576, 1001]
    large = [program_of({(2, mibps): 0.2}) for mibps in (10_007, 20_011)]  # Too fine to count exactly.
    assert budgets_of(large, 40_000) == [10_007, 20_011]


def test_by_default_bandwidth_is_split_more_finely_than_it_was_profiled():
    program = program_of({(2, mibps): 200 / mibps for mibps in (500, 1000, 1500, 2000)})
    assert budgets_of([program, program], 1500) == [750, 750]


def test_cycle_times_are_used_if_any_run_was_cut_off_and_are_not_added_to_run_times():
    cut_off = Timing(np.array([[0.001], [0.003]]), run_times_s=np.array([0.5, np.nan]))
    cell = SharingProgram("cell", {"cpus=1,cache_ways=2": cut_off}, {}, ["cache_ways"])
    assert best_split([cell], 12, 0, None)[0].time_s == 0.002
    with pytest.raises(InputError, match="give cell a --deadline"):
        best_split([program_of({(2, 100): 9.0}), cell], 12, 0, None)


def test_a_model_that_was_not_profiled_over_a_shared_resource_is_named():
    timings = {"cpus=1,cache_ways=2": Timing(np.ones((1, 1)), np.ones(1))}
    with pytest.raises(InputError, match="cell: no profiled allocation limits memguard_mibps"):
        SharingProgram("cell", timings, {}, ["memguard_mibps"])


def test_a_predicted_split_is_near_the_simulations_best_and_says_that_it_is_predicted(share):
    answer = json.loads(share(*TOTALS, "--step-mibps", 100, "--json").stdout)
    assert [sorted(each) for each in answer["allocations"]] == [["cache_ways", "memguard_mibps"]] * 2
    chosen_s = sum(
        cycle_s(name, *each.values()) for name, each in zip(NAMES, answer["allocations"], strict=True)
    )
    best_s = min(
        cycle_s("a", ways, mibps) + cycle_s("b", 12 - ways, 1600 - mibps)
        for ways, mibps in itertools.product(range(2, 11), range(400, 1300, 100))
    )
    assert best_s <= chosen_s < 1.02 * best_s
    assert "predicted" in {each["basis"] for each in answer["programs"]}
    assert "never profiled" in share(*TOTALS).stdout


def test_deadlines_are_met_with_the_least_cache(share):
    options = ["--deadline", 0.75, "--deadline", 0.7, "--probability", 0.9]
    answer = json.loads(share("--cache-ways", 18, "--memguard-mibps", 2400, *options, "--json").stdout)
    for name, deadline_s, each in zip(NAMES, (0.75, 0.7), answer["allocations"], strict=True):
        least = next(ways for ways in range(1, 11) if 5 * cycle_s(name, ways, 1200) < deadline_s)
        assert 5 * cycle_s(name, *each.values()) < deadline_s
        assert each["cache_ways"] <= least + 1


def test_a_program_without_a_deadline_gets_what_the_other_leaves(share):
    answer = json.loads(share(*TOTALS, "--deadline", 9, "--deadline", "none", "--json").stdout)
    assert answer["allocations"][0]["cache_ways"] + answer["allocations"][1]["cache_ways"] <= 12
    assert answer["allocations"][1]["cache_ways"] == 10
    assert "that takes 299 runs" in share(*TOTALS, "--deadline", 9, "--deadline", "none").stdout


def test_when_nothing_fits_each_programs_need_is_named(share):
    error = str(share(*TOTALS, "--deadline", 0.01, "--deadline", 9).exception)
    assert "a cannot meet 0.01 s; at best it meets 0." in error
    assert "b needs 1 way and 400 MiB/s, to meet 9 s" in error
    assert "a needs 1 way and 400 MiB/s, to stay in" in str(share("--cache-ways", 1, *TOTALS[2:]).exception)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give what to split"),
        ([*TOTALS, "--deadline", 1], "once for each of the 2 models"),
        ([*TOTALS, "--deadline", 1, "--deadline", "soon"], "needs a number"),
        ([*TOTALS, "--step-mibps", 1300], "holds 0 multiples of 1300"),
        (["--cache-ways", 64, "--memguard-mibps", 2400, "--step-mibps", 7], "raise --step-mibps"),
        ([*TOTALS, "--dry-run", "--cpus", 1, "--cpus", 1], "the same CPU"),
        ([*TOTALS, "--dry-run", "--cpus", 1, "--cpus", "2-3"], "profiled on CPUs 1, so give it as many"),
        ([*TOTALS, "--apply", os.getpid(), "--apply", os.getpid()], "only once"),
        (["--cache-ways", 20, "--confirm", 1], "the programs before this one take 10 ways"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(share, tmp_path, options, message):
    before = kernel_state(simulated_host(tmp_path).machine.root)
    assert message in str(share(*options, simulated=True).exception)
    assert kernel_state(tmp_path) == before


def test_running_together_confirms_the_prediction_and_restores_the_host(share, tmp_path):
    before = kernel_state(simulated_host(tmp_path).machine.root)
    answer = json.loads(share(*TOTALS, "--confirm", 12, "--json", simulated=True).stdout)
    for name, allocation, each in zip(NAMES, answer["allocations"], answer["programs"], strict=True):
        assert each["confirmation"]["runs"] == 12
        assert each["confirmation"]["mean_s"] == pytest.approx(
            5 * cycle_s(name, *allocation.values()), rel=0.04
        )
    assert kernel_state(tmp_path) == before


def test_a_model_that_knows_only_cycle_times_is_confirmed_by_cycle_times(share, tmp_path):
    model = load_model(Path("a"))
    fitted = {
        label: replace(each, timing=Timing(each.timing.run_times_s[:, None] / 5))
        for label, each in model.fitted.items()
    }
    save_model(tmp_path / "old", replace(model, fitted=fitted))
    result = share(*TOTALS, "--confirm", 5, "--json", models=[tmp_path / "old"], simulated=True)
    (program,) = json.loads(result.stdout)["programs"]
    assert program["confirmation"]["mean_s"] == pytest.approx(program["time_s"], rel=0.1)


def test_a_deadline_that_running_together_does_not_prove_fails(share):
    result = share(*TOTALS, "--deadline", 9, "--deadline", "none", "--confirm", 3, simulated=True)
    assert "a is unproven: a probability of 0.99 takes at least 299 runs" in result.stdout
    assert str(result.exception) == "running together did not prove the deadline of a"


@pytest.fixture
def two_cpus():
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs CPUs 0 and 1")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_split_is_applied_to_running_processes_and_undone(folder, tmp_path, two_cpus, number):
    kernel, everywhere = SimulatedKernel(tmp_path, Hardware()), os.sched_getaffinity(0)
    before = kernel_state(tmp_path)
    with started("sleep", 600) as first, started("sleep", 600) as second:
        options = [*TOTALS, "--apply", first.pid, "--apply", second.pid, "--json"]
        with (
            (tmp_path / "out").open("w") as out,
            started(*agent_on(tmp_path), "share", folder / "a", folder / "b", *options, stdout=out) as agent,
        ):
            eventually(lambda: kernel.get("sys/fs/resctrl/ranwatt-2/tasks"))
            split = json.loads((tmp_path / "out").read_text())["allocations"]
            masks = [kernel.schemata(group)["L3"][0] for group in ("ranwatt", "ranwatt-2", ".")]
            assert [mask.bit_count() for mask in masks[:2]] == [each["cache_ways"] for each in split]
            assert sum(masks) == 0xFFFFF  # No way is in two of them.
            assert kernel.budgets("read_limit")[:2] == [
                each["memguard_mibps"] * 2**20 // 64000 for each in split
            ]
            assert [kernel.tasks(group) for group in kernel.groups()] == [[str(first.pid)], [str(second.pid)]]
            assert [os.sched_getaffinity(each.pid) for each in (first, second)] == [{0}, {1}]
            agent.send_signal(number)
            agent.wait()
        eventually(lambda: not (tmp_path / "journal/allocation/undo.json").exists())
        assert kernel_state(tmp_path) == before
        assert [os.sched_getaffinity(each.pid) for each in (first, second)] == [everywhere] * 2


@needs_perf
def test_real_programs_run_at_the_same_time_each_on_its_own_cpu(folder, tmp_path, two_cpus):
    for name, other in ("ab", "ba"):  # Each ends only once it has seen the other running.
        script = (
            f"grep Cpus_allowed_list /proc/$$/status >> {name}; until test -e {other}; do sleep 0.01; done"
        )
        model = load_model(folder / name)
        contexts = {label: {"command": ["sh", "-c", script]} for label in model.contexts}
        metadata = {**model.metadata, "contexts": contexts, "folder": str(tmp_path), "timeout_s": 20}
        save_model(tmp_path / f"{name}.model", replace(model, metadata=metadata))
    options = [tmp_path / "a.model", tmp_path / "b.model", *TOTALS, "--confirm", 2]
    with started(*agent_on(tmp_path / "host"), "share", *options) as agent:
        assert agent.wait() == 0
    assert [(tmp_path / name).read_text().split()[1:2] for name in NAMES] == [["0"], ["1"]]


@needs_perf
def test_running_processes_are_timed_together_and_keep_the_split_until_they_end(folder, tmp_path, two_cpus):
    for name in NAMES:
        model = load_model(folder / name)
        metadata = {**model.metadata, "duration_s": 0.1, "cycles": {"spells": True}}
        save_model(tmp_path / name, replace(model, metadata=metadata))
    ticking = [sys.executable, "-c", "import time\nwhile True: time.sleep(0.005)"]
    with started(*ticking) as first, started(*ticking) as second:
        options = [*TOTALS, "--apply", first.pid, "--apply", second.pid, "--confirm", 3, "--json"]
        command = [*agent_on(tmp_path / "host"), "share", tmp_path / "a", tmp_path / "b", *options]
        with started(*command, stdout=subprocess.PIPE) as agent:
            answer = json.loads("".join(iter(agent.stdout.readline, "}\n")) + "}")
            assert [each["confirmation"]["runs"] for each in answer["programs"]] == [3, 3]
            assert [os.sched_getaffinity(each.pid) for each in (first, second)] == [{0}, {1}]
            first.kill()
            second.kill()
            assert agent.wait() == 0
