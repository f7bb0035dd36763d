"""A site's stored periods: its cells' histories side by side, with the site's one power reading."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import methodcaller
from typing import Final, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting.history import ALL_IDS, LINKS, History
from ranwatt_xapp.accounting.meter_windows import Indices, Mask, MeterWindows
from ranwatt_xapp.accounting.periods import REGIME_CODES, Periods, latest_index
from ranwatt_xapp.control.cell import VALID_PERIODS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime
from ranwatt_xapp.store.schema import SHARE_COLUMNS

PART_ROWS: Final = 2_000_000
"""A longer history is reported in parts of so many rows, because a row takes about 1 kB of memory."""
NthLatestId: TypeAlias = Callable[[str, int], int | None]
"""Gives the row id of a cell's n-th latest period, or ``None`` if the cell has fewer."""

_TIMING: Final = ("duration_ms", "received_unix_ms")
_READING: Final = ("sent_w", "power_w", "modelled_power_w", "power_span_ms", "power_age_ms", "repeated")
_SHARED: Final = ("follows", "trial_group", "power_cap_w", *SHARE_COLUMNS)
"""The columns that are the same for all of a site's cells, so any cell that has a value gives the site's."""
_PRECEDENCE: Final = (
    *(Regime.OBSERVED, Regime.PAUSED, Regime.FALLBACK),
    *(Regime.UNCONTROLLED, Regime.GUARD, Regime.CONTROLLED),
)
"""Where a site's cells have unlike regimes, the site has whichever of them comes last here."""


@dataclass(frozen=True, eq=False)
class Member:
    """One cell of a site, and where its periods lie among the site's."""

    history: History
    rows: Indices
    """For each of the site's periods, the index of the cell's period, or −1 while the cell is absent.

    A Control stays in force for a few periods, so a gap that short is filled with the period before it.
    """
    reported: Mask
    """For each of the site's periods, whether the cell has a Report of that very period."""

    @classmethod
    def of(cls, history: History, periods: Array) -> Self:
        """Place a cell's periods among the site's, given the sorted numbers of the site's ``periods``."""
        rows = np.full(len(periods), -1)
        rows[np.searchsorted(periods, history["period"])] = np.arange(len(history))
        latest = latest_index(rows >= 0)
        held = (latest >= 0) & (np.bincount(latest + 1)[latest + 1] <= 1 + VALID_PERIODS)
        return cls(history, np.where(held, rows[latest], -1), rows >= 0)

    @property
    def cell_id(self) -> str:
        return self.history.setup.cell_id

    @cached_property
    def present(self) -> Mask:
        return self.rows >= 0

    @cached_property
    def asleep(self) -> Mask:
        """For each of the site's periods, whether the cell was asleep or waking."""
        return self.when(self.history.asleep)

    @cached_property
    def awake(self) -> Mask:
        return self.present & ~self.asleep

    def align(self, values: Array, absent: float = np.nan) -> Array:
        """Return the values of the cell's periods by the site's periods, with ``absent`` in the gaps."""
        return np.where(self.present, values[self.rows], absent)

    def when(self, condition: Mask) -> Mask:
        """Return in which of the site's periods the cell is present, and meets a condition of its periods."""
        return np.asarray(self.present & condition[self.rows])


@dataclass(frozen=True, eq=False)
class SiteHistory(Periods):
    """A site's periods, for one kind of meter and one carrier of each cell. A lone cell is a site of one."""

    members: Sequence[Member]
    """The site's cells, in the order of their ids."""
    metered: History
    """The history of the cell that carries most of the site's power readings."""

    @classmethod
    def of(cls, histories: Iterable[History]) -> Self:
        """Join the histories of a site's cells, one for each cell."""
        histories = sorted(histories, key=lambda each: each.setup.cell_id)
        periods = np.unique(np.concatenate([each["period"] for each in histories]))
        members = [Member.of(each, periods) for each in histories]
        metered = max(histories, key=lambda each: np.sum(~np.isnan(each["power_w"])))

        columns = {"period": periods, "regime": _regimes(members)} | _reading(members, metered.origin)
        for name in (*_TIMING, *_SHARED):
            own = (np.where(each.reported, each.history[name][each.rows], np.nan) for each in members)
            columns[name] = reduce(np.fmax, own)
        return cls(columns, members, metered)

    @classmethod
    def all_of(cls, histories: Sequence[History]) -> list[Self]:
        """Return a site's history for each kind of meter and set of carriers. The latest comes last."""
        return [cls.of(part) for part in _concurrent(histories)]

    @classmethod
    def read(
        cls,
        database: Database,
        site_id: str | None,
        cells: Mapping[str, range],
        since_unix_ms: int | None = None,
    ) -> list[Self]:
        """Return the periods that some cells stored while in one site, or in none, as :meth:`all_of` does.

        :param cells: by cell id, the row ids to read.
        """
        stored = (each for cell in cells for each in History.read(database, cell, cells[cell], since_unix_ms))
        return cls.all_of([each for each in stored if each.site_id == site_id])

    @classmethod
    def load(cls, database: Database, cell_id: str, latest: int | None = None) -> Self | None:
        """Return the present history of a cell's site, from at most about ``latest`` periods."""
        site_id = row["site_id"] if (row := database.cells([cell_id]).get(cell_id)) else None
        cell_ids = list(database.site_cells(site_id)) if site_id else [cell_id]
        from_id = first_recent_id(database.nth_latest_id, cell_ids, latest) if latest else 0
        return next(reversed(cls.read(database, site_id, dict.fromkeys(cell_ids, ALL_IDS[from_id:]))), None)

    @property
    def site_id(self) -> str | None:
        """The site's name, or ``None`` for a cell that names no site."""
        return self.metered.site_id

    @property
    def origin(self) -> Origin:
        return self.metered.origin

    def any(self, condition: Callable[[History], Mask]) -> Mask:
        """Return the periods in which a condition holds for any cell."""
        return reduce(np.logical_or, (each.when(condition(each.history)) for each in self.members))

    def total(self, quantity: Callable[[History], Array]) -> Array:
        """Return each period's sum of a quantity over the cells that are present."""
        return reduce(np.add, (each.align(quantity(each.history), 0.0) for each in self.members))

    @cached_property
    def windows(self) -> MeterWindows:
        follows, read, repeated = self["follows"] == 1, ~np.isnan(self["power_w"]), self["repeated"] == 1
        return MeterWindows.of(
            self["duration_ms"], follows, read, repeated, self["power_span_ms"], self["power_age_ms"]
        )

    @cached_property
    def power_w(self) -> Array:
        """For each period, the reading whose window includes it. ``self["power_w"]`` is as it arrived."""
        return self.windows.spread(self["power_w"])

    @cached_property
    def modelled_w(self) -> Array:
        """For each period, the part of the power that the nodes modelled and no meter measured, or else 0."""
        return self.windows.spread(self["modelled_power_w"])

    @cached_property
    def metered_w(self) -> Array:
        return self.power_w - self.modelled_w

    @cached_property
    def carried_bps(self) -> Array:
        return self.total(lambda cell: cell.throughput_bps("dl") + cell.throughput_bps("ul"))

    @cached_property
    def arrivals_bps(self) -> NDArray[np.float64]:
        """The traffic offered to the whole site, by link and period."""
        return np.array([self.total(methodcaller("arrivals_bps", link)) for link in LINKS])


def first_recent_id(nth_latest_id: NthLatestId, cell_ids: Iterable[str], periods: int) -> int:
    """Return the row id from which none of these cells has more than so many periods, or 0 if none has."""
    return max(nth_latest_id(cell_id, periods) or 0 for cell_id in cell_ids)


def parts(nth_latest_id: NthLatestId, cell_ids: Sequence[str]) -> list[range]:
    """Cut a site's row ids into parts of :data:`PART_ROWS` rows. The first has ½ to 1½ times as many."""
    periods, edges = PART_ROWS // len(cell_ids), [ALL_IDS.stop]
    while first_recent_id(nth_latest_id, cell_ids, len(edges) * periods + periods // 2):
        edges.append(first_recent_id(nth_latest_id, cell_ids, len(edges) * periods))
    return [range(*ends) for ends in itertools.pairwise([0, *reversed(edges)])]


def by_site(
    memberships: Iterable[tuple[str, str | None]], only: str | None = None
) -> list[tuple[str | None, list[str]]]:
    """Turn pairs of a cell's id and its site's into each site's id and cells, sorted by name.

    Each cell whose site is ``None`` is a site of its own.

    :param only: the id of a cell. Sites that it is not in are left out.
    """
    sites: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)
    for cell_id, site_id in memberships:
        sites[site_id or cell_id, bool(site_id)].append(cell_id)
    chosen = ((key, cells) for key, cells in sorted(sites.items()) if only in (None, *cells))
    return [(name if named else None, sorted(cells)) for (name, named), cells in chosen]


def _regimes(members: Sequence[Member]) -> Array:
    """Return the site's regime in each period. A cell that is asleep or still waking counts as controlled."""
    codes = np.full(len(members[0].rows), -1.0)
    for regime in _PRECEDENCE:
        for each in members:
            codes[each.reported & each.when(each.history.under(regime))] = REGIME_CODES[regime]
    for each in members:
        codes[each.reported & each.asleep] = REGIME_CODES[Regime.CONTROLLED]
    return codes


def _reading(members: Sequence[Member], origin: Origin) -> dict[str, Array]:
    """Return the columns of the site's one reading, by the rule of :func:`ranwatt_common.sites.site_reading`.

    The first cell that sent a power gives the reading, unless its meter is of another kind than ``origin``.
    The modelled power of each cell that sent none is added.
    """
    reading = {name: np.full(len(members[0].rows), np.nan) for name in _READING}
    radios_w = np.zeros(len(members[0].rows))
    for each in reversed(members):
        sent = each.reported & each.when(~np.isnan(each.history["sent_w"]))
        if each.history.origin == origin:
            for name, values in reading.items():
                values[sent] = each.history[name][each.rows[sent]]
        radios_w += np.where(sent, 0.0, np.nan_to_num(each.align(each.history["modelled_power_w"])))
    modelled_w = np.nan_to_num(reading["modelled_power_w"]) + radios_w
    return reading | {"power_w": reading["power_w"] + radios_w, "modelled_power_w": modelled_w}


def _concurrent(histories: Sequence[History]) -> Iterator[list[History]]:
    """Yield each set of histories that ran together, cut to its periods. The latest set comes last.

    A cell has a history for each of its meters and carriers. Time is cut wherever any cell goes over to
    another history, and the stretches are joined again whose histories all belong to one larger set.
    """
    cuts = [np.empty(0)]
    for cell_id in {each.setup.cell_id for each in histories}:
        own = [each["period"] for each in histories if each.setup.cell_id == cell_id]
        periods = np.concatenate(own)
        order = np.argsort(periods, kind="stable")
        which = np.repeat(np.arange(len(own)), list(map(len, own)))[order]
        cuts.append(periods[order][1:][np.diff(which) != 0])
    edges = np.unique(np.concatenate(cuts))
    stretch_of = [np.searchsorted(edges, each["period"], "right") for each in histories]

    running: defaultdict[int, frozenset[int]] = defaultdict(frozenset)
    for index, stretches in enumerate(stretch_of):
        for stretch in np.unique(stretches).tolist():
            running[stretch] |= {index}
    sets = list(dict.fromkeys(running[stretch] for stretch in sorted(running, reverse=True)))
    joined: defaultdict[frozenset[int], list[int]] = defaultdict(list)
    for stretch, indices in running.items():
        joined[max((each for each in sets if indices <= each), key=len)].append(stretch)
    for indices, chosen in sorted(joined.items(), key=lambda item: max(item[1])):
        yield [histories[index].part(np.isin(stretch_of[index], chosen)) for index in indices]
