import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.cli import app as agent
from ranwatt_agent.models import load_model
from ranwatt_agent.profiles import Profile, Run, read_profile, write_profile
from ranwatt_common.errors import InputError
from tests.agent.models.workloads import ramp

PERF = Path(__file__).parents[1] / "profiles/data/perf-stat/6.1-interval.csv"


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_profile(Path("p.csv"), ramp(contexts={"small": 400}))
    return run("fit p.csv --out model --between 1")


def test_fit_and_describe_say_what_can_be_predicted(fitted):
    assert fitted.splitlines()[2].split()[:5] == ["small", "20", "5", "0.01", "0.08"]
    assert run("describe model") == fitted
    (context,) = json.loads(run("describe model --json"))["contexts"]
    assert context["snapshot_times_s"] == [0.01, 0.02, 0.04, 0.06, 0.08]


def test_quantiles_chances_and_draws_agree():
    report = json.loads(run("predict model --at 0.05 --limit llc-misses=610 --json"))["counters"][
        "llc_misses"
    ]
    header, *rows = run("predict model --at 0.05 --samples 2000").splitlines()
    draws = np.array([row.split(",") for row in rows], dtype=int)
    assert (header, len(draws)) == ("llc_misses,page_faults", 2000)
    assert report["quantiles"]["0.5"] == pytest.approx(600, abs=15)
    assert np.median(draws[:, 0]) == pytest.approx(report["quantiles"]["0.5"], abs=2)
    assert (draws[:, 0] > 610).mean() == pytest.approx(report["chance_above"], abs=0.01)
    text = run("predict model --at 0.05 --limit llc_misses=610")
    assert text.split()[:7] == ["per", "10", "ms", "mean", "p5", "p50", "p95"]
    assert f"P(llc_misses > 610) = {report['chance_above']:.4f}" in text


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.split("\n", 1)[0].upper() + "\n" + text.split("\n", 1)[1],
        lambda text: "Counters, by run\n\n" + text.replace("\n", "\r\n\r\n"),
    ],
    ids=["semicolons", "decimal commas", "capitals", "title and blank rows"],
)
def test_a_table_saved_another_way_gives_the_same_model(respell):
    Path("p.csv").write_text(respell(Path("p.csv").read_text()))
    run("fit p.csv --out again --between 1")
    assert Path("again").read_bytes() == Path("model").read_bytes()


def test_a_loop_of_12_khz_sampled_each_second_fits():
    starts_s = np.arange(36_000) / 12_000
    cycles_s = np.column_stack([starts_s, starts_s + 1e-6])
    fast = Run("1", np.array([1.0, 2.0, 3.0]), np.array([[5.0], [7.0], [6.0]]), cycles_s=cycles_s)
    write_profile(Path("fast.csv"), Profile(("page_faults",), [fast], {"interval_s": 1}))
    run("fit fast.csv --out fast.model")
    assert load_model(Path("fast.model")).select().timing.cycle_times_s == pytest.approx(
        np.full((1, 36_000), 1e-6)
    )


def test_validate_gives_a_verdict_and_plots():
    write_profile(Path("new.csv"), ramp(seed=1, contexts={"": 400}))
    lines = run("validate model new.csv --plots plots").splitlines()
    assert lines[0] == "4 held-out snapshots of small"
    assert [line.split()[0] for line in lines[2:7]] == [
        "this",
        "published",
        "nearest",
        "mixture",
        "training",
    ]
    assert [line.partition(":")[0] for line in lines[8:]] == ["run_time_s", "cycle_time_s"]
    assert lines[7].startswith("This model is within the margin of the best simple rule")
    for name in ("convergence", "distributions", "bands"):
        assert Path(f"plots/{name}.png").read_bytes().startswith(b"\x89PNG")


def test_perfs_output_fits_directly_or_through_a_table():
    shutil.copy(PERF, "perf.txt")
    assert "runs: 2" in run("import-perf perf.txt perf.txt --out table.csv")
    assert read_profile(Path("table.csv")).runs[1].counts[0].tolist() == [4.43, 609]
    run("fit table.csv --out a")
    run("fit perf.txt perf.txt --out b")
    assert Path("a").read_bytes() == Path("b").read_bytes()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict model --at 3", r"covers 0\.01 to 0\.08 s"),
        ("predict model --at 0.05 --context big", "contexts are:\n  small"),
        ("predict model --at 0.05 --limit cycles=3", "counters are llc_misses, page_faults"),
        ("predict model --at 0.05 --limit llc_misses", "needs a number"),
        ("predict p.csv --at 0.05", "not a model"),
        ("validate model p.csv --plots plots", "was fitted to"),
        ("fit p.csv --out p.csv", "also an input"),
        ("fit p.csv --out p.csv.json", "exists and is not a model"),
        ("fit p.csv --out absent/model", "no folder absent"),
        ("fit p.csv --out model --epsilon -1", "positive"),
    ],
)
def test_a_mistake_is_explained_and_loses_nothing(command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        run(command)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_installed_command_fails_in_one_line_when_it_cannot_converge():
    command = ["ranwatt-agent", "fit", "p.csv", "--out", "other", "--max-iterations", "1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, Path("other").exists()) == (1, "", False)
    assert result.stderr.splitlines()[-1].startswith(
        "error: context small: Sinkhorn's recursion did not converge"
    )


@pytest.mark.parametrize(
    "command",
    [
        "fit odd.csv --out odd",
        "fit odd.csv --out odd --max-iterations 1",
        "describe odd",
        "validate odd new.csv",
        "predict odd --at 0.05 --context other",
        "recommend odd --deadline 1 --probability 0.5",
        "recommend odd --deadline 1",
        "recommend odd --deadline 1 --input other",
    ],
)
def test_escape_codes_in_a_contexts_name_are_shown_as_text(command):
    contexts = {"input=é\x1b]0;title\x07\x9b2J": 400}
    write_profile(Path("odd.csv"), ramp(contexts=contexts))
    write_profile(Path("new.csv"), ramp(seed=1, contexts=contexts))
    run("fit odd.csv --out odd --between 1")
    result = CliRunner().invoke(agent, command.split())
    shown = f"{result.output}{result.exception}"
    assert r"é\x1b]0;title\x07\x9b2J" in shown
    assert shown.replace("\n", "").isprintable()
