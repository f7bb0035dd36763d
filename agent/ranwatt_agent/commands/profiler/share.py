"""The command ``share``, which splits a host's cache and memory bandwidth among several programs."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_agent.commands.options import DryRunOption, RootOption, connect
from ranwatt_agent.commands.profiler import shared
from ranwatt_agent.commands.profiler.shared import ConfidenceOption, JsonOption, ProbabilityOption, pid_option
from ranwatt_common.cli import stop_on_signals
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.text import printable

if TYPE_CHECKING:
    from ranwatt_agent.profiler.advice.confirmation import Confirmation
    from ranwatt_agent.profiler.advice.sharing import Share, SharingProgram
    from ranwatt_agent.profiler.allocation.spec import Allocation

log = logging.getLogger(__name__)

MAX_PROGRAMS = 64


def share(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="MODEL", help="A file from `fit` for each program.")],
    cache_ways: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=64, help="The cache ways to split.")
    ] = None,
    memguard_mibps: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**7, help="The memory bandwidth to split, in MiB/s."),
    ] = None,
    step_mibps: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Give bandwidth in multiples of N.  [default: from the models]"
        ),
    ] = None,
    deadline: Annotated[
        list[str] | None,
        typer.Option(metavar="SECONDS", help="A program's deadline, or none. Give it once for each model."),
    ] = None,
    probability: ProbabilityOption = 0.99,
    confidence: ConfidenceOption = 0.95,
    cpus: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="A program's CPUs, once for each model.  [default: as profiled]"),
    ] = None,
    confirm: Annotated[
        int | None,
        typer.Option(
            metavar="RUNS", min=1, max=10**5, help="Run the programs together, and time so many runs."
        ),
    ] = None,
    apply: Annotated[
        list[int] | None,
        pid_option("--apply", "Apply the split to this process. Give it once for each model."),
    ] = None,
    as_json: JsonOption = False,
    dry_run: DryRunOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Split cache ways and memory bandwidth among programs.

    It names the split with the least summed run time. A program with a --deadline gets only enough to
    meet it. If no split fits, it says what each program needs, and the exit status is 1.

    --confirm runs the commands recorded in the models, or times the processes of --apply. An applied split
    lasts until all those processes end, or until Ctrl-C.
    """
    from ranwatt_agent.models.storage import load_timings
    from ranwatt_agent.profiler.advice import sharing
    from ranwatt_agent.profiler.advice.bound import Requirement
    from ranwatt_agent.profiler.advice.confirmation import SplitTrial
    from ranwatt_agent.profiler.advice.deadline import caveats
    from ranwatt_agent.profiler.allocation.allocator import dry_run_commands

    totals = {"cache_ways": cache_ways, "memguard_mibps": memguard_mibps}
    if not (resources := [key for key, total in totals.items() if total]):
        raise InputError("give what to split: --cache-ways, --memguard-mibps or both")
    if len(paths) > MAX_PROGRAMS:
        raise InputError(f"give at most {MAX_PROGRAMS} models")
    for option, values in (("--deadline", deadline), ("--cpus", cpus), ("--apply", apply)):
        if values and len(values) != len(paths):
            raise InputError(f"give {option} once for each of the {len(paths)} models, in their order")
    programs = []
    for path, text in zip(paths, deadline or ["none"] * len(paths), strict=True):
        seconds = None if text.casefold() == "none" else shared.parse_number(text, "--deadline")
        requirement = None if seconds is None else Requirement(seconds, probability, confidence)
        timings, metadata = load_timings(path)
        programs.append(sharing.SharingProgram(str(path), timings, metadata, resources, requirement))
        for warning in caveats(timings, metadata):
            log.warning("%s: %s", path, warning)
    shared.warn_if_synthetic(each.metadata for each in programs)
    shares = sharing.best_split(programs, cache_ways or 0, memguard_mibps or 0, step_mibps)
    if not (as_json and confirm and not dry_run):  # Otherwise the one JSON object waits for the confirmation.
        print(_json(programs, shares, None) if as_json else _text(programs, shares, totals), flush=True)
    if not (dry_run or confirm or apply):
        return

    host, allocations = connect(context, root), _pinned(programs, shares, cpus)
    if dry_run:
        print(
            *dry_run_commands(host.machine, *allocations),
            sep="\n",
            file=sys.stderr if as_json else sys.stdout,
        )
        return
    trial = SplitTrial(host, programs, allocations, apply or ()) if confirm else None
    stop = stop_on_signals()
    with shared.applied(host, [p.metadata for p in programs], allocations, apply or (), stop) as allocator:
        if trial and confirm:
            if (results := trial.run(allocator, confirm, stop)) is None:
                raise typer.Exit(shared.INTERRUPTED)
            print(_json(programs, shares, results) if as_json else _trial_text(programs, results), flush=True)
            if failed := [
                p.name for p, r in zip(programs, results, strict=True) if r.verdict not in (None, "meets")
            ]:
                raise RanwattError(f"running together did not prove the deadline of {', '.join(failed)}")


def _pinned(
    programs: list["SharingProgram"], shares: list["Share"], cpus: list[str] | None
) -> list["Allocation"]:
    """Return the shares as allocations that can be applied, each on its own CPUs."""
    from ranwatt_agent.profiler.allocation.spec import Allocation

    allocations = []
    for index, (program, each) in enumerate(zip(programs, shares, strict=True)):
        if (own := cpus[index] if cpus else program.cpus) is None:
            raise InputError(f"{program.name} does not say which CPUs it ran on: give --cpus for each model")
        allocations.append(Allocation.of(cpus=own, **each.allocation.amounts))
        if len(allocations[-1].cpu_set) != program.cpu_count:
            raise InputError(
                f"{program.name} was profiled on CPUs {program.cpus}, so give it as many"
                if program.cpus
                else f"{program.name} does not say which CPUs it ran on, so its share is for a single CPU"
            )
    used = [cpu for allocation in allocations for cpu in allocation.cpu_set]
    if len(set(used)) < len(used):
        raise InputError("two programs would run on the same CPU: give --cpus once for each model")
    return allocations


def _json(
    programs: list["SharingProgram"], shares: list["Share"], results: list["Confirmation"] | None
) -> str:
    entries = [
        {
            "model": program.name,
            "deadline_s": program.requirement and program.requirement.deadline_s,
            "time_s": each.time_s,
            "basis": each.basis,
            "confirmation": results and asdict(results[index]),
        }
        for index, (program, each) in enumerate(zip(programs, shares, strict=True))
    ]
    return json.dumps(
        {"allocations": [each.allocation.amounts for each in shares], "programs": entries}, indent=2
    )


def _text(programs: list["SharingProgram"], shares: list["Share"], totals: dict[str, int | None]) -> str:
    from ranwatt_agent.models.reports import aligned

    left = {key: total for key, total in totals.items() if total}
    rows, notes = [["model", *left, "mean_s", "meets_s", "deadline_s", "basis"]], []
    for program, each in zip(programs, shares, strict=True):
        time_s, requirement = f"{each.time_s:.4g}", program.requirement
        times = ["-", time_s, f"{requirement.deadline_s:g}"] if requirement else [time_s, "-", "-"]
        rows.append([program.name, *map(str, each.allocation.amounts.values()), *times, each.basis])
        for key, amount in each.allocation.amounts.items():
            left[key] -= amount * (program.cpu_count if key == "memguard_mibps" else 1)
        if each.basis == "predicted":
            notes.append("A predicted share was never profiled. Check the split with --confirm RUNS.")
        elif requirement and each.basis == "measured":
            notes.append(f"A measured deadline is not proven: that takes {requirement.runs_needed} runs.")
    filled = [column for column in zip(*rows, strict=True) if set(column[1:]) != {"-"}]
    spare = " ".join(f"{key}={amount}" for key, amount in left.items())
    return "\n".join([aligned(list(zip(*filled, strict=True))), f"Left over: {spare}", *dict.fromkeys(notes)])


def _trial_text(programs: list["SharingProgram"], results: list["Confirmation"]) -> str:
    from ranwatt_agent.models.reports import aligned

    rows, notes = [["run together", "runs", "mean_s", "on time", "verdict"]], []
    for program, each in zip(programs, results, strict=True):
        figures = ("-" if value is None else f"{value:.4g}" for value in (each.mean_s, each.on_time))
        rows.append([program.name, str(each.runs), *figures, each.verdict or "-"])
        if each.why_unproven:
            notes.append(f"{printable(program.name)} is unproven: {each.why_unproven}")
    return "\n".join(["", aligned(rows), *notes])
