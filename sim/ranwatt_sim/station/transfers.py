"""A simulated cell whose traffic is file transfers over TCP, so that its node sees only admitted arrivals."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link
from ranwatt_sim.station.flows import FILE_BITS, SharedLink
from ranwatt_sim.station.streams import SimulatedCell, Truth
from ranwatt_sim.world.base import link_reward
from ranwatt_sim.world.further import modelled_under


class ElasticCell(SimulatedCell):
    """A simulated cell in which files arrive as a Poisson process at the mean load, each for a random UE.

    A slot that misses its deadline is lost, and its retransmission takes a slot from the next period.
    """

    _late_share = 0.0

    @cached_property
    def _links(self) -> tuple[SharedLink, SharedLink]:
        return SharedLink(), SharedLink()

    def _carry(
        self, period: int, action: Action, active: int, connected: int
    ) -> tuple[Truth, list[Link], float]:
        if period == 0:  # A world that starts over brings the same files again.
            self._file_rng = np.random.default_rng(self._seed).spawn(1)[0]
        world, period_s = modelled_under(self._world, action), self._period_s
        mean_bps = world.offered_bps[period].tolist()
        radios = world.ue_links(period, action)
        in_time = 1 - self._late_share
        offered_bps, served_bps, users, queues = [], [], [], []
        for link, airtime_cap in enumerate(world.radio.air.usable(action)):
            draws = self._file_rng.random((self._file_rng.poisson(mean_bps[link] * period_s / FILE_BITS), 2))
            drawn = sorted((when * period_s, int(who * world.ues)) for when, who in draws.tolist())
            files = [(after_s, ue) for after_s, ue in drawn if ue < active]
            rates_bps = [
                ue.rate_bps * airtime_cap * in_time * (k < connected) for k, ue in enumerate(radios[link])
            ]
            before_bits = self._links[link].queued_bits
            bits, experience = self._links[link].run(period_s, files, rates_bps)
            offered_bps.append(len(files) * FILE_BITS / period_s)
            served_bps.append([each / period_s for each in bits[:connected]])
            users.append(experience)
            queues.append((before_bits, self._links[link].queued_bits))
        outcome = world.carry(period, action, radios, served_bps)
        if slots := world.time_slots(period, action, outcome.links, served_bps):
            self._late_share = (slots.processing.late_slots or 0) / sum(kind.slots for kind in slots.work)

        # The paper's reward has no files, so an action earns it on the mean load, as the paper's oracle does.
        dl_bps, ul_bps = (bps * active / world.ues for bps in mean_bps)
        reached = connected / max(active, 1)
        scored = world.play(period, action, (dl_bps * reached, ul_bps * reached), connected)
        truth = Truth(
            action,
            (offered_bps[0], offered_bps[1]),
            (offered_bps[0] + queues[0][0] / period_s, offered_bps[1] + queues[1][0] / period_s),
            outcome.served_bps,
            (outcome.links[0].airtime_used or 0.0, outcome.links[1].airtime_used or 0.0),
            outcome.power_w,
            outcome.amplifier_w,
            active - connected,
            float(link_reward(scored.served_bps[0], dl_bps) + link_reward(scored.served_bps[1], ul_bps)),
            scored.power_w,
            (users[0], users[1]),
            slots,
        )
        links = [
            replace(
                seen,
                arrivals_bps=max((seen.throughput_bps or 0.0) + (after_bits - before_bits) / period_s, 0.0),
                backlog_bits=round(after_bits),
                arrivals_admitted_only=True,
            )
            for seen, (before_bits, after_bits) in zip(outcome.links, queues, strict=True)
        ]
        return truth, links, outcome.reading_w
