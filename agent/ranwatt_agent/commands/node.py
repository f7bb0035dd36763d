"""The commands for a base station: ``launch``, ``node``, ``calibrate``, ``telemetry`` and ``inspect``."""

import contextlib
import json
import logging
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ranwatt_common.cli import ExposeMetricsOption, InsecureOption, TlsOption, stop_on_signals

if TYPE_CHECKING:
    from ranwatt_agent.node import Period

log = logging.getLogger(__name__)
app = typer.Typer()

ConfigOption = Annotated[
    Path,
    typer.Option("--config", metavar="FILE", help="The TOML file that describes the cells and their meter."),
]


@app.command()
def launch(config_path: ConfigOption = Path("node.toml")) -> None:
    """Start the configured srsenb or gNB, and leave it running.

    This changes no setting. UEs can then attach, and doctor, calibrate and node use the same stack.
    """
    from ranwatt_agent.node.equipment import launch_stacks
    from ranwatt_agent.node.site_config import load_cells
    from ranwatt_agent.node.stations.base_station import Stopped

    configs, stop = load_cells(config_path), stop_on_signals()
    with contextlib.suppress(Stopped):
        launch_stacks(configs, stop)


@app.command()
def node(
    config_path: ConfigOption = Path("node.toml"),
    xapp: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="The xApp's address. It overrides the config file's."),
    ] = None,
    observe: Annotated[
        bool, typer.Option("--observe", help="Print the xApp's choices without applying them.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print a line for each period.")] = False,
    periods: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after N periods.")] = None,
    metrics: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics at this address.")
    ] = "127.0.0.1:9465",
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Also serve the cell's power and load over gRPC.")
    ] = None,
    tls: TlsOption = None,
    insecure: InsecureOption = False,
    expose_metrics: ExposeMetricsOption = False,
) -> None:
    """Let the xApp control a running srsenb or gNB.

    The node reports each cell's metrics and the power each period, and applies the xApp's settings. When it
    ends, even if it is killed, the original settings are restored, sleeping cells wake, and the base station
    keeps running.
    """
    from ranwatt_agent.node.equipment import open_cells
    from ranwatt_agent.node.equipped_node import EquippedNode
    from ranwatt_agent.node.knobs import adjustable
    from ranwatt_agent.node.metrics import NodeMetrics, serve_metrics
    from ranwatt_agent.node.period_line import period_line
    from ranwatt_agent.node.site_config import load_cells
    from ranwatt_agent.node.stack_station import StackStation
    from ranwatt_agent.node.stations.base_station import Stopped
    from ranwatt_agent.node.telemetry.server import TelemetryServer
    from ranwatt_common import addresses, transport
    from ranwatt_common.errors import InputError
    from ranwatt_common.undo.journal import default_folder

    configs, stop = load_cells(config_path), stop_on_signals()
    xapp = xapp or configs[0].xapp
    # Refuse what can be refused before a base station is launched.
    if configs[0].station is None:
        raise InputError(f"{config_path} needs a [station] table")
    if listen and len(configs) > 1:
        raise InputError(f"--listen serves one cell, and {config_path} has {len(configs)}")
    transport.open_channel(xapp, tls).close()
    addresses.check_metrics_exposure(metrics, allowed=insecure or expose_metrics)
    if listen:
        addresses.check_exposure(listen, allowed=insecure or tls is not None)
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # A background job must survive reading stdin.

    with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
        cells = stack.enter_context(
            open_cells(
                configs, default_folder(), stop, control=not observe, insecure=insecure, reports_to_xapp=True
            )
        )
        stations = {
            each.config.cell_id: each.station for each in cells if isinstance(each.station, StackStation)
        }
        gauges = NodeMetrics(stations)
        stack.enter_context(serve_metrics(gauges, metrics))
        loop = EquippedNode(cells, xapp, tls_dir=tls, observe=observe)
        gauges.follow(loop)
        server = None
        if listen:
            server = TelemetryServer(loop.cell.setup, listen, tls, insecure=insecure)
            stack.callback(server.close)
            log.info("power, load and channel are served on %s", server.address)

        def on_period(period: "Period") -> None:
            gauges.note(period)
            if server:
                server.publish(period.report)
            if observe or verbose:
                # A knob that the stack acknowledges and ignores is still at its baseline.
                cell_id, cell = period.cell_id, loop.by_id[period.cell_id].cell
                guard, knobs = cell.guard, adjustable(cell.setup.actions)
                levels = stations[cell_id].knobs.levels | {k: guard.baseline[k] for k in guard.ineffective}
                metered = cell is loop.cell and configs[0].meter.kind != "site"
                line = period_line(period, knobs, None if observe else levels, metered=metered)
                print(f"{cell_id} {line}" if len(cells) > 1 else line, flush=True)

        def on_silence() -> None:
            if server:
                server.publish(None)

        loop.run(periods, stop, on_period, on_silence)


@app.command()
def calibrate(
    config_path: ConfigOption = Path("node.toml"),
    cell_id: Annotated[
        str | None,
        typer.Option("--cell", metavar="ID", help="The cell to calibrate, if the file has several."),
    ] = None,
    sleep: Annotated[
        bool,
        typer.Option(
            "--sleep", help="Measure the cell's sleep instead of its knobs. This disconnects its UEs."
        ),
    ] = False,
    blocks: Annotated[
        int, typer.Option(min=3, max=1000, metavar="N", help="How many times each setting is tried.")
    ] = 6,
    dwell: Annotated[
        int,
        typer.Option(min=1, max=1000, metavar="N", help="The periods measured each time a setting is tried."),
    ] = 3,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="F.csv", help="Save every period's report, for `ranwatt-xapp serve --start-from`."
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Seed the settings' random order.  [default: random]")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Accept a gNB's UDP metrics from other hosts.")
    ] = False,
) -> None:
    """Measure what each knob does to power and to download speed.

    It waits for a UE with traffic, so start a typical load. Each setting is tried for a few periods at a
    time, which can slow that traffic. The last line says what the default goal would save. No xApp is needed.
    """
    from ranwatt_agent.node.calibration.experiment import KnobCalibration
    from ranwatt_agent.node.calibration.sleep import SleepCalibration
    from ranwatt_agent.node.calibration.summary import describe
    from ranwatt_agent.node.equipment import await_stations, open_cells
    from ranwatt_agent.node.guarded_cell import GuardedCell
    from ranwatt_agent.node.site_config import load_cells
    from ranwatt_agent.node.stack_station import StackStation
    from ranwatt_agent.node.stations.base_station import Stopped
    from ranwatt_common.errors import InputError
    from ranwatt_common.messages import Report
    from ranwatt_common.tables.report_csv import write_reports
    from ranwatt_common.undo.journal import default_folder

    configs, stop = load_cells(config_path), stop_on_signals()
    names = [each.cell_id for each in configs]
    if cell_id not in names and (cell_id is not None or len(names) > 1):
        raise InputError(f"the cells of {config_path} are {', '.join(names)}: choose one with --cell")
    index = names.index(cell_id) if cell_id else 0
    config = configs[index]
    if config.meter.kind == "site":
        raise InputError(f"{config_path} has no meter: stop the site's other node, and copy its [meter] here")
    if sleep and (out or config.sleep is None):
        raise InputError("--sleep needs a cell with a [sleep] table, and takes no --out")
    if out and out.exists():
        raise InputError(f"{out} exists: remove it, or choose another name")
    if out:
        out.touch()  # Fail now, not after minutes of measuring.
        out.unlink()
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    reports: list[Report] = []
    try:
        with (
            contextlib.suppress(Stopped),
            open_cells(configs, default_folder(), stop, control=True, insecure=insecure) as opened,
        ):
            await_stations(opened)
            cells = [
                GuardedCell(
                    each.station,
                    each.meter,
                    amplifier=each.config.amplifier,
                    before_change=each.before_change,
                )
                for each in opened
            ]
            cell, station = cells[index], opened[index].station
            if sleep:
                assert isinstance(station, StackStation) and station.knobs.sleeper
                sleeps = SleepCalibration(cells, cell, station.knobs.sleeper, dwell)
                sleeps.run(blocks)
                print(sleeps.describe())
                return
            calibration = KnobCalibration(cell, dwell, seed, reports.append)
            trials = blocks * (1 + len(calibration.treatments))
            log.info("%d trials, at least %.0f s", trials, trials * (1 + dwell) * config.period_ms / 1000)
            calibration.run(blocks)
            print(describe(calibration))
    finally:
        if out and reports:
            out.touch(0o600)
            with out.open("w", newline="", encoding="utf-8") as file:
                write_reports(file, cell.setup, reports)


@app.command()
def telemetry(
    config_path: ConfigOption = Path("node.toml"),
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Serve gRPC at this address.")
    ] = "127.0.0.1:50052",
    accept_clocks: Annotated[
        bool,
        typer.Option(
            "--accept-clocks", help="Let the xApp set this host's clocks. Beyond loopback it needs --tls."
        ),
    ] = False,
    tls: TlsOption = None,
    insecure: InsecureOption = False,
) -> None:
    """Serve a cell's power, load and channel quality over gRPC.

    Use this when the xApp controls the cell through a RIC, which reports no power. Without a [station] table
    in the config file it serves power alone. It never sets the radio, and sets the host's clocks only with
    --accept-clocks.
    """
    from ranwatt_agent.node.config import load_config
    from ranwatt_agent.node.equipment import open_equipment
    from ranwatt_agent.node.guarded_cell import GuardedCell
    from ranwatt_agent.node.stations.base_station import Stopped
    from ranwatt_agent.node.telemetry.clock_lease import ClockLease
    from ranwatt_agent.node.telemetry.server import TelemetryServer, check_order_exposure
    from ranwatt_common.undo.journal import default_folder

    config, stop = load_config(config_path), stop_on_signals()
    if accept_clocks:
        check_order_exposure(listen, tls)  # Before the clocks are taken, and the gNB is waited for.
        config = config.with_clocks_alone()
    signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    with (
        contextlib.suppress(Stopped),
        open_equipment(config, default_folder(), stop, control=accept_clocks, insecure=insecure) as equipment,
    ):
        lease = None
        if equipment.before_change:
            equipment.await_station()
            equipment.before_change()
            lease = ClockLease(equipment.station.setup(), equipment.station.apply)
            log.info("the xApp may set %s", ", ".join(lease.levels_mhz) or "no clock")
        cell = GuardedCell(equipment.station, equipment.meter, amplifier=config.amplifier, observe=True)
        server = TelemetryServer(cell.setup, listen, tls, insecure=insecure, lease=lease)
        with contextlib.closing(server):
            log.info("power, load and channel are served on %s", server.address)
            while True:
                server.publish(cell.measure())
                if lease:
                    lease.expire()


@app.command()
def inspect(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="srsenb's JSON report, or a gNB's JSON metrics.")
    ],
    pci: Annotated[
        int | None,
        typer.Option(min=0, max=1007, metavar="PCI", help="The cell to read, if there are several."),
    ] = None,
    period_ms: Annotated[
        int,
        typer.Option(min=1, metavar="MS", help="The metrics' interval, if the timestamps cannot show it."),
    ] = 1000,
    gnb_config: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="F.yml",
            help="The gNB's YAML, which gives its carrier and slot deadline. Repeat it for several files. "
            "Without it, a gNB's airtime and slot times are left out.",
        ),
    ] = None,
) -> None:
    """Print the Reports in a saved srsenb or gNB metrics file.

    Each line is one period's Report message of e2.proto, as JSON.
    """
    from google.protobuf.json_format import MessageToDict

    from ranwatt_agent.node.slack.gnb import GnbLatencies
    from ranwatt_agent.node.stack_config.files import read_file
    from ranwatt_agent.node.stack_config.gnb_cells import read_cells
    from ranwatt_agent.node.stack_config.gnb_deadlines import gnb_deadlines
    from ranwatt_agent.node.stack_config.gnb_releases import fitting_releases
    from ranwatt_agent.node.stack_config.gnb_yaml import gnb_settings
    from ranwatt_agent.node.stations.saved import read_reports
    from ranwatt_common.radio.carrier import Carrier
    from ranwatt_common.wire import encode_report

    deadlines = carrier = None
    if gnb_config:
        settings = gnb_settings([*map(read_file, gnb_config)])
        deadlines = gnb_deadlines(settings)
        cells = read_cells(settings, fitting_releases(settings)[-1])
        cell = next((each for each in cells if each.pci == pci), cells[0])
        carrier = Carrier.nr(cell.prbs, cell.nr)
    latencies = GnbLatencies((lambda: deadlines) if deadlines else None)
    for report in read_reports(file, pci, period_ms / 1000, latencies, carrier):
        print(json.dumps(MessageToDict(encode_report(report))))
