"""The commands that talk to a running xApp."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from ranwatt_common.cli import TlsOption
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_xapp import defaults
from ranwatt_xapp.commands import options

if TYPE_CHECKING:
    from ranwatt_proto.operator_pb2 import OrderReply
    from ranwatt_proto.operator_pb2_grpc import OperatorStub

log = logging.getLogger(__name__)
app = typer.Typer()

_TIMEOUT_S: Final = 60.0
_REFUSALS_OF_ONE_CELL: Final = ("NOT_FOUND", "FAILED_PRECONDITION", "INVALID_ARGUMENT")
_UNITS_S: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
Address = Annotated[
    str,
    typer.Option("--xapp", metavar="HOST:PORT", help="The address of the running xApp, or of any replica."),
]
CellIds = Annotated[
    list[str] | None,
    typer.Argument(metavar="CELL", help="The ids of cells, or of sites.", show_default=False),
]
AllCells = Annotated[bool, typer.Option("--all", help="Apply to every cell that `status` lists.")]


@contextlib.contextmanager
def _operator(address: str, tls: Path | None) -> Iterator["OperatorStub"]:
    import grpc

    from ranwatt_common.transport import open_channel
    from ranwatt_proto.operator_pb2_grpc import OperatorStub

    with open_channel(address, tls) as channel:
        try:
            yield OperatorStub(channel)
        except grpc.RpcError as error:
            problem = error.details() or error.code().name
            if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED or "failed to connect" in problem:
                problem = f"no xApp answers at {address}: is it running, and does --tls match? ({problem})"
            raise RanwattError(problem) from None


def _for_each_cell(
    cells: list[str] | None,
    every: bool,
    operator: "OperatorStub",
    give: Callable[[str], "OrderReply"],
    outcome: Callable[["OrderReply"], str],
    *,
    sleepers: bool = False,
) -> None:
    """Call ``give`` for each cell and print its outcome. One cell's refusal does not stop the others.

    :param sleepers: whether the order is for single cells that can sleep, and not for whole sites.
    """
    import grpc

    from ranwatt_proto.operator_pb2 import StatusRequest

    if every == bool(cells):
        raise InputError("give either the ids of cells, or --all")
    refusals, stored = [], True
    if not cells:
        listing = operator.GetStatus(StatusRequest(), timeout=_TIMEOUT_S)
        cells = [cell.cell_id for cell in listing.cells if not sleepers or cell.HasField("sleep")]
        if listing.store_error:
            log.warning("%s, so cells on other replicas may be left out", listing.store_error)
        if not cells:
            raise RanwattError(f"no cell{' that can sleep' * sleepers} has attached yet")
    for cell in dict.fromkeys(cells):
        try:
            reply = give(cell)
        except grpc.RpcError as error:
            if error.code().name not in _REFUSALS_OF_ONE_CELL:
                raise
            named = error.code() is not grpc.StatusCode.INVALID_ARGUMENT
            refusals.append(str(error.details()) if named else f"{cell}: {error.details()}")
        else:
            stored &= reply.stored
            others = reply.cell_ids and list(reply.cell_ids) != [cell]
            whom = f" (site {reply.site_id}: {', '.join(reply.cell_ids)})" if others else ""
            print(f"{cell}{whom}: {outcome(reply)}")
            for warning in reply.warnings:
                log.warning("%s", warning)
    if not stored:
        log.warning("the store cannot be written; until it can, only this replica knows of the change")
    if refusals:
        raise RanwattError("\n".join(refusals))


@app.command()
def status(
    cells: Annotated[
        list[str] | None,
        typer.Argument(metavar="CELL", help="Only these cells or sites.", show_default=False),
    ] = None,
    xapp: Address = defaults.LISTEN,
    tls: TlsOption = None,
    as_json: options.Json = False,
) -> None:
    """Show how each site and each cell is doing.

    The table gives each cell's settings, power, saving and traffic, and why those settings were chosen.
    """
    from google.protobuf.json_format import MessageToJson

    from ranwatt_proto.operator_pb2 import StatusRequest
    from ranwatt_xapp.commands.status_text import render_status

    with _operator(xapp, tls) as operator:
        reply = operator.GetStatus(StatusRequest(cell_ids=cells), timeout=_TIMEOUT_S)
    if reply.store_error:
        log.warning("%s", reply.store_error)
    if as_json:
        print(
            MessageToJson(reply, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
        )
    else:
        print(render_status(reply))


@app.command()
def goal(
    cells: CellIds = None,
    every: AllCells = False,
    policy: options.Policy = None,
    serve_share: options.ServeShare = None,
    delta: options.Delta = None,
    cost_curve: options.CostCurve = None,
    power_cap_w: options.PowerCap = None,
    speed_share: options.SpeedShare = None,
    limits: options.Limits = None,
    unset: options.Unset = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Go back to the goal in the xApp's configuration.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Set a cap even below the cell's lowest known power.")
    ] = False,
    xapp: Address = defaults.LISTEN,
    tls: TlsOption = None,
) -> None:
    """Change the goal of some cells or sites. They keep what they have learned.

    Only the settings that you name change: a cap or any other limit stays until you --unset it. A parameter
    implies its policy, so --power-cap-w 12 is enough for sbp. The changes are stored, and override the xApp's
    own options and --config until --reset. A site's cells share one goal, and the command prints all of it.
    """
    from ranwatt_proto.operator_pb2 import SetGoalRequest
    from ranwatt_xapp.config import describe_goal, make_goal
    from ranwatt_xapp.rpc.goal_wire import decode_goal, encode_goal

    spec = options.goal_flags(policy, serve_share, delta, cost_curve, power_cap_w, speed_share, limits, unset)
    if reset == any(value is not None for value in spec.values()):
        raise InputError("give either a goal, such as --policy save or --power-cap-w 12, or --reset")
    unset = spec.pop("unset")
    changes = None if reset else encode_goal(spec)
    with _operator(xapp, tls) as operator:

        def give(cell: str) -> "OrderReply":
            request = SetGoalRequest(cell_id=cell, goal=changes, unset=unset, force=force)
            return operator.SetGoal(request, timeout=_TIMEOUT_S)

        def outcome(reply: "OrderReply") -> str:
            return (
                "back to its configured goal" if reset else describe_goal(make_goal(decode_goal(reply.goal)))
            )

        _for_each_cell(cells, every, operator, give, outcome)


@app.command()
def pause(
    cells: CellIds = None, every: AllCells = False, xapp: Address = defaults.LISTEN, tls: TlsOption = None
) -> None:
    """Run some cells or sites at their baseline until `resume`.

    A cell with a power cap runs a setting that is within the cap instead. Learning continues. A pause
    holds for a cell's whole site, and wakes any cell that is asleep.
    """
    with _operator(xapp, tls) as operator:
        _for_each_cell(cells, every, operator, _asking(operator.Pause), lambda _: "paused")


@app.command()
def resume(
    cells: CellIds = None, every: AllCells = False, xapp: Address = defaults.LISTEN, tls: TlsOption = None
) -> None:
    """End any pause, `sleep` or `wake` of some cells or sites."""
    with _operator(xapp, tls) as operator:
        _for_each_cell(cells, every, operator, _asking(operator.Resume), lambda _: "resumed")


@app.command()
def sleep(
    cells: CellIds = None,
    every: AllCells = False,
    duration: Annotated[
        str | None,
        typer.Option(
            "--for", metavar="TIME", help="How long, such as 90s, 30m, 8h or 2d.  [default: no end]"
        ),
    ] = None,
    xapp: Address = defaults.LISTEN,
    tls: TlsOption = None,
) -> None:
    """Send some cells to sleep until `wake` or `resume`.

    A cell sleeps even if it has UEs, but its node must declare a way to sleep. The cell still wakes if the
    xApp, its node or its cover goes.
    """
    _give_order(cells, every, _seconds(duration), xapp, tls, awake=False)


@app.command()
def wake(
    cells: CellIds = None,
    every: AllCells = False,
    duration: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="TIME",
            help="How long, such as 90s, 30m, 8h or 2d.  [default: 1h, or the rest of the hours of sleep]",
        ),
    ] = None,
    xapp: Address = defaults.LISTEN,
    tls: TlsOption = None,
) -> None:
    """Wake some cells, and keep them awake for a while.

    After that, the load and the hours of sleep decide again. `resume` ends the order sooner.
    """
    _give_order(cells, every, _seconds(duration), xapp, tls, awake=True)


def _give_order(
    cells: list[str] | None, every: bool, for_s: float | None, xapp: str, tls: Path | None, *, awake: bool
) -> None:
    from ranwatt_proto.operator_pb2 import SleepRequest
    from ranwatt_xapp.commands.status_text import describe_order

    def outcome(reply: "OrderReply") -> str:
        return describe_order(awake, reply.until_unix_ms)

    with _operator(xapp, tls) as operator:
        call = operator.Wake if awake else operator.Sleep

        def give(cell: str) -> "OrderReply":
            return call(SleepRequest(cell_id=cell, for_s=for_s), timeout=_TIMEOUT_S)

        _for_each_cell(cells, every, operator, give, outcome, sleepers=True)


def _seconds(duration: str | None) -> float | None:
    if duration is None:
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", duration.strip().lower())):
        raise InputError(f"--for takes a number and a unit, such as 90s, 30m, 8h or 2d, and is {duration!r}")
    return float(match[1]) * _UNITS_S[match[2]]


def _asking(call: Callable[..., "OrderReply"]) -> Callable[[str], "OrderReply"]:
    from ranwatt_proto.operator_pb2 import CellRequest

    return lambda cell: call(CellRequest(cell_id=cell), timeout=_TIMEOUT_S)
