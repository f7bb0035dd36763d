"""The commands that run simulated cells: ``demo`` and ``run``."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ranwatt_common.cli import TlsOption, stop_on_signals
from ranwatt_sim.commands import options
from ranwatt_sim.commands.options import MAX_PERIODS
from ranwatt_xapp import defaults

if TYPE_CHECKING:
    from ranwatt_sim.closed_loop.driver import Driver
    from ranwatt_sim.sites.scenario import SiteScenario

log = logging.getLogger(__name__)
app = typer.Typer()

_COLUMNS = 6


@app.command()
def demo(
    periods: Annotated[
        int,
        typer.Option(min=1, max=MAX_PERIODS, metavar="N", help="The number of periods in the day."),
    ] = 1440,
    as_json: options.Json = False,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="HTML", help="Where the report goes.  [default: ranwatt-demo.html; none with --json]"
        ),
    ] = None,
    policy: Annotated[
        Literal["save", "bp", "sbp"] | None,
        typer.Option(
            help="save (the default): the least power that keeps users' speed. bp: trade traffic against "
            "power, by --delta. sbp: the most traffic under --power-cap-w."
        ),
    ] = None,
    delta: options.Delta = None,
    power_cap_w: options.PowerCap = None,
    speed_share: options.SpeedShare = None,
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="structured (ranwatt's own), published (the paper's), or an installed plug-in.",
        ),
    ] = "structured",
    via: Annotated[
        Literal["grpc", "ric"],
        typer.Option(help="With ric, run the day through an emulated O-RAN SC RIC, and again over gRPC."),
    ] = "grpc",
    seed: options.Seed = 0,
) -> None:
    """Watch an xApp save a simulated site's power.

    The xApp and a site whose carriers can sleep run for one day, faster than real time, joined by real gRPC.
    One cell's day follows: with all five radio knobs, with TX power alone as on an unmodified srsenb, and on
    a server whose clocks can be capped. The site and the server run only under the default goal.
    """
    from ranwatt_xapp.config import CellConfig, make_goal
    from ranwatt_xapp.policy import Settings

    goal = make_goal(
        {"policy": policy, "delta": delta, "power_cap_w": power_cap_w, "speed_share": speed_share}
    )
    report = options.report_path(report, "ranwatt-demo.html", as_json)

    from ranwatt_sim.closed_loop.demo import run_demo
    from ranwatt_sim.closed_loop.ric_demo import run_ric_demo

    for package in ("ranwatt_common", "ranwatt_xapp", "ranwatt_agent"):
        logging.getLogger(package).setLevel(logging.WARNING)
    control = CellConfig(goal, Settings(model, seed=seed))
    result = (run_ric_demo if via == "ric" else run_demo)(control, periods, seed, stop_on_signals())
    print(json.dumps(result.summary()) if as_json else result.text())
    if report:
        report.write_text(result.html(), encoding="utf-8")
        typer.echo(f"\nReport with plots: {report.resolve()}", err=as_json)


@app.command()
def run(
    xapp: Annotated[str, typer.Option(metavar="HOST:PORT", help="The xApp's address.")] = defaults.LISTEN,
    cells: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=2000,
            metavar="N",
            help="The number of cells. Their seeds count up from --seed.  [default: 1, or 3 with --site]",
        ),
    ] = None,
    site: Annotated[
        bool, typer.Option("--site", help="Run the cells as one site, whose carriers can sleep.")
    ] = False,
    periods: Annotated[
        int | None,
        typer.Option(min=1, max=MAX_PERIODS, metavar="N", help="Periods to run.  [default: until Ctrl-C]"),
    ] = None,
    real_time: Annotated[
        bool | None,
        typer.Option(
            "--real-time/--fast",
            help="One period a second, or as fast as the xApp answers.  [default: fast with --periods]",
        ),
    ] = None,
    scenario: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A name that `ranwatt-sim scenarios` lists.  [default: day]"),
    ] = None,
    trace: options.Trace = None,
    contexts: options.Contexts = None,
    context_cell: options.ContextCell = None,
    platform: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|JSON",
            help="The host's power model: i7-8559U (the default), i7-8650U, i7-6700, i7-9700, "
            "or a file from `ranwatt-sim fit`.",
        ),
    ] = None,
    knobs: Annotated[
        str | None,
        typer.Option(
            metavar="A,B",
            help="Choose knobs from tx_power_db, dl_mcs, dl_airtime, ul_mcs, ul_airtime and fan_percent.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Call the cells TEXT-SEED.  [default: the scenario's name]"),
    ] = None,
    guard: Annotated[
        bool, typer.Option(help="Restore the baseline when a UE is lost, as a real node does.")
    ] = True,
    delta: options.Delta = None,
    power_cap_w: options.PowerCap = None,
    speed_share: options.SpeedShare = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    tls: TlsOption = None,
) -> None:
    """Attach simulated cells to a running xApp.

    At the end, each cell is compared with the same cell uncontrolled, and with an oracle. --delta,
    --power-cap-w and --speed-share choose the goal for that comparison, and do not change the xApp's goal.
    """
    from ranwatt_sim.closed_loop.driver import Driver
    from ranwatt_sim.commands.sources import ScenarioSource
    from ranwatt_sim.report.text import figures_table
    from ranwatt_xapp.config import describe_goal, make_goal

    goal = make_goal({"delta": delta, "power_cap_w": power_cap_w, "speed_share": speed_share})
    source = ScenarioSource(scenario, trace, contexts, context_cell, platform, knobs)
    paced = periods is None if real_time is None else real_time
    if site:
        drawn_site = source.site(f"{name or 'site'}-{seed}", cells or 3, seed, periods, paced)
        _run_site(Driver(xapp, stop_on_signals(), periods, paced, guard, tls), drawn_site, as_json)
        return
    draw, cells = source.load(periods), cells or 1
    drawn = [replace(cell, name=name or cell.name) for cell in map(draw, range(seed, seed + cells))]
    cell_ids = [cell.setup.cell_id for cell in drawn]
    log.info("running %d cell(s) against %s %s", cells, xapp, _length(periods))
    scores = Driver(xapp, stop_on_signals(), periods, paced, guard, tls).score_all(drawn, goal)
    by_cell = list(zip(cell_ids, scores, strict=True))
    tables = (figures_table(dict(by_cell[at : at + _COLUMNS])) for at in range(0, cells, _COLUMNS))
    scored_by = f"Scored by the goal {describe_goal(goal)}. If the xApp's differs, give its options here too."
    print(json.dumps({"cells": dict(by_cell)}) if as_json else "\n\n".join([*map(str, tables), scored_by]))


def _length(periods: int | None) -> str:
    return f"for {periods} periods" if periods else "until Ctrl-C"


def _run_site(driver: "Driver", scenario: "SiteScenario", as_json: bool) -> None:
    from ranwatt_sim.closed_loop.site_driver import score_site
    from ranwatt_sim.report.site import site_table

    cell_ids = [setup.cell_id for setup in scenario.setups]
    log.info(
        "running a site of %d cell(s) against %s %s", len(cell_ids), driver.xapp, _length(driver.periods)
    )
    totals = score_site(driver, scenario)
    if as_json:
        print(json.dumps({"sites": {scenario.site_id: totals and totals.summary(cell_ids)}}))
    elif totals:
        figures = totals.summary(cell_ids)
        table = site_table(figures)
        asleep = [
            [f"Hours asleep, {cell}", f"{hours:.2f}"] for cell, hours in figures["asleep_hours"].items()
        ]
        print(totals.headline(), replace(table, rows=[*table.rows, *asleep[1:]]), sep="\n\n")
