"""The simulated cell with fixed-rate traffic: a base station and its meter, with queues and UEs."""

import math
import threading
import time
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_sim.station.faults import FaultModel, corrupt
from ranwatt_sim.station.flows import Experience
from ranwatt_sim.world.base import Pair, World, link_reward
from ranwatt_sim.world.slots import Slots

LISTED_WITHOUT_SIGNAL_S: Final = 9.0
"""How long srsenb goes on listing a UE that has lost its signal."""


@dataclass(frozen=True, slots=True)
class Truth:
    """The ground truth of one simulated period, without noise. Each pair is the downlink, then the uplink."""

    action: Action
    offered_bps: Pair
    """The traffic offered by all UEs that are not idle, including lost UEs and what a full queue drops."""
    demand_bps: Pair
    """The offered traffic plus the backlog at the period's start."""
    served_bps: Pair
    airtime_used: Pair
    """The share of each link's airtime in use. It is NaN in a replay of measured rows."""
    power_w: float
    amplifier_w: float
    ues_lost: int
    reward: float
    """The action's reward for serving this period's offered traffic, as if the queues were empty."""
    scored_power_w: float
    """The power that the action would draw with empty queues, to match ``reward``."""
    users: tuple[Experience, Experience] | None = None
    """Each link's transfer speeds and delay, or ``None`` if the traffic is not files."""
    slots: Slots | None = None
    """The slots' timing, or ``None`` if the host has no simulated clocks."""


class SimulatedCell:
    """A simulated ``BaseStation`` and ``PowerMeter`` in one. After the world's last period it starts over.

    :param pace: if given, each period lasts its ``period_ms`` of real time, until this event is set.
    """

    def __init__(
        self,
        world: World,
        faults: FaultModel | None = None,
        seed: int = 0,
        pace: threading.Event | None = None,
        cell_id: str | None = None,
    ) -> None:
        self._world, self._faults, self._pace = world, faults or FaultModel(), pace
        self.excludes_radio = world.setup.power_excludes_radio
        self._cell_id = cell_id or world.setup.cell_id
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._action = world.setup.uncontrolled
        self._period_s = world.setup.period_ms / 1000
        self._periods = 0
        self._backlog_bits = [0.0, 0.0]
        self._silent_s = [0.0] * world.ues  # From the strongest UE to the weakest.
        self._reading_w: float | None = None
        self._on_time_w: float | None = None
        self._shown_w: float | None = None
        self._due_s = time.monotonic()
        self.truth: Truth
        """The ground truth of the period that :meth:`measure` last ended."""

    def setup(self) -> Setup:
        setup = self._world.setup
        claimed = {knob: getattr(ActionSpace.full(), knob) for knob in self._faults.ignored_knobs}
        return replace(
            setup, cell_id=self._cell_id, actions=replace(setup.actions, **claimed), simulated=True
        )

    def apply(self, action: Action) -> None:
        self._action = self._world.setup.actions.nearest(action)

    def measure(self) -> Report:
        if self._pace is not None:
            self._due_s = max(self._due_s + self._period_s, time.monotonic())
            self._pace.wait(self._due_s - time.monotonic())
        world, action = self._world, self._action
        period = self._periods % len(world.offered_bps)
        self._periods += 1
        active = self._active_ues()
        connected, listed, dropped = self._connect(world.reach(period, action), active)
        self.truth, links, reading_w = self._carry(period, action, active, connected)
        downlink, uplink = map(self._without_unseen_fields, links)
        ue_count = None if self._faults.minimal_reports else listed
        report = Report(self._periods, action, downlink, uplink, reading_w, None, ue_count)
        if self.truth.slots:
            report = replace(report, processing=self.truth.slots.processing)
        return self._with_faults(
            replace(report, ues_lost=dropped) if self._faults.reports_ues_lost else report
        )

    def read(self) -> PowerReading | None:
        return None if self._reading_w is None else PowerReading(self._reading_w)

    def close(self) -> None:
        pass

    def _carry(
        self, period: int, action: Action, active: int, connected: int
    ) -> tuple[Truth, list[Link], float]:
        """Serve a period's traffic. Return the ground truth, both links' metrics and the power reading."""
        world = self._world
        dl_offered, ul_offered = (world.offered_bps[period] * (active / world.ues)).tolist()
        arrivals_bps = dl_offered * (connected / max(active, 1)), ul_offered * (connected / max(active, 1))
        dl_waiting, ul_waiting = (bits / self._period_s if connected else 0.0 for bits in self._backlog_bits)
        demand_bps = arrivals_bps[0] + dl_waiting, arrivals_bps[1] + ul_waiting

        outcome = world.play(period, action, demand_bps, connected)
        scored = (
            outcome if demand_bps == arrivals_bps else world.play(period, action, arrivals_bps, connected)
        )
        dl_used, ul_used = (
            math.nan if link.airtime_used is None else link.airtime_used for link in outcome.links
        )
        truth = Truth(
            action,
            (dl_offered, ul_offered),
            (dl_offered + dl_waiting, ul_offered + ul_waiting),
            outcome.served_bps,
            (dl_used, ul_used),
            outcome.power_w,
            outcome.amplifier_w,
            active - connected,
            float(
                link_reward(scored.served_bps[0], dl_offered) + link_reward(scored.served_bps[1], ul_offered)
            ),
            scored.power_w,
        )
        links = [
            self._queue(
                link, outcome.links[link], arrivals_bps[link], demand_bps[link] - outcome.served_bps[link]
            )
            for link in (0, 1)
        ]
        return truth, links, outcome.reading_w

    def _active_ues(self) -> int:
        """Return the number of UEs that are not idle in this period. The weakest UEs go idle first."""
        every, ues = self._faults.idle_every_periods, self._world.ues
        idling = every and (self._periods - 1) % every >= every - self._faults.idle_periods
        return max(ues - self._faults.idle_ues, 0) if idling else ues

    def _connect(self, in_reach: int, active: int) -> tuple[int, int, int]:
        """Return how many UEs carry traffic, are listed, and were just dropped. Attaching takes a period."""
        connected = listed = dropped = 0
        for ue, silent_s in enumerate(self._silent_s[:active]):
            connected += ue < in_reach and silent_s <= LISTED_WITHOUT_SIGNAL_S
            self._silent_s[ue] = 0.0 if ue < in_reach else silent_s + self._period_s
            listed += self._silent_s[ue] <= LISTED_WITHOUT_SIGNAL_S
            dropped += silent_s <= LISTED_WITHOUT_SIGNAL_S < self._silent_s[ue]
        return connected, listed, dropped

    def _queue(self, link: int, seen: Link, arrivals_bps: float, unserved_bps: float) -> Link:
        """Queue a link's unserved traffic, and return its metrics with the arrivals and backlog added."""
        backlog_bits = None
        if self._world.queue_bits is not None and not self._faults.no_queue:
            self._backlog_bits[link] = min(unserved_bps * self._period_s, self._world.queue_bits[link])
            backlog_bits = round(self._backlog_bits[link])
        admitted_only = self._faults.admitted_only or self._faults.stock_srsenb
        if admitted_only:
            arrivals_bps = max(arrivals_bps - unserved_bps + self._backlog_bits[link] / self._period_s, 0.0)
        return replace(
            seen, arrivals_bps=arrivals_bps, backlog_bits=backlog_bits, arrivals_admitted_only=admitted_only
        )

    def _without_unseen_fields(self, link: Link) -> Link:
        """Return a link's metrics without the fields that this cell's fault model leaves out."""
        if self._faults.minimal_reports:
            return Link(
                link.cqi_mean,
                link.cqi_variance,
                link.arrivals_bps,
                link.throughput_bps,
                arrivals_admitted_only=link.arrivals_admitted_only,
            )
        return replace(link, airtime_used=None) if self._faults.stock_srsenb else link

    def _with_faults(self, report: Report) -> Report:
        faults, period = self._faults, self._periods - 1
        frozen = faults.meter_frozen_from is not None and period > faults.meter_frozen_from
        if report.power_w is not None and not frozen and period % faults.meter_refresh_periods == 0:
            step_w = faults.meter_step_w
            self._shown_w = step_w * round(report.power_w / step_w) if step_w else report.power_w
        report = replace(report, power_w=self._shown_w)
        previous_w, self._on_time_w = self._on_time_w, report.power_w
        late, corrupted = self._rng.random(2)
        if late < self._faults.late_share:
            report = replace(report, power_w=previous_w)
        if corrupted < self._faults.corrupted_share:
            report = corrupt(report, self._rng)
        self._reading_w = report.power_w
        return report
