"""The commands that need no xApp: ``compare``, ``scenarios`` and ``fit``."""

import json
import logging
from pathlib import Path
from typing import Annotated

import typer

from ranwatt_common.errors import InputError
from ranwatt_sim.commands import options

app = typer.Typer()

_QUICK_KINDS = ("slow", "swinging", "few-knobs")


@app.command()
def compare(
    quick: Annotated[
        bool,
        typer.Option("--quick", help="A short run: three scenarios, three seeds and 60 periods."),
    ] = False,
    seeds: Annotated[
        int | None, typer.Option(min=1, max=100, metavar="N", help="The number of seeds.  [default: 5]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="The first seed.")] = 0,
    periods: Annotated[
        int | None,
        typer.Option(
            min=10,
            max=10_000,
            metavar="N",
            help="Periods in each run.  [default: 300, and 1440 for save's day]",
        ),
    ] = None,
    scenario: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run this scenario in place of the suite. Repeatable."),
    ] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Leave out a contender, such as the slow `published`. Repeatable."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Add an installed plug-in policy as a contender. Repeatable."),
    ] = None,
    experiments: Annotated[bool, typer.Option(help="Also repeat the paper's experiments.")] = True,
    speed_share: options.SpeedShare = None,
    trace: options.Trace = None,
    contexts: options.Contexts = None,
    context_cell: options.ContextCell = None,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A folder in which to save and reuse `published`'s runs."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="HTML", help="Where the report goes.  [default: ranwatt-compare.html; none with --json]"
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Compare policies with each other, and with an oracle.

    The contenders are no-control, best-constant, load-following, exp3, published, structured, informed and
    oracle. In full it takes tens of minutes on one core, most of it in the published model.
    """
    from ranwatt_sim.commands.sources import ScenarioSource
    from ranwatt_sim.compare import presentation
    from ranwatt_sim.compare.baselines import Contender
    from ranwatt_sim.compare.study import StudyPlan, run_study
    from ranwatt_sim.suite import JUDGING_SEEDS, KINDS, PERIODS
    from ranwatt_xapp.config import make_goal
    from ranwatt_xapp.policy import Model

    save = make_goal({"speed_share": speed_share})
    report = options.report_path(report, "ranwatt-compare.html", as_json, (trace, contexts))
    ours = [who for who in Contender if who not in (without or ())]
    contenders = list(dict.fromkeys([*ours, *(model or ())]))
    if not contenders or set(without or ()) - set(Contender):
        raise InputError(f"--without takes some, but not all, of {', '.join(Contender)}")
    if taken := set(model or ()) & (set(Contender) - set(Model)):
        raise InputError(
            f"--model {min(taken)}: a built-in contender has that name, so a plug-in needs another"
        )
    periods = periods or (60 if quick else None)
    cells = {
        name: ScenarioSource(name).load(periods or PERIODS)
        for name in scenario or (_QUICK_KINDS if quick else KINDS)
    }
    if trace:
        cells["real rows"] = ScenarioSource(trace=trace).load(periods)
    recorded = ScenarioSource(
        None if contexts else "inelastic-day", contexts=contexts, context_cell=context_cell
    ).load(periods or PERIODS)
    plan = StudyPlan(
        range(seed, seed + (seeds or (3 if quick else len(JUDGING_SEEDS)))),
        contenders,
        cells,
        ScenarioSource().load(periods),
        ScenarioSource("steady").load(periods) if experiments else None,
        recorded if experiments else None,
        cache,
        1 if quick else None,
        save,
    )
    logging.getLogger("ranwatt_xapp").setLevel(logging.ERROR)
    results = run_study(plan)
    if as_json:
        print(json.dumps(presentation.to_json(results)))
    else:
        print(*presentation.tables(results), sep="\n\n")
    if report:
        report.write_text(presentation.to_html(results), encoding="utf-8")
        typer.echo(f"\nReport with plots: {report.resolve()}", err=as_json)


@app.command("scenarios")
def list_scenarios() -> None:
    """List the simulated scenarios that `run` and `compare` accept."""
    from ranwatt_sim.scenarios import descriptions

    for name, description in descriptions().items():
        print(f"{name:18}{description}")


@app.command()
def fit(
    table: Annotated[
        Path, typer.Argument(metavar="CSV", help="Your measurements, in the layout of Ayala-Romero et al.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="JSON", help="Also save the fit, for `ranwatt-sim run --platform`.")
    ] = None,
    seed: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Seeds the choice of rows that are left out to test the fit."),
    ] = 0,
) -> None:
    """Fit the simulator's power to your own measurements.

    Prints the fit as JSON, with its errors on a fifth of the rows that it never saw. The idle, uplink and
    wall terms are fitted. The downlink and the amplifier stay modelled.
    """
    from ranwatt_sim.datasets.fit import fit_platform
    from ranwatt_sim.datasets.fit_file import to_json
    from ranwatt_sim.datasets.rows import read_rows

    if out and out.exists() and out.samefile(table):
        raise InputError("--out would overwrite the measurements")
    text = to_json(fit_platform(read_rows(table), seed))
    print(text)
    if out:
        out.write_text(text + "\n")
