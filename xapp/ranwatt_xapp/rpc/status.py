"""Builds the reply to ``status``, from the cells in this process and from the store."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Final

from ranwatt_common import wire
from ranwatt_common.actions import KNOBS
from ranwatt_common.knobs import AWAKE
from ranwatt_common.sites import site_reading
from ranwatt_common.tables.report_csv import unflatten
from ranwatt_proto import e2_pb2
from ranwatt_proto.operator_pb2 import (
    CellStatus,
    MissedLimit,
    SiteStatus,
    SleepStatus,
    SpeedKept,
    StandingQueue,
    StatusReply,
)
from ranwatt_xapp.accounting.live import LiveAccounting, LiveFigures
from ranwatt_xapp.accounting.phrases import describe_shared_meter
from ranwatt_xapp.config import goal_values
from ranwatt_xapp.control.cell import VALID_PERIODS, Cell
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.metrics import served_share
from ranwatt_xapp.rpc.access import UnknownCell
from ranwatt_xapp.rpc.directory import Directory, NamedSite, site_named
from ranwatt_xapp.rpc.goal_wire import encode_goal
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.overrides import Overrides
from ranwatt_xapp.store.store import Store

_EXPLANATION: Final = schema.PLAN_COLUMNS.keys() & set(CellStatus.DESCRIPTOR.fields_by_name)
_SILENCE_ALLOWANCE_S: Final = 2.0
_CELLS_PER_STATUS: Final = 16
"""A status call first updates the saving and speed of this many of the cells that it asks about."""


class StatusReader:
    """Reads the status of sites and their cells. While the store is down, it gives this process's only."""

    def __init__(self, directory: Directory, store: Store, accounting: LiveAccounting) -> None:
        self._directory, self._store, self._accounting = directory, store, accounting

    def read(self, names: Collection[str]) -> StatusReply:
        """Return the status of every site, or of the whole site of each cell or site that is named."""
        reply, local = StatusReply(store_error=self._store.error), self._directory.attached()
        stored = None
        try:
            stored = self._directory.stored_cells()
        except Unavailable as error:
            reply.store_error = str(error)
        sites = self._chosen(self._directory.sites(stored or {}), names, complete=stored is not None)
        shown = [local[cell_id] for site in sites for cell_id in site.cell_ids if cell_id in local]
        figures = self._accounting.figures(shown, refresh=_CELLS_PER_STATUS)
        cells: list[CellStatus] = []
        for site in sites:
            own = {cell_id: local[cell_id] for cell_id in site.cell_ids if cell_id in local}
            statuses = {
                cell_id: self._local(cell, figures.get(cell, LiveFigures())) for cell_id, cell in own.items()
            }
            overrides = self._store.overrides(site.key)
            try:
                if stored is not None:
                    overrides = overrides if own else self._stored_overrides(site, stored)
                    for cell_id in set(site.cell_ids) - own.keys():
                        statuses[cell_id] = self._stored(cell_id, stored.get(cell_id))
            except Unavailable as error:
                reply.store_error, stored = str(error), None
            if own or stored is not None:
                shared = next((figures[cell] for cell in own.values() if cell in figures), LiveFigures())
                members = [statuses[cell_id] for cell_id in sorted(statuses)]
                reply.sites.extend(_describe_site(site, members, overrides, shared))
                cells += members
        reply.cells.extend(sorted(cells, key=lambda cell: cell.cell_id))
        return reply

    @staticmethod
    def _chosen(sites: list[NamedSite], names: Collection[str], *, complete: bool) -> list[NamedSite]:
        chosen = {}
        for name in sorted(names):
            try:
                site = site_named(name, sites)
                chosen[site.key] = site
            except UnknownCell:
                if complete:
                    raise
        return list(chosen.values()) if names else sites

    def _stored_overrides(self, site: NamedSite, stored: Mapping[str, Mapping[Any, Any]]) -> Overrides:
        return (
            self._directory.overrides(site.key)
            if site.site_id
            else Overrides.of_row(stored.get(site.key, {}))
        )

    def _local(self, cell: Cell, figures: LiveFigures) -> CellStatus:
        cell_id, latest, state = cell.setup.cell_id, cell.latest, cell.wakefulness
        row = (schema.to_row(latest) if latest else {}) | schema.plan_row(cell.plan) | {"regime": cell.regime}
        row["covered_by"] = cell.setup.covered_by
        status = _cell_status(cell_id, row, self._store.overrides(cell_id), attached=True)
        status.replica = self._store.replica
        status.ignored_knobs.extend(cell.ignored_knobs)
        if cell.meter_warning:
            status.meter_warning = cell.meter_warning
        if figures.shares_meter_with:
            status.meter_warning = describe_shared_meter(figures.shares_meter_with)
        queues = {link: StandingQueue(**asdict(queue)) for link, queue in figures.standing_queue.items()}
        status.MergeFrom(
            CellStatus(ues_lost=figures.ues_lost, late_slots=figures.late_slots, standing_queue=queues)
        )
        if verdict := cell.verdict:
            sleep = SleepStatus(
                state="failed" if state.failed else _sleep_state(state.serving, cell.plan.action.awake),
                reason=verdict.reason,
                asleep_s=cell.counters.asleep_s,
                sleeps=cell.counters.sleeps,
                waking_s=state.waking_ms / 1000 or None,
                cover_missing=cell.cover_missing,
            )
            status.sleep.MergeFrom(sleep)
        return status

    def _stored(self, cell_id: str, record: Mapping[Any, Any] | None) -> CellStatus:
        if record is None:  # Only the configuration names the cell.
            return _cell_status(cell_id, {}, Overrides(), attached=False)
        database = self._store.database
        row: Mapping[Any, Any] = next(iter(self._directory.read(database.latest_periods, cell_id, 1)), {})
        # A crash leaves `attached` set. Only with a shared database can another replica own the cell.
        elsewhere = database.shared and record["attached"] and record["replica"] != self._store.replica
        status = _cell_status(cell_id, row, Overrides.of_row(record), attached=bool(elsewhere))
        status.replica = record["replica"] or ""
        return status


def _cell_status(cell_id: str, row: Mapping[Any, Any], own: Overrides, *, attached: bool) -> CellStatus:
    """Return what a cell's latest row says of it, with the operator's order from its ``own`` overrides."""
    explanation: dict[str, Any] = {name: row.get(name) for name in _EXPLANATION}
    state = (row.get("regime") or "controlled") if attached else "detached"
    status = CellStatus(cell_id=cell_id, state=state, **explanation)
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
    asked, applied = status.action.more, status.report.applied.more
    if AWAKE in asked or AWAKE in applied:
        # A node that has lost the xApp wakes its cell, so a detached cell's last Report says nothing.
        now = _sleep_state(applied.get(AWAKE, 1), asked.get(AWAKE, 1)) if attached else "unknown"
        status.sleep.MergeFrom(SleepStatus(state=now, rule=row["sleep_rule"], covered_by=row["covered_by"]))
    if (order := own.sleep_order) and order.holds_at(time.time_ns() // 1_000_000):
        told = SleepStatus(order="wake" if order.awake else "sleep", order_until_unix_ms=order.until_unix_ms)
        status.sleep.MergeFrom(told)
    return status


def _sleep_state(serving: float, asked_awake: float) -> str:
    if serving:
        return "awake" if asked_awake else "falling asleep"
    return "waking" if asked_awake else "asleep"


def _describe_site(
    site: NamedSite, cells: Sequence[CellStatus], overrides: Overrides, figures: LiveFigures
) -> list[SiteStatus]:
    """Add to the cells what they share, and return the site's status if it has an id.

    The saving, the speed and the missed limits are a cell's only if it is the site's one cell.
    """
    orders: dict[str, Any] = {
        "site_id": site.site_id,
        "goal": encode_goal(goal_values(overrides.goal_in_force(site.config))),
        "goal_from_operator": overrides.goal is not None,
        "paused": overrides.paused,
    }
    results = _results(figures)
    for cell in cells:
        cell.MergeFrom(CellStatus(**orders, **(results if len(site.cell_ids) == 1 else {})))
    if not site.site_id:
        return []
    live = [cell for cell in cells if cell.state not in ("detached", "silent")]
    reading = site_reading(wire.decode_report(cell.report) for cell in live)
    saved_j: Counter[str] = Counter()
    for saving in figures.savings:
        saved_j.update({saving.basis: saving.energy_j.value} if saving.determined else {})
    power: dict[str, Any] = {name: getattr(reading, name, None) for name in ("power_w", "modelled_power_w")}
    return [SiteStatus(cell_ids=site.cell_ids, saved_energy_j=saved_j, **power, **orders, **results)]


def _results(figures: LiveFigures) -> dict[str, Any]:
    return {
        "speed": {
            link: SpeedKept(mean_share=kept.mean_share, weakest_share=kept.weakest_share)
            for link, kept in figures.speed.items()
        },
        "saved_power_w": figures.saved_w.get("estimate"),
        "saved_modelled_power_w": figures.saved_w.get("modelled"),
        "missed_limits": [
            MissedLimit(
                key=each.key, link=each.link, limit=each.limit, value=each.value, weakest_ue=each.weakest_ue
            )
            for each in figures.limits
            if each.missed_by
        ],
    }
