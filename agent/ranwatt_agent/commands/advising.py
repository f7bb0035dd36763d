"""``recommend`` and ``serve``: putting a model to use."""

import logging
import math
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_agent.commands.bridge import ModelArgument, open_model
from ranwatt_agent.commands.host_options import DryRunOption, RootOption, connect
from ranwatt_common.cli import ExposeMetricsOption, InsecureOption, TlsOption, stop_on_signals
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.text import printable

if TYPE_CHECKING:
    from ranwatt_agent.models import Model
    from ranwatt_agent.profiler.advice.deadline import Advice, Requirement
    from ranwatt_agent.profiler.advice.service import Advisor
    from ranwatt_agent.profiler.allocation.spec import Allocation
    from ranwatt_agent.profiler.campaign.host import Host

log = logging.getLogger(__name__)


def recommend(
    context: typer.Context,
    path: ModelArgument,
    deadline: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="The time that a cycle, or else a run, may take."),
    ],
    probability: Annotated[
        float, typer.Option(metavar="P", help="The least chance that a cycle must have of meeting it.")
    ] = 0.99,
    confidence: Annotated[
        float, typer.Option(metavar="P", help="The confidence with which the runs must show that chance.")
    ] = 0.95,
    only_input: Annotated[
        str | None, typer.Option("--input", metavar="NAME", help="Judge by this input alone, not by all.")
    ] = None,
    least_energy: Annotated[
        bool, typer.Option("--least-energy", help="Choose by measured joules a run, not by size.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, as gRPC would answer.")
    ] = False,
    apply: Annotated[
        int | None,
        typer.Option(
            metavar="PID",
            min=1,
            max=2**22,
            help="Hold this process to the allocation until it ends, or until Ctrl-C.",
        ),
    ] = None,
    dry_run: DryRunOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Name the smallest profiled allocation that meets a deadline.

    It goes by the measured cycle times, and shows the counters predicted under that allocation.
    Smallest means the least cache, then the least bandwidth, the lowest clock and the fewest CPUs. If
    none meets the deadline, the exit status is 1.
    """
    from google.protobuf.json_format import MessageToJson

    from ranwatt_agent.profiler.advice.deadline import Requirement
    from ranwatt_agent.profiler.advice.service import Advisor
    from ranwatt_agent.profiler.allocation.allocator import rehearse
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
        lines = rehearse(connect(context, root).machine, allocation) or ["# nothing to write"]
        print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout)
    elif apply:
        _hold(connect(context, root), advisor.model, allocation, apply)


def _floored(probability: float) -> str:
    return f"{math.floor(probability * 1e4 + 1e-9) / 1e4:.4f}"


def _print_advice(advisor: "Advisor", advice: "Advice", requirement: "Requirement") -> None:
    def table(rows: list[list[str]]) -> None:
        rows = [list(map(printable, row)) for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())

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
    table(rows)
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
        table([header, *([name, *(f"{count:,.0f}" for count in band)] for name, band in counts)])


def _hold(host: "Host", model: "Model", allocation: "Allocation", pid: int) -> None:
    from ranwatt_agent.profiler.allocation.allocator import allocating
    from ranwatt_agent.profiler.counters.sampler import exit_of

    profiled_on, here = model.metadata.get("cpu"), host.machine.describe()["cpu"]
    if profiled_on not in (None, here):
        raise InputError(f"the model was profiled on {profiled_on!r}, and its advice does not hold on {here}")
    if not allocation.cpus:
        log.info("the process needs no allocation")
        return
    stop = stop_on_signals()
    with exit_of(pid) as ended, allocating(host.journal, [allocation], adopts=True) as allocator:
        allocator.apply(allocation)
        allocator.adopt(pid)
        log.info("process %d has %s until it ends, or until Ctrl-C", pid, allocation)
        while not (stop.is_set() or ended(0.2)):
            pass


def serve(
    context: typer.Context,
    path: ModelArgument,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where gRPC is served.")
    ] = "127.0.0.1:50061",
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where /metrics is served.")
    ] = "127.0.0.1:9466",
    pid: Annotated[
        int | None, typer.Option("--pid", metavar="PID", min=1, max=2**22, help="A running process to watch.")
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(
            "--context", metavar="LABEL", help="Which of the model's contexts that process runs in."
        ),
    ] = None,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="The metrics' cell label.  [default: the host's name]")
    ] = None,
    tls: TlsOption = None,
    insecure: InsecureOption = False,
    expose_metrics: ExposeMetricsOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Offer prediction and advice over gRPC, and watch a process.

    With --pid, Prometheus gets that process's live counters beside the model's 90 % band.
    """
    from prometheus_client import CollectorRegistry

    from ranwatt_agent.profiler.advice.events import events_of
    from ranwatt_agent.profiler.advice.exporter import Exporter
    from ranwatt_agent.profiler.advice.service import MAX_CALLS, SERVICE, Advisor
    from ranwatt_agent.profiler.counters.sampler import Sampling, watch
    from ranwatt_common.http import HttpServer
    from ranwatt_common.transport import check_metrics_exposure, make_server, start_server
    from ranwatt_proto.advisor_pb2_grpc import add_AdvisorServicer_to_server

    check_metrics_exposure(metrics, allowed=insecure or expose_metrics)
    advisor, registry, stop = Advisor(open_model(path)), CollectorRegistry(), stop_on_signals()
    model, exporter, watched = advisor.model, None, None
    with ExitStack() as stack:
        interval_s = model.forecast(label).interval_s if pid or label or len(model.contexts) == 1 else None
        if interval_s:
            exporter = Exporter(cell or socket.gethostname(), model.counters, advisor.band(label), interval_s)
            registry.register(exporter)
        if pid:
            if not interval_s:
                raise InputError(
                    "the model does not say what interval its counts are per, so none can be watched"
                )
            sampling = Sampling(events_of(model, connect(context, root).machine, pid), interval_s)
            watched = stack.enter_context(watch(pid, sampling))
        server = make_server(MAX_CALLS)
        add_AdvisorServicer_to_server(advisor, server)
        address, _ = start_server(server, listen, [SERVICE], tls, insecure=insecure)
        stack.callback(lambda: server.stop(1).wait())
        http = HttpServer(metrics, registry)
        stack.callback(http.close)
        log.info("gRPC on %s, metrics on http://%s/metrics", address, http.address)
        if exporter and watched:
            exporter.follow(watched, stop)
            if not stop.is_set():
                log.warning("process %d has ended; predictions and advice go on", pid)
        stop.wait()
