"""From a campaign on the simulated host to advice, on the command line and over gRPC."""

import csv
import json
import os
import re
import signal
import subprocess
import threading
import urllib.request
from dataclasses import replace

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.commands.profiler import collect
from ranwatt_agent.models import fit_model, load_model, save_model
from ranwatt_agent.profiler.advice.service import SERVICE, Advisor
from ranwatt_agent.profiles import Profile, Run, read_profile
from ranwatt_common.transport import make_server, open_channel, start_server
from ranwatt_proto import advisor_pb2 as pb
from ranwatt_proto.advisor_pb2_grpc import AdvisorStub, add_AdvisorServicer_to_server
from ranwatt_sim.commands.host import app as simulator
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
from tests.agent.profiler.counters.support import REPOSITORY, agent_on, kernel_state, needs_perf, started
from tests.waiting import eventually


def invoke(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The talk's campaign, cut down to 2 paths and 50 runs, interrupted once and resumed."""
    folder = tmp_path_factory.mktemp("campaign")
    text = (REPOSITORY / "examples/path-tracker/talk.toml").read_text()
    (folder / "c.toml").write_text(
        re.sub(r"inputs = .*\nruns = 500", "inputs = [1, 2]\nruns = 50\nblock = 10", text)
    )
    command = ["--dir", folder / "host", "campaign", folder / "c.toml", "--out", folder / "p.csv"]
    checks = iter(range(300))

    class Impatient(threading.Event):
        def is_set(self):
            return next(checks, None) is None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collect, "stop_on_signals", Impatient)
        assert (invoke(simulator, *command).exit_code, (folder / "p.csv").exists()) == (130, False)
        patch.setattr(collect, "stop_on_signals", threading.Event)
        assert re.search(r"600 runs.*synthetic", invoke(simulator, *command).stdout)
    save_model(folder / "model", fit_model(read_profile(folder / "p.csv"), between=1))
    return folder


@pytest.fixture(scope="module")
def advisor(folder):
    server = make_server(2)
    add_AdvisorServicer_to_server(Advisor(load_model(folder / "model")), server)
    address, _ = start_server(server, "127.0.0.1:0", [SERVICE])
    with open_channel(address) as channel:
        yield AdvisorStub(channel)
    server.stop(0)


@pytest.mark.parametrize(("deadline_s", "expected"), [(0.13, "ways-8"), (0.165, "ways-4"), (0.22, "ways-2")])
def test_the_advice_is_the_simulations_truth(folder, advisor, deadline_s, expected):
    truth = csv.DictReader(
        invoke(simulator, "truth", folder / "c.toml", "--deadline", deadline_s).stdout.splitlines()
    )
    smallest = next(row["allocation"] for row in truth if float(row["chance_on_time"]) >= 0.9)
    response = advisor.Recommend(pb.RecommendRequest(deadline_s=deadline_s, probability=0.9))
    assert response.choice.name == smallest == expected


def test_recommend_shows_the_counters_measured_under_its_choice(folder):
    result = invoke(app, "recommend", folder / "model", "--deadline", 0.165, "--probability", 0.9, "--json")
    answer = json.loads(result.stdout)
    assert answer["choice"]["allocation"] == {"cpus": "2", "cache_ways": 4, "memguard_mibps": 800}
    runs = read_profile(folder / "p.csv").by_context()[answer["choice"]["context"]]
    medians = np.median(np.concatenate([run.counts for run in runs]), axis=0)
    assert [each["counts"][1] for each in answer["predicted"]] == pytest.approx(medians, rel=0.3)


def test_recommend_fails_if_nothing_meets_the_deadline_or_the_runs_are_too_few(folder):
    result = invoke(app, "recommend", folder / "model", "--deadline", 0.01, "--probability", 0.9)
    assert (result.stdout.count("misses"), "no profiled allocation" in str(result.exception)) == (6, True)
    assert "takes 299 runs" in str(invoke(app, "recommend", folder / "model", "--deadline", 1).exception)


def test_advice_from_another_cpu_is_not_applied(folder, tmp_path):
    Hardware().install(tmp_path)
    (tmp_path / "proc/cpuinfo").write_text("model name\t: Another\n")
    options = ["--deadline", 1, "--probability", 0.9, "--apply", os.getpid(), "--root", tmp_path]
    result = CliRunner(env={"RANWATT_JOURNAL_DIR": str(tmp_path)}).invoke(
        app, list(map(str, ["recommend", folder / "model", *options]))
    )
    assert "Recommended: ways-1 (cpus=2 cache_ways=1 memguard_mibps=400)" in result.stdout
    assert "does not hold on Another" in str(result.exception)


def test_advice_is_applied_until_the_process_ends(folder, tmp_path):
    cpu, model = min(os.sched_getaffinity(0)), load_model(folder / "model")
    allocations = {name: each | {"cpus": str(cpu)} for name, each in model.metadata["allocations"].items()}
    save_model(tmp_path / "model", replace(model, metadata={**model.metadata, "allocations": allocations}))
    kernel = SimulatedKernel(tmp_path, Hardware(cpus=cpu + 2))
    before = kernel_state(tmp_path)
    with started("sleep", 600) as process:
        options = ["--deadline", 0.165, "--probability", 0.9, "--apply", process.pid]
        with started(*agent_on(tmp_path), "recommend", tmp_path / "model", *options) as agent:
            eventually(lambda: kernel.get("sys/fs/resctrl/ranwatt/tasks"))
            assert (kernel.schemata("ranwatt")["L3"][0], os.sched_getaffinity(process.pid)) == (0xF, {cpu})
            process.kill()
            assert agent.wait() == 0
    assert kernel_state(tmp_path) == before


def test_predictions_over_grpc_are_the_models(folder, advisor):
    described = advisor.Describe(pb.DescribeRequest())
    label = described.contexts[0].label
    assert (len(described.contexts), described.contexts[0].runs, described.synthetic) == (12, 50, True)
    prediction = load_model(folder / "model").select(label).predict(0.3)
    (medians,) = prediction.quantiles([0.5])
    request = pb.PredictRequest(
        context=label, time_s=0.3, levels=[0.5], samples=7, limits={"llc-misses": medians[2]}
    )
    response = advisor.Predict(request)
    assert [each.counts[0] for each in response.quantiles] == medians.tolist()
    assert (len(response.samples), response.exceedance) == (7, pytest.approx(0.5, abs=0.03))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"time_s": None}, "time_s is required"),
        ({"time_s": 99}, "99"),
        ({"time_s": float("nan")}, "nan"),
        ({"context": "other"}, "allocation=ways-1,input=1"),
        ({"levels": [2]}, "from 0 to 1"),
        ({"samples": 10**6}, "at most 10000"),
        ({"limits": {"flops": 1}}, "llc_misses"),
    ],
)
def test_a_bad_request_is_told_why(advisor, fields, message):
    with pytest.raises(grpc.RpcError) as refusal:
        advisor.Predict(pb.PredictRequest(**{"context": "allocation=ways-1,input=1", "time_s": 0.1} | fields))
    assert (refusal.value.code(), message in refusal.value.details()) == (
        grpc.StatusCode.INVALID_ARGUMENT,
        True,
    )


def test_metrics_are_not_exposed_by_accident(folder):
    for options in ([], ["--tls", folder]):  # TLS covers gRPC alone.
        result = invoke(app, "serve", folder / "absent", "--metrics", "0.0.0.0:0", *options)
        assert "--expose-metrics" in str(result.exception)


@needs_perf
def test_serve_exports_a_live_process_beside_the_band(tmp_path):
    rng, time_s = np.random.default_rng(0), np.arange(1, 4) * 0.01
    runs = [Run(str(n), time_s, rng.uniform(4e6, 6e6, (3, 1))) for n in range(20)]
    save_model(tmp_path / "model", fit_model(Profile(("task_clock",), runs, {"interval_s": 0.01})))
    with started("sleep", 600) as process:
        options = [
            "--listen",
            "127.0.0.1:0",
            "--metrics",
            "127.0.0.1:0",
            "--pid",
            process.pid,
            "--cell",
            "lab",
        ]
        with started("ranwatt-agent", "serve", tmp_path / "model", *options, stderr=subprocess.PIPE) as agent:
            address, url = re.search(r"gRPC on (\S+), metrics on (\S+)", agent.stderr.readline()).groups()

            def value(name, **labels):
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
                    families = text_string_to_metric_families(page.read().decode())
                wanted = (f"ranwatt_workload_{name}", {"cell": "lab", **labels})
                return next(
                    (s.value for f in families for s in f.samples if (s.name, s.labels) == wanted), None
                )

            eventually(lambda: value("samples_total", counter="task_clock", band="below") >= 3)
            assert value("observed_events", counter="task_clock", percentile="50") == 0  # It sleeps.
            assert 4e6 < value("predicted_events", counter="task_clock", percentile="50") < 6e6
            process.kill()
            eventually(lambda: value("up") == 0)
            assert value("observed_events", counter="task_clock", percentile="50") is None
            with open_channel(address) as channel:
                assert AdvisorStub(channel).Describe(pb.DescribeRequest()).counters == ["task_clock"]
            agent.send_signal(signal.SIGTERM)
            assert agent.wait() == 0


def test_the_service_says_that_runs_crashed(folder):
    model = load_model(folder / "model")
    crash = {"context": "allocation=ways-16,input=2", "run": 51, "reason": "Aborted", "timed_out": False}
    advisor = Advisor(replace(model, metadata={**model.metadata, "failed_runs": [crash]}))
    response = advisor.Recommend(pb.RecommendRequest(deadline_s=1, probability=0.9), None)
    assert "1 runs failed (the first: 'Aborted')" in response.warnings[0]
    assert [each.name for each in response.assessments if each.failed_runs] == ["ways-16"]


@pytest.mark.parametrize("beside_own", [False, True])
def test_runs_that_may_have_been_cut_off_stand_for_cycles_only_once_the_user_says_so(tmp_path, beside_own):
    rng, tables = np.random.default_rng(0), [tmp_path / "own.csv"] * beside_own + [tmp_path / "bare.csv"]
    for table in tables:
        rows = (
            f"{step / 100},{run},{rng.integers(900, 1100)}"
            for run in range(6)
            for step in range(1, 8 + run % 2)
        )
        table.write_text("\n".join(["time_s,run,instructions", *rows]))
    (tmp_path / "own.csv.json").write_text(
        json.dumps({"format": "ranwatt-profile", "version": 2, "metadata": {"duration_s": None}})
    )

    def recommend(*options):
        assert invoke(app, "fit", *tables, "--out", tmp_path / "model", *options).exit_code == 0
        return invoke(app, "recommend", tmp_path / "model", "--deadline", 1, "--probability", 0.5)

    assert "--whole-runs" in str(recommend().exception)
    assert "A run ends within 1 s" in recommend("--whole-runs").stdout
