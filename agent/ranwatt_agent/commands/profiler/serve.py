"""The command ``serve``, which offers a model over gRPC and exports a process's counters to Prometheus."""

import logging
import socket
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_agent.commands.options import RootOption, connect
from ranwatt_agent.commands.profiler.shared import ModelArgument, open_model, pid_option
from ranwatt_common.cli import ExposeMetricsOption, InsecureOption, TlsOption, stop_on_signals
from ranwatt_common.errors import InputError

log = logging.getLogger(__name__)


def serve(
    context: typer.Context,
    path: ModelArgument,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where gRPC is served.")
    ] = "127.0.0.1:50061",
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where /metrics is served.")
    ] = "127.0.0.1:9466",
    pid: Annotated[int | None, pid_option("--pid", "Export this running process's live counters.")] = None,
    label: Annotated[
        str | None,
        typer.Option("--context", metavar="LABEL", help="The model's context that --pid runs in."),
    ] = None,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="The metrics' cell label.  [default: the host's name]")
    ] = None,
    tls: TlsOption = None,
    insecure: InsecureOption = False,
    expose_metrics: ExposeMetricsOption = False,
    root: RootOption = Path("/"),
) -> None:
    """Serve a model's predictions and recommendations over gRPC.

    With --pid, Prometheus gets that process's live counters beside the model's 90 % band.
    """
    from prometheus_client import CollectorRegistry

    from ranwatt_agent.profiler.advice.events import events_of
    from ranwatt_agent.profiler.advice.exporter import Exporter
    from ranwatt_agent.profiler.advice.service import MAX_CALLS, SERVICE, Advisor
    from ranwatt_agent.profiler.counters.sampler import Sampling, watch
    from ranwatt_common.addresses import check_metrics_exposure
    from ranwatt_common.http import HttpServer
    from ranwatt_common.transport import make_server, start_server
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
                raise InputError("--pid needs a model that states its sampling interval, and this does not")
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
