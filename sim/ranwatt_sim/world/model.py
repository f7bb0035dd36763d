"""The modelled cell: srsRAN's LTE or NR radio, a platform's power, and a few UEs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link, Setup
from ranwatt_sim.world import phy
from ranwatt_sim.world.action_grid import ActionGrid, LinkSettings
from ranwatt_sim.world.base import Choices, Floats, Pair, PeriodOutcome
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.host import HostModel
from ranwatt_sim.world.platform import PILOT_SHARE, Platform
from ranwatt_sim.world.radio import REACH_SNR_DB, LinkCurves, Radio, UeLink, link_curves, ue_tables
from ranwatt_sim.world.slots import Interference, Slots, time_slots
from ranwatt_sim.world.stacks import LinkTraffic, Load, Work

_COUNTER_SCATTER: Final = 0.002


@dataclass(frozen=True, eq=False)
class ModelledWorld:
    """A :class:`World` computed from physics. Its two links affect each other only through their power.

    A link with demand d serves R = min(d, rate · airtime cap) in the airtime a = R / rate, where the rate
    depends on the SNR and the MCS cap. :class:`Platform` gives the power for those airtimes.
    """

    setup: Setup
    conditions: Conditions
    platform: Platform
    radio: Radio = field(default_factory=Radio)
    host: HostModel | None = None
    """A CPU package with clocks. Its power replaces the platform's idle and processing terms."""
    interference: Interference | None = None
    """What delays the slots on ``host``, such as cache misses and stalls."""

    @property
    def offered_bps(self) -> Floats:
        return self.conditions.offered_bps

    @property
    def ues(self) -> int:
        return len(self.radio.ue_offsets_db)

    @property
    def queue_bits(self) -> Pair:
        (dl_bits, ul_bits), scale = self.radio.air.queue_bits, self.radio.rate_scale
        return dl_bits * scale[0], ul_bits * scale[1]

    def reach(self, period: int, action: Action) -> int:
        if min(action.dl_airtime, action.ul_airtime) < self.radio.min_airtime:
            return 0
        snr_db = float(self.conditions.snr_db[period, 0])
        return sum(action.tx_power_db >= REACH_SNR_DB - ue_db - snr_db for ue_db in self.radio.ue_offsets_db)

    def capacity_bps(self, snr_db: Floats) -> Floats:
        """Return both links' capacities without control, given a downlink and an uplink SNR."""
        action = self.setup.uncontrolled
        dl, ul = phy.snr_index(snr_db + np.array([action.tx_power_db, 0]))
        downlink, uplink = (curves.rate_bps[-1] for curves in self._curves)
        rates_bps = downlink[dl, action.dl_mcs], uplink[ul, action.ul_mcs]
        return np.asarray(np.multiply(rates_bps, self.radio.air.usable(action)))

    def play(self, period: int, action: Action, demand_bps: Pair, ues: int) -> PeriodOutcome:
        now = self.conditions
        rows = phy.snr_index(now.snr_db[period] + (action.tx_power_db, 0))
        caps = zip((action.dl_mcs, action.ul_mcs), self.radio.air.usable(action), strict=True)
        served_bps, airtime = [0.0, 0.0], [0.0, 0.0]
        links = [Link(throughput_bps=0.0)] * 2
        host_w = self._idle_w
        for link, (mcs_cap, airtime_cap) in enumerate(caps if ues else ()):
            curves, at = self._curves[link], (ues - 1, rows[link], mcs_cap)
            rate_bps = float(curves.rate_bps[at])
            served_bps[link] = min(demand_bps[link], rate_bps * airtime_cap)
            airtime[link] = min(served_bps[link] / rate_bps, airtime_cap)
            platform_w, mcs = airtime[link] * float(curves.busy_w[at]), float(curves.mcs[at])
            host_w += float(self._traffic_w(link, platform_w, airtime[link], mcs, served_bps[link]))
            # A full link's goodput scatters with its block errors; any link's with the counters' timing.
            scatter = 0.01 if served_bps[link] < demand_bps[link] else _COUNTER_SCATTER
            mean, variance, worst = curves.cqi[at[:2]].tolist()
            measured = link == 0 or airtime[link] > 0  # The uplink's SNR is measured on its data.
            links[link] = Link(
                cqi_mean=mean if measured else None,
                cqi_variance=variance if measured else None,
                throughput_bps=served_bps[link] * (1 + scatter * float(now.rate_noise[period, link])),
                cqi_worst=worst if measured else None,
                airtime_used=airtime[link] * self.radio.air.data_share[link],
                mcs_used=mcs if airtime[link] else None,
            )
        return self._outcome(period, action, host_w, served_bps, airtime, links)

    def ue_links(self, period: int, action: Action) -> list[list[UeLink]]:
        """Return each UE's rate, power and CQI under an action: a list for each link, strongest UE first."""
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
        """Return a period's power and link metrics, given the rate served to each UE of :meth:`ue_links`."""
        host_w, totals_bps, airtime, links = self._idle_w, [sum(each, 0.0) for each in served_bps], [], []
        for link, total_bps in enumerate(totals_bps):
            attached = list(zip(ues[link], served_bps[link], strict=False))
            shares = [(bps / ue.rate_bps, ue) for ue, bps in attached]
            airtime.append(min(sum((share for share, _ in shares), 0.0), 1.0))
            platform_w = sum(share * ue.busy_w for share, ue in shares)
            mcs = sum(share * ue.mcs for share, ue in shares) / (airtime[link] or 1)
            host_w += float(self._traffic_w(link, platform_w, airtime[link], mcs, total_bps))
            noise = _COUNTER_SCATTER * float(self.conditions.rate_noise[period, link])
            measured = [
                ue for ue, bps in attached if link == 0 or bps
            ]  # The uplink's SNR is that of its data.
            mean = variance = None
            if measured:
                mean = sum(ue.cqi_mean for ue in measured) / len(measured)
                variance = sum(ue.cqi_variance + (ue.cqi_mean - mean) ** 2 for ue in measured) / len(measured)
            links.append(
                Link(
                    cqi_mean=mean,
                    cqi_variance=variance,
                    throughput_bps=total_bps * (1 + noise),
                    cqi_worst=measured[-1].cqi_mean if measured else None,
                    airtime_used=airtime[link] * self.radio.air.data_share[link],
                    mcs_used=sum(bps * ue.mcs for ue, bps in attached) / total_bps if total_bps else None,
                )
            )
        return self._outcome(period, action, host_w, totals_bps, airtime, links)

    def expected(self, link: int, action: Action) -> tuple[Floats, Floats]:
        """Return for each period a file's expected speed on a link at the mean load, and the link's watts.

        The speed is negative under overload, and −∞ where a UE is out of reach. The downlink's power includes
        the idle power and the amplifier.
        """
        now = self.conditions
        snr_db = now.snr_db[:, link] + (action.tx_power_db, 0)[link]
        ues = self._ue_tables[link][self._ue_rows(snr_db), (action.dl_mcs, action.ul_mcs)[link]]
        rate_bps, busy_w, mcs = ues[..., 0], ues[..., 1], ues[..., 2]
        airtimes = now.offered_bps[:, link, None] / self.ues / rate_bps
        airtime = airtimes.sum(axis=1)
        speed_bps = rate_bps.mean(axis=1) * (self.radio.air.usable(action)[link] - airtime)
        mean_mcs = np.average(mcs, axis=1, weights=1 / rate_bps)
        platform_w = (airtimes * busy_w).sum(axis=1)
        power_w = np.asarray(self._traffic_w(link, platform_w, airtime, mean_mcs, now.offered_bps[:, link]))
        if link == 0:
            speed_bps[snr_db + min(self.radio.ue_offsets_db) < REACH_SNR_DB] = -np.inf
            power_w += self._idle_w + self._amplifier_w(action.tx_power_db, airtime)
        return speed_bps, power_w * now.power_scale

    def slot_work(
        self, period: int, action: Action, links: Sequence[Link], served_bps: list[list[float]] | None = None
    ) -> Work:
        """Return the slots that the host processes in a period in which the links carry this traffic.

        :param served_bps: each UE's traffic, as :meth:`carry` takes it. By default the UEs have equal shares.
        """
        assert self.host is not None
        served_bps = served_bps or [[(link.throughput_bps or 0.0) / self.ues] * self.ues for link in links]
        caps, traffic = self.radio.air.usable(action), []
        for link, ues in enumerate(self.ue_links(period, action)):
            served = served_bps[link] + [0.0] * (self.ues - len(served_bps[link]))
            shares = [(bps and bps / ue.rate_bps, ue.rate_bps) for ue, bps in zip(ues, served, strict=True)]
            traffic.append(LinkTraffic(links[link], caps[link], shares))
        return self.radio.air.stack.work(traffic, self.setup.period_ms / 1000, self.host.deadline_us)

    def time_slots(
        self, period: int, action: Action, links: Sequence[Link], served_bps: list[list[float]] | None = None
    ) -> Slots | None:
        """Return the timing of :meth:`slot_work`, or ``None`` if the cell has no host with clocks."""
        if self.host is None or self.interference is None:
            return None
        work = self.slot_work(period, action, links, served_bps)
        return time_slots(self.host, self.interference, period, work)

    def _ue_rows(self, snr_db: Floats) -> NDArray[np.intp]:
        """Return each UE's row in the SNR-indexed tables, along a new last axis, strongest UE first."""
        offsets_db = sorted(self.radio.ue_offsets_db, reverse=True)
        return phy.snr_index(snr_db[..., None] + offsets_db)

    @cached_property
    def _ue_tables(self) -> tuple[Floats, ...]:
        return ue_tables(replace(self.radio, ue_offsets_db=(0.0,)), self.platform)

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
        grid = self._grid(float(self.conditions.snr_db[period, 0]))
        dl, ul = self._settings(grid, period, demand_bps)
        return grid.choices(dl, ul, demand_bps, self.conditions.power_scale[period])

    def constants(self) -> tuple[Choices, Callable[[int], Floats]]:
        grid = self._grid(float(self.conditions.snr_db[:, 0].min()))
        return grid.constants(lambda t: self._settings(grid, t, tuple(self.offered_bps[t])), self.conditions)

    @cached_property
    def _curves(self) -> tuple[LinkCurves, LinkCurves]:
        return link_curves(self.radio, self.platform)

    @property
    def _idle_w(self) -> float:
        idle_w = self.host.idle_w if self.host else self.platform.idle_w
        return self.platform.wall_offset_w + self.platform.wall_gain * idle_w

    def _traffic_w(self, link: int, platform_w: Load, airtime: Load, mcs: Load, served_bps: Load) -> Load:
        """Return the wall power that processing a link's traffic adds: the host's if there is one."""
        if self.host is None:
            return platform_w
        cores = self.radio.air.stack.cores(link, airtime, mcs, served_bps)
        return self.platform.wall_gain * self.host.work_w * cores

    def _amplifier_w(self, tx_power_db: float | Floats, airtime: float | Floats) -> float | Floats:
        full_w = self.platform.amplifier_w * 10 ** (tx_power_db / 10)
        return full_w * PILOT_SHARE + full_w * (1 - PILOT_SHARE) * airtime

    def _grid(self, snr_db: float) -> ActionGrid:
        """Return the actions that keep every UE at a downlink SNR. The highest TX power is always kept."""
        space, radio = self.setup.actions, self.radio
        powers_db, dl, ul = map(np.array, (space.tx_power_db, space.dl_airtime, space.ul_airtime))
        least_db = min(REACH_SNR_DB - min(radio.ue_offsets_db) - snr_db, powers_db[-1])
        airtimes = dl[dl >= radio.min_airtime], ul[ul >= radio.min_airtime]
        return ActionGrid(space, powers_db[powers_db >= least_db], airtimes, self.platform.coupling_w)

    def _settings(self, grid: ActionGrid, period: int, demand_bps: Pair) -> tuple[LinkSettings, LinkSettings]:
        """Return what each of the grid's downlink and uplink settings serves and draws in a period."""
        space, powers_db, snr_db = grid.space, grid.powers_db, self.conditions.snr_db[period]
        settings = []
        for link, (shifts_db, caps) in enumerate(((powers_db, space.dl_mcs), (np.zeros(1), space.ul_mcs))):
            curves, at = self._curves[link], (-1, phy.snr_index(snr_db[link] + shifts_db)[:, None], caps)
            rate_bps, busy_w, mcs = (
                each[at].reshape(-1, 1) for each in (curves.rate_bps, curves.busy_w, curves.mcs)
            )
            usable = np.minimum(grid.airtimes[link] / self.radio.air.data_share[link], 1)
            served_bps = np.minimum(rate_bps * usable, demand_bps[link])
            airtime = served_bps / rate_bps
            power_w = np.asarray(self._traffic_w(link, airtime * busy_w, airtime, mcs, served_bps))
            if link == 0:
                power_w += self._idle_w + self._amplifier_w(powers_db.repeat(len(caps))[:, None], airtime)
            settings.append(LinkSettings(served_bps, airtime, power_w))
        return settings[0], settings[1]
