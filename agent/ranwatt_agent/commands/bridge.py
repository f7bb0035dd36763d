"""The commands that turn profiles into predictions."""

import csv
import json
import logging
import math
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_agent.files import check_writable
from ranwatt_common.errors import InputError

if TYPE_CHECKING:
    from ranwatt_agent.models import Model
    from ranwatt_agent.profiles import Profile

log = logging.getLogger(__name__)
app = typer.Typer()

_SLOW_TO_READ_BYTES = 16 * 2**20

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the random draws.")]
OnlyContextOption = Annotated[str | None, typer.Option(metavar="NAME", help="Only this context.")]


@app.command()
def fit(
    profiles: Annotated[
        list[Path], typer.Argument(metavar="PROFILE", help="Profile tables, or `perf stat -I` files.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to write the model.")],
    context: OnlyContextOption = None,
    counters: Annotated[str | None, typer.Option(metavar="A,B", help="Only these counters.")] = None,
    between: Annotated[
        int,
        typer.Option(min=0, max=100, metavar="N", help="Snapshots between the ends of two control cycles."),
    ] = 4,
    snapshots: Annotated[
        int | None,
        typer.Option(min=2, max=10_000, metavar="N", help="Take N evenly spaced snapshots, ignoring cycles."),
    ] = None,
    published: Annotated[
        bool, typer.Option("--published", help="Use the paper's scales, epsilon and prediction.")
    ] = False,
    always_bridge: Annotated[
        bool, typer.Option("--bridge", help="Predict by the bridge, even if another predictor does better.")
    ] = False,
    scales: Annotated[
        str | None,
        typer.Option(metavar="X,Y", help="Each counter's factor in the cost.  [default: from the data]"),
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(metavar="X", help="Regularisation, in scaled units.  [default: from the data]"),
    ] = None,
    tolerance: Annotated[float, typer.Option(metavar="X", help="L2 error allowed in a marginal.")] = 1e-6,
    max_iterations: Annotated[
        int, typer.Option(min=1, metavar="N", help="Fail if a pair of snapshots needs more.")
    ] = 20_000,
    whole_runs: Annotated[
        bool,
        typer.Option("--whole-runs", help="Each run ended by itself, where the profile does not say."),
    ] = False,
) -> None:
    """Fit a model of a workload's counters over time.

    It solves a Schrödinger bridge through snapshots of the runs, for each context of the profile, and keeps
    a simpler predictor instead if that does better on runs that it leaves out.
    """
    from ranwatt_agent.bridge import Settings
    from ranwatt_agent.models import fit_model, reports, save_model

    check_writable(out, sources=profiles)
    if out.exists() and out.stat().st_size and not zipfile.is_zipfile(out):
        raise InputError(f"{out} exists and is not a model; choose another --out, or remove it")
    factors = None if scales is None else [_number(part, "--scales") for part in scales.split(",")]
    settings = Settings(published, factors, epsilon, tolerance, max_iterations)
    profile = _read(profiles, context)
    if whole_runs:
        profile = replace(profile, metadata={"duration_s": None, **profile.metadata})
    names = counters.split(",") if counters else ()
    with _progress("Solving") as progress:
        model = fit_model(
            profile,
            settings,
            counters=names,
            between=between,
            snapshots=snapshots,
            always_bridge=always_bridge,
            progress=progress,
        )
    save_model(out, model)
    print(reports.model_text(reports.describe_model(model)))


@app.command()
def describe(model_path: ModelArgument, as_json: JsonOption = False) -> None:
    """List a model's counters, contexts and times."""
    from ranwatt_agent.models import reports

    report = reports.describe_model(open_model(model_path))
    print(json.dumps(report, indent=2) if as_json else reports.model_text(report))


@app.command()
def predict(
    model_path: ModelArgument,
    at: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Time since the workload started.")
    ] = None,
    curve: Annotated[bool, typer.Option("--curve", help="Print a whole run's mean counts as CSV.")] = False,
    context: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A profiled context, or one between them, such as cache_ways=6."),
    ] = None,
    quantiles: Annotated[str, typer.Option(metavar="P,Q", help="Levels from 0 to 1.")] = "0.05,0.5,0.95",
    limit: Annotated[
        list[str] | None,
        typer.Option(metavar="COUNTER=N", help="Also print the chance of a count above N. Repeatable."),
    ] = None,
    samples: Annotated[
        int | None, typer.Option(min=1, max=10**6, metavar="N", help="Print N joint draws as CSV instead.")
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Predict the counters, and a run's and a cycle's time.

    Counts are per sampling interval, as in the profile. The context need not have been profiled.
    """
    import numpy as np

    from ranwatt_agent.models import reports
    from ranwatt_agent.profiles.table import number_cells

    if samples and (limit or as_json):
        raise InputError("--samples prints CSV alone; leave out --limit and --json")
    if curve and (at is not None or as_json):
        raise InputError("--curve prints a whole run as CSV; leave out --at and --json")
    if at is None and (samples or limit):
        raise InputError("--samples and --limit are of one moment; give --at")
    levels = [_number(part, "--quantiles") for part in quantiles.split(",")]
    pairs = (item.partition("=") for item in limit or ())
    limits = {name: _number(value, f"--limit {name}=N") for name, _, value in pairs}
    model = open_model(model_path)
    forecast = model.forecast(context)
    report = reports.describe_forecast(forecast, levels)
    lines = [reports.forecast_text(report)]
    if curve or samples:
        if not report["profiled"]:
            log.warning("%s", "; ".join(lines[0].splitlines()))
        if at is None:
            header, rows = ["time_s", *model.counters], np.column_stack(forecast.curve()).round(6)
        else:
            header = list(model.counters)
            rows = forecast.predict(at).sample(samples or 0, np.random.default_rng(seed))
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(map(number_cells, rows))
        return
    if at is not None:
        report |= {"time_s": at} | reports.describe_prediction(
            forecast.predict(at), model.counters, levels, limits
        )
        lines.insert(0, reports.prediction_text(report))
    elif not any(lines):
        raise InputError("this model does not know how long a run takes; give --at or --curve")
    print(json.dumps(report, indent=2) if as_json else "\n".join(filter(None, lines)))


@app.command()
def validate(
    model_path: ModelArgument,
    holdout: Annotated[
        list[Path], typer.Argument(metavar="HOLDOUT", help="Profiles that the model was not fitted to.")
    ],
    context: OnlyContextOption = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Plot convergence, distributions and errors into DIR.")
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Score a model on held-out measurements.

    Its rivals are the published settings and simple rules, such as the nearest snapshot or allocation.
    W2 is the 2-Wasserstein distance in standard deviations: lower is better.
    """
    from ranwatt_agent.models import reports
    from ranwatt_agent.models.held_out import HeldOut
    from ranwatt_agent.models.unprofiled import OutOfRangeError
    from ranwatt_agent.models.validation import validate_context

    model = open_model(model_path)
    profile = _read(holdout, None)
    if context and not any(profile.by_context()):  # An unlabelled holdout is of the context that is named.
        profile = replace(profile, runs=[replace(run, context=context) for run in profile.runs])
    contexts = list(_only(profile, context).by_context())
    results, held_out, outside = [], [], []
    with _progress("Scoring") as progress:
        for done, name in enumerate(contexts):
            progress(done, len(contexts))
            try:
                validation = validate_context(model, profile, name, seed)
            except OutOfRangeError as error:
                outside.append(error)
                continue
            if isinstance(validation, HeldOut):
                held_out.append(validation)
                continue
            results.append(reports.describe_validation(validation, model.counters))
            if plots:
                from ranwatt_agent.models.plots import save_plots

                prefix = f"{model.contexts.index(validation.context) + 1}-" if len(model.contexts) > 1 else ""
                for path in save_plots(validation, model.counters, plots, prefix):
                    log.info("wrote %s", path)
    if len(outside) == len(contexts):
        raise outside[0]
    if outside:
        log.warning("%d contexts are not scored; in the first, %s", len(outside), outside[0])
    report: reports.Report = {"contexts": results}
    texts = list(map(reports.validation_text, results))
    if held_out:
        report["allocations"] = reports.describe_held_out(held_out)
        texts.append(reports.held_out_text(report["allocations"]))
        if plots:
            from ranwatt_agent.models.plots import save_error_map

            log.info("wrote %s", save_error_map(held_out, plots))
    print(json.dumps(report, indent=2) if as_json else "\n\n".join(texts))


@app.command()
def import_perf(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="A file for each run.")],
    out: Annotated[Path, typer.Option(metavar="F.csv", help="Where to write the profile table.")],
    context: Annotated[str, typer.Option(metavar="NAME", help="Label the runs with this context.")] = "",
) -> None:
    """Turn saved `perf stat -I` output into a profile.

    It reads the plain, -x and -j forms, and adds up counts that are split by CPU or thread.
    """
    from ranwatt_agent.profiles import metadata_path, write_profile
    from ranwatt_agent.profiles.perf_stat import import_perf_stat, is_perf_stat

    for path in (out, metadata_path(out)):
        check_writable(path, sources=files)
    if out.exists() and is_perf_stat(out):
        raise InputError(f"{out} holds perf's own output; choose another --out")
    profile = import_perf_stat(files, context.strip())
    write_profile(out, profile)
    samples = sum(len(run.time_s) for run in profile.runs)
    print(f"runs: {len(profile.runs)}\nsamples: {samples}\ncounters: {', '.join(profile.counters)}")


def open_model(path: Path) -> "Model":
    """Load a model, and say so if its counts were never measured."""
    from ranwatt_agent.models import load_model

    model = load_model(path)
    if model.metadata.get("synthetic"):
        log.warning("this model was profiled on the simulated host: its figures are synthetic")
    return model


def _read(paths: list[Path], context: str | None) -> "Profile":
    from ranwatt_agent.profiles import read_profiles
    from ranwatt_agent.profiles.perf_stat import import_perf_stat, is_perf_stat

    if (size := sum(path.stat().st_size for path in paths)) > _SLOW_TO_READ_BYTES:
        log.info("reading %d MiB", size // 2**20)
    from_perf = paths[0].is_file() and is_perf_stat(paths[0])  # A pipe can be read only once.
    return _only(import_perf_stat(paths) if from_perf else read_profiles(paths), context)


def _only(profile: "Profile", context: str | None) -> "Profile":
    from ranwatt_agent.models.model import find_context

    return profile.only(find_context(context, profile.by_context())) if context else profile


def _number(text: str, option: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{option} needs a number such as 0.5 or 2e6, not {text!r}")


@contextmanager
def _progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total) that draws a bar on a terminal, and otherwise logs every 5 s."""
    from rich.console import Console
    from rich.progress import Progress

    terminal = sys.stderr.isatty()
    logged_at = time.monotonic()
    with Progress(console=Console(stderr=True), transient=True, disable=not terminal) as bar:
        task = bar.add_task(label, total=None)

        def update(done: int, total: int) -> None:
            nonlocal logged_at
            bar.update(task, completed=done, total=total)
            if not terminal and time.monotonic() - logged_at >= 5:
                logged_at = time.monotonic()
                log.info("%s: %d of %d", label, done, total)

        yield update
