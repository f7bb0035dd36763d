"""``ranwatt-sim pose``: emulated base stations for ``ranwatt-agent node`` to control."""

import contextlib
import logging
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_common.cli import stop_on_signals
from ranwatt_common.errors import InputError, RanwattError

if TYPE_CHECKING:
    from ranwatt_sim.emulators.real_time import RealTimeCell

log = logging.getLogger(__name__)
app = typer.Typer(
    help="Emulate a real base station, for `ranwatt-agent node` to control.", no_args_is_help=True
)

DlMbps = Annotated[float, typer.Option(min=0, max=1000, metavar="RATE", help="Downlink traffic, in Mbit/s.")]
UlMbps = Annotated[float, typer.Option(min=0, max=1000, metavar="RATE", help="Uplink traffic, in Mbit/s.")]
SnrDb = Annotated[
    float, typer.Option(min=-10, max=40, metavar="DB", help="The UEs' SNR at nominal TX power.")
]
IdleEveryS = Annotated[
    float | None, typer.Option(min=0.1, metavar="SECONDS", help="One UE goes idle and returns this often.")
]
Meter = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Also emulate a GPM-8213 wall meter at this loopback address."),
]


@app.command()
def srsenb(
    report: Annotated[
        Path,
        typer.Option(
            "--expert.report_json_filename", "--report", metavar="FILE", help="The JSON report to write."
        ),
    ] = Path("enb_report.json"),
    period_s: Annotated[
        float,
        typer.Option(
            "--expert.metrics_period_secs",
            "--period-s",
            min=0.01,
            max=60,
            metavar="SECONDS",
            help="The time between reports.",
        ),
    ] = 1.0,
    _enable: Annotated[str, typer.Option("--expert.report_json_enable", hidden=True)] = "true",
    sched_caps: Annotated[
        bool, typer.Option("--sched-caps", help="Accept MCS and airtime caps, as a modified srsenb does.")
    ] = False,
    dl_mbps: DlMbps = 6.0,
    ul_mbps: UlMbps = 2.0,
    snr_db: SnrDb = 26.0,
    idle_every_s: IdleEveryS = None,
    meter: Meter = None,
) -> None:
    """Emulate srsRAN 4G's srsenb.

    It writes srsenb's JSON report, and reads console commands from standard input. Typing t prints the
    settings in force, and q quits.
    """
    from ranwatt_sim.emulators.real_time import RealTimeCell
    from ranwatt_sim.emulators.srsenb import Crash, Srsenb

    live_cell = RealTimeCell(period_s, dl_mbps, ul_mbps, snr_db, idle_every_s=idle_every_s)
    _offer_meter(live_cell, meter)
    try:
        Srsenb(live_cell, report, sys.stdin.fileno(), sys.stdout, sched_caps=sched_caps).run(
            stop_on_signals()
        )
    except Crash as crash:
        raise RanwattError(f"srsenb would have crashed: {crash}") from None


@app.command()
def gnb(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The loopback address of the gNB's WebSocket.")
    ] = "127.0.0.1:8001",
    period_s: Annotated[
        float, typer.Option(min=0.01, max=60, metavar="SECONDS", help="The time between scheduler metrics.")
    ] = 1.0,
    power_period_s: Annotated[
        float | None,
        typer.Option(
            min=0.001,
            max=60,
            metavar="SECONDS",
            help="The time between power metrics.  [default: a tenth of --period-s]",
        ),
    ] = None,
    udp: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Act as release 25.04: send metrics by UDP to this address."),
    ] = None,
    neighbour: Annotated[bool, typer.Option("--neighbour", help="Add a second cell, without UEs.")] = False,
    wide: Annotated[
        bool, typer.Option("--100-mhz", help="Give the cell 100 MHz and four layers, and not 20 MHz and one.")
    ] = False,
    host_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keep the simulated server's clock files here, for a node's host.root."
        ),
    ] = None,
    dl_mbps: DlMbps = 6.0,
    ul_mbps: UlMbps = 2.0,
    snr_db: SnrDb = 26.0,
    idle_every_s: IdleEveryS = None,
    meter: Meter = None,
) -> None:
    """Emulate a srsRAN Project or OCUDU gNB.

    Its cell has PCI 1, and its one slice has PLMN 00101, SST 1 and SD 1. Its power and its slots' latencies
    are those of a simulated server. Typing q quits.
    """
    from ranwatt_sim.emulators.gnb import UdpGnb, WebSocketGnb
    from ranwatt_sim.emulators.real_time import RealTimeCell
    from ranwatt_sim.emulators.server import EmulatedServer
    from ranwatt_sim.world.air import NR_20MHZ, NR_100MHZ

    air, server = NR_100MHZ if wide else NR_20MHZ, EmulatedServer(host_dir)
    live_cell = RealTimeCell(
        period_s, dl_mbps, ul_mbps, snr_db, idle_every_s=idle_every_s, air=air, server=server
    )
    _offer_meter(live_cell, meter)
    stop = stop_on_signals()
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # A background job must survive reading stdin.
    threading.Thread(target=_stop_on_q, args=(stop,), daemon=True).start()
    if udp:
        UdpGnb(live_cell, _on_loopback(udp), neighbour=neighbour, power_period_s=power_period_s).run(stop)
        return
    emulator = WebSocketGnb(
        live_cell, _on_loopback(listen), neighbour=neighbour, power_period_s=power_period_s
    )
    log.info("emulating a gNB on %s", emulator.address)
    emulator.run(stop)


def _stop_on_q(stop: threading.Event) -> None:
    """Set ``stop`` at a line ``q`` on standard input, which ends a real gNB too."""
    with contextlib.suppress(OSError), open(0, "rb", buffering=0, closefd=False) as console:
        if any(line.strip() == b"q" for line in console):
            stop.set()


def _offer_meter(live_cell: "RealTimeCell", address: str | None) -> None:
    from ranwatt_sim.emulators.meter import WallMeter

    if address:
        log.info(
            "emulating a GPM-8213 on %s", WallMeter(lambda: live_cell.wall_w, _on_loopback(address)).address
        )


def _on_loopback(address: str) -> str:
    from ranwatt_common.addresses import is_loopback

    if not is_loopback(address):
        raise InputError(f"an emulator has no authentication, so it works only on loopback, not {address}")
    return address
