"""A cell's stored periods, as arrays."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import itemgetter
from typing import Any, Final, Self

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
from ranwatt_xapp.store.schema import BASELINE_COLUMNS, CARRIER, SHARE_COLUMNS, baseline_row, same_carrier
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
_COLUMNS: Final = (*_NUMBERS, "id", "sequence", "regime", "sent_w", "origin", "carrier")
_in_columns: Final = itemgetter(*_COLUMNS)
_carrier_of: Final = itemgetter(*CARRIER)
_COLUMN_OF_PATH: Final = {each.path: each.column for each in MEASUREMENTS}
_REGIME_CODES: Final[dict[str | None, int]] = {regime: code for code, regime in enumerate(Regime)}
_REGIME_OF_SOURCE: Final = {ActionSource.FALLBACK: Regime.FALLBACK, ActionSource.GUARD: Regime.GUARD}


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
            [dict(zip(("id", *_STORED), stored, strict=True)) for stored in page]
            for page in database.scan(_STORED, cell_id, since_unix_ms, from_id)
        )
        return cls.of_rows(pages, setup, cache(lambda: earlier_baseline(database, cell_id)))

    @classmethod
    def of_rows(
        cls,
        stored: Iterable[Sequence[Mapping[str, Any]]],
        setup: Setup,
        earlier: Callable[[], Action | None] = lambda: None,
    ) -> list[Self]:
        """Return a History for each meter and carrier in some pages of the store's rows.

        :param earlier: gives the baseline for old rows that do not store one. The default is that of
            ``setup``.
        """
        pages: list[Array] = []
        more: list[dict[str, Array]] = []
        more_baselines: list[dict[str, Array]] = []
        origins: dict[Origin, int] = {}
        carriers: dict[tuple[Any, ...], int] = {}
        run_ids: list[str] = []
        for page in stored:
            rows = [_without_rejected(row) for row in page]
            for row, sent in zip(rows, page, strict=True):
                if row["baseline_tx_power_db"] is None:
                    row |= baseline_row(earlier() or setup.uncontrolled)
                row["origin"] = origins.setdefault(Origin.of_row(sent), len(origins))
                row["carrier"] = carriers.setdefault(_carrier_of(row), len(carriers))
                run_ids.append(sys.intern(row["run_id"] or ""))
            pages.append(np.array([_in_columns(row) for row in rows], np.float64))
            more.append(_by_knob([row["more"] or {} for row in rows]))
            more_baselines.append(_by_knob([row["baseline_more"] or {} for row in rows]))
        if not pages:
            return []
        columns = dict(zip(_COLUMNS, np.concatenate(pages).T, strict=True))
        order = measured_order(run_ids, columns["sequence"])
        for column in columns.values():
            column[:] = column[order]
        columns |= _continuity(columns, np.array(run_ids, object)[order])
        _join_unread(columns["origin"], ~np.isnan(columns["power_w"]), origins)

        def joined(parts: list[dict[str, Array]], knob: str) -> Array:
            each = (
                part.get(knob, np.full(len(page), np.nan)) for part, page in zip(parts, pages, strict=True)
            )
            return np.asarray(np.concatenate(list(each))[order])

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


def _by_knob(rows: Sequence[Mapping[str, float]]) -> dict[str, Array]:
    knobs = {knob for row in rows for knob in row}
    return {knob: np.array([row.get(knob) for row in rows], np.float64) for knob in knobs}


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
        setup, actions=actions, baseline=setup.uncontrolled.with_levels(top), initial_safe=(), **carrier
    )


def _next_known(values: Array, after_last: float) -> Array:
    """Replace each NaN by the next value that is known, or by ``after_last`` if none is."""
    known = np.flatnonzero(~np.isnan(values))
    return np.append(values[known], after_last)[np.searchsorted(known, np.arange(len(values)))]


def _join_unread(origin: Array, read: Mask, codes: Mapping[Origin, int]) -> None:
    """Give each period without a reading the preceding reading's origin, changing ``origin`` in place.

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


def _without_rejected(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row with its rejected values set to ``None``. ``sent_w`` keeps the meter's raw reading."""
    values = dict(row)
    for note in (row["rejected"] or "").split():
        column = _COLUMN_OF_PATH.get(path := note.partition("=")[0], path)
        # A reading is unusable if its modelled part or its time window was rejected.
        spoils_power = column in ("modelled_power_w", "power_span_ms", "power_age_ms")
        values["power_w" if spoils_power else column] = None
    if "applied" in values:  # The key exists only if the action was rejected.
        values |= dict.fromkeys(KNOBS)
    # A late Report has no stored regime, but may say that the node's fallback or guard chose the action.
    values["regime"] = _REGIME_CODES.get(row["regime"] or _REGIME_OF_SOURCE.get(row["ruled_by"]), -1)
    values["sent_w"] = (row["power_w"] or math.nan) - (row["modelled_power_w"] or 0.0)
    return values
