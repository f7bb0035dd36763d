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
from ranwatt_common.errors import InputError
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
        Path | None,
        typer.Option(metavar="FILE", help="A TOML file with goals and settings for each cell or site."),
    ] = None,
    ric: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also run on an O-RAN SC RIC, with the settings in this TOML file or xApp descriptor.",
        ),
    ] = None,
    e2: options.E2Address = None,
    flexric: options.FlexRicAddress = None,
    flexric_e2ap: options.FlexRicE2ap = None,
    e2_settings: Annotated[
        Path | None,
        typer.Option(
            "--e2-settings",
            metavar="FILE",
            help="For --e2 or --flexric: a TOML file that names the E2 nodes to control.",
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
            help="The learner: structured (ranwatt's own), published (BP-vRAN and SBP-vRAN as in their "
            "paper), or an installed plug-in.  [default: structured]",
        ),
    ] = None,
    explore_sigmas: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Exploration: the standard deviations added to each action's predicted value (√β in UCB).  "
            "[default: 1; for --model published, 2.5]",
        ),
    ] = None,
    safety_sigmas: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Keep predicted power this many standard deviations under a cap.  [default: 2.5]",
        ),
    ] = None,
    growing_beta: Annotated[
        bool | None,
        typer.Option("--growing-beta/--constant-beta", help="Let --explore-sigmas grow with time."),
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
        int | None, typer.Option(metavar="N", help="The seed of all random choices.  [default: 0]")
    ] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="First learn from a file that `export` wrote, of this or a similar cell."
        ),
    ] = None,
    uncontrolled_share: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="Run cells at their baseline for this share of the time, such as 0.1, in random blocks of "
            "periods, so that `report` can measure the saving. This is never done under a cap.",
        ),
    ] = None,
    block_periods: Annotated[
        int | None,
        typer.Option(
            metavar="N", help=f"The periods in each such block.  [default: {defaults.BLOCK_PERIODS}]"
        ),
    ] = None,
    sleep_hours: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SPAN",
            help="In these hours, such as 22:00-06:00 or 'Sat-Sun 00:00-24:00', a cell sleeps once it has no "
            "UE, if its node declares a way to sleep. Repeatable.",
        ),
    ] = None,
    sleep_after_s: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="The seconds without a UE before a cell sleeps in its --sleep-hours.  "
            f"[default: {defaults.SLEEP_AFTER_S:g}]",
        ),
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The time zone of --sleep-hours, such as Europe/Dublin.  [default: the host's]",
        ),
    ] = None,
    database: options.DatabaseUrl = None,
    retention_days: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="Delete reports after this many days.  [default: keep all]"),
    ] = None,
    max_cells: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            max=10_000,
            help="Refuse more cells than this. Give 150 if most have a power cap.",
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
    from ranwatt_xapp.e2.config import E2Config, load_e2
    from ranwatt_xapp.e2.osc.config import load_ric
    from ranwatt_xapp.e2.termination.process import E2Peers, ensure_running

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
        "sleep_hours": sleep_hours or None,
        "sleep_after_s": sleep_after_s,
        "time_zone": time_zone,
    }
    tables = load_cells(config, flags)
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
        defaults=tables.defaults,
        cells=tables.cells,
        sites=tables.sites,
    )
    e2_config: E2Config | None = load_ric(ric) if ric else None
    if e2 or flexric or e2_settings:
        if ric:
            raise InputError("--ric cannot be combined with --e2, --flexric or --e2-settings")
        e2_config = load_e2(e2_settings)
        ensure_running(state, E2Peers(e2, flexric, flexric_e2ap, insecure))
    with XApp(settings) as xapp, E2Client(xapp, e2_config) if e2_config else contextlib.nullcontext():
        _tune_process()
        log.info("goal: %s; store: %s", describe_goal(tables.defaults.goal), xapp.fleet.store.database.name)
        log.info("listening on %s, with metrics at http://%s/metrics", xapp.address, xapp.metrics_address)
        stop.wait()
        log.info("stopping")
    _exit(1 if xapp.fleet.store.writer.unwritten else 0)  # The store has logged any lost reports.


def _tune_process() -> None:
    """Raise the limit on open files, and tune Python's garbage collector and threads, for many cells."""
    # Each node is a connection, and the usual soft limit is 1,024 files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Each full garbage collection would otherwise walk all of torch's objects, and stall every cell.
    gc.freeze()
    # Resuming a cell makes thousands of short-lived objects, which need no garbage collection.
    gc.set_threshold(20_000)
    # The event loop releases the interpreter lock at each system call. While the store or a scrape is busy,
    # the loop would by default wait 5 ms each time to get the lock back.
    sys.setswitchinterval(0.0005)


def _exit(status: int) -> NoReturn:
    """Exit with ``status`` within two seconds, even if a thread hangs, as on a frozen database."""
    deadline = threading.Timer(_EXIT_WAIT_S, os._exit, [status])
    deadline.daemon = True
    deadline.start()
    raise typer.Exit(status)
