"""The command ``recommend``, which names the smallest allocation that meets a deadline."""

import logging
import math
import sys
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_agent.commands.options import DryRunOption, RootOption, connect
from ranwatt_agent.commands.profiler import shared
from ranwatt_agent.commands.profiler.shared import ModelArgument, open_model, pid_option
from ranwatt_common.cli import stop_on_signals
from ranwatt_common.errors import RanwattError
from ranwatt_common.text import printable

if TYPE_CHECKING:
    from ranwatt_agent.profiler.advice.bound import Requirement
    from ranwatt_agent.profiler.advice.deadline import Advice
    from ranwatt_agent.profiler.advice.service import Advisor

log = logging.getLogger(__name__)

_MAX_EXPLAINED = 3  # Unproven allocations whose reason is printed. The JSON has the figures of all.


def recommend(
    context: typer.Context,
    path: ModelArgument,
    deadline: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="The time that a cycle, or else a run, may take."),
    ],
    probability: shared.ProbabilityOption = 0.99,
    confidence: shared.ConfidenceOption = 0.95,
    only_input: Annotated[
        str | None, typer.Option("--input", metavar="NAME", help="Judge by this input alone, not by all.")
    ] = None,
    least_energy: Annotated[
        bool, typer.Option("--least-energy", help="Choose by measured energy per run, not by size.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, as gRPC would answer.")
    ] = False,
    apply: Annotated[
        int | None, pid_option("--apply", "Apply the allocation to this process until it ends, or Ctrl-C.")
    ] = None,
    dry_run: DryRunOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Name the smallest profiled allocation that meets a deadline.

    It goes by the measured cycle times, and shows the counters predicted under that allocation.
    Smallest means the least cache, then the least bandwidth, the lowest clock and the fewest CPUs. If
    none meets the deadline, the exit status is 1. It also names a smaller allocation that is only predicted
    to meet the deadline, as worth profiling.
    """
    from google.protobuf.json_format import MessageToJson

    from ranwatt_agent.profiler.advice.bound import Requirement
    from ranwatt_agent.profiler.advice.service import Advisor
    from ranwatt_agent.profiler.allocation.allocator import dry_run_commands
    from ranwatt_agent.profiler.allocation.spec import Allocation

    requirement = Requirement(deadline, probability, confidence)
    advisor = Advisor(open_model(path))
    advice = advisor.advise(requirement, only_input, least_energy=least_energy)
    for warning in advice.warnings:
        log.warning("%s", warning)
    if as_json:
        response = advisor.respond(advice)
        print(
            MessageToJson(
                response, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
            )
        )
    else:
        _print_advice(advisor, advice, requirement)
    sys.stdout.flush()
    if advice.choice is None:
        raise RanwattError(
            f"no profiled allocation is shown to meet {deadline:g} s with probability {probability}"
        )
    if not (dry_run or apply):
        return
    allocation = Allocation.of(**advice.choice.allocation.model_dump())  # A table need not name the CPUs.
    if dry_run:
        lines = dry_run_commands(connect(context, root).machine, allocation) or ["# nothing to write"]
        print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout)
    elif apply and allocation.cpus:
        with shared.applied(
            connect(context, root), [advisor.model.metadata], [allocation], [apply], stop_on_signals()
        ):
            pass
    else:
        log.info("the process needs no allocation")


def _floored(probability: float) -> str:
    return f"{math.floor(probability * 1e4 + 1e-9) / 1e4:.4f}"


def _print_advice(advisor: "Advisor", advice: "Advice", requirement: "Requirement") -> None:
    from ranwatt_agent.models.reports import aligned

    rows = [["allocation", "hardest input", "runs", "slowest_s", "on time", "at least", "verdict"]]
    for each in advice.assessments:
        slowest = "-" if each.slowest_s is None else f"{each.slowest_s:.4g}"
        on_time = "-" if each.on_time is None else _floored(each.on_time)
        rows.append(
            [
                each.name,
                each.input or "-",
                str(each.runs),
                slowest,
                on_time,
                _floored(each.lower_bound),
                each.verdict,
            ]
        )
    if any(each.energy_j for each in advice.assessments):
        joules = ("-" if each.energy_j is None else f"{each.energy_j:.4g}" for each in advice.assessments)
        for row, cell in zip(rows, ["energy_j", *joules], strict=True):
            row.insert(-1, cell)
    print(aligned(rows))
    smaller = takewhile(lambda each: each is not advice.choice, advice.assessments)
    for each in [each for each in smaller if each.verdict == "unproven"][:_MAX_EXPLAINED]:
        print(f"\n{printable(each.name)} is unproven: {each.why_unproven()}")
    if advice.worth_confirming:
        print(f"\nWorth confirming: {advice.worth_confirming} was not profiled, but is predicted to meet it.")
    if choice := advice.choice:
        print(f"\nRecommended: {printable(choice.name)} ({choice.allocation})")
        marked = advisor.model.select(choice.context).timing.marked
        print(
            f"A {'cycle' if marked else 'run'} ends within {requirement.deadline_s:g} s with probability "
            f"{_floored(choice.lower_bound)} or more, at {requirement.confidence * 100:g} % confidence.\n"
        )
        interval_s = advisor.model.select(choice.context).interval_s
        per = f"{interval_s * 1000:g} ms" if interval_s else "sample"
        counts = zip(advisor.model.counters, advisor.band(choice.context).T, strict=True)
        header = [f"predicted per {per}", "5 %", "median", "95 %"]
        print(aligned([header, *([name, *(f"{count:,.0f}" for count in band)] for name, band in counts)]))
