"""The command that runs the xApp."""

import contextlib
import gc
import logging
import os
import resource
import sys
import threading
from pathlib import Path
from typing import Annotated, Final, NoReturn

import typer

from ranwatt_common.cli import ExposeMetricsOption, InsecureOption, TlsOption, stop_on_signals
from ranwatt_xapp import defaults
from ranwatt_xapp.commands import options

log = logging.getLogger(__name__)
app = typer.Typer()

_EXIT_WAIT_S: Final = 2.0


@app.command()
def serve(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where nodes and operators connect, over gRPC.")
    ] = defaults.LISTEN,
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where /metrics, /healthz and /readyz are served.")
    ] = defaults.METRICS,
    state: options.State = defaults.STATE,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TOML file with goals and settings for each cell.")
    ] = None,
    ric: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also run on an O-RAN SC RIC, with the settings in this TOML file or xApp descriptor.",
        ),
    ] = None,
    policy: options.Policy = None,
    serve_share: options.ServeShare = None,
    delta: options.Delta = None,
    cost_curve: options.CostCurve = None,
    power_cap_w: options.PowerCap = None,
    speed_share: options.SpeedShare = None,
    limits: options.Limits = None,
    unset: options.Unset = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="structured (ranwatt's own), published (the paper's), or an installed plug-in.  "
            "[default: structured]",
        ),
    ] = None,
    explore_sigmas: Annotated[
        float | None,
        typer.Option(metavar="X", help="Sigmas of optimism in the choice (√β).  [default: 1; published 2.5]"),
    ] = None,
    safety_sigmas: Annotated[
        float | None,
        typer.Option(metavar="X", help="Standard deviations of margin under a cap (β).  [default: 2.5]"),
    ] = None,
    growing_beta: Annotated[
        bool | None, typer.Option("--growing-beta/--constant-beta", help="Let the optimism grow with time.")
    ] = None,
    newcomer_probes: Annotated[
        bool | None,
        typer.Option(
            "--newcomer-probes/--no-newcomer-probes",
            help="Return to nominal TX power for a few seconds every two minutes, so that distant UEs can "
            "attach. A cabled testbed can turn this off.  [default: on]",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seeds the policies' and blocks' draws.  [default: 0]")
    ] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="First learn from `ranwatt-xapp export` of this or a similar cell."
        ),
    ] = None,
    uncontrolled_share: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Leave this share of random blocks uncontrolled, such as 0.1, to measure the saving. "
            "Never done under a cap.",
        ),
    ] = None,
    block_periods: Annotated[
        int | None,
        typer.Option(metavar="N", help=f"Periods in a block.  [default: {defaults.BLOCK_PERIODS}]"),
    ] = None,
    database: options.DatabaseUrl = None,
    retention_days: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Delete older reports.  [default: keep all]")
    ] = None,
    max_cells: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            max=10_000,
            help="Refuse cells past this many. One core holds the default at one report a second from each.",
        ),
    ] = defaults.MAX_CELLS,
    max_unwritten: Annotated[
        int,
        typer.Option(metavar="N", min=1, help="Reports to keep in memory while the store is full or down."),
    ] = defaults.MAX_UNWRITTEN,
    tls: TlsOption = None,
    insecure: InsecureOption = False,
    expose_metrics: ExposeMetricsOption = False,
) -> None:
    """Run the xApp: control the cells that attach, until stopped.

    Every report is stored, and a restart resumes from what was learned. No option is required.
    """
    stop = stop_on_signals()
    from ranwatt_xapp.app import XApp
    from ranwatt_xapp.config import XAppConfig, describe_goal, load_cells
    from ranwatt_xapp.e2.client import E2Client
    from ranwatt_xapp.e2.osc.config import load_ric

    goal = options.goal_flags(policy, serve_share, delta, cost_curve, power_cap_w, speed_share, limits, unset)
    flags = goal | {
        "model": model,
        "explore_sigmas": explore_sigmas,
        "safety_sigmas": safety_sigmas,
        "growing_beta": growing_beta,
        "newcomer_probes": newcomer_probes,
        "seed": seed,
        "start_from": start_from,
        "uncontrolled_share": uncontrolled_share,
        "block_periods": block_periods,
    }
    every_cell, named_cells = load_cells(config, flags)
    settings = XAppConfig(
        state=state,
        database=database,
        listen=listen,
        metrics=metrics,
        tls=tls,
        insecure=insecure,
        expose_metrics=expose_metrics,
        max_cells=max_cells,
        max_unwritten=max_unwritten,
        retention_days=retention_days,
        defaults=every_cell,
        cells=named_cells,
    )
    on_ric = ric and load_ric(ric)
    with XApp(settings) as xapp, E2Client(xapp, on_ric) if on_ric else contextlib.nullcontext():
        _tune_process()
        log.info("goal: %s; store: %s", describe_goal(every_cell.goal), xapp.fleet.store.database.name)
        log.info("listening on %s, with metrics at http://%s/metrics", xapp.address, xapp.metrics_address)
        stop.wait()
        log.info("stopping")
    _exit(1 if xapp.fleet.store.writer.unwritten else 0)  # The store has logged how many were lost.


def _tune_process() -> None:
    """Fit the process to a fleet."""
    # Each node is a connection, and the usual soft limit is 1,024 files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Each full collection would otherwise walk all of torch's objects, and stall every cell meanwhile.
    gc.freeze()
    # Resuming a cell makes thousands of short-lived objects, which need no garbage collection.
    gc.set_threshold(20_000)
    # The event loop lets go of the interpreter at each call to the system. While the store or a scrape
    # computes, it would wait 5 ms each time to have it back.
    sys.setswitchinterval(0.0005)


def _exit(status: int) -> NoReturn:
    """Exit even if a thread hangs, as on a frozen database. Python would wait for it for ever."""
    deadline = threading.Timer(_EXIT_WAIT_S, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    raise typer.Exit(status)
