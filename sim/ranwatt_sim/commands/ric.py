"""The ``ranwatt-sim ric`` command."""

import contextlib
import json
import logging
import time
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from ranwatt_common.cli import stop_on_signals
from ranwatt_common.errors import InputError
from ranwatt_sim.commands import options
from ranwatt_sim.ric.faults import Fault

log = logging.getLogger(__name__)
app = typer.Typer()

_TITLE: Final = "# Written by ranwatt-sim ric, for ranwatt-xapp serve --ric.\n"


@app.command()
def ric(
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write the settings for `ranwatt-xapp serve --ric`.")
    ] = Path("imitation-ric.toml"),
    cells: Annotated[
        int, typer.Option(min=1, max=32, metavar="N", help="How many gNBs, each with one cell.")
    ] = 1,
    period_ms: Annotated[
        int, typer.Option(min=20, max=60_000, metavar="MS", help="The time between two reports.")
    ] = 1000,
    periods: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Stop after this many periods.  [default: until Ctrl-C]"),
    ] = None,
    fault: Annotated[
        list[Fault] | None,
        typer.Option(metavar="NAME", help=f"Inject this fault. Repeatable. One of: {', '.join(Fault)}."),
    ] = None,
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
    if out.exists() and not out.read_bytes().startswith(_TITLE.encode()):
        raise InputError(f"{out} was not written by this command, so it is left alone: give another --out")
    stop = stop_on_signals()
    from ranwatt_sim.ric.gnb import E2Gnb
    from ranwatt_sim.ric.osc import EmulatedRic
    from ranwatt_sim.ric.prb_day import prb_day

    gnbs = [E2Gnb(prb_day(seed + index, period_ms=period_ms), index, fault or ()) for index in range(cells)]
    with contextlib.closing(EmulatedRic(gnbs, http, e2term)) as emulator:
        draft = out.with_name(f"{out.name}.draft")
        draft.write_text(_TITLE + _toml(emulator.settings()), encoding="utf-8")
        draft.replace(out)
        log.info("emulating a RIC at http://%s; run: ranwatt-xapp serve --ric %s", emulator.http_address, out)
        done, due_s = 0, time.monotonic()
        while done != periods:
            due_s = max(due_s + period_ms / 1000, time.monotonic())
            if stop.wait(due_s - time.monotonic()):
                break
            emulator.tick()
            done += 1


def _toml(table: dict[str, Any], path: str = "") -> str:
    """Return nested dicts as TOML. Keys must be plain words, and values numbers or ASCII text."""
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    heading = f"\n[{path.removesuffix('.')}]\n" if path and lines else ""
    tables = [_toml(value, f"{path}{key}.") for key, value in table.items() if isinstance(value, dict)]
    return "".join([heading, *lines, *tables])
