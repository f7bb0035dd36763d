"""The commands that talk to a running xApp."""

import contextlib
import logging
from collections.abc import Iterator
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
Address = Annotated[
    str, typer.Option("--xapp", metavar="HOST:PORT", help="The running xApp, or any replica.")
]
CellId = Annotated[str, typer.Argument(metavar="CELL", help="The cell's id.")]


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


def _confirm(reply: "OrderReply", cell: str, outcome: str) -> None:
    print(f"{cell}: {outcome}")
    if not reply.stored:
        log.warning("the store cannot be written, so until it can, only the replica that answered knows this")


@app.command()
def status(
    cells: Annotated[
        list[str] | None, typer.Argument(metavar="CELL", help="Only these cells.", show_default=False)
    ] = None,
    xapp: Address = defaults.LISTEN,
    tls: TlsOption = None,
    as_json: options.Json = False,
) -> None:
    """Show each cell's action, power and traffic, with the reason."""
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
    cell: CellId,
    policy: options.Policy = None,
    serve_share: options.ServeShare = None,
    delta: options.Delta = None,
    cost_curve: options.CostCurve = None,
    power_cap_w: options.PowerCap = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Go back to the goal in the xApp's configuration.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Set a cap even if it is below the lowest power known.")
    ] = False,
    xapp: Address = defaults.LISTEN,
    tls: TlsOption = None,
) -> None:
    """Change a cell's goal, keeping what it has learned.

    A parameter implies its policy: --power-cap-w 12 is enough for sbp. The new goal is stored, and overrides
    the xApp's own options and --config until --reset.
    """
    from ranwatt_proto.operator_pb2 import SetGoalRequest
    from ranwatt_xapp.goal_spec import describe_goal, make_goal
    from ranwatt_xapp.services.goal_wire import encode_goal

    spec = options.goal_flags(policy, serve_share, delta, cost_curve, power_cap_w)
    if reset == any(value is not None for value in spec.values()):
        raise InputError("give either a goal, such as --policy save or --power-cap-w 12, or --reset")
    new = None if reset else make_goal(spec)
    with _operator(xapp, tls) as operator:
        reply = operator.SetGoal(
            SetGoalRequest(cell_id=cell, goal=encode_goal(new) if new else None, force=force),
            timeout=_TIMEOUT_S,
        )
    _confirm(reply, cell, describe_goal(new) if new else "back to its configured goal")


@app.command()
def pause(cell: CellId, xapp: Address = defaults.LISTEN, tls: TlsOption = None) -> None:
    """Put a cell back on its baseline until it is resumed.

    A cell under a cap is held on an action within the cap instead. Learning goes on.
    """
    from ranwatt_proto.operator_pb2 import CellRequest

    with _operator(xapp, tls) as operator:
        _confirm(operator.Pause(CellRequest(cell_id=cell), timeout=_TIMEOUT_S), cell, "paused")


@app.command()
def resume(cell: CellId, xapp: Address = defaults.LISTEN, tls: TlsOption = None) -> None:
    """Control a paused cell again."""
    from ranwatt_proto.operator_pb2 import CellRequest

    with _operator(xapp, tls) as operator:
        _confirm(operator.Resume(CellRequest(cell_id=cell), timeout=_TIMEOUT_S), cell, "resumed")
