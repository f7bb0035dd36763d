"""The inputs of the regression of a site's power: as they were, and as they would have been without control.

    P = floor + Σ_k f_k(clock_k) + Σ_c awake_c · (fixed_c + work_c)
    work_c = w_c · (a_dl, R_dl, a_ul, R_ul, g, g·a_dl, √(g·(p + a_dl))) + Σ_k f_ck(x_ck)

Each cell c has its links' airtime in use a and throughput R, its linear TX gain g, and the levels x of its
own extra knobs. The root is for an amplifier that grows less efficient as its output falls, as one of class
B does, and p is the pilots' share of the output. Each f is piecewise linear, and 0 at the knob's first
baseline. A cell that is waking has a fixed power of its own. A cell that does not report has no terms, and
saves nothing.

Without control, every cell is awake at its baseline, and carries the traffic of its own users.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Final, NamedTuple, Self, TypeAlias

import numpy as np

from ranwatt_common.actions import MAX_LEVELS_PER_KNOB
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_xapp.accounting.handover import Handover
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.meter_windows import Mask
from ranwatt_xapp.accounting.site import Member, SiteHistory
from ranwatt_xapp.policy.numerics import Array

Knots: TypeAlias = Mapping[str, Array]
"""For each extra knob, its first baseline level, followed by every level that was applied or declared."""
ASLEEP: Final = 1
WORK: Final = range(3, 10)
"""Where a cell's regressors lie after its first, which is 1 while the cell is present. Its f come last."""
_OWN_WORK_STD: Final = 1 / 3
"""The prior std of a cell's own part of a coefficient of work, over the site's mean power per cell."""
_CLOCK_WALK_STD: Final = 0.1
"""The prior std, over the site's power, of how far a clock's power leaves a straight line over its range."""


@dataclass(frozen=True, slots=True)
class RegressorBasis:
    """Fixes a site's regressors, so that sums over different periods can be added. New cells come last."""

    clocks: Knots
    cells: Mapping[str, tuple[tuple[float, float], Knots]]
    """By cell id, the peak rates of the cell's links, and the knots of its own extra knobs."""

    @classmethod
    def of(cls, site: SiteHistory) -> Self:
        clocks: dict[str, Array] = {}
        cells = {}
        for each in site.members:
            knots = _knots(each.history)
            clocks |= {k: np.r_[clocks.get(k, ()), knots[k]] for k in CLOCKS if k in knots}
            own = {knob: at for knob, at in knots.items() if knob not in (*CLOCKS, AWAKE)}
            cells[each.cell_id] = each.history.carrier.peaks_bps, own
        return cls(clocks, cells)

    def extended(self, site: SiteHistory) -> Self | None:
        """Return this basis with any new cells of ``site``, or ``None`` if a carrier or knob changed."""
        basis = type(self)(self.clocks, {**self.cells, **type(self).of(site).cells, **self.cells})
        for each in site.members:
            history, (peaks_bps, own) = each.history, basis.cells[each.cell_id]
            if peaks_bps != history.carrier.peaks_bps:
                return None
            for knob in history.more.keys() - {AWAKE}:
                levels = np.r_[history.setup.actions.more.get(knob, ()), history.baseline(knob)]
                if not np.isin(levels[~np.isnan(levels)], {**own, **self.clocks}.get(knob, ())).all():
                    return None
        return basis


class Terms(NamedTuple):
    """Some regressors, shaped ``(regressors, periods)``. In any period, all of them are known or none is."""

    actual: Array
    baseline: Array


@dataclass(frozen=True, slots=True)
class PowerRegressors:
    """All the regressors of a site's power. The first is the constant."""

    site: SiteHistory
    terms: Sequence[Terms]
    cells: Mapping[str, int]
    """By cell id, the index of the cell's first regressor."""
    basis: RegressorBasis

    @classmethod
    def of(cls, handover: Handover, basis: RegressorBasis | None = None) -> Self:
        site = handover.site
        basis = basis or RegressorBasis.of(site)
        ones = np.ones((1, len(site)))
        terms = [Terms(ones, ones), *(_clock_terms(site, clock, at) for clock, at in basis.clocks.items())]
        own_bps = {link: handover.own_bps(link, handover.serving) for link in LINKS}
        index = {each.cell_id: position for position, each in enumerate(site.members)}
        cells = {}
        for cell_id, (_, knots) in basis.cells.items():
            cells[cell_id] = sum(len(each.actual) for each in terms)
            if (at := index.get(cell_id)) is None:
                absent = np.zeros((WORK.stop + sum(map(_hat_count, knots.values())), len(site)))
                terms.append(Terms(absent, absent))
            else:
                terms += _cell_terms(handover, site.members[at], knots, [own_bps[k][:, at] for k in LINKS])
        return cls(site, terms, cells, basis)

    @property
    def prior_covariance(self) -> Array:
        """The covariance of the coefficients before any reading, in units of the squared RMS power.

        A clock's power is a straight line plus a random walk, so that a level which was in force only briefly
        is told by its neighbours. The cells' coefficients of work are a common one plus a smaller one of each
        cell's own, so that a cell which was awake at only one load follows its load as the other cells do.
        """
        covariance, first = np.eye(sum(len(each.actual) for each in self.terms)), 1
        for at in self.basis.clocks.values():
            knots = _thinned(at)
            if not np.isnan(at[0]) and len(knots) > 1:
                moves = (knots[knots != at[0]] - at[0]) / np.ptp(knots)
                walk = np.minimum.outer(abs(moves), abs(moves)) * (np.outer(moves, moves) > 0)
                hats = slice(first, first + len(moves))
                covariance[hats, hats] = np.outer(moves, moves) + _CLOCK_WALK_STD**2 * walk
            first += _hat_count(at)
        for offset in WORK:
            same = np.add(list(self.cells.values()), offset)
            covariance[np.ix_(same, same)] = 1 + np.eye(len(same)) * (_OWN_WORK_STD / len(same)) ** 2
        return covariance

    def readings(self, power_w: Array, periods: Mask | bool = True) -> Array:
        """Return [X y], with a row for each power reading y and the regressors' mean X over its window."""
        windows, duration_s = self.site.windows, self.site.duration_s
        chosen = periods & windows.distinct & ~np.isnan(power_w)
        rows = np.vstack([*(windows.mean(t.actual, duration_s, chosen) for t in self.terms), power_w[chosen]])
        complete = ~np.isnan(rows.sum(0))
        return (rows if complete.all() else rows[:, complete]).T

    def least(self, slopes: Array) -> Array:
        """Return the regressors of the idle site at its lowest TX power, with each extra knob's best level.

        :param slopes: the watts that each regressor adds.
        """
        row = [1.0]

        def add_best_levels(knots: Knots) -> None:
            for at in knots.values():
                added_w = slopes[len(row) :][: _hat_count(at) - 1]
                row.extend([*(added_w == added_w.min(initial=0)), 0])

        add_best_levels(self.basis.clocks)
        for each in self.site.members:
            gain = np.array([10 ** (each.history.setup.actions.lowest.tx_power_db / 10)])
            row += [1, 0, 0, *_work(each, gain, np.zeros((2, 1)), np.zeros((2, 1)))[:, 0]]
            add_best_levels(self.basis.cells[each.cell_id][1])
        return np.array(row, np.float64)


def _clock_terms(site: SiteHistory, clock: str, at: Array) -> Terms:
    """Return the regressors of one of the host's clocks, whose level any cell may report."""
    declaring = [each for each in site.members if clock in each.history.more]
    unknown = np.full(len(site), np.nan)
    level = reduce(np.fmax, (each.align(each.history.more[clock]) for each in declaring), unknown)
    baseline = reduce(np.fmax, (each.align(each.history.baseline(clock)) for each in declaring), unknown)
    return Terms(_hats(level, at), _hats(np.where(np.isnan(level), np.nan, baseline), at))


def _cell_terms(
    handover: Handover, member: Member, knots: Knots, own_bps: Sequence[Array]
) -> Iterator[Terms]:
    """Yield a cell's regressors: those of its state, of its work, and of each of its own extra knobs."""
    history, present, awake = member.history, member.present, member.awake
    never = np.zeros(len(present))
    yield Terms(
        np.array([present, member.asleep, member.when(history.waking)], np.float64),
        np.array([present, never, never]),
    )

    gain, usual_gain = (
        10 ** (member.align(level_db) / 10)
        for level_db in (history["tx_power_db"], history.baseline("tx_power_db"))
    )
    downlink, uplink = (_link_use(handover, member, *each) for each in zip(LINKS, own_bps, strict=True))
    yield Terms(
        np.where(awake, _work(member, gain, downlink.actual, uplink.actual), 0.0),
        np.where(present, _work(member, usual_gain, downlink.baseline, uplink.baseline), 0.0),
    )

    unknown = np.full(len(history), np.nan)
    for knob, at in knots.items():
        levels, usual = (
            (history.more[knob], history.baseline(knob)) if knob in history.more else (unknown, unknown)
        )
        yield Terms(_hats(member.align(levels), at) * awake, _hats(member.align(usual), at) * present)


def _work(member: Member, gain: Array, downlink: Array, uplink: Array) -> Array:
    """Return the regressors of a cell's work, given each link's airtime and throughput."""
    idle_share = member.history.carrier.idle_radiated_share
    return np.array(
        [*downlink, *uplink, gain, gain * downlink[0], np.sqrt(gain * (idle_share + downlink[0]))]
    )


def _link_use(handover: Handover, member: Member, link: str, own_bps: Array) -> Terms:
    """Return a link's used airtime and its throughput over its peak, given its own users' traffic."""
    history, table = member.history, member.history.carrier[link]
    actual, usual = handover.rates_bps(member, link, guess_peak=True)
    airtime_cap, usual_cap = (
        table.rate_share(member.align(each))
        for each in (history[f"{link}_airtime"], history.baseline(f"{link}_airtime"))
    )
    # The airtime that a bit takes, as a multiple of that at the peak rate.
    actual_bit_time = airtime_cap * table.peak_bps / np.maximum(actual[0], 1.0)
    bit_time = usual_cap * table.peak_bps / np.maximum(usual[0], 1.0)
    carried = member.align(history.throughput_bps(link)) / table.peak_bps
    needed = np.where(carried == 0, 0.0, carried * actual_bit_time)
    used = member.align(history[f"{link}_airtime_used"]) / table.data_share
    used = np.where(np.isnan(used), np.minimum(needed, airtime_cap), used)
    unexplained = used - needed  # Such as the airtime that signalling takes.

    unexplained = handover.as_awake(member, (link, "unexplained"), unexplained)
    offered = np.where(np.isnan(member.align(history.arrivals_bps(link))), np.nan, own_bps / table.peak_bps)
    bit_time = np.where(offered == 0, np.fmax(bit_time, 1.0), bit_time)  # Any rate serves no traffic.
    baseline_carried = np.minimum(offered, np.maximum(usual_cap / bit_time, carried))
    baseline_used = np.clip(unexplained + baseline_carried * bit_time, 0, usual_cap)
    return Terms(np.array([used, carried]), np.array([baseline_used, baseline_carried]))


def _knots(history: History) -> dict[str, Array]:
    declared = history.setup.actions.more
    return {
        knob: np.r_[
            history.baseline(knob)[0],
            np.unique(np.r_[levels, history.baseline(knob), declared.get(knob, ())]),
        ]
        for knob, levels in history.more.items()
    }


def _hats(levels: Array, at: Array) -> Array:
    """Return the hat functions that make up an extra knob's piecewise linear power, at the given ``levels``.

    Each knot in ``at`` has a row, except the baseline ``at[0]``. A last row is 1 where the level is NaN.
    """
    knots = _thinned(at)
    hats = [np.interp(levels, knots, knots == knot) for knot in knots if knot != at[0]]
    return np.array([*(np.where(np.isnan(levels), 0.0, hat) for hat in hats), np.isnan(levels)], np.float64)


def _thinned(at: Array) -> Array:
    """Return a knob's sorted knots. A node may report any number of levels, so too many are thinned."""
    knots = np.unique(at[~np.isnan(at)])
    kept = np.arange(len(knots))[::-1] % (1 + len(knots) // (MAX_LEVELS_PER_KNOB + 2)) == 0
    return np.asarray(knots[kept | (knots == at[0])])


def _hat_count(at: Array) -> int:
    return len(_hats(at[:1], at))
