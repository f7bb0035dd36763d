"""Adds a site's periods to running sums as they are stored, and derives its live figures."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final, Self

import numpy as np

from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting import users
from ranwatt_xapp.accounting.estimated import PeriodSums
from ranwatt_xapp.accounting.handover import Handover, Memory
from ranwatt_xapp.accounting.history import ALL_IDS, LINKS, History
from ranwatt_xapp.accounting.limits import LimitResult, recent_outcomes
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.regressors import PowerRegressors, RegressorBasis
from ranwatt_xapp.accounting.savings import Saving, SavingSums, is_determined
from ranwatt_xapp.accounting.shared_meters import MeterTrace
from ranwatt_xapp.accounting.site import Member, SiteHistory, first_recent_id
from ranwatt_xapp.accounting.speeds import SpeedKept, link_speeds
from ranwatt_xapp.control.cell import Cell
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime

RECENT_PERIODS: Final = 300
"""The live speed and the live saving in watts are means over this many periods."""
_READING_PERIODS: Final = 60
"""The most periods that a slow meter's reading may lag by, or be the mean of."""


@dataclass(frozen=True, slots=True)
class LiveFigures:
    """One cell's figures over its last 300 periods. Whatever is unknown is absent or ``None``.

    The savings, the speed and the limits are those of the cell's whole site, so they must be counted once.
    """

    savings: list[Saving] = field(default_factory=list)
    """The energy saved in the whole time since the site attached to this process."""
    saved_w: Mapping[str, float] = field(default_factory=dict)
    """The mean watts saved: metered ones under ``estimate``, and modelled ones under ``modelled``."""
    speed: Mapping[str, SpeedKept] = field(default_factory=dict)
    limits: list[LimitResult] = field(default_factory=list)
    """How well each limit of the present goal was kept, if that could be judged."""
    ues_lost: int | None = None
    standing_queue: Mapping[str, users.StandingQueue] = field(default_factory=dict)
    """By link, the queue that has not drained under control and is still there."""
    late_slots: int | None = None
    """The slots that missed their deadline under control, while a clock was below its baseline."""
    shares_meter_with: str | None = None
    """A cell of another site whose readings have shown that it is on this site's meter."""

    def on_shared_meter(self, cell_id: str) -> Self:
        """Return these figures without the metered savings, since cell ``cell_id`` reads the same meter."""
        savings = [saving for saving in self.savings if saving.basis == "modelled"]
        saved_w = {basis: watts for basis, watts in self.saved_w.items() if basis == "modelled"}
        return replace(self, savings=savings, saved_w=saved_w, shares_meter_with=cell_id)


@dataclass(slots=True)
class _Totals:
    """A site's running sums for one regression of its power. A new meter, carrier or knob starts new sums."""

    origin: Origin
    basis: RegressorBasis
    carried_over: list[Saving]
    """The savings from earlier regressions, before a carrier or the knobs changed."""
    sums: dict[str, SavingSums] = field(default_factory=dict)
    """The sums of metered watts under ``estimate``, and of modelled watts under ``modelled``."""

    def basis_for(self, site: SiteHistory) -> RegressorBasis | None:
        """Return the basis in which a history can be added, or ``None`` if it needs new sums."""
        return self.basis.extended(site) if self.origin == site.origin else None

    def savings(self) -> list[Saving]:
        own = (part.savings(modelled=basis == "modelled") for basis, part in self.sums.items())
        return [*self.carried_over, *itertools.chain(*own)]


class SavingAccumulator:
    """Adds each of a site's stored periods once to running sums, and derives the live figures from them.

    :param site_id: the site's name, or ``None`` for a cell that names no site.
    """

    def __init__(self, site_id: str | None) -> None:
        self._site_id = site_id
        self.cell_id = ""
        """One of the site's cells, by which messages name the site."""
        self._totals: _Totals | None = None
        self._memory: Memory = {}
        self._seen_ids: dict[str, float] = {}
        self._waiting_ids = np.empty(0)
        """The ids of the rows that have been read but not yet added, because they await a slow meter."""
        self._from_id = 0
        self.figures = LiveFigures()
        """The site's figures."""
        self.cell_figures: Mapping[str, Mapping[str, Any]] = {}
        """By cell id, the fields of :class:`LiveFigures` that are the cell's own."""
        self.trace: MeterTrace | None = None
        self.shares_meter_with: str | None = None
        self.reports: Mapping[Cell, int] = {}
        """How many of each cell's Reports the figures include."""
        self.updated_s = time.monotonic()

    def figures_of(self, cell_id: str) -> LiveFigures:
        figures = replace(self.figures, **self.cell_figures.get(cell_id, {}))
        return figures.on_shared_meter(self.shares_meter_with) if self.shares_meter_with else figures

    def update(self, database: Database, after_ids: Mapping[str, int]) -> None:
        """Add the site's newly stored periods to the running sums.

        :param after_ids: a row id for each cell in memory. The periods up to that id help to fit the power
            model, but add nothing to the saving.
        """
        cell_ids = {*after_ids, *(database.site_cells(self._site_id) if self._site_id else ())}

        def load(latest: int) -> list[SiteHistory]:
            recent_id = first_recent_id(database.nth_latest_id, cell_ids, latest)
            ids = {
                cell_id: ALL_IDS[min(max(self._from_id, after_ids.get(cell_id, recent_id)), recent_id) :]
                for cell_id in cell_ids
            }
            return SiteHistory.read(database, self._site_id, ids)

        sites = load(RECENT_PERIODS if self._totals else RECALL_PERIODS)
        if not sites:
            return
        if self._totals and not self._totals.basis_for(sites[-1]):
            sites = load(RECALL_PERIODS)  # A new fit starts from as many periods as a policy does.
        latest = sites[-1]
        self.trace = MeterTrace.of(latest)
        for site in sites:
            # A period counts once, when its first rows are read, even if another cell's row comes later.
            pending = ~np.any([each.reported & ~self._pending(each) for each in site.members], 0)
            own = np.any([_ids(each) > after_ids.get(each.cell_id, np.inf) for each in site.members], 0)
            unread = np.isnan(site.power_w[::-1][:_READING_PERIODS])
            end = len(site) - (0 if unread.all() else int(unread.argmin()))
            ready = np.arange(len(site)) < end
            if site is latest or (site.origin == latest.origin and pending.any()):
                self._add(site, ready, pending & ready, own)
        for each in (member for site in sites for member in site.members):
            self._seen_ids[each.cell_id] = max(self._seen_ids.get(each.cell_id, 0), each.history["id"].max())
        ids = np.array([_ids(each) for each in latest.members])
        self._waiting_ids = ids[:, pending & ~ready]
        self._from_id = int(np.nanmin(ids[:, max(end - _READING_PERIODS, 0) :]))

    def _pending(self, member: Member) -> Mask:
        ids = _ids(member)
        return np.asarray((ids > self._seen_ids.get(member.cell_id, 0)) | np.isin(ids, self._waiting_ids))

    def _add(self, site: SiteHistory, ready: Mask, new: Mask, own: Mask) -> None:
        totals, fitted = self._totals, new
        if totals and (extended := totals.basis_for(site)):
            totals.basis = extended
        else:
            # Watts from different kinds of meter are never added, so a new kind restarts the totals.
            earlier = totals.savings() if totals and totals.origin == site.origin else []
            totals = self._totals = _Totals(site.origin, RegressorBasis.of(site), earlier)
            fitted = ready
        recent = np.arange(len(site)) >= len(site) - RECENT_PERIODS
        handover = Handover(site, self._memory)
        model, saved_w = PowerRegressors.of(handover, totals.basis), {}
        for basis, power_w in (("estimate", site.metered_w), ("modelled", site.modelled_w)):
            if basis in totals.sums or np.nansum(power_w):
                part = SavingSums.of(model, power_w, fitted, new & own)
                totals.sums[basis] = totals.sums[basis] + part if basis in totals.sums else part
                change = PeriodSums.of(model, power_w, recent & site.under(Regime.CONTROLLED))
                watts = totals.sums[basis].fit.saving_w(change)
                if watts and is_determined(watts, change.mean_w):
                    saved_w[basis] = watts.value * change.duration_s / site.duration_s[recent].sum()
        speeds = link_speeds(handover)
        speed = {link: kept for link in LINKS if (kept := speeds[link].kept(site.duration_s, recent))}
        self.figures = LiveFigures(totals.savings(), saved_w, speed, recent_outcomes(handover, speeds))
        self.cell_figures = {each.cell_id: _cell_figures(each.history) for each in site.members}


def _ids(member: Member) -> Array:
    """Return the row id of a cell's Report in each of its site's periods, or NaN if it has none."""
    return np.where(member.reported, member.history["id"][member.rows], np.nan)


def _cell_figures(history: History) -> dict[str, Any]:
    recent = np.arange(len(history)) >= len(history) - RECENT_PERIODS
    lost = users.counted(history, "ues_lost", recent)
    late = users.counted(history, "processing_late_slots", recent & history.under_lowered_clock)
    queues = {k: users.standing_queue(history, k, recent & history.by_control, now=True) for k in LINKS}
    return {
        "ues_lost": None if lost is None else lost.controlled + lost.uncontrolled,
        "standing_queue": {link: queue for link, queue in queues.items() if queue},
        "late_slots": late.controlled if late else None,
    }
