"""A simulated cell that runs in real time and reports each UE, for the emulated stacks."""

import itertools
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final

import numpy as np

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_sim.emulators.gnb_slots import GnbTimings
from ranwatt_sim.emulators.server import EmulatedServer
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.station.streams import SimulatedCell
from ranwatt_sim.world.air import LTE_10MHZ, AirInterface
from ranwatt_sim.world.base import Pair, PeriodOutcome
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.phy import true_snr_db
from ranwatt_sim.world.platform import NUC, SERVER_WALL
from ranwatt_sim.world.radio import Radio
from ranwatt_sim.world.slots import Interference
from ranwatt_sim.world.stacks import Gnb

_PERIODS: Final = 3600
_LEAST_IDLE_CYCLE: Final = 8
"""The fewest periods between two idle spells of a UE. The spell then has one of release and one of absence.
"""
_SPACE: Final = replace(
    ActionSpace.full(),
    tx_power_db=(*map(float, range(-60, -20, 5)), *map(float, range(-20, 1))),
    dl_mcs=tuple(range(29)),
    ul_mcs=tuple(range(29)),
    dl_airtime=tuple(step / 20 for step in range(21)),
    ul_airtime=tuple(step / 20 for step in range(21)),
)


@dataclass(frozen=True, slots=True)
class ListedUe:
    """One UE in an emulated stack's list, with its metrics. Both links are empty while it has no signal."""

    index: int
    downlink: Link
    uplink: Link
    connection: int
    """The number of this UE's connection among all of the cell's, from 0. Each gets a new RNTI."""
    released: bool = False
    """Whether the UE has just gone idle, and is listed for the last time."""
    ul_snr_db: float | None = None


class RealTimeCell:
    """A simulated cell with three UEs and a steady load within ±10 %. Any thread may :meth:`set` a knob.

    :param idle_every_s: the first UE goes idle this often, for a quarter of the time.
    :param server: the host of an NR cell whose slots are timed. By default the host is the i7-8559U.
    """

    def __init__(
        self,
        period_s: float,
        dl_mbps: float = 6.0,
        ul_mbps: float = 2.0,
        snr_db: float = 26.0,
        seed: int = 0,
        idle_every_s: float | None = None,
        air: AirInterface = LTE_10MHZ,
        server: EmulatedServer | None = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        offered_bps = 1e6 * np.array([dl_mbps, ul_mbps]) * rng.uniform(0.9, 1.1, (_PERIODS, 2))
        conditions = Conditions.of(offered_bps, np.full((_PERIODS, 2), snr_db), rng)
        setup = Setup("emulated", _SPACE, max(round(1000 * period_s), 1))
        self._world = ModelledWorld(setup, conditions, SERVER_WALL if server else NUC, Radio(air=air))
        if server:
            self._world = replace(self._world, interference=Interference.none(_PERIODS, rng))
        self.air, self._server = air, server
        self.timings: GnbTimings | None = None
        """The slot times of the last period, on a cell that has a server."""
        self._cell = SimulatedCell(self._world, FaultModel(admitted_only=True), seed)
        self._lock = threading.Lock()
        self.period_s = period_s
        self.action = _SPACE.highest
        self._idle_every = max(round(idle_every_s / period_s), _LEAST_IDLE_CYCLE) if idle_every_s else 0
        self._connections: dict[int, int] = {}
        self._numbers = itertools.count()
        self._cpu_j = self._cpu_w = 0.0
        self._cpu_at_s = time.monotonic()
        self._cell.measure()
        self._count_energy()

    def set(self, **levels: Any) -> None:
        with self._lock:
            self.action = _SPACE.nearest(replace(self.action, **levels))
        self._count_energy()

    def _count_energy(self) -> None:
        """Bring the CPU's energy counter up to now, and update its power after a change of knob or load."""
        with self._lock:
            if self._server and (host := self._server.now()) != self._world.host:
                self._world = replace(self._world, host=host)
            now_s, outcome = time.monotonic(), self._play(0)
            self._cpu_j += self._cpu_w * (now_s - self._cpu_at_s)
            self._cpu_at_s = now_s
            wall = self._world.platform
            self._cpu_w = (outcome.power_w - outcome.amplifier_w - wall.wall_offset_w) / wall.wall_gain

    @property
    def wall_w(self) -> float:
        """The wall meter's reading now. It follows a knob at once, not at the end of the period."""
        self._count_energy()
        return self._play(time.monotonic_ns() % _PERIODS).reading_w  # A fresh draw of noise at each call.

    def cpu_energy(self) -> tuple[float, float]:
        """Return the monotonic time in seconds, and the CPU's energy counter (as RAPL's) in joules."""
        self._count_energy()
        with self._lock:
            return self._cpu_at_s, self._cpu_j

    @property
    def airtimes(self) -> Pair:
        """The share of each link's airtime that was in use in the last period."""
        return self._cell.truth.airtime_used

    @property
    def dl_dropped_bps(self) -> float:
        """The downlink traffic that full queues dropped in the last period."""
        truth = self._cell.truth
        unserved_bps = truth.demand_bps[0] - truth.served_bps[0]
        return max(unserved_bps - self._world.queue_bits[0] / self.period_s, 0.0)

    def periods(self, stop: threading.Event) -> Iterator[list[ListedUe]]:
        """Yield the listed UEs at the end of each period."""
        due_s = time.monotonic() + self.period_s
        for period in itertools.count():
            if stop.wait(due_s - time.monotonic()):
                return
            due_s = max(due_s, time.monotonic() - self.period_s / 2) + self.period_s
            self._cell.apply(self.action)
            report = self._cell.measure()
            self._count_energy()
            self._time_slots(period, report)
            yield self._listed(report, period)

    def _time_slots(self, period: int, report: Report) -> None:
        world, stack = self._world, self.air.stack
        if slots := world.time_slots(period % _PERIODS, self._cell.truth.action, report.links):
            assert world.host
            assert isinstance(stack, Gnb)
            self.timings = GnbTimings.of(slots, stack, world.host, self.period_s)

    def _ul_snr_db(self, cqi: float | None) -> float | None:
        """Return an SNR that the node converts back to the uplink's CQI."""
        snr_by_cqi_db = (0.0, *self.air.uplink.cqi_min_snr_db)
        if cqi is None:
            return None
        estimate_db = float(np.interp(cqi, range(16), snr_by_cqi_db))
        # srsenb gives (signal + noise) / noise, and a gNB the SNR itself.
        return float(true_snr_db(estimate_db) if self.air.nr else estimate_db) + 0.1

    def _listed(self, report: Report, period: int) -> list[ListedUe]:
        connected = self._world.ues - self._cell.truth.ues_lost
        idle_for = period % self._idle_every - self._idle_every * 3 // 4 if self._idle_every else -1
        self._connections = {
            index: self._connections[index] if index in self._connections else next(self._numbers)
            for index in range(idle_for > 0, report.ue_count or 0)
        }
        ues = []
        for index, connection in self._connections.items():
            released = index == 0 and idle_for == 0
            downlink, uplink = (_share(link, index, 0 if released else connected) for link in report.links)
            ues.append(
                ListedUe(index, downlink, uplink, connection, released, self._ul_snr_db(uplink.cqi_mean))
            )
        return ues

    def _play(self, period: int) -> PeriodOutcome:
        truth = self._cell.truth
        return self._world.play(period, self.action, truth.demand_bps, self._world.ues - truth.ues_lost)


def _share(link: Link, index: int, connected: int) -> Link:
    """Return one UE's metrics: an equal share of traffic, and a CQI that fits the link's mean and worst."""
    if index >= connected:
        return Link(arrivals_bps=0.0, throughput_bps=0.0, backlog_bits=0)
    cqi = link.cqi_worst
    if index < connected - 1 and link.cqi_mean is not None and cqi is not None:
        cqi = min((connected * link.cqi_mean - cqi) / (connected - 1), 15.0)
    return Link(
        cqi_mean=cqi,
        arrivals_bps=(link.arrivals_bps or 0.0) / connected,
        throughput_bps=(link.throughput_bps or 0.0) / connected,
        backlog_bits=(link.backlog_bits or 0) // connected,
        mcs_used=link.mcs_used,
    )
