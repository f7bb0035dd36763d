"""An oracle for file traffic: the least energy at which the users could have kept a given speed.

The oracle knows every UE's true rate under every setting, and each period's mean load, but not when files
will come. It keeps every UE attached, and ranks each period's settings by a file's expected speed:

    speed = mean(r_k) · (1 − ρ),  ρ = load · mean(1 / r_k),  for the UEs' rates r_k

It makes two plans, and takes the cheaper:

- The least of power − μ · load · speed. This is the Lagrangian optimum for the mean speed over all files.
- The least power that leaves a share s of the uncontrolled speed. This protects the slowest files.

Each link's μ or s is the lowest, found by bisection, at which the plan reaches the wanted mean and 5th
percentile when it is run on the very same files. So every speed is simulated, not taken from the formula.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_sim.episode import Scenario
from ranwatt_sim.evaluation.speeds import TransferSpeeds
from ranwatt_sim.station.streams import Truth
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.further import ExtraKnobWorld, modelled_under

_STEPS: Final = 256
"""The number of values of μ or s to bisect among. It resolves the mean TX power to about 0.1 dB."""
_PRICES: Final = (1e-3, 1e3)
"""The range of the Lagrange multiplier μ: the worth of a link's whole speed, in multiples of its power."""
_KNOBS: Final = ("tx_power_db", "ul_mcs")
"""The one knob that the oracle moves on each link. The others cannot save energy on files, which take the
same airtime under an airtime cap, and more under a cap on the downlink's MCS.
"""


@dataclass(frozen=True, slots=True)
class _LinkOptions:
    """One link's expected speed and power, indexed by extra knobs' levels, period and the link's knob."""

    levels: Sequence[float]
    share: Floats
    """The expected speed over the uncontrolled cell's, at most 1. It is −1 where a UE would be lost."""
    power_w: Floats
    weight: Floats
    """Each period's weight in the mean speed, load × uncontrolled speed, scaled to average 1."""

    def floored_w(self, share: float) -> Floats:
        return np.where(self.share >= share, self.power_w, np.inf)

    def priced_w(self, price: float) -> Floats:
        worth_w = price * self.power_w.mean() * self.weight[:, None] * self.share
        return np.where(self.share > 0, self.power_w - worth_w, np.inf)

    def efficient_levels(self, base: int) -> list[float]:
        """Return the knob's levels that keep every UE and are faster than any cheaper one, cheapest first."""
        levels, fastest = [], -1.0
        for level in self.power_w[base].mean(axis=0).argsort():
            share = self.share[base, :, level]
            if share.min() >= 0 and share.mean() > fastest:
                levels.append(self.levels[level])
                fastest = share.mean()
        return levels


def oracle_run(scenario: Scenario, wanted: Sequence[TransferSpeeds], periods: int) -> list[Truth]:
    """Return the oracle's run of ``periods``, which keeps each link's ``wanted`` speeds if any plan can."""
    bases, options = _options(scenario)

    def play(cost_w: Callable[[_LinkOptions, float], Floats], steps: Sequence[float]) -> list[Truth]:
        costs_w = list(map(cost_w, options, steps))
        base = (costs_w[0].min(axis=2) + costs_w[1].min(axis=2)).argmin(axis=0)
        dl, ul = (cost_w[base, np.arange(len(base))].argmin(axis=1) for cost_w in costs_w)
        picks = list(zip(base.tolist(), dl.tolist(), ul.tolist(), strict=True))
        actions = {
            (b, i, j): bases[b].with_levels(
                {_KNOBS[0]: options[0].levels[i], _KNOBS[1]: options[1].levels[j]}
            )
            for b, i, j in set(picks)
        }
        return scenario.play([actions[pick] for pick in picks[:periods]])

    # Steps in s that each change about as many periods' settings: near 1, the saving is steep in s.
    shares = [
        [*np.quantile([0, *o.share[(o.share > 0) & (o.share < 1)]], np.linspace(0, 1, _STEPS - 1)), 1.0]
        for o in options
    ]
    prices = [np.geomspace(*_PRICES, _STEPS).tolist()] * 2
    floored = _first_enough(partial(play, _LinkOptions.floored_w), shares, wanted)
    priced = _first_enough(partial(play, _LinkOptions.priced_w), prices, wanted)
    return _cheapest(floored, [priced], wanted)


def best_constant(scenario: Scenario, wanted: Sequence[TransferSpeeds]) -> Action:
    """Return the cheapest single action that reaches the ``wanted`` speeds, or else the uncontrolled one."""
    bases, options = _options(scenario)

    def play(base: Action, levels: Sequence[float]) -> list[Truth]:
        return scenario.play([base.with_levels(dict(zip(_KNOBS, levels, strict=True)))] * scenario.periods)

    steps = [[option.efficient_levels(index) for option in options] for index in range(len(bases))]
    runs = [
        _first_enough(partial(play, base), levels, wanted)
        for base, levels in zip(bases, steps, strict=True)
        if all(levels)
    ]
    return _cheapest(scenario.play([scenario.setup.uncontrolled] * scenario.periods), runs, wanted)[0].action


def _cheapest(
    fallback: list[Truth], runs: Sequence[list[Truth]], wanted: Sequence[TransferSpeeds]
) -> list[Truth]:
    enough = [
        run for run in runs if all(TransferSpeeds.of(run, link).reaches(wanted[link]) for link in (0, 1))
    ]
    return min([fallback, *enough], key=lambda run: sum(truth.power_w for truth in run))


def _first_enough(
    play: Callable[[Sequence[float]], list[Truth]],
    steps: Sequence[Sequence[float]],
    wanted: Sequence[TransferSpeeds],
) -> list[Truth]:
    """Bisect each link's ``steps`` for the first that reaches its wanted speed, and return that run.

    Both links are bisected in the same runs, since neither slows the other.
    """
    low, high = np.zeros(2, dtype=int), np.array([len(each) - 1 for each in steps])
    while True:
        middle = (low + high) // 2
        truths = play([steps[link][middle[link]] for link in (0, 1)])
        if (low == high).all():
            return truths
        enough = [TransferSpeeds.of(truths, link).reaches(wanted[link]) for link in (0, 1)]
        low, high = np.where(enough, low, np.minimum(middle + 1, high)), np.where(enough, middle, high)


def _options(scenario: Scenario) -> tuple[list[Action], list[_LinkOptions]]:
    """Return the baseline action at each combination of extra knobs' levels, and each link's options."""
    space = scenario.world.setup.actions
    baseline = space.nearest(scenario.world.setup.uncontrolled)
    bases = [baseline]
    if isinstance(world := scenario.world, ExtraKnobWorld):
        names = [knob.name for knob in world.knobs]
        bases = [baseline.with_levels(dict(zip(names, each, strict=True))) for each in world.oracle_levels]

    def expected(link: int, action: Action) -> tuple[Floats, Floats]:
        return modelled_under(scenario.world, action).expected(link, action)

    options = []
    for link, knob in enumerate(_KNOBS):
        baseline_bps = expected(link, baseline)[0][:, None]
        each = [[expected(link, base.with_levels({knob: level})) for level in space[knob]] for base in bases]
        speed_bps, power_w = np.array(each).transpose(2, 0, 3, 1)
        # Where even the uncontrolled cell is overloaded or loses a UE, a setting must be no worse than it.
        share = np.where(
            speed_bps >= baseline_bps, 1.0, np.maximum(speed_bps, 0) / np.maximum(baseline_bps, 1)
        )
        lost = np.isneginf(speed_bps) & (np.array(space[knob]) != baseline[knob])
        weight = scenario.world.offered_bps[:, link] * np.maximum(baseline_bps[:, 0], 1)
        options.append(
            _LinkOptions(space[knob], np.where(lost, -1.0, share), power_w, weight / (weight.mean() or 1))
        )
    return bases, options
