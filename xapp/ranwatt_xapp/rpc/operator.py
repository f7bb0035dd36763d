"""The gRPC service behind the commands ``status``, ``goal``, ``pause`` and ``resume``."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, Final, TypeVar

from ranwatt_common import wire
from ranwatt_common.actions import KNOBS
from ranwatt_common.config_file import validate
from ranwatt_common.errors import InputError
from ranwatt_common.tables.origin import Origin
from ranwatt_common.tables.report_csv import unflatten
from ranwatt_proto import e2_pb2, operator_pb2, operator_pb2_grpc
from ranwatt_xapp.accounting.estimated import lowest_power_w
from ranwatt_xapp.accounting.live import LiveAccounting, LiveFigures
from ranwatt_xapp.accounting.phrases import describe_shared_meter
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.config import GoalSpec, describe_goal, goal_values
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import VALID_PERIODS, Cell
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.metrics import served_share
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.rpc.access import Access, CapTooLow, Context, UnknownCell, as_status
from ranwatt_xapp.rpc.goal_wire import decode_goal, encode_goal
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.overrides import Overrides

log = logging.getLogger(__name__)

_EXPLANATION: Final = schema.PLAN_COLUMNS.keys() & set(operator_pb2.CellStatus.DESCRIPTOR.fields_by_name)
_SILENCE_ALLOWANCE_S: Final = 2.0
_STORE_DEADLINE_S: Final = 5.0
_CELLS_PER_STATUS: Final = 16
"""A status call first updates the saving and speed of this many of the cells that it asks about."""
Reply = TypeVar("Reply")


class OperatorService(operator_pb2_grpc.OperatorServicer):
    """Serves operators' calls. Each runs in a thread of ``workers``, as it may wait for the database."""

    def __init__(self, fleet: Fleet, accounting: LiveAccounting, access: Access, workers: Executor) -> None:
        self._accounting = accounting
        self._fleet, self._store, self._access, self._workers = fleet, fleet.store, access, workers
        self._database = fleet.store.database
        self._readers = ThreadPoolExecutor(thread_name_prefix="reader")
        self._changing_goal = threading.Lock()  # A change reads the previous one, so they must not overlap.

    async def GetStatus(
        self, request: operator_pb2.StatusRequest, context: Context
    ) -> operator_pb2.StatusReply:
        return await self._serve(context, lambda: self._statuses(set(request.cell_ids)), changes=False)

    async def SetGoal(
        self, request: operator_pb2.SetGoalRequest, context: Context
    ) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._set_goal(request))

    async def Pause(self, request: operator_pb2.CellRequest, context: Context) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._set_paused(request.cell_id, True))

    async def Resume(self, request: operator_pb2.CellRequest, context: Context) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._set_paused(request.cell_id, False))

    async def _serve(self, context: Context, work: Callable[[], Reply], *, changes: bool = True) -> Reply:
        async with as_status(context):
            self._access.check_operator(context)
            if changes:
                await self._access.check_may_change(context)
            return await asyncio.wrap_future(self._workers.submit(work))

    def _read(self, query: Callable[..., Reply], *arguments: Any) -> Reply:
        """Run a query that only reads, and raise Unavailable if the database does not answer in time."""
        reading = self._readers.submit(query, *arguments)
        try:
            return reading.result(_STORE_DEADLINE_S)
        except TimeoutError:
            reading.cancel()
            raise Unavailable(
                f"the store {self._database.name} has not answered within {_STORE_DEADLINE_S:g} s"
            ) from None

    def _statuses(self, wanted: set[str]) -> operator_pb2.StatusReply:
        reply = operator_pb2.StatusReply(store_error=self._store.error)
        local = {
            cell: cell.setup.cell_id
            for cell, attached in self._fleet.cells()
            if attached and (not wanted or cell.setup.cell_id in wanted)
        }
        figures = self._accounting.figures(local, refresh=_CELLS_PER_STATUS)
        found = {
            name: self._local_status(cell, figures.get(cell, LiveFigures())) for cell, name in local.items()
        }
        try:
            rows = self._read(self._database.cells, _valid_ids(wanted) if wanted else None)
            for cell_id, row in rows.items():
                if cell_id not in found:
                    found[cell_id] = self._stored_status(cell_id, row)
        except Unavailable as error:
            reply.store_error = str(error)
        else:
            # A mistyped id in the configuration must not look like a cap that is in force.
            for cell_id in self._fleet.config.cells.keys() - found.keys():
                if not wanted or cell_id in wanted:
                    found[cell_id] = self._status(cell_id, Overrides(), {}, attached=False)
            if unknown := wanted - found.keys():
                raise self._unknown(min(unknown))
        reply.cells.extend(found[cell_id] for cell_id in sorted(found))
        return reply

    def _set_goal(self, request: operator_pb2.SetGoalRequest) -> operator_pb2.OrderReply:
        cell_id, configured = request.cell_id, self._fleet.config.cell(request.cell_id)
        values = decode_goal(request.goal) | ({"unset": list(request.unset)} if request.unset else {})
        if request.HasField("goal") and not values:
            raise InputError("goal needs a policy or one of its parameters")
        change = validate(GoalSpec, values, "")
        self._check_known(cell_id)
        with self._changing_goal:
            stored = self._overrides(cell_id).goal_to_store(change, configured) if values else None
            goal = Overrides(stored).goal_in_force(configured)
            if "power_cap_w" in values and not request.force:
                self._check_cap(cell_id, goal.limits["power_cap_w"])
            reply = self._override(cell_id, f"goal set to {describe_goal(goal)}", goal=stored)
        reply.goal.CopyFrom(encode_goal(goal_values(goal)))
        return reply

    def _overrides(self, cell_id: str) -> Overrides:
        """Return a cell's present overrides. A shared database is read first, as any replica may set them."""
        here = any(attached and cell.setup.cell_id == cell_id for cell, attached in self._fleet.cells())
        if not here or (self._database.shared and not self._store.error):
            unwritten = self._store.writer.changes(cell_id)
            try:
                rows = self._read(self._database.cells, [cell_id])
                return Overrides.of_row({**rows.get(cell_id, {}), **unwritten})
            except Unavailable:
                if not here:
                    raise
        return self._store.overrides(cell_id)

    def _check_cap(self, cell_id: str, cap_w: float) -> None:
        try:
            history = self._read(SiteHistory.load, self._database, cell_id, RECALL_PERIODS)
        except Unavailable as error:  # A cap may be urgent, and must not wait for the store.
            log.warning("cell %r: the new cap was set without a check that it can be met: %s", cell_id, error)
            return
        if history is None:
            return
        present = Origin.of_setup(history.metered.setup, partly_modelled=history.origin.partly_modelled)
        if history.origin == present and (lowest_w := lowest_power_w(history)) and cap_w < lowest_w:
            raise CapTooLow(
                f"the lowest power known of cell {cell_id!r} is {lowest_w:.2f} W, so a cap of {cap_w:g} W"
                " would throttle its traffic and still be missed; use --force to set it anyway"
            )

    def _set_paused(self, cell_id: str, paused: bool) -> operator_pb2.OrderReply:
        self._check_known(cell_id)
        return self._override(cell_id, "paused" if paused else "resumed", paused=paused)

    def _check_known(self, cell_id: str) -> None:
        # A mistyped id must not look like a cap that is in force.
        known_here = cell_id in self._fleet.config.cells or cell_id in self._in_memory()
        if not known_here and not self._read(self._database.cells, _valid_ids({cell_id})):
            raise self._unknown(cell_id)

    def _override(self, cell_id: str, words: str, **changes: Any) -> operator_pb2.OrderReply:
        log.info("cell %r: %s by an operator", cell_id, words)
        return operator_pb2.OrderReply(stored=self._store.set_overrides(cell_id, **changes))

    def _in_memory(self) -> set[str]:
        return {cell.setup.cell_id for cell, _ in self._fleet.cells()}

    def _unknown(self, cell_id: str) -> UnknownCell:
        known = sorted({*self._read(self._database.cells), *self._in_memory()})
        names = ", ".join(map(repr, known[:10])) + (" and more" if len(known) > 10 else "")
        return UnknownCell(
            f"no cell {cell_id[:128]!r} has attached; {f'these have: {names}' if known else 'none has'}"
        )

    def _local_status(self, cell: Cell, figures: LiveFigures) -> operator_pb2.CellStatus:
        cell_id, latest = cell.setup.cell_id, cell.latest
        row = (schema.to_row(latest) if latest else {}) | schema.plan_row(cell.plan) | {"regime": cell.regime}
        status = self._status(cell_id, self._store.overrides(cell_id), row, attached=True)
        status.replica = self._store.replica
        status.ignored_knobs.extend(cell.ignored_knobs)
        if cell.meter_warning:
            status.meter_warning = cell.meter_warning
        if figures.shares_meter_with:
            status.meter_warning = describe_shared_meter(figures.shares_meter_with)
        status.MergeFrom(_encode_figures(figures))
        return status

    def _stored_status(self, cell_id: str, stored: Mapping[Any, Any]) -> operator_pb2.CellStatus:
        record = {**stored, **self._store.writer.changes(cell_id)}
        row: Mapping[Any, Any] = next(iter(self._read(self._database.latest_periods, cell_id, 1)), {})
        # A crash leaves `attached` set. Only with a shared database can another replica own the cell.
        elsewhere = self._database.shared and record["attached"] and record["replica"] != self._store.replica
        status = self._status(cell_id, Overrides.of_row(record), row, attached=bool(elsewhere))
        status.replica = record["replica"] or ""
        return status

    def _status(
        self, cell_id: str, overrides: Overrides, row: Mapping[Any, Any], attached: bool
    ) -> operator_pb2.CellStatus:
        explanation: dict[str, Any] = {name: row.get(name) for name in _EXPLANATION}
        status = operator_pb2.CellStatus(
            cell_id=cell_id,
            state=(row.get("regime") or "controlled") if attached else "detached",
            goal=encode_goal(goal_values(overrides.goal_in_force(self._fleet.config.cell(cell_id)))),
            goal_from_operator=overrides.goal is not None,
            paused=overrides.paused,
            **explanation,
        )
        if row.get("regime"):
            status.action.CopyFrom(e2_pb2.Action(**{name: row[f"asked_{name}"] for name in (*KNOBS, "more")}))
        if "received_unix_ms" in row:
            report = unflatten(row)
            status.report.CopyFrom(wire.encode_report(report))
            status.report_age_s = max(time.time() - row["received_unix_ms"] / 1000, 0.0)
            if (share := served_share(*report.links)) is not None:
                status.served_share = share
            silent_after_s = VALID_PERIODS * row["period_ms"] / 1000 + _SILENCE_ALLOWANCE_S
            if attached and status.report_age_s > silent_after_s:
                status.state = "silent"
        return status


def _encode_figures(figures: LiveFigures) -> operator_pb2.CellStatus:
    return operator_pb2.CellStatus(
        speed={
            link: operator_pb2.SpeedKept(mean_share=kept.mean_share, weakest_share=kept.weakest_share)
            for link, kept in figures.speed.items()
        },
        saved_power_w=figures.saved_w.get("estimate"),
        saved_modelled_power_w=figures.saved_w.get("modelled"),
        missed_limits=[
            operator_pb2.MissedLimit(
                key=each.key, link=each.link, limit=each.limit, value=each.value, weakest_ue=each.weakest_ue
            )
            for each in figures.limits
            if each.missed_by
        ],
        ues_lost=figures.ues_lost,
        late_slots=figures.late_slots,
        standing_queue={
            link: operator_pb2.StandingQueue(**asdict(queue))
            for link, queue in figures.standing_queue.items()
        },
    )


def _valid_ids(cell_ids: set[str]) -> list[str]:
    """Drop the cell ids that no Setup can have, since some would make a database query fail."""
    return [cell_id for cell_id in cell_ids if cell_id.isprintable()]
