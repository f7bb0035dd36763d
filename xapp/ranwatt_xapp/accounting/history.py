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
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import ActionSource, Setup, Site
from ranwatt_common.radio.capacity import LinkCapacity, capacities
from ranwatt_common.radio.carrier import LINKS as LINKS
from ranwatt_common.radio.carrier import Carrier
from ranwatt_common.tables.origin import ORIGIN_COLUMNS, Origin
from ranwatt_common.tables.report_order import measured_order
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.periods import REGIME_CODES, Periods, latest_index
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime, SleepRule
from ranwatt_xapp.store.schema import (
    BASELINE_COLUMNS,
    CARRIER,
    MORE_COLUMNS,
    SHARE_COLUMNS,
    baseline_row,
    carrier_fields,
    same_carrier,
)
from ranwatt_xapp.store.setups import earlier_baseline, latest_setup

ALL_IDS: Final = range(2**62)
"""The row ids of every stored period."""
_NUMBERS: Final = (
    *("duration_ms", "period_ms", "trial_group", "power_w", "modelled_power_w", "power_cap_w"),
    *("power_span_ms", "power_age_ms", "received_unix_ms", "ue_count", "ues_lost"),
    *(*KNOBS, *BASELINE_COLUMNS, *SHARE_COLUMNS),
    *(each.column for each in MEASUREMENTS if each.part),
)
_PLACE: Final = (*CARRIER, "site_id", "covered_by")
"""The columns with a cell's carrier and its place in a site. A change to any begins a new History."""
_STORED: Final = (
    *("run_id", "sequence", "site_period", "regime", "sleep_rule", "ruled_by", "rejected", *MORE_COLUMNS),
    *(*ORIGIN_COLUMNS, *_PLACE, *_NUMBERS),
)
_place_of: Final = itemgetter(*_PLACE)
_SPOILED_BY: Final[dict[str, Sequence[str]]] = {
    **{each.path: [each.column] for each in MEASUREMENTS if each.column in _NUMBERS},
    **dict.fromkeys(("modelled_power_w", "power_span_ms", "power_age_ms"), ("power_w",)),
    "applied": KNOBS,
}
"""For each field of a Report, the columns that become unknown if the field was rejected."""
SLEEP_RULE_CODES: Final[dict[str | None, int]] = {rule: code for code, rule in enumerate(SleepRule)}
"""The number that stands for each rule in the column ``sleep_rule``. An unknown rule is −1."""
_REGIME_OF_SOURCE: Final = {ActionSource.FALLBACK: Regime.FALLBACK, ActionSource.GUARD: Regime.GUARD}

Page: TypeAlias = Mapping[str, Any]
"""Some of the store's rows, as a sequence of values for each column."""
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class History(Periods):
    """One cell's periods, for one kind of meter, one carrier and one place in a site.

    The column ``period`` has rising numbers, which the cells of a site share.
    """

    setup: Setup
    """The cell's latest Setup, with these periods' carrier and site. :meth:`baseline` has past baselines."""
    origin: Origin
    more: dict[str, Array]
    """Each extra knob's level in each period: its baseline before it was declared, and NaN once removed."""

    @classmethod
    def read(
        cls, database: Database, cell_id: str, ids: range = ALL_IDS, since_unix_ms: int | None = None
    ) -> list[Self]:
        """Return a cell's stored periods, as a History for each meter, carrier and place in a site.

        :param ids: the row ids to read.
        """
        if (setup := latest_setup(database, cell_id)) is None:
            return []
        pages = (
            dict(zip(("id", *_STORED), zip(*page, strict=True), strict=True))
            for page in database.scan(_STORED, cell_id, since_unix_ms, ids.start, ids.stop)
        )
        return cls.of_pages(pages, setup, cache(lambda: earlier_baseline(database, cell_id)))

    @classmethod
    def of_pages(
        cls, stored: Iterable[Page], setup: Setup, earlier: Callable[[], Action | None] = lambda: None
    ) -> list[Self]:
        """Return a History for each meter, carrier and place in a site, in some pages of the store's rows.

        :param earlier: gives the baseline for old rows that do not store one. By default, that of ``setup``.
        """
        pages: list[dict[str, Array]] = []
        more: list[dict[str, Array]] = []
        more_baselines: list[dict[str, Array]] = []
        origins: dict[Origin, int] = {}
        places: dict[tuple[Any, ...], int] = {}
        run_ids: list[str] = []
        for page in stored:
            pages.append(numbers := _numbers(page))
            if (old := np.isnan(numbers["baseline_tx_power_db"])).any():
                usual = baseline_row(earlier() or setup.uncontrolled)
                for name in BASELINE_COLUMNS:
                    numbers[name][old] = usual[name]
                page = {**page, "baseline_more": np.where(old, usual["baseline_more"], page["baseline_more"])}
            numbers["origin"] = _codes(page, (*ORIGIN_COLUMNS, "modelled_power_w"), Origin.of_row, origins)
            numbers["place"] = _codes(page, _PLACE, _place_of, places)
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
        # The periods of a cell without a site are numbered by their row ids, which later reads keep.
        numbered = columns.pop("site_period")
        columns["period"] = np.where(np.isnan(numbered), np.sort(columns["id"]), numbered)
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
        _settle(columns, levels)
        for table in (columns, levels):
            for name, values in table.items():
                table[name] = _compact(values)

        histories = []
        kinds = columns["origin"] * len(places) + columns["place"]
        for kind in np.unique(kinds):
            first = int(np.argmax(kinds == kind))
            origin = list(origins)[int(columns["origin"][first])]
            own = cls(columns, setup, origin, levels).part(kinds == kind)
            place = dict(zip(_PLACE, list(places)[int(columns["place"][first])], strict=True))
            histories.append(replace(own, setup=_in_place(setup, place, own.columns)))
        return histories

    def part(self, periods: Mask) -> Self:
        """Return the history of some of these periods."""
        if periods.all():
            return self
        columns, more = (
            {name: _compact(table[name][periods]) for name in table} for table in (self.columns, self.more)
        )
        return replace(self, columns=columns, more=more)

    @cached_property
    def carrier(self) -> Carrier:
        return Carrier.of(self.setup)

    @property
    def site_id(self) -> str | None:
        return self.setup.site_id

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

    @property
    def can_sleep(self) -> bool:
        return AWAKE in self.more

    @cached_property
    def asleep(self) -> Mask:
        """The periods in which the cell did not serve, because it was asleep or still waking."""
        return np.asarray(self["asleep"] == 1)

    @property
    def waking(self) -> Mask:
        """The periods in which the cell did not serve, although the xApp or the fallback had woken it."""
        return np.asarray(self.asleep & ((self["asked_awake"] == 1) | self.under(Regime.FALLBACK)))

    @property
    def sent_to_sleep(self) -> Mask:
        """The periods in which the cell was asleep by the hours or by an order, and not for its load."""
        rules = [SLEEP_RULE_CODES[rule] for rule in (SleepRule.HOURS, SleepRule.ORDER)]
        return self.asleep & np.isin(self["sleep_rule"], rules)

    @property
    def under_lowered_clock(self) -> Mask:
        """The periods in which the cell was controlled, and a clock was below its declared baseline."""
        declared = self.setup.uncontrolled.more
        lowered = [
            self.more[clock] < np.fmax(self.baseline(clock), declared.get(clock, np.nan))
            for clock in self.more.keys() & CLOCKS
        ]
        return np.asarray(self.by_control & np.any(lowered, axis=0))

    def capacities(self, link: str, *, guess_peak: bool = False) -> tuple[LinkCapacity, LinkCapacity]:
        """Return a link's estimated capacity by period: under the action applied, and at the baseline.

        :param guess_peak: whether to guess a peak rate that the node has not declared.
        """
        table = self.carrier[link]
        guess: dict[str, Any] = (
            {f"{link}_peak_bps": table.peak_bps} if guess_peak and not table.peak_is_known else {}
        )
        if (key := (link, bool(guess))) not in self._capacities:
            self._capacities[key] = capacities(replace(self.setup, **guess), link, self.columns, self.more)
        return self._capacities[key]

    @cached_property
    def _capacities(self) -> dict[tuple[str, bool], tuple[LinkCapacity, LinkCapacity]]:
        return {}

    def throughput_bps(self, link: str) -> Array:
        """Return a link's throughput in each period. If it is missing and no traffic was offered, it is 0."""
        carried_bps = self[f"{link}_throughput_bps"]
        return np.where(np.isnan(carried_bps) & (self[f"{link}_arrivals_bps"] == 0), 0.0, carried_bps)

    def arrivals_bps(self, link: str) -> Array:
        return self[f"{link}_arrivals_bps"]

    def admitted_only(self, link: str) -> Mask:
        """Return the periods in which a link's arrivals leave out the traffic that a full queue dropped."""
        return np.asarray(self[f"{link}_arrivals_admitted_only"] == 1)

    def load_bps(self, link: str) -> Array:
        """Return the traffic offered to a link in each period or, where that is unknown, its throughput."""
        arrivals_bps = self.arrivals_bps(link)
        return np.where(np.isnan(arrivals_bps), self[f"{link}_throughput_bps"], arrivals_bps)


def _settle(columns: dict[str, Array], more: dict[str, Array]) -> None:
    """Add the column ``asleep``, and fill in what follows from a cell's being asleep or only observed."""
    latest = latest_index(~np.isnan(columns[KNOBS[0]]))  # A period with no action is like the one before.
    asleep = (more[AWAKE][latest] == 0) & (latest >= 0) if AWAKE in more else np.zeros(len(latest), bool)
    columns["asleep"] = asleep.astype(np.float64)
    for name in (f"{link}_{rate}_bps" for link in LINKS for rate in ("arrivals", "throughput")):
        columns[name][asleep] = 0.0
    # The xApp sets no knob of a node that only reports, so that node's own levels are its baseline.
    observed = columns["regime"] == REGIME_CODES[Regime.OBSERVED]
    for knob, levels in (more | {knob: columns[knob] for knob in KNOBS}).items():
        at = observed & ~np.isnan(levels)
        columns[f"baseline_{knob}"][at] = levels[at]


def _compact(values: Array) -> Array:
    """Return ``values``, as a view of a single number if they are all alike. Half of a cell's columns are."""
    bits = values.view(np.int64)  # NaN equals itself here.
    return np.broadcast_to(values[:1].copy(), values.shape) if (bits == bits[:1]).all() else values


def _by_knob(rows: Sequence[Mapping[str, float] | None]) -> dict[str, Array]:
    knobs = {knob for row in rows for knob in row or ()}
    return {knob: np.array([row.get(knob) if row else None for row in rows], np.float64) for knob in knobs}


def _codes(page: Page, names: Iterable[str], key_of: Callable[[Any], T], codes: dict[T, int]) -> Array:
    """Return a number for each row's key, which depends on the columns ``names``. New keys join ``codes``."""
    rows = list(zip(*(page[name] for name in names), strict=True))
    keys = {row: key_of(dict(zip(names, row, strict=True))) for row in dict.fromkeys(rows)}
    numbers = {row: codes.setdefault(key, len(codes)) for row, key in keys.items()}
    return np.array([numbers[row] for row in rows], np.float64)


def _in_place(setup: Setup, place: Mapping[str, Any], columns: Mapping[str, Array]) -> Setup:
    """Return ``setup`` with some periods' site and carrier, and an earlier carrier's highest MCS."""
    setup = replace(setup, site=Site(place["site_id"], place["covered_by"]) if place["site_id"] else None)
    if same_carrier(place, setup):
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
        **carrier_fields(place),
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
            else:  # Another cell of the site carries the readings.
                origin[unread] = code


def _continuity(columns: Mapping[str, Array], run_ids: NDArray[np.object_]) -> dict[str, Array]:
    """Return whether each period directly follows the previous one, and whether it repeats its reading."""
    sent_w = columns["sent_w"]
    follows = (run_ids[1:] == run_ids[:-1]) & (np.diff(columns["sequence"]) == 1)
    repeated = np.isnan(columns["power_w"][1:]) & np.isclose(sent_w[1:], sent_w[:-1], rtol=1e-9, atol=0)
    return {"follows": np.append(0.0, follows), "repeated": np.append(0.0, repeated)}


def _numbers(page: Page) -> dict[str, Array]:
    """Return a page's numeric columns, with NaN for rejected values. ``sent_w`` keeps the raw reading."""
    numbers = {
        name: np.array(page[name], np.float64) for name in (*_NUMBERS, "id", "sequence", "site_period")
    }
    numbers["asked_awake"] = np.array([row.get(AWAKE) if row else None for row in page["asked_more"]], float)
    numbers["sleep_rule"] = np.array([SLEEP_RULE_CODES.get(rule, -1) for rule in page["sleep_rule"]], float)
    power_w = np.where(numbers["power_w"] == 0, np.nan, numbers["power_w"])
    numbers["sent_w"] = power_w - np.nan_to_num(numbers["modelled_power_w"])
    for index, notes in enumerate(page["rejected"]):
        for note in notes.split() if notes else ():
            for column in _SPOILED_BY.get(note.partition("=")[0], ()):
                numbers[column][index] = np.nan
    period_ms = numbers.pop("period_ms")
    numbers["duration_ms"] = np.where(np.isnan(numbers["duration_ms"]), period_ms, numbers["duration_ms"])
    # A late Report has no stored regime, but may say that the node's fallback or guard chose the action.
    regimes = zip(page["regime"], map(_REGIME_OF_SOURCE.get, page["ruled_by"]), strict=True)
    numbers["regime"] = np.array([REGIME_CODES.get(stored or said, -1) for stored, said in regimes], float)
    return numbers
