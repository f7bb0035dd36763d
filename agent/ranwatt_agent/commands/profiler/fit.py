"""The commands ``import-perf``, ``fit`` and ``describe``, which turn recorded counters into a model."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_agent.commands.profiler import shared
from ranwatt_agent.commands.profiler.shared import JsonOption, ModelArgument, OnlyContextOption
from ranwatt_agent.files import check_writable
from ranwatt_common.errors import InputError


def fit(
    profiles: Annotated[
        list[Path], typer.Argument(metavar="PROFILE", help="Profile tables, or `perf stat -I` files.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="Where to write the model.")],
    context: OnlyContextOption = None,
    counters: Annotated[str | None, typer.Option(metavar="A,B", help="Fit only these counters.")] = None,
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
        typer.Option(metavar="X", help="Entropic regularisation.  [default: from the data]"),
    ] = None,
    tolerance: Annotated[float, typer.Option(metavar="X", help="Sinkhorn's L2 marginal error.")] = 1e-6,
    max_iterations: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most Sinkhorn iterations for a pair of snapshots.")
    ] = 20_000,
    whole_runs: Annotated[
        bool,
        typer.Option("--whole-runs", help="Declare that no run of an imported table was cut off."),
    ] = False,
) -> None:
    """Fit a model of a workload's counters over time.

    For each context (an allocation and an input), it solves a Schrödinger bridge through snapshots of the
    runs. It uses a simpler predictor instead if that does better in cross-validation.
    """
    from ranwatt_agent.bridge import Settings
    from ranwatt_agent.models import fit_model, reports, save_model

    check_writable(out, sources=profiles)
    if out.exists() and out.stat().st_size and not zipfile.is_zipfile(out):
        raise InputError(f"{out} exists and is not a model; choose another --out, or remove it")
    factors = (
        None if scales is None else [shared.parse_number(part, "--scales") for part in scales.split(",")]
    )
    settings = Settings(published, factors, epsilon, tolerance, max_iterations)
    profile = shared.read_runs(profiles, context)
    if whole_runs:
        profile = replace(profile, metadata={"duration_s": None, **profile.metadata})
    names = counters.split(",") if counters else ()
    with shared.progress_bar("Solving") as progress:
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


def describe(model_path: ModelArgument, as_json: JsonOption = False) -> None:
    """List the counters and allocations that a model can predict."""
    from ranwatt_agent.models import reports

    report = reports.describe_model(shared.open_model(model_path))
    print(json.dumps(report, indent=2) if as_json else reports.model_text(report))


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
