"""The commands that emulate E2's other end: ``ranwatt-sim e2-node`` and ``ranwatt-sim ric``."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from ranwatt_common.cli import stop_on_signals
from ranwatt_common.errors import InputError
from ranwatt_sim.commands import options
from ranwatt_sim.ric.faults import RIC_FAULTS, Fault

log = logging.getLogger(__name__)
app = typer.Typer()

_RIC_TITLE: Final = "# Written by ranwatt-sim ric, for ranwatt-xapp serve --ric.\n"
_NODE_TITLE: Final = "# Written by ranwatt-sim e2-node, for ranwatt-xapp serve --e2-settings.\n"

_Cells = Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many gNBs, each with one cell.")]
_PeriodMs = Annotated[
    int, typer.Option(min=20, max=60_000, metavar="MS", help="The time between two reports.")
]
_Periods = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Stop after this many periods.  [default: until Ctrl-C]"),
]
_Faults = Annotated[
    list[Fault] | None,
    typer.Option(metavar="NAME", help=f"Inject this fault. Repeatable. One of: {', '.join(Fault)}."),
]


@app.command("e2-node")
def e2_node(
    e2: Annotated[
        str, typer.Option("--e2", metavar="HOST:PORT", help="The E2 termination to connect to, over SCTP.")
    ] = "127.0.0.1:36421",
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the settings for `ranwatt-xapp serve --e2-settings` here."),
    ] = None,
    cells: _Cells = 1,
    period_ms: _PeriodMs = 1000,
    periods: _Periods = None,
    ccc: Annotated[
        bool, typer.Option("--ccc", help="Also offer E2SM-CCC, which crashes FlexRIC's RIC.")
    ] = False,
    fault: _Faults = None,
    seed: options.Seed = 0,
) -> None:
    """Emulate gNBs that connect to any RIC over SCTP.

    Each gNB reports a simulated cell's traffic by E2SM-KPM, and obeys caps on its PRBs by E2SM-RC. It has a
    host agent on loopback that reports the cell's modelled power.
    """
    if unusable := RIC_FAULTS.intersection(fault or ()):
        raise InputError(f"--fault {min(unusable)} is a fault of the RIC, and needs `ranwatt-sim ric`")
    _check_overwrite(out, _NODE_TITLE)
    stop = stop_on_signals()
    from ranwatt_xapp.e2.termination import sctp

    sctp.check_support(e2)
    from ranwatt_sim.ric.e2_agent import E2Agent
    from ranwatt_sim.ric.gnb import E2Gnb
    from ranwatt_sim.ric.prb_day import prb_day

    faults = {*(fault or ()), *([] if ccc else [Fault.NO_CCC])}
    with contextlib.ExitStack() as stack:
        nodes, agents = {}, []
        for index in range(cells):
            gnb = E2Gnb(prb_day(seed + index, period_ms=period_ms), index, faults)
            stack.callback(gnb.close)
            nodes[gnb.name] = gnb.xapp_settings()
            agents.append(stack.enter_context(contextlib.closing(E2Agent(gnb, e2))))
        if out:
            _write_settings(out, _NODE_TITLE, {"period_ms": period_ms, "nodes": nodes})
        _run_periods([agent.tick for agent in agents], period_ms, periods, stop)


@app.command()
def ric(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write the settings for `ranwatt-xapp serve --ric`.")
    ] = Path("imitation-ric.toml"),
    cells: _Cells = 1,
    period_ms: _PeriodMs = 1000,
    periods: _Periods = None,
    fault: _Faults = None,
    http: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the REST services listen. 0 is a free port.")
    ] = "127.0.0.1:0",
    e2term: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the RIC's RMR port listens.")
    ] = "127.0.0.1:0",
    seed: options.Seed = 0,
) -> None:
    """Emulate the O-RAN SC RIC in front of simulated gNBs.

    The emulator serves the RIC's REST and RMR interfaces on loopback, with real E2AP messages and no SCTP.
    While it runs, POST or DELETE /imitation/faults/NAME switches a fault on or off.
    """
    _check_overwrite(out, _RIC_TITLE)
    stop = stop_on_signals()
    from ranwatt_sim.ric.gnb import E2Gnb
    from ranwatt_sim.ric.osc import EmulatedRic
    from ranwatt_sim.ric.prb_day import prb_day

    gnbs = [E2Gnb(prb_day(seed + index, period_ms=period_ms), index, fault or ()) for index in range(cells)]
    with contextlib.closing(EmulatedRic(gnbs, http, e2term)) as emulator:
        _write_settings(out, _RIC_TITLE, emulator.settings())
        log.info("emulating a RIC at http://%s; run: ranwatt-xapp serve --ric %s", emulator.http_address, out)
        _run_periods([emulator.tick], period_ms, periods, stop)


def _run_periods(
    ticks: list[Callable[[], None]], period_ms: int, periods: int | None, stop: threading.Event
) -> None:
    """Call ``ticks`` once in each period of real time, until ``periods`` have passed or ``stop`` is set."""
    done, due_s = 0, time.monotonic()
    while done != periods:
        due_s = max(due_s + period_ms / 1000, time.monotonic())
        if stop.wait(due_s - time.monotonic()):
            break
        for tick in ticks:
            tick()
        done += 1


def _check_overwrite(out: Path | None, title: str) -> None:
    if out and out.exists() and not out.read_bytes().startswith(title.encode()):
        raise InputError(f"{out} was not written by this command, so it is left alone: give another --out")


def _write_settings(out: Path, title: str, settings: dict[str, Any]) -> None:
    draft = out.with_name(f"{out.name}.draft")
    draft.write_text(title + _toml(settings), encoding="utf-8")
    draft.replace(out)


def _toml(table: dict[str, Any], path: str = "") -> str:
    """Return nested dicts as TOML. Keys must be plain words, and any text must be ASCII."""
    lines = [f"{key} = {_inline(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    heading = f"\n[{path.removesuffix('.')}]\n" if path and lines else ""
    tables = [_toml(value, f"{path}{key}.") for key, value in table.items() if isinstance(value, dict)]
    return "".join([heading, *lines, *tables])


def _inline(value: Any) -> str:
    """Return a value as TOML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_inline(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(_inline, value))}]" if isinstance(value, list | tuple) else json.dumps(value)
