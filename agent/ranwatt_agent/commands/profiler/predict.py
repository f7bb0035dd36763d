"""The commands ``predict`` and ``validate``, which query a model and score it on new runs."""

import csv
import json
import logging
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_agent.commands.profiler import shared
from ranwatt_agent.commands.profiler.shared import JsonOption, ModelArgument, OnlyContextOption
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.text import printable

log = logging.getLogger(__name__)

SeedOption = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the random draws.")]


def predict(
    model_path: ModelArgument,
    at: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Predict the counters at this time in a run.")
    ] = None,
    curve: Annotated[bool, typer.Option("--curve", help="Print a whole run's mean counts as CSV.")] = False,
    context: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A profiled context, or one between them, such as cache_ways=6."),
    ] = None,
    quantiles: Annotated[str, typer.Option(metavar="P,Q", help="Quantiles, from 0 to 1.")] = "0.05,0.5,0.95",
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
    """Predict a program's counters, run time and cycle time.

    Counts are per sampling interval, as in the profile. The context need not have been profiled.
    """
    import numpy as np

    from ranwatt_agent.models import reports
    from ranwatt_agent.models.model import FEW_RUNS
    from ranwatt_agent.profiles.table import number_cells

    if samples and (limit or as_json):
        raise InputError("--samples prints CSV alone; leave out --limit and --json")
    if curve and (at is not None or as_json):
        raise InputError("--curve prints a whole run as CSV; leave out --at and --json")
    if at is None and (samples or limit):
        raise InputError("--samples and --limit need a time in the run; give --at")
    levels = [shared.parse_number(part, "--quantiles") for part in quantiles.split(",")]
    pairs = (item.partition("=") for item in limit or ())
    limits = {name: shared.parse_number(value, f"--limit {name}=N") for name, _, value in pairs}
    model = shared.open_model(model_path)
    forecast = model.forecast(context)
    report = reports.describe_forecast(forecast, levels)
    lines = [reports.forecast_text(report)]
    if curve or samples:
        if report.get("runs", 0) < FEW_RUNS:  # The CSV cannot say how far to trust it.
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
    elif not report.keys() & {"run_time_s", "cycle_time_s"}:
        raise InputError(
            "this model does not know how long a run takes; give --at or --curve, "
            "or fit again with --whole-runs if its runs come from perf and none was cut off"
        )
    print(json.dumps(report, indent=2) if as_json else "\n".join(filter(None, lines)))


def validate(
    model_path: ModelArgument,
    holdout: Annotated[
        list[Path], typer.Argument(metavar="HOLDOUT", help="Profiles that the model was not fitted to.")
    ],
    context: OnlyContextOption = None,
    deadline: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help="The deadline to check.  [default: the shortest that the model proves]"
        ),
    ] = None,
    probability: Annotated[
        float, typer.Option(metavar="P", help="The claimed probability of meeting the deadline.")
    ] = 0.9,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Plot convergence, distributions and errors into DIR.")
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Score a model on held-out measurements.

    It compares the model with the paper's settings, and with simple rules such as the nearest snapshot.
    W2 is the 2-Wasserstein distance in standard deviations: lower is better.

    It also checks the predicted run and cycle times, and the claim that `recommend` would make about a
    deadline. If the held-out runs break the claim about --deadline, the exit status is 1.
    """
    import numpy as np

    from ranwatt_agent.models import reports
    from ranwatt_agent.models.held_out import HeldOut
    from ranwatt_agent.models.unprofiled import OutOfRangeError
    from ranwatt_agent.models.validation import validate_context
    from ranwatt_agent.profiler.advice.bound import Requirement
    from ranwatt_agent.profiler.advice.claims import check_claim
    from ranwatt_agent.profiler.advice.deadline import failures_of
    from ranwatt_agent.profiles.timing import Timing

    Requirement(1.0 if deadline is None else deadline, probability)  # Refuses impossible values.
    model = shared.open_model(model_path)
    profile = shared.read_runs(holdout, None)
    if "perf_events" in model.metadata and "duration_s" in model.metadata:  # --whole-runs covers these too.
        profile = replace(profile, metadata={"duration_s": None, **profile.metadata})
    if context and not any(profile.by_context()):  # An unlabelled holdout is of the context that is named.
        profile = replace(profile, runs=[replace(run, context=context) for run in profile.runs])
    contexts = list(shared.only_context(profile, context).by_context())
    results, held_out, outside = [], [], []

    def checked(trained_as: str, held_out_as: str, later: Timing) -> reports.Json | None:
        timed_out, _ = failures_of(held_out_as, profile.metadata)
        with suppress(*[] if deadline else [InputError]):  # A model need not have cycles or whole runs.
            if claim := check_claim(model, trained_as, later, timed_out, deadline, probability):
                return asdict(claim) | {"broken": claim.broken, "text": str(claim)}
        return None

    with shared.progress_bar("Scoring") as progress:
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
            if claim := checked(validation.context, name, validation.timing):
                results[-1]["deadline"] = claim
            if plots:
                from ranwatt_agent.models.plots import save_plots

                prefix = f"{model.contexts.index(validation.context) + 1}-" if len(model.contexts) > 1 else ""
                for path in save_plots(validation, model.counters, plots, prefix):
                    log.info("wrote %s", path)
    if len(outside) == len(contexts):
        raise outside[0]
    if outside:
        log.warning("%d contexts are not scored; in the first, %s", len(outside), outside[0])
    report: reports.Json = {"contexts": results}
    texts = list(map(reports.validation_text, results))
    if held_out:
        report["allocations"] = reports.describe_held_out(held_out)
        texts.append(reports.held_out_text(report["allocations"]))
        if plots:
            from ranwatt_agent.models.plots import save_error_map

            log.info("wrote %s", save_error_map(held_out, plots))
    claims = [each["deadline"] for each in results if "deadline" in each]
    for name in model.contexts if not context else ():  # A context whose runs all timed out has no samples.
        lacking = name not in contexts and failures_of(name, profile.metadata)[0]
        if lacking and (claim := checked(name, name, Timing(np.empty((0, 0))))):
            claims.append(claim)
            report.setdefault("timed_out", {})[name] = claim
            texts.append(f"Every held-out run of {printable(name)} timed out. {claim['text']}")
    print(json.dumps(report, indent=2) if as_json else "\n\n".join(texts))
    if deadline and not claims:
        raise InputError("--deadline needs held-out cycles or whole runs of a profiled context")
    if deadline and (broken := sum(claim["broken"] for claim in claims)):
        raise RanwattError(f"the held-out runs break {broken} of {len(claims)} claims about {deadline:g} s")
