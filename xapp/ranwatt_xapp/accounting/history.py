"""A cell's stored periods, as arrays."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import itemgetter
from typing import Any, Final, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import ActionSource, Setup
from ranwatt_common.radio.carrier import LINKS as LINKS
from ranwatt_common.radio.speed import SpeedEstimates
from ranwatt_common.tables.origin import ORIGIN_COLUMNS, Origin
from ranwatt_common.tables.report_order import measured_order
from ranwatt_xapp.accounting.meter_windows import Mask, MeterWindows
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime
from ranwatt_xapp.store.schema import (
    BASELINE_COLUMNS,
    CARRIER,
    SHARE_COLUMNS,
    baseline_row,
    carrier_fields,
    same_carrier,
)
from ranwatt_xapp.store.setups import earlier_baseline, latest_setup

_NUMBERS: Final = (
    *("duration_ms", "period_ms", "trial_group", "power_w", "modelled_power_w", "power_cap_w"),
    *("power_span_ms", "power_age_ms", "received_unix_ms", "ue_count", "ues_lost"),
    *(*KNOBS, *BASELINE_COLUMNS, *SHARE_COLUMNS),
    *(each.column for each in MEASUREMENTS if each.part),
)
_STORED: Final = (
    *("run_id", "sequence", "regime", "ruled_by", "rejected", "more", "baseline_more"),
    *(*ORIGIN_COLUMNS, *CARRIER, *_NUMBERS),
)
_carrier_of: Final = itemgetter(*CARRIER)
_SPOILED_BY: Final[dict[str, Sequence[str]]] = {
    **{each.path: [each.column] for each in MEASUREMENTS if each.column in _NUMBERS},
    **dict.fromkeys(("modelled_power_w", "power_span_ms", "power_age_ms"), ("power_w",)),
    "applied": KNOBS,
}
"""For each field of a Report, the columns that become unknown if the field was rejected."""
_REGIME_CODES: Final[dict[str | None, int]] = {regime: code for code, regime in enumerate(Regime)}
_REGIME_OF_SOURCE: Final = {ActionSource.FALLBACK: Regime.FALLBACK, ActionSource.GUARD: Regime.GUARD}

Page: TypeAlias = Mapping[str, Any]
"""Some of the store's rows, as a sequence of values for each column."""
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class History:
    """One cell's periods as columns in time order, for one kind of meter and one carrier. NaN is unknown."""

    setup: Setup
    """The cell's latest Setup, with the carrier of these periods. :meth:`baseline` has past baselines."""
    origin: Origin
    columns: dict[str, Array]
    more: dict[str, Array]
    """Each extra knob's level in each period: its baseline before it was declared, and NaN once removed."""

    @classmethod
    def by_origin(
        cls, database: Database, cell_id: str, since_unix_ms: int | None = None, from_id: int | None = None
    ) -> list[Self]:
        """Return a cell's stored periods, as a History for each meter and carrier. The latest comes last."""
        if (setup := latest_setup(database, cell_id)) is None:
            return []
        pages = (
            dict(zip(("id", *_STORED), zip(*page, strict=True), strict=True))
            for page in database.scan(_STORED, cell_id, since_unix_ms, from_id)
        )
        return cls.of_pages(pages, setup, cache(lambda: earlier_baseline(database, cell_id)))

    @classmethod
    def of_pages(
        cls, stored: Iterable[Page], setup: Setup, earlier: Callable[[], Action | None] = lambda: None
    ) -> list[Self]:
        """Return a History for each meter and carrier in some pages of the store's rows.

        :param earlier: gives the baseline for old rows that do not store one. By default, that of ``setup``.
        """
        pages: list[dict[str, Array]] = []
        more: list[dict[str, Array]] = []
        more_baselines: list[dict[str, Array]] = []
        origins: dict[Origin, int] = {}
        carriers: dict[tuple[Any, ...], int] = {}
        run_ids: list[str] = []
        for page in stored:
            pages.append(numbers := _numbers(page))
            if (old := np.isnan(numbers["baseline_tx_power_db"])).any():
                usual = baseline_row(earlier() or setup.uncontrolled)
                for name in BASELINE_COLUMNS:
                    numbers[name][old] = usual[name]
                page = {**page, "baseline_more": np.where(old, usual["baseline_more"], page["baseline_more"])}
            numbers["origin"] = _codes(page, (*ORIGIN_COLUMNS, "modelled_power_w"), Origin.of_row, origins)
            numbers["carrier"] = _codes(page, CARRIER, _carrier_of, carriers)
            run_ids += (sys.intern(run_id or "") for run_id in page["run_id"])
            more.append(_by_knob(page["more"]))
            more_baselines.append(_by_knob(page["baseline_more"]))
        if not pages:
            return []
        sizes = [len(page["id"]) for page in pages]
        columns = {name: np.concatenate([page.pop(name) for page in pages]) for name in list(pages[0])}
        order = measured_order(run_ids, columns["sequence"])
        for column in columns.values():
            column[:] = column[order]
        columns |= _continuity(columns, np.array(run_ids, object)[order])
        _join_unread(columns["origin"], ~np.isnan(columns["power_w"]), origins)

        def joined(parts: list[dict[str, Array]], knob: str) -> Array:
            each = [part.get(knob, np.full(size, np.nan)) for part, size in zip(parts, sizes, strict=True)]
            return np.asarray(np.concatenate(each)[order])

        levels = {}
        for knob in sorted(set(setup.actions.more).union(*more, *more_baselines)):
            baseline = _next_known(joined(more_baselines, knob), setup.uncontrolled.more.get(knob, np.nan))
            level = joined(more, knob)
            levels[knob] = np.where(np.isnan(level) & ~np.isnan(columns[KNOBS[0]]), baseline, level)
            columns[f"baseline_{knob}"] = baseline

        histories = []
        kinds = columns["origin"] * len(carriers) + columns["carrier"]
        for at in sorted((np.flatnonzero(kinds == kind) for kind in np.unique(kinds)), key=lambda at: at[-1]):
            own, own_levels = ({name: table[name][at] for name in table} for table in (columns, levels))
            carrier = dict(zip(CARRIER, list(carriers)[int(own["carrier"][0])], strict=True))
            origin = list(origins)[int(own["origin"][0])]
            histories.append(cls(_with_carrier(setup, carrier, own), origin, own, own_levels))
        return histories

    @classmethod
    def load(cls, database: Database, cell_id: str, latest: int | None = None) -> Self | None:
        """Return the History of the cell's latest meter and carrier, from at most ``latest`` periods."""
        from_id = database.nth_latest_id(cell_id, latest) if latest else None
        return next(reversed(cls.by_origin(database, cell_id, from_id=from_id)), None)

    def __len__(self) -> int:
        return len(self["regime"])

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    def baseline(self, knob: str) -> Array:
        """Return a knob's baseline level in each period, or NaN once the cell no longer has the knob."""
        return self[f"baseline_{knob}"]

    @property
    def at_baseline(self) -> Mask:
        levels = self.more | {knob: self[knob] for knob in KNOBS}
        usual = [
            (level == self.baseline(knob)) | np.isnan(self.baseline(knob)) for knob, level in levels.items()
        ]
        return np.asarray(np.all(usual, 0))

    def under(self, regime: Regime) -> Mask:
        return np.asarray(self["regime"] == _REGIME_CODES[regime])

    @cached_property
    def duration_s(self) -> Array:
        return self._duration_ms / 1000

    @property
    def _duration_ms(self) -> Array:
        return np.where(np.isnan(self["duration_ms"]), self["period_ms"], self["duration_ms"])

    @cached_property
    def windows(self) -> MeterWindows:
        follows, read, repeated = self["follows"] == 1, ~np.isnan(self["power_w"]), self["repeated"] == 1
        return MeterWindows.of(
            self._duration_ms, follows, read, repeated, self["power_span_ms"], self["power_age_ms"]
        )

    @cached_property
    def power_w(self) -> Array:
        """For each period, the reading whose window includes it. ``self["power_w"]`` is as it arrived."""
        return self.windows.spread(self["power_w"])

    @cached_property
    def modelled_w(self) -> Array:
        """For each period, the part of the power that the node modelled and no meter measured, or else 0."""
        return self.windows.spread(np.nan_to_num(self["modelled_power_w"]))

    @cached_property
    def metered_w(self) -> Array:
        return self.power_w - self.modelled_w

    @cached_property
    def speeds(self) -> dict[str, SpeedEstimates]:
        """By link, the estimated speed of a download in each period."""
        return {link: SpeedEstimates.estimate(self.setup, link, self.columns, self.more) for link in LINKS}

    def throughput_bps(self, link: str) -> Array:
        """Return a link's throughput in each period. If it is missing and no traffic was offered, it is 0."""
        carried_bps = self[f"{link}_throughput_bps"]
        return np.where(np.isnan(carried_bps) & (self[f"{link}_arrivals_bps"] == 0), 0.0, carried_bps)

    @cached_property
    def carried_bps(self) -> Array:
        return self.throughput_bps("dl") + self.throughput_bps("ul")

    @cached_property
    def offered_bps(self) -> Array:
        return self["dl_arrivals_bps"] + self["ul_arrivals_bps"]


def _by_knob(rows: Sequence[Mapping[str, float] | None]) -> dict[str, Array]:
    knobs = {knob for row in rows for knob in row or ()}
    return {knob: np.array([row.get(knob) if row else None for row in rows], np.float64) for knob in knobs}


def _codes(page: Page, names: Iterable[str], key_of: Callable[[Any], T], codes: dict[T, int]) -> Array:
    """Return a number for each row's key, which depends on the columns ``names``. New keys join ``codes``."""
    rows = list(zip(*(page[name] for name in names), strict=True))
    keys = {row: key_of(dict(zip(names, row, strict=True))) for row in dict.fromkeys(rows)}
    numbers = {row: codes.setdefault(key, len(codes)) for row, key in keys.items()}
    return np.array([numbers[row] for row in rows], np.float64)


def _with_carrier(setup: Setup, carrier: Mapping[str, Any], columns: Mapping[str, Array]) -> Setup:
    """Return ``setup`` as it was under an earlier carrier, with the highest MCS that its periods used."""
    if same_carrier(carrier, setup):
        return setup
    top = {
        knob: int(np.nanmax(np.r_[columns[knob], columns[f"baseline_{knob}"]]))
        for knob in ("dl_mcs", "ul_mcs")
    }
    actions = replace(setup.actions, dl_mcs=(top["dl_mcs"],), ul_mcs=(top["ul_mcs"],))
    return replace(
        setup,
        actions=actions,
        baseline=setup.uncontrolled.with_levels(top),
        initial_safe=(),
        **carrier_fields(carrier),
    )


def _next_known(values: Array, after_last: float) -> Array:
    """Replace each NaN by the next value that is known, or by ``after_last`` if none is."""
    known = np.flatnonzero(~np.isnan(values))
    return np.append(values[known], after_last)[np.searchsorted(known, np.arange(len(values)))]


def _join_unread(origin: Array, read: Mask, codes: Mapping[Origin, int]) -> None:
    """Assign each period without a power reading to the meter of the reading before, in ``origin`` itself.

    Only a reading shows whether power is partly modelled, so such periods would otherwise form a History
    apart.
    """
    for each, code in codes.items():
        if each.partly_modelled and (plain := codes.get(replace(each, partly_modelled=False))) is not None:
            alike = np.isin(origin, (code, plain))
            unread, known = np.flatnonzero(alike & ~read), np.flatnonzero(alike & read)
            if len(known):
                origin[unread] = origin[known[np.maximum(np.searchsorted(known, unread) - 1, 0)]]


def _continuity(columns: Mapping[str, Array], run_ids: NDArray[np.object_]) -> dict[str, Array]:
    """Return whether each period directly follows the previous one, and whether it repeats its reading."""
    sent_w = columns["sent_w"]
    follows = (run_ids[1:] == run_ids[:-1]) & (np.diff(columns["sequence"]) == 1)
    repeated = np.isnan(columns["power_w"][1:]) & np.isclose(sent_w[1:], sent_w[:-1], rtol=1e-9, atol=0)
    return {"follows": np.append(0.0, follows), "repeated": np.append(0.0, repeated)}


def _numbers(page: Page) -> dict[str, Array]:
    """Return a page's numeric columns, with NaN for rejected values. ``sent_w`` keeps the raw reading."""
    numbers = {name: np.array(page[name], np.float64) for name in (*_NUMBERS, "id", "sequence")}
    power_w = np.where(numbers["power_w"] == 0, np.nan, numbers["power_w"])
    numbers["sent_w"] = power_w - np.nan_to_num(numbers["modelled_power_w"])
    for index, notes in enumerate(page["rejected"]):
        for note in notes.split() if notes else ():
            for column in _SPOILED_BY.get(note.partition("=")[0], ()):
                numbers[column][index] = np.nan
    # A late Report has no stored regime, but may say that the node's fallback or guard chose the action.
    regimes = zip(page["regime"], map(_REGIME_OF_SOURCE.get, page["ruled_by"]), strict=True)
    numbers["regime"] = np.array([_REGIME_CODES.get(stored or said, -1) for stored, said in regimes], float)
    return numbers
