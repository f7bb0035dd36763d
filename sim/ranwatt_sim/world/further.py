"""Simulates extra knobs: any knob other than TX power and the two links' MCS and airtime caps."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Setup
from ranwatt_sim.world.base import Choices, Floats, Pair, PeriodOutcome, World
from ranwatt_sim.world.host import HostModel
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.slots import SAFE_LATE_SHARE, chance_made_late


@dataclass(frozen=True, slots=True)
class SimulatedKnob:
    """An extra knob that a simulated cell declares in ``ActionSpace.more``, and its effect on the cell."""

    name: str
    levels: tuple[float, ...]
    baseline: float
    physics: Callable[[ModelledWorld, float], ModelledWorld]
    """A function that returns the modelled cell as it would be with this knob at a given level.

    The function may change the platform's power, the radio's rates or the SNR, but not the load. At
    ``baseline`` it must change nothing.
    """


def clock_knobs(host: HostModel) -> tuple[SimulatedKnob, ...]:
    """Return a knob for each of a host's clocks. Baselines are the top levels, as srsRAN's tuning sets."""

    def physics(name: str, world: ModelledWorld, mhz: Any) -> ModelledWorld:
        return replace(world, host=replace(world.host or host, **{name: mhz}))

    return tuple(
        SimulatedKnob(name, tuple(map(float, levels)), float(levels[-1]), partial(physics, name))
        for name, levels in (("cpu_mhz", host.cpu_levels_mhz), ("uncore_mhz", host.uncore_levels_mhz))
        if levels
    )


@dataclass(frozen=True, eq=False)
class ExtraKnobWorld:
    """A :class:`World` with extra knobs. It keeps a modelled cell for each combination of their levels."""

    plain: ModelledWorld
    knobs: tuple[SimulatedKnob, ...]

    @cached_property
    def setup(self) -> Setup:
        setup, baselines = self.plain.setup, {knob.name: knob.baseline for knob in self.knobs}
        return replace(
            setup,
            actions=replace(setup.actions, more={knob.name: knob.levels for knob in self.knobs}),
            baseline=setup.uncontrolled.with_levels(baselines),
            initial_safe=tuple(action.with_levels(baselines) for action in setup.initial_safe),
        )

    @property
    def offered_bps(self) -> Floats:
        return self.plain.offered_bps

    @property
    def ues(self) -> int:
        return self.plain.ues

    @property
    def queue_bits(self) -> Pair:
        return self.plain.queue_bits

    def reach(self, period: int, action: Action) -> int:
        return self.under(action).reach(period, action)

    def play(self, period: int, action: Action, demand_bps: Pair, ues: int) -> PeriodOutcome:
        return self.under(action).play(period, action, demand_bps, ues)

    def choices(self, period: int, demand_bps: Pair) -> Choices:
        worlds = self._attached(lambda world, action: world.reach(period, action))
        return self._join({levels: world.choices(period, demand_bps) for levels, world in worlds.items()})

    def constants(self) -> tuple[Choices, Callable[[int], Floats]]:
        periods = range(len(self.offered_bps))
        worlds = self._attached(lambda world, action: min(world.reach(t, action) for t in periods))
        parts = {levels: world.constants() for levels, world in worlds.items()}
        return (
            self._join({levels: means for levels, (means, _) in parts.items()}),
            lambda period: np.concatenate([powers_w(period) for _, powers_w in parts.values()]),
        )

    @cached_property
    def _worlds(self) -> dict[tuple[float, ...], ModelledWorld]:
        worlds = {}
        for levels in itertools.product(*(knob.levels for knob in self.knobs)):
            world = self.plain
            for knob, level in zip(self.knobs, levels, strict=True):
                world = knob.physics(world, level)
            worlds[levels] = world
        return worlds

    def under(self, action: Action) -> ModelledWorld:
        """Return the modelled cell at the levels that ``action`` gives the extra knobs."""
        return self._worlds[tuple(action[knob.name] for knob in self.knobs)]

    def best_clocks(self, work: Floats) -> dict[str, float]:
        """Return the constant clocks that draw least and keep late periods within ``SAFE_LATE_SHARE``.

        The share of late periods is the expected one, so that luck in one run makes no clock count as safe.

        :param work: each period's :attr:`Slots.work`.
        """
        clocks = {knob.name: knob.levels for knob in self.knobs if knob.name in CLOCKS}
        dl_bps, ul_bps = self.offered_bps.mean(axis=0)

        def power_w(levels: dict[str, float]) -> float:
            action = self.setup.uncontrolled.with_levels(levels)
            cell = self.under(action)
            assert cell.host is not None
            assert cell.interference is not None
            if chance_made_late(cell.host, cell.interference, work).mean() > SAFE_LATE_SHARE:
                return np.inf
            return cell.play(0, action, (dl_bps, ul_bps), self.ues).power_w

        grid = (dict(zip(clocks, levels, strict=True)) for levels in itertools.product(*clocks.values()))
        return min(grid, key=power_w)

    @cached_property
    def oracle_levels(self) -> list[tuple[float, ...]]:
        """The combinations of extra knobs' levels open to an oracle. Clocks stay at :meth:`best_clocks`."""
        held = {}
        if self.plain.host:
            top = self.setup.uncontrolled
            outcomes = (self.play(t, top, (dl, ul), self.ues) for t, (dl, ul) in enumerate(self.offered_bps))
            held = self.best_clocks(
                np.array([self.plain.slot_work(t, top, each.links) for t, each in enumerate(outcomes)])
            )
        return list(itertools.product(*([held[k.name]] if k.name in held else k.levels for k in self.knobs)))

    def _attached(
        self, reach: Callable[[ModelledWorld, Action], int]
    ) -> dict[tuple[float, ...], ModelledWorld]:
        """Return the modelled cell at each setting of the extra knobs that keeps the most UEs attached."""
        highest = self.plain.setup.actions.highest
        ues = {levels: reach(self._worlds[levels], highest) for levels in self.oracle_levels}
        return {levels: self._worlds[levels] for levels in ues if ues[levels] == max(ues.values())}

    def _join(self, parts: Mapping[tuple[float, ...], Choices]) -> Choices:
        starts = np.cumsum([0, *(len(part.power_w) for part in parts.values())])

        def action(index: int) -> Action:
            at = int(np.searchsorted(starts, index, side="right")) - 1
            levels, part = list(parts.items())[at]
            extra = {knob.name: level for knob, level in zip(self.knobs, levels, strict=True)}
            return part.action(int(index - starts[at])).with_levels(extra)

        dl_bps, ul_bps, reward, power_w = np.hstack(
            [(part.dl_bps, part.ul_bps, part.reward, part.power_w) for part in parts.values()]
        )
        return Choices(dl_bps, ul_bps, reward, power_w, action)


def modelled_under(world: World, action: Action) -> ModelledWorld:
    """Return the modelled cell at an action's extra knobs. ``world`` must not be a replay of measurements."""
    cell = world.under(action) if isinstance(world, ExtraKnobWorld) else world
    assert isinstance(cell, ModelledWorld)
    return cell
