"""The modelled cell: srsRAN's radio, a platform's power, and a few UEs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Setup
from ranwatt_sim.world import phy
from ranwatt_sim.world.base import Choices, Floats, Pair, PeriodOutcome, link_reward
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.host import HostModel, Number
from ranwatt_sim.world.platform import DOWNLINK_COST, PILOT_SHARE, Platform
from ranwatt_sim.world.slots import Interference

REACH_SNR_DB: Final = -4.0
"""The downlink SNR below which a UE loses the cell: about where MCS 0 starts to fail."""
QUEUE_BITS: Final = (256 * 1400 * 8.0, 150_000 * 8.0)
"""srsenb's 256 packets, and the uplink buffer at which srsue's status report stops."""

_BLOCK_PERIODS: Final = 100
_COUNTER_SCATTER: Final = 0.002


@dataclass(frozen=True, slots=True)
class Radio:
    """How a cell's links depart from the tables."""

    rate_scale: Pair = (1.0, 1.0)
    """On each link's rates and queue. The work of a full subframe stays the same."""
    adaptation_db: float = phy.OUTER_LOOP_DB
    fading_db: float = 1.0
    ue_offsets_db: tuple[float, ...] = (2.0, 0.0, -2.0)
    """Each UE's SNR relative to the cell's."""
    min_airtime: float = 0.01
    """Below this cap on either link, signalling starves and every UE is lost."""


class UeLink(NamedTuple):
    """One UE alone on a link, at full airtime."""

    rate_bps: float
    busy_w: float
    mcs: float
    cqi_mean: float
    cqi_variance: float


@dataclass(frozen=True, slots=True)
class _Curves:
    """A link at full airtime for the n strongest UEs, by n − 1, SNR and MCS cap."""

    rate_bps: Floats
    busy_w: Floats
    """What the link's work adds at the wall."""
    mcs: Floats
    cqi: Floats
    """By n − 1 and SNR: the mean, the variance and the weakest UE's mean."""


@dataclass(frozen=True, slots=True)
class _Side:
    """Every setting of one link's knobs, by [TX power and] MCS cap in rows and airtime cap in columns."""

    served_bps: Floats
    airtime: Floats
    """The share in use, which may be less than the cap."""
    power_w: Floats
    """Without the coupling. The downlink's includes the idle power and the amplifier."""


@dataclass(frozen=True, eq=False)
class ModelledWorld:
    """A :class:`World` whose links meet only in the power that they draw.

    A link with demand d serves R = min(d, rate · airtime cap) in the airtime a = R / rate, where the rate
    depends on the SNR and the MCS cap. :class:`Platform` gives the power for those airtimes.
    """

    setup: Setup
    conditions: Conditions
    platform: Platform
    radio: Radio = Radio()
    host: HostModel | None = None
    """A package with clocks. Its power takes the place of the platform's idle and work terms."""
    interference: Interference | None = None
    """What that host's slots meet."""

    @property
    def offered_bps(self) -> Floats:
        return self.conditions.offered_bps

    @property
    def ues(self) -> int:
        return len(self.radio.ue_offsets_db)

    @property
    def queue_bits(self) -> Pair:
        return QUEUE_BITS[0] * self.radio.rate_scale[0], QUEUE_BITS[1] * self.radio.rate_scale[1]

    def reach(self, period: int, action: Action) -> int:
        if min(action.dl_airtime, action.ul_airtime) < self.radio.min_airtime:
            return 0
        snr_db = float(self.conditions.snr_db[period, 0])
        return sum(action.tx_power_db >= REACH_SNR_DB - ue_db - snr_db for ue_db in self.radio.ue_offsets_db)

    def capacity_bps(self, snr_db: Floats) -> Floats:
        """Return what the uncontrolled cell can carry at a downlink and an uplink SNR."""
        action = self.setup.uncontrolled
        dl, ul = phy.snr_index(snr_db + np.array([action.tx_power_db, 0]))
        downlink, uplink = (curves.rate_bps[-1] for curves in self._curves)
        return np.array(
            [downlink[dl, action.dl_mcs] * action.dl_airtime, uplink[ul, action.ul_mcs] * action.ul_airtime]
        )

    def play(self, period: int, action: Action, demand_bps: Pair, ues: int) -> PeriodOutcome:
        now = self.conditions
        rows = phy.snr_index(now.snr_db[period] + (action.tx_power_db, 0))
        caps = (action.dl_mcs, action.dl_airtime), (action.ul_mcs, action.ul_airtime)
        served_bps, airtime = [0.0, 0.0], [0.0, 0.0]
        links = [Link(throughput_bps=0.0)] * 2
        host_w = self._idle_w
        for link, (mcs_cap, airtime_cap) in enumerate(caps if ues else ()):
            curves, at = self._curves[link], (ues - 1, rows[link], mcs_cap)
            rate_bps = float(curves.rate_bps[at])
            served_bps[link] = min(demand_bps[link], rate_bps * airtime_cap)
            airtime[link] = min(served_bps[link] / rate_bps, airtime_cap)
            host_w += airtime[link] * self._busy_w(link, float(curves.busy_w[at]), float(curves.mcs[at]))
            # A full link's goodput scatters with its block errors; any link's with the counters' timing.
            scatter = 0.01 if served_bps[link] < demand_bps[link] else _COUNTER_SCATTER
            mean, variance, worst = curves.cqi[at[:2]].tolist()
            heard = link == 0 or airtime[link] > 0  # The uplink's SNR is measured on its data.
            links[link] = Link(
                cqi_mean=mean if heard else None,
                cqi_variance=variance if heard else None,
                throughput_bps=served_bps[link] * (1 + scatter * float(now.rate_noise[period, link])),
                cqi_worst=worst if heard else None,
                airtime_used=airtime[link],
                mcs_used=float(curves.mcs[at]) if airtime[link] else None,
            )
        return self._outcome(period, action, host_w, served_bps, airtime, links)

    def ue_links(self, period: int, action: Action) -> list[list[UeLink]]:
        """Return each link's UEs, from the strongest to the weakest."""
        rows = self._ue_rows(self.conditions.snr_db[period] + (action.tx_power_db, 0))
        return [
            list(map(UeLink._make, table[rows[link], mcs_cap].tolist()))
            for link, (table, mcs_cap) in enumerate(
                zip(self._ue_tables, (action.dl_mcs, action.ul_mcs), strict=True)
            )
        ]

    def carry(
        self, period: int, action: Action, ues: list[list[UeLink]], served_bps: list[list[float]]
    ) -> PeriodOutcome:
        """Return what comes of serving each attached UE its own amount, by link as in :meth:`ue_links`."""
        host_w, totals_bps, airtime, links = self._idle_w, [sum(each, 0.0) for each in served_bps], [], []
        for link, total_bps in enumerate(totals_bps):
            attached = list(zip(ues[link], served_bps[link], strict=False))
            airtime.append(min(sum((bps / ue.rate_bps for ue, bps in attached), 0.0), 1.0))
            host_w += sum(bps / ue.rate_bps * self._busy_w(link, ue.busy_w, ue.mcs) for ue, bps in attached)
            noise = _COUNTER_SCATTER * float(self.conditions.rate_noise[period, link])
            heard = [ue for ue, bps in attached if link == 0 or bps]  # The uplink's SNR is that of its data.
            mean = variance = None
            if heard:
                mean = sum(ue.cqi_mean for ue in heard) / len(heard)
                variance = sum(ue.cqi_variance + (ue.cqi_mean - mean) ** 2 for ue in heard) / len(heard)
            links.append(
                Link(
                    cqi_mean=mean,
                    cqi_variance=variance,
                    throughput_bps=total_bps * (1 + noise),
                    cqi_worst=heard[-1].cqi_mean if heard else None,
                    airtime_used=airtime[link],
                    mcs_used=sum(bps * ue.mcs for ue, bps in attached) / total_bps if total_bps else None,
                )
            )
        return self._outcome(period, action, host_w, totals_bps, airtime, links)

    def expected(self, link: int, action: Action) -> tuple[Floats, Floats]:
        """Return by period a file's expected speed on a link at the mean load, and the link's power.

        The speed is negative under overload, and −∞ where a UE is out of reach. The downlink's power includes
        the idle power and the amplifier.
        """
        now = self.conditions
        snr_db = now.snr_db[:, link] + (action.tx_power_db, 0)[link]
        ues = self._ue_tables[link][self._ue_rows(snr_db), (action.dl_mcs, action.ul_mcs)[link]]
        rate_bps, busy_w = ues[..., 0], self._busy_w(link, ues[..., 1], ues[..., 2])
        airtimes = now.offered_bps[:, link, None] / self.ues / rate_bps
        airtime = airtimes.sum(axis=1)
        speed_bps = rate_bps.mean(axis=1) * ((action.dl_airtime, action.ul_airtime)[link] - airtime)
        power_w = (airtimes * busy_w).sum(axis=1)
        if link == 0:
            speed_bps[snr_db + min(self.radio.ue_offsets_db) < REACH_SNR_DB] = -np.inf
            power_w += self._idle_w + self._amplifier_w(action.tx_power_db, airtime)
        return speed_bps, power_w * now.power_scale

    def _ue_rows(self, snr_db: Floats) -> NDArray[np.intp]:
        """Return the tables' rows, with a last axis for the UEs."""
        offsets_db = sorted(self.radio.ue_offsets_db, reverse=True)
        return phy.snr_index(snr_db[..., None] + offsets_db)

    @cached_property
    def _ue_tables(self) -> tuple[Floats, ...]:
        return _ue_tables(replace(self.radio, ue_offsets_db=(0.0,)), self.platform)

    def _outcome(
        self,
        period: int,
        action: Action,
        host_w: float,
        served_bps: Sequence[float],
        airtime: Sequence[float],
        links: Sequence[Link],
    ) -> PeriodOutcome:
        now = self.conditions
        drift = float(now.power_scale[period])
        amplifier_w = drift * float(self._amplifier_w(action.tx_power_db, airtime[0]))
        power_w = drift * (host_w + self.platform.coupling_w * airtime[0] * airtime[1]) + amplifier_w
        reading_w = power_w + self.platform.meter_noise_w * float(now.meter_noise[period])
        return PeriodOutcome(
            (served_bps[0], served_bps[1]), power_w, amplifier_w, reading_w, (links[0], links[1])
        )

    def choices(self, period: int, demand_bps: Pair) -> Choices:
        powers_db = self._powers_in_reach_db(float(self.conditions.snr_db[period, 0]))
        dl, ul = self._sides(period, demand_bps, powers_db)
        coupling_w = self.platform.coupling_w
        pairs = [
            np.broadcast_arrays(_front(dl, i, coupling_w)[:, None], _front(ul, j, coupling_w))
            for i, j in self._groups(dl.power_w.size, ul.power_w.size)
        ]
        i, j = (np.concatenate([pair[link].ravel() for pair in pairs]) for link in (0, 1))
        dl_bps, ul_bps = dl.served_bps.take(i), ul.served_bps.take(j)
        power_w = (
            dl.power_w.take(i) + ul.power_w.take(j) + coupling_w * dl.airtime.take(i) * ul.airtime.take(j)
        )

        def action(index: int) -> Action:
            has_room = dl_bps[index] >= demand_bps[0], ul_bps[index] >= demand_bps[1]
            return self._action(powers_db, i[index], j[index], has_room)

        reward = link_reward(dl_bps, demand_bps[0]) + link_reward(ul_bps, demand_bps[1])
        return Choices(dl_bps, ul_bps, reward, power_w * self.conditions.power_scale[period], action)

    def constants(self) -> tuple[Choices, Callable[[int], Floats]]:
        now, periods = self.conditions, len(self.offered_bps)
        powers_db = self._powers_in_reach_db(float(now.snr_db[:, 0].min()))

        def sides(period: int) -> tuple[_Side, _Side]:
            return self._sides(period, tuple(now.offered_bps[period]), powers_db)

        sums = [np.zeros((3, side.power_w.size)) for side in sides(0)]  # Throughput, reward and power.
        overlap = np.zeros((sums[0].shape[1], sums[1].shape[1]))  # Σ a_dl·a_ul, as one product of matrices.
        for block in np.array_split(np.arange(periods), -(-periods // _BLOCK_PERIODS)):
            airtimes: tuple[list[Floats], list[Floats]] = [], []
            for period in block:
                for link, side in enumerate(sides(period)):
                    reward = link_reward(side.served_bps, now.offered_bps[period, link])
                    terms = side.served_bps, reward, side.power_w * now.power_scale[period]
                    sums[link] += np.reshape(terms, (3, -1))
                    airtimes[link].append(side.airtime.ravel())
            if self.platform.coupling_w:
                overlap += np.transpose(airtimes[0]) * now.power_scale[block] @ np.array(airtimes[1])
        allowed = np.zeros(overlap.shape, dtype=bool)
        for group in self._groups(*overlap.shape):
            allowed[np.ix_(*group)] = True
        i, j = np.nonzero(allowed)

        def powers_w(period: int) -> Floats:
            dl, ul = sides(period)
            joint_w = np.outer(self.platform.coupling_w * dl.airtime, ul.airtime) + ul.power_w.ravel()
            return np.asarray((joint_w + dl.power_w.reshape(-1, 1))[allowed] * now.power_scale[period])

        (dl_bps, dl_reward, dl_w), (ul_bps, ul_reward, ul_w) = (total / periods for total in sums)
        means = Choices(
            dl_bps[i],
            ul_bps[j],
            dl_reward[i] + ul_reward[j],
            dl_w[i] + ul_w[j] + self.platform.coupling_w / periods * overlap[allowed],
            lambda index: self._action(powers_db, i[index], j[index], (False, False)),
        )
        return means, powers_w

    @cached_property
    def _curves(self) -> tuple[_Curves, _Curves]:
        return _both_curves(self.radio, self.platform)

    @cached_property
    def _airtimes(self) -> tuple[Floats, Floats]:
        space = self.setup.actions
        dl, ul = np.array(space.dl_airtime), np.array(space.ul_airtime)
        return dl[dl >= self.radio.min_airtime], ul[ul >= self.radio.min_airtime]

    @property
    def _idle_w(self) -> float:
        idle_w = self.host.resting_w if self.host else self.platform.idle_w
        return self.platform.wall_offset_w + self.platform.wall_gain * idle_w

    def _busy_w(self, link: int, platforms_w: Number, mcs: Number) -> Number:
        """Return what a link's work adds at the wall, at full airtime."""
        return self.platform.wall_gain * self.host.link_w(link, mcs) if self.host else platforms_w

    def _amplifier_w(self, tx_power_db: float | Floats, airtime: float | Floats) -> float | Floats:
        full_w = self.platform.amplifier_w * 10 ** (tx_power_db / 10)
        return full_w * PILOT_SHARE + full_w * (1 - PILOT_SHARE) * airtime

    def _powers_in_reach_db(self, snr_db: float) -> Floats:
        """Return the TX powers that reach every UE or, if none does, the highest."""
        levels_db = np.array(self.setup.actions.tx_power_db)
        return levels_db[
            levels_db >= min(REACH_SNR_DB - min(self.radio.ue_offsets_db) - snr_db, levels_db[-1])
        ]

    def _sides(self, period: int, demand_bps: Pair, powers_db: Floats) -> tuple[_Side, _Side]:
        """Return the downlink's and the uplink's settings, with every UE attached."""
        space, snr_db = self.setup.actions, self.conditions.snr_db[period]
        sides = []
        for link, (shifts_db, caps) in enumerate(((powers_db, space.dl_mcs), (np.zeros(1), space.ul_mcs))):
            curves, at = self._curves[link], (-1, phy.snr_index(snr_db[link] + shifts_db)[:, None], caps)
            rate_bps = curves.rate_bps[at].reshape(-1, 1)
            busy_w = self._busy_w(link, curves.busy_w[at], curves.mcs[at]).reshape(-1, 1)
            served_bps = np.minimum(rate_bps * self._airtimes[link], demand_bps[link])
            airtime = served_bps / rate_bps
            power_w = airtime * busy_w
            if link == 0:
                power_w += self._idle_w + self._amplifier_w(powers_db.repeat(len(caps))[:, None], airtime)
            sides.append(_Side(served_bps, airtime, power_w))
        return sides[0], sides[1]

    def _groups(self, dl_size: int, ul_size: int) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Yield the downlink's and the uplink's settings that may be combined at will."""
        step = len(self._airtimes[0]) if self.setup.actions.shared_airtime else 1
        for level in range(step):
            yield np.arange(level, dl_size, step), np.arange(level, ul_size, step)

    def _action(self, powers_db: Floats, i: int, j: int, has_room: tuple[bool, bool]) -> Action:
        """Name a pair of settings. A link that serves everything gets all the airtime, at no cost."""
        space = self.setup.actions
        if space.shared_airtime:
            has_room = all(has_room), all(has_room)
        row, dl_column = divmod(i, len(self._airtimes[0]))
        power, dl_mcs = divmod(row, len(space.dl_mcs))
        ul_mcs, ul_column = divmod(j, len(self._airtimes[1]))
        return Action(
            float(powers_db[power]),
            space.dl_mcs[dl_mcs],
            float(self._airtimes[0][-1 if has_room[0] else dl_column]),
            space.ul_mcs[ul_mcs],
            float(self._airtimes[1][-1 if has_room[1] else ul_column]),
        )


@lru_cache(maxsize=4)  # Cells that differ only in their conditions share these 2.5 MB.
def _both_curves(radio: Radio, platform: Platform) -> tuple[_Curves, _Curves]:
    cost_w = platform.wall_gain * platform.uplink_cost
    return (
        _curves(phy.DOWNLINK, radio, radio.rate_scale[0], DOWNLINK_COST * cost_w),
        _curves(phy.UPLINK, radio, radio.rate_scale[1], cost_w),
    )


@lru_cache(maxsize=4)
def _ue_tables(one_ue: Radio, platform: Platform) -> tuple[Floats, ...]:
    """Return for each link the fields of :class:`UeLink`, by SNR and MCS cap."""
    return tuple(
        np.stack(
            np.broadcast_arrays(c.rate_bps[0], c.busy_w[0], c.mcs[0], c.cqi[0, :, :1], c.cqi[0, :, 1:2]),
            axis=-1,
        )
        for c in _both_curves(one_ue, platform)
    )


def _curves(link: phy.Phy, radio: Radio, rate_scale: float, cost_w: Floats) -> _Curves:
    """Combine the UEs. With equal traffic they take airtime in inverse proportion to their rates r_k, so

        rate = n / Σ 1/r_k

    and the power and the MCS are means weighted by 1/r_k. ``cost_w`` prices each kind of work.
    """
    table = phy.tabulate(link, radio.fading_db, radio.adaptation_db)
    offsets_db = np.array(sorted(radio.ue_offsets_db, reverse=True))
    rows = phy.snr_index(np.maximum(offsets_db[:, None] + phy.SNR_GRID_DB, REACH_SNR_DB))
    counts = np.arange(1, len(offsets_db) + 1)[:, None]
    seconds_per_bit = 1 / (rate_scale * table.goodput_bps[rows])
    total = seconds_per_bit.cumsum(axis=0)
    mean, square = (values[rows].cumsum(axis=0) / counts for values in (table.cqi_mean, table.cqi_square))
    cqi = np.stack([mean, np.maximum(square - mean**2, 0), table.cqi_mean[rows]], axis=-1)
    return _Curves(
        counts[..., None] / total,
        (seconds_per_bit * (table.work @ cost_w)[rows]).cumsum(axis=0) / total,
        (seconds_per_bit * table.mcs[rows]).cumsum(axis=0) / total,
        cqi.round(6),
    )


def _front(side: _Side, settings: NDArray[np.intp], coupling_w: float) -> NDArray[np.intp]:
    """Drop the settings that another matches or beats in throughput and in power.

    Power is linear in the other link's airtime, so it is enough to compare at airtimes of 0 and 1.
    """
    order = settings[np.argsort(-side.served_bps.take(settings))]
    if coupling_w:  # Caps that do not bind give many copies of one outcome.
        outcomes = [values.take(order) for values in (side.served_bps, side.power_w, side.airtime)]
        order = order[np.diff(outcomes, prepend=-1).any(axis=0)]
    for mine, other in ((0, 1), (1, 0)) if coupling_w else ((0, 0),):
        alone_w = side.power_w.take(order)
        powers_w = alone_w, alone_w + coupling_w * side.airtime.take(order)
        # Each setting is compared with the cheapest of those that serve as much or more.
        record = np.concatenate([[True], powers_w[mine][1:] < np.minimum.accumulate(powers_w[mine])[:-1]])
        if coupling_w:
            record |= powers_w[other] < powers_w[other][record][record.cumsum() - 1]
        order = order[record]
    return np.asarray(order)
