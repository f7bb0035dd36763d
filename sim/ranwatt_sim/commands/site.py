"""The command that answers "what would my site save?": ``site``."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_common.errors import InputError
from ranwatt_sim.commands import options
from ranwatt_sim.commands.options import MAX_PERIODS

if TYPE_CHECKING:
    from ranwatt_sim.sites.equipment import Equipment

app = typer.Typer()


def _each(metavar: str, meaning: str, default: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=f"{meaning}  [default: {default}]")
    return option


@app.command()
def site(
    load_csv: Annotated[
        Path,
        typer.Argument(metavar="LOAD.csv", help="The whole site's traffic: a time and a rate in each row."),
    ],
    speed_share: options.SpeedShare = None,
    carriers: Annotated[
        int | None, typer.Option(min=1, max=32, metavar="N", help="The number of carriers.  [default: 3]")
    ] = None,
    dl_mbps: Annotated[list[float] | None, _each("MBPS", "A carrier's downlink capacity.", "100")] = None,
    ul_mbps: Annotated[
        list[float] | None, _each("MBPS", "A carrier's uplink capacity.", "35 % of its downlink's")
    ] = None,
    idle_w: Annotated[
        list[float] | None, _each("W", "A carrier's power awake, with no traffic.", "63")
    ] = None,
    full_w: Annotated[list[float] | None, _each("W", "A carrier's power at full load.", "176")] = None,
    asleep_w: Annotated[list[float] | None, _each("W", "A carrier's power asleep.", "5")] = None,
    wake_s: Annotated[list[float] | None, _each("S", "The time that a carrier takes to wake.", "10")] = None,
    host_w: Annotated[
        float, typer.Option(metavar="W", help="The site's power besides the carriers'.")
    ] = 65.0,
    dl_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="The downlink's column. Several are summed.  [default: by its name]"
        ),
    ] = None,
    ul_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The uplink's column. Several are summed.")
    ] = None,
    unit: Annotated[
        str | None,
        typer.Option(metavar="RATE", help="The rates' unit, if the file names none.  [default: bit/s]"),
    ] = None,
    scale: Annotated[float, typer.Option(metavar="X", help="Multiply the traffic by this factor.")] = 1.0,
    period_s: Annotated[
        int, typer.Option(min=1, max=3600, metavar="S", help="The time between two decisions.")
    ] = 120,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="HTML", help="Where the report goes.  [default: ranwatt-site.html; none with --json]"
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """See what your site would save if its carriers slept.

    The load in a CSV file is replayed on a simulated site under ranwatt's own policy. The first carrier stays
    awake, and takes the users of the others while they sleep. Give an option about a carrier once for all
    carriers, or once for each in turn.
    """
    from ranwatt_sim.datasets.load import MS_PER_HOUR
    from ranwatt_sim.datasets.load_csv import read_load
    from ranwatt_xapp.config import make_goal

    goal = make_goal({"speed_share": speed_share})
    if not 1e-6 <= scale <= 1e6:
        raise InputError(f"--scale must lie from 0.000001 to 1,000,000, and is {scale:g}")
    report = options.report_path(report, "ranwatt-site.html", as_json, [load_csv])
    given = {"dl_mbps": dl_mbps, "ul_mbps": ul_mbps, "idle_w": idle_w, "full_w": full_w}
    equipment = _equipment(carriers, host_w, given | {"asleep_w": asleep_w, "wake_s": wake_s})
    recorded = read_load(load_csv, dl_column or (), ul_column or (), unit).scaled(scale)
    if (periods := recorded.duration_ms // (1000 * period_s)) > MAX_PERIODS:
        raise InputError(
            f"{load_csv} fills {periods:,} periods, and the limit is {MAX_PERIODS:,}; "
            "shorten the file or raise --period-s"
        )
    load = recorded.resampled(1000 * period_s)
    if (mean_bps := load.bps[:, 0].mean()) > equipment.dl_capacity_bps:
        raise InputError(
            f"{load_csv} has a mean load of {mean_bps / 1e6:,.0f} Mbit/s, and the carriers can carry "
            f"{equipment.dl_capacity_bps / 1e6:,g}; check --dl-mbps and the rates' unit"
        )

    from rich.console import Console
    from rich.progress import track

    from ranwatt_sim.report.site import SiteResult
    from ranwatt_sim.sites.episode import SiteEpisode, play_site
    from ranwatt_xapp.policy import make_site_policy

    scenario = equipment.under(load)
    played = play_site(scenario, make_site_policy(scenario.setups, goal))
    console = Console(stderr=True)
    shown = track(
        played, "Replaying", len(load), console=console, transient=True, disable=not console.is_terminal
    )
    source = f"the load in {load_csv.name}"
    if recorded.gaps_ms:
        source += f" (without its gaps of {recorded.gaps_ms / MS_PER_HOUR:.3g} h)"
    result = SiteResult(
        equipment, SiteEpisode(scenario, [truth for truth, *_ in shown]), goal.speed_share, source
    )
    summary = result.summary() | {"gaps_hours": round(recorded.gaps_ms / MS_PER_HOUR, 4)}
    print(json.dumps(summary) if as_json else result.text())
    if report:
        report.write_text(result.html(), encoding="utf-8")
        typer.echo(f"\nReport with plots: {report.resolve()}", err=as_json)


def _equipment(carriers: int | None, host_w: float, given: dict[str, list[float] | None]) -> "Equipment":
    """Return the site that the options describe. ``given`` has a value for all carriers, or for each."""
    from ranwatt_sim.sites.equipment import UPLINK_CAPACITY, CarrierSpec, Equipment

    values = {name: each for name, each in given.items() if each}
    if "dl_mbps" in values:
        values.setdefault("ul_mbps", [UPLINK_CAPACITY * mbps for mbps in values["dl_mbps"]])
    count = carriers or max((len(each) for each in values.values() if len(each) > 1), default=3)
    try:
        for name, each in values.items():
            if len(each) not in (1, count):
                raise InputError(f"{name} is given {len(each)} times, for {count} carriers")
        specs = (
            CarrierSpec(**{name: each[index % len(each)] for name, each in values.items()})
            for index in range(count)
        )
        return Equipment(tuple(specs), host_w)
    except InputError as error:
        name, _, problem = str(error).partition(" ")
        raise InputError(f"--{name.replace('_', '-')} {problem}") from None
