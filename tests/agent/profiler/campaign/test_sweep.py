import os
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ranwatt_agent.profiler.campaign.file import Campaign
from ranwatt_agent.profiler.campaign.host import ProfilingHost
from ranwatt_agent.profiler.campaign.progress import open_progress
from ranwatt_agent.profiler.campaign.sweep import gather, run_sweep
from ranwatt_agent.profiler.counters.sampler import ProcessEndedError, RunFailedError, RunTimedOutError
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
from ranwatt_sim.host.server import simulated_host
from tests.agent.profiler.counters.support import kernel_state, needs_perf, started

TIGHT = {"tight": {"cpus": "2", "cache_ways": 1, "memguard_mibps": 100}}
PINNED = {"pinned": {"cpus": "2"}}


class Spy:
    """Passes runs on to the simulated host, unless ``trouble`` raises for that call."""

    def __init__(self, runner, trouble):
        self.runner, self.trouble, self.calls = runner, trouble, []
        self.check, self.background = runner.check, runner.background

    def run(self, command, *rest):
        self.calls.append(command[-1])
        self.trouble(len(self.calls), command[-1])
        return self.runner.run(command, *rest)


@pytest.fixture
def host(tmp_path):
    return simulated_host(tmp_path / "host")


def conduct(host, path=None, *, stop_after=None, trouble=lambda *_: None, **keys):
    keys = {"command": "w {input}", "inputs": ["a", "b"], "runs": 4, "block": 2, "allocations": PINNED} | keys
    sweep = Campaign(**keys).sweep(host.machine, Path())
    spy, stop = Spy(host.runner, trouble), threading.Event()
    with open_progress(path) as progress:
        run_sweep(replace(host, runner=spy), sweep, progress, stop, lambda n: n == stop_after and stop.set())
        return gather(host, sweep, progress), spy.calls


def failing(error, when):
    def trouble(call, name):
        if when(call, name):
            raise error

    return trouble


def test_every_round_visits_every_context_in_a_new_order(host):
    sweep = Campaign(command="w {input}", inputs=list(range(8)), runs=25, block=10).sweep(
        host.machine, Path()
    )
    blocks = list(sweep.blocks())
    rounds = [tuple(context.label for context, _ in blocks[first : first + 8]) for first in (0, 8, 16)]
    assert len(set(rounds)) == 3
    assert {frozenset(each) for each in rounds} == {frozenset(each.label for each in sweep.contexts)}
    assert [numbers for _, numbers in blocks[::8]] == [range(1, 11), range(11, 21), range(21, 26)]


def test_by_default_contexts_take_turns_after_every_run(host):
    sweep = Campaign(command="w {input}", inputs=["a", "b"], runs=3).sweep(host.machine, Path())
    assert [list(numbers) for _, numbers in sweep.blocks()] == [[1], [1], [2], [2], [3], [3]]


def test_warm_up_runs_follow_each_change_and_are_thrown_away(host):
    profile, calls = conduct(host, block=4, warmup=2)
    assert (len(profile.runs), len(calls)) == (16, 16 + 4 * 2)


def test_the_profile_says_how_it_was_made(host):
    metadata = conduct(host, allocations=TIGHT, runs=1)[0].metadata
    assert (metadata["governor"], metadata["smt"], metadata["synthetic"]) == ("performance", "off", True)
    assert metadata["events"][2] == {"name": "llc-misses", "type": 0, "config": 3, "kernel": False}
    granted = metadata["contexts"]["allocation=tight,input=a"]["granted"]
    assert (granted["schemata"][0], granted["cache_mib"]) == ("L3:0=1;2=fffff", 2)


def test_an_interrupted_campaign_resumes_without_repeating_or_changing_a_run(host, tmp_path):
    first, _ = conduct(host, tmp_path / "p", stop_after=5, warmup=0)
    whole, calls = conduct(host, tmp_path / "p", warmup=0)
    assert (len(first.runs), len(calls), len(whole.runs)) == (5, 11, 16)
    kept = {(run.context, run.name): run for run in whole.runs}
    assert all(np.array_equal(kept[run.context, run.name].counts, run.counts) for run in first.runs)
    more, calls = conduct(host, tmp_path / "p", warmup=0, runs=5, inputs=["a", "b", "c"])
    assert (len(more.runs), Counter(calls)) == (30, {"a": 2, "b": 2, "c": 10})


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"command": "v {input}"}, "command"),
        ({"interval_s": 0.02}, "interval_s"),
        ({"allocations": {"pinned": {"cpus": "3"}}}, "allocation"),
        ({"corunners": [{"command": "hog"}]}, "corunners"),
    ],
)
def test_runs_made_under_other_conditions_are_not_mixed_in(host, tmp_path, change, named):
    conduct(host, tmp_path / "p", stop_after=12)
    with pytest.raises(InputError, match=f"cannot resume: {named} changed"):
        conduct(host, tmp_path / "p", **change)
    assert len(conduct(host, tmp_path / "p")[0].runs) == 16


def test_runs_of_a_rebuilt_program_are_not_mixed_in(host, tmp_path):
    host, program = replace(host, synthetic=False), tmp_path / "w"
    program.touch(0o755)
    keys = {"command": f"{program} {{input}}"}
    conduct(host, tmp_path / "p", runs=2, **keys)
    program.write_text("another build")
    with pytest.raises(InputError, match=r"cannot resume: .*w was rebuilt"):
        conduct(host, tmp_path / "p", **keys)
    assert len(conduct(host, tmp_path / "p", runs=2, **keys)[0].runs) == 8
    program.write_text("")
    assert len(conduct(host, tmp_path / "p", **keys)[0].runs) == 16


def test_failed_runs_are_reported_kept_out_and_retried(host, tmp_path):
    crash = failing(RunFailedError("exit status 3"), lambda _, name: name == "b")
    profile, _ = conduct(host, tmp_path / "p", trouble=crash)
    assert {run.context[-1] for run in profile.runs} == {"a"}
    assert [failure["reason"] for failure in profile.metadata["failed_runs"]] == ["exit status 3"] * 8
    profile, _ = conduct(host, tmp_path / "p")
    assert (len(profile.runs), profile.metadata["failed_runs"]) == (16, [])


def test_a_run_that_timed_out_is_not_given_a_second_chance(host, tmp_path):
    conduct(
        host, tmp_path / "p", warmup=0, trouble=failing(RunTimedOutError("slow"), lambda call, _: call == 3)
    )
    profile, calls = conduct(host, tmp_path / "p")
    assert (calls, len(profile.runs), profile.metadata["failed_runs"][0]["timed_out"]) == ([], 15, True)


def test_a_command_that_never_works_ends_the_campaign_and_can_be_mended(host, tmp_path):
    with pytest.raises(RanwattError, match="first 7 runs all failed; the last: oops"):
        conduct(host, tmp_path / "p", runs=500, trouble=failing(RunFailedError("oops"), lambda *_: True))
    assert len(conduct(host, tmp_path / "p", command="mended {input}")[0].runs) == 16


def test_a_budget_that_is_accepted_but_not_enforced_is_caught(tmp_path):
    host = simulated_host(tmp_path, Hardware(faults=("enforces-nothing",)))
    before = kernel_state(tmp_path)
    with pytest.raises(RanwattError, match=r"not enforcing its budget: the workload drew \d+ MiB/s"):
        conduct(host, allocations=TIGHT)
    assert kernel_state(tmp_path) == before


def test_corunners_slow_the_baseline_but_not_an_isolated_workload(host):
    def cycle_s(**keys):
        allocations = {"isolated": {"cpus": "2", "cache_ways": 8}}
        profile, _ = conduct(host, inputs=["a"], runs=10, allocations=allocations, **keys)
        return np.array(
            [np.mean([run.cycle_times_s for run in runs]) for runs in profile.by_context().values()]
        )

    isolated, baseline = cycle_s(corunners=[{"command": "hog"}]) / cycle_s()
    assert isolated == pytest.approx(1, abs=0.05)
    assert baseline > 1.2


def test_a_corunner_that_ends_stops_the_campaign(host, monkeypatch):
    @contextmanager
    def dead(*_):
        yield lambda: False

    monkeypatch.setattr(host.runner, "background", dead)
    with pytest.raises(RanwattError, match="co-runner hog ended"):
        conduct(host, corunners=[{"command": "hog"}])


def test_runs_of_an_edited_script_are_not_mixed_in(host, tmp_path):
    host, script = replace(host, synthetic=False), tmp_path / "w.sh"
    script.write_text("true")
    conduct(host, tmp_path / "p", runs=1, command=f"sh {script} {{input}}")
    script.write_text("false")
    with pytest.raises(InputError, match=r"cannot resume: .*w.sh was rebuilt or edited"):
        conduct(host, tmp_path / "p", command=f"sh {script} {{input}}")


@needs_perf
def test_a_running_process_is_moved_between_allocations_and_left_as_it_was(tmp_path):
    everywhere = os.sched_getaffinity(0)
    cpu, kernel = min(everywhere), SimulatedKernel(tmp_path, Hardware(cpus=max(everywhere) + 2))
    host, before, seen = ProfilingHost(kernel, tmp_path / "journal"), kernel_state(tmp_path), Counter()
    allocations = {name: {"cpus": str(cpu), "cache_ways": ways} for name, ways in (("two", 2), ("four", 4))}
    campaign = Campaign(runs=2, events="task-clock", duration_s=0.02, warmup=0, allocations=allocations)

    def look(done):
        if done:
            inside = str(process.pid) in kernel.tasks("ranwatt")
            seen[inside and kernel.schemata("ranwatt")["L3"][0], *os.sched_getaffinity(process.pid)] += 1

    with started("sleep", 600) as process, open_progress(None) as progress:
        sweep = campaign.sweep(kernel, Path(), process.pid)
        run_sweep(host, sweep, progress, threading.Event(), look)
        assert seen == {(0x3, cpu): 2, (0xF, cpu): 2, (False, cpu): 2}
        assert (kernel_state(tmp_path), os.sched_getaffinity(process.pid)) == (before, everywhere)
        assert [run.stopped for run in gather(host, sweep, progress).runs] == [True] * 6
        with pytest.raises(ProcessEndedError):
            run_sweep(
                host, replace(sweep, runs=99), progress, threading.Event(), lambda n: n > 6 and process.kill()
            )
    assert kernel_state(tmp_path) == before


@pytest.mark.parametrize(("keys", "pid"), [({}, None), ({"command": "w"}, 1)])
def test_a_campaign_has_either_a_command_or_a_process(host, keys, pid):
    with pytest.raises(InputError, match="either a command"):
        Campaign(runs=1, **keys).sweep(host.machine, Path(), pid)
