"""Lists a modelled cell's actions for the oracle, as pairs of a downlink setting and an uplink setting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_sim.world.base import Choices, Floats, Pair, link_reward
from ranwatt_sim.world.conditions import Conditions

_BLOCK_PERIODS: Final = 100


@dataclass(frozen=True, slots=True)
class LinkSettings:
    """What each setting of one link gives. Rows are MCS caps at each TX power; columns are airtime caps."""

    served_bps: Floats
    airtime: Floats
    """The share of the link's airtime in use, which may be less than the cap."""
    power_w: Floats
    """The link's power without the coupling term. The downlink's includes idle power and the amplifier."""


@dataclass(frozen=True, slots=True)
class ActionGrid:
    """The actions of ``space`` that keep every UE attached: those with these TX powers and airtime caps."""

    space: ActionSpace
    powers_db: Floats
    airtimes: tuple[Floats, Floats]
    coupling_w: float

    def choices(self, dl: LinkSettings, ul: LinkSettings, demand_bps: Pair, power_scale: float) -> Choices:
        """Return one period's actions, without those that another beats in throughputs and in power."""
        coupling_w = self.coupling_w
        pairs = [
            np.broadcast_arrays(_pareto_front(dl, i, coupling_w)[:, None], _pareto_front(ul, j, coupling_w))
            for i, j in self._combinable(dl.power_w.size, ul.power_w.size)
        ]
        i, j = (np.concatenate([pair[link].ravel() for pair in pairs]) for link in (0, 1))
        dl_bps, ul_bps = dl.served_bps.take(i), ul.served_bps.take(j)
        power_w = (
            dl.power_w.take(i) + ul.power_w.take(j) + coupling_w * dl.airtime.take(i) * ul.airtime.take(j)
        )

        def action(index: int) -> Action:
            serves_all = dl_bps[index] >= demand_bps[0], ul_bps[index] >= demand_bps[1]
            return self._action(i[index], j[index], serves_all)

        reward = link_reward(dl_bps, demand_bps[0]) + link_reward(ul_bps, demand_bps[1])
        return Choices(dl_bps, ul_bps, reward, power_w * power_scale, action)

    def constants(
        self, settings_in: Callable[[int], tuple[LinkSettings, LinkSettings]], now: Conditions
    ) -> tuple[Choices, Callable[[int], Floats]]:
        """Return the outcome of holding each action for a whole run, as :meth:`World.constants` does."""
        periods = len(now.offered_bps)
        sums = [np.zeros((3, each.power_w.size)) for each in settings_in(0)]  # Throughput, reward and power.
        overlap = np.zeros((sums[0].shape[1], sums[1].shape[1]))  # Σ a_dl·a_ul, as one product of matrices.
        for block in np.array_split(np.arange(periods), -(-periods // _BLOCK_PERIODS)):
            airtimes: tuple[list[Floats], list[Floats]] = [], []
            for period in block:
                for link, each in enumerate(settings_in(period)):
                    reward = link_reward(each.served_bps, now.offered_bps[period, link])
                    terms = each.served_bps, reward, each.power_w * now.power_scale[period]
                    sums[link] += np.reshape(terms, (3, -1))
                    airtimes[link].append(each.airtime.ravel())
            if self.coupling_w:
                overlap += np.transpose(airtimes[0]) * now.power_scale[block] @ np.array(airtimes[1])
        allowed = np.zeros(overlap.shape, dtype=bool)
        for group in self._combinable(*overlap.shape):
            allowed[np.ix_(*group)] = True
        i, j = np.nonzero(allowed)

        def powers_w(period: int) -> Floats:
            dl, ul = settings_in(period)
            joint_w = np.outer(self.coupling_w * dl.airtime, ul.airtime) + ul.power_w.ravel()
            return np.asarray((joint_w + dl.power_w.reshape(-1, 1))[allowed] * now.power_scale[period])

        (dl_bps, dl_reward, dl_w), (ul_bps, ul_reward, ul_w) = (total / periods for total in sums)
        means = Choices(
            dl_bps[i],
            ul_bps[j],
            dl_reward[i] + ul_reward[j],
            dl_w[i] + ul_w[j] + self.coupling_w / periods * overlap[allowed],
            lambda index: self._action(i[index], j[index], (False, False)),
        )
        return means, powers_w

    def _combinable(self, dl_size: int, ul_size: int) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
        """Yield the indices of downlink and uplink settings of which every pair is a valid action."""
        step = len(self.airtimes[0]) if self.space.shared_airtime else 1
        for level in range(step):
            yield np.arange(level, dl_size, step), np.arange(level, ul_size, step)

    def _action(self, i: int, j: int, serves_all: tuple[bool, bool]) -> Action:
        """Return the action of downlink setting i and uplink setting j.

        A link that serves all its demand gets the highest airtime cap, which costs nothing.
        """
        space = self.space
        if space.shared_airtime:
            serves_all = all(serves_all), all(serves_all)
        row, dl_column = divmod(i, len(self.airtimes[0]))
        power, dl_mcs = divmod(row, len(space.dl_mcs))
        ul_mcs, ul_column = divmod(j, len(self.airtimes[1]))
        return Action(
            float(self.powers_db[power]),
            space.dl_mcs[dl_mcs],
            float(self.airtimes[0][-1 if serves_all[0] else dl_column]),
            space.ul_mcs[ul_mcs],
            float(self.airtimes[1][-1 if serves_all[1] else ul_column]),
        )


def _pareto_front(link: LinkSettings, settings: NDArray[np.intp], coupling_w: float) -> NDArray[np.intp]:
    """Return those of ``settings`` that no other matches or beats in both throughput and power.

    Power is linear in the other link's airtime, so it is enough to compare at airtimes of 0 and 1.
    """
    order = settings[np.argsort(-link.served_bps.take(settings))]
    if coupling_w:  # Caps that do not bind give many copies of one outcome.
        outcomes = [values.take(order) for values in (link.served_bps, link.power_w, link.airtime)]
        order = order[np.diff(outcomes, prepend=-1).any(axis=0)]
    for mine, other in ((0, 1), (1, 0)) if coupling_w else ((0, 0),):
        alone_w = link.power_w.take(order)
        powers_w = alone_w, alone_w + coupling_w * link.airtime.take(order)
        # Each setting is compared with the cheapest of those that serve as much or more.
        record = np.concatenate([[True], powers_w[mine][1:] < np.minimum.accumulate(powers_w[mine])[:-1]])
        if coupling_w:
            record |= powers_w[other] < powers_w[other][record][record.cumsum() - 1]
        order = order[record]
    return np.asarray(order)
