"""The gRPC service behind ``status``, ``goal``, ``pause``, ``resume``, ``sleep`` and ``wake``."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import asdict
from typing import Any, Final, TypeVar

from ranwatt_common.config_file import validate
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup
from ranwatt_common.tables.origin import Origin
from ranwatt_proto import operator_pb2, operator_pb2_grpc
from ranwatt_xapp import defaults
from ranwatt_xapp.accounting.estimated import lowest_power_w
from ranwatt_xapp.accounting.live import LiveAccounting
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.config import GoalSpec, describe_goal, goal_values
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.hours import Hours
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.rpc.access import Access, CannotSleep, CapTooLow, Context, as_status
from ranwatt_xapp.rpc.directory import Directory, NamedSite
from ranwatt_xapp.rpc.goal_wire import decode_goal, encode_goal
from ranwatt_xapp.rpc.status import StatusReader
from ranwatt_xapp.store.overrides import Overrides, SleepOrder

log = logging.getLogger(__name__)

_LONGEST_ORDER_S: Final = 366 * 86_400
Reply = TypeVar("Reply")


class OperatorService(operator_pb2_grpc.OperatorServicer):
    """Serves operators' calls. Each runs in a thread of ``workers``, as it may wait for the database."""

    def __init__(self, fleet: Fleet, accounting: LiveAccounting, access: Access, workers: Executor) -> None:
        self._config, self._store, self._access, self._workers = fleet.config, fleet.store, access, workers
        self._database = fleet.store.database
        self._directory = Directory(fleet)
        self._status = StatusReader(self._directory, fleet.store, accounting)
        self._changing_goal = threading.Lock()  # A change reads the previous one, so they must not overlap.

    async def GetStatus(
        self, request: operator_pb2.StatusRequest, context: Context
    ) -> operator_pb2.StatusReply:
        return await self._serve(context, lambda: self._status.read(request.cell_ids), changes=False)

    async def SetGoal(
        self, request: operator_pb2.SetGoalRequest, context: Context
    ) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._set_goal(request))

    async def Pause(self, request: operator_pb2.CellRequest, context: Context) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._pause(request.cell_id))

    async def Resume(self, request: operator_pb2.CellRequest, context: Context) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._resume(request.cell_id))

    async def Sleep(self, request: operator_pb2.SleepRequest, context: Context) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._order(request, awake=False))

    async def Wake(self, request: operator_pb2.SleepRequest, context: Context) -> operator_pb2.OrderReply:
        return await self._serve(context, lambda: self._order(request, awake=True))

    async def _serve(self, context: Context, work: Callable[[], Reply], *, changes: bool = True) -> Reply:
        async with as_status(context):
            self._access.check_operator(context)
            if changes:
                await self._access.check_may_change(context)
            return await asyncio.wrap_future(self._workers.submit(work))

    def _set_goal(self, request: operator_pb2.SetGoalRequest) -> operator_pb2.OrderReply:
        values = decode_goal(request.goal) | ({"unset": list(request.unset)} if request.unset else {})
        if request.HasField("goal") and not values:
            raise InputError("goal needs a policy or one of its parameters")
        change = validate(GoalSpec, values, "")
        site = self._directory.find(request.cell_id)
        with self._changing_goal:
            stored = (
                self._directory.overrides(site.key).goal_to_store(change, site.config) if values else None
            )
            goal = Overrides(stored).goal_in_force(site.config)
            if "power_cap_w" in values and not request.force and site.cell_ids:
                self._check_cap(site, goal.limits["power_cap_w"])
            reply = self._override(site, f"goal set to {describe_goal(goal)}", goal=stored)
        reply.goal.CopyFrom(encode_goal(goal_values(goal)))
        return reply

    def _check_cap(self, site: NamedSite, cap_w: float) -> None:
        try:
            history = self._directory.read(SiteHistory.load, self._database, site.cell_ids[0], RECALL_PERIODS)
        except Unavailable as error:  # A cap may be urgent, and must not wait for the store.
            log.warning("%s: the new cap was set without a check that it can be met: %s", site, error)
            return
        if history is None:
            return
        present = Origin.of_setup(history.metered.setup, partly_modelled=history.origin.partly_modelled)
        if history.origin == present and (lowest_w := lowest_power_w(history)) and cap_w < lowest_w:
            raise CapTooLow(
                f"the lowest power known of {site} is {lowest_w:.2f} W, so a cap of {cap_w:g} W"
                " would throttle its traffic and still be missed; use --force to set it anyway"
            )

    def _pause(self, name: str) -> operator_pb2.OrderReply:
        return self._override(self._directory.find(name), "paused", paused=True)

    def _resume(self, name: str) -> operator_pb2.OrderReply:
        site = self._directory.find(name)
        # The orders end first, so that no cell falls asleep for a period after the pause.
        for cell_id in site.cell_ids:
            self._store.change_overrides(cell_id, sleep_order=None)
        return self._override(site, "resumed", paused=False)

    def _override(self, site: NamedSite, words: str, **changes: Any) -> operator_pb2.OrderReply:
        log.info("%s: %s by an operator", site, words)
        stored = self._store.set_overrides(site.key, **changes)
        return operator_pb2.OrderReply(stored=stored, site_id=site.site_id, cell_ids=site.cell_ids)

    def _order(self, request: operator_pb2.SleepRequest, *, awake: bool) -> operator_pb2.OrderReply:
        for_s = request.for_s if request.HasField("for_s") else None
        if for_s is not None and not 0 <= for_s <= _LONGEST_ORDER_S:
            raise InputError(f"an order may last from 0 s to a year, and not {for_s:g} s")
        site = self._directory.find(request.cell_id)
        setups = self._sleepers(site, request.cell_id)
        if not awake and self._directory.overrides(site.key).paused:
            raise CannotSleep(f"{site} is paused, which keeps it awake: resume it first")
        now_ms = time.time_ns() // 1_000_000
        until_ms = None if for_s is None else now_ms + round(1000 * for_s)
        if awake and until_ms is None:
            until_ms = max(self._usual_wake_end_ms(setup, now_ms) for setup in setups)
        reply = operator_pb2.OrderReply(stored=True, site_id=site.site_id, until_unix_ms=until_ms)
        for setup in setups:
            log.info("cell %r: %s by an operator", setup.cell_id, "woken" if awake else "sent to sleep")
            reply.stored &= self._store.set_overrides(
                setup.cell_id, sleep_order=asdict(SleepOrder(awake, until_ms))
            )
            reply.cell_ids.append(setup.cell_id)
            if not awake and (cover := setup.covered_by) and cover not in site.cell_ids:
                reply.warnings.append(f"{setup.cell_id!r} stays awake until its cover {cover!r} has attached")
        return reply

    def _sleepers(self, site: NamedSite, name: str) -> list[Setup]:
        """Return the Setup of the cell that is named, or of each of a named site's cells that can sleep."""
        named = f"cell {name!r}" if name in site.cell_ids else str(site)
        setups = list(
            filter(None, map(self._directory.setup, [name] if name in site.cell_ids else site.cell_ids))
        )
        if not setups:
            raise CannotSleep(f"{named} has never attached, so it is not known whether it can sleep")
        if not (able := [setup for setup in setups if setup.can_sleep]):
            raise CannotSleep(f"{named} is always awake, because its node declares no way to sleep")
        if not (obedient := [setup for setup in able if not setup.observe_only]):
            raise CannotSleep(f"{named} is always awake, because its node runs with --observe")
        return obedient

    def _usual_wake_end_ms(self, setup: Setup, now_ms: int) -> int:
        """Return when ``wake`` ends by default: after an hour, or else with the present hours of sleep."""
        config, end_ms = (
            self._config.cell(setup.cell_id, setup.site_id),
            now_ms + round(1000 * defaults.WAKE_FOR_S),
        )
        hours = Hours(config.sleep_hours, config.time_zone)
        return max(end_ms, hours.end_unix_ms(now_ms) or 0)
