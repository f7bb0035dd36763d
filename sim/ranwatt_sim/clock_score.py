"""Judges a run on a host with clocks: against srsRAN's tuning, and against the best safe constant clocks."""

import itertools
from dataclasses import dataclass
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_sim.elastic.speeds import Speeds
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.score import uncontrolled
from ranwatt_sim.world.further import modelled_under
from ranwatt_sim.world.slots import chance_made_late

SAFE_LATE_SHARE: Final = 0.001
"""Safe clocks make a slot late in at most this share of the periods."""


@dataclass(frozen=True, slots=True)
class ClockScore:
    """Savings are of the package's energy, against the top clocks."""

    saved_percent: float
    best_constant: Action
    best_constant_saved_percent: float
    made_late_percent: float
    """Of the periods, those with a late slot that would have been in time at the top clocks."""
    speed_kept_percent: float
    """Of the downloads' mean speed."""

    @property
    def reached_percent(self) -> float:
        """Of the best safe constant's saving."""
        return 100 * self.saved_percent / self.best_constant_saved_percent


def judge_clocks(scenario: Scenario, run: Episode) -> ClockScore:
    """Return what a run of a scenario with a host saved, and what it cost."""
    usual = uncontrolled(scenario, run)
    constant = best_safe_constant(scenario, usual)
    steady = Episode(scenario.world, run.goal, scenario.play([constant] * len(run.truths)))

    def saved_percent(episode: Episode) -> float:
        mine, theirs = (
            (each.column("power_w") - each.column("amplifier_w")).sum() for each in (episode, usual)
        )
        return float(100 * (1 - mine / theirs))

    return ClockScore(
        saved_percent(run),
        constant,
        saved_percent(steady),
        100 * sum(bool(truth.slots and truth.slots.made_late) for truth in run.truths) / len(run.truths),
        100 * Speeds.of(run.truths, 0).mean_bps / Speeds.of(usual.truths, 0).mean_bps,
    )


def best_safe_constant(scenario: Scenario, usual: Episode) -> Action:
    """Return the cheapest clocks, in hindsight, that are safe for the slots of the uncontrolled run.

    The share of periods with a slot made late is the expected one, so that a lucky day makes no clock safe.
    """
    more, top = scenario.setup.actions.more, scenario.setup.uncontrolled
    work = np.array([truth.slots.work for truth in usual.truths if truth.slots])
    dl_bps, ul_bps = usual.column("served_bps").mean(axis=0)
    safe_w = {}
    for levels in itertools.product(*more.values()):
        action = top.with_levels(dict(zip(more, levels, strict=True)))
        world = modelled_under(scenario.world, action)
        assert world.host is not None
        assert world.interference is not None
        if chance_made_late(world.host, world.interference, work).mean() <= SAFE_LATE_SHARE:
            safe_w[action] = world.play(0, action, (dl_bps, ul_bps), world.ues).power_w
    return min(safe_w, key=safe_w.__getitem__)
