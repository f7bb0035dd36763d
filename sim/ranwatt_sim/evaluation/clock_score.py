"""Scores a run on a host with clocks, against the top clocks and against the best safe constant clocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.speeds import TransferSpeeds
from ranwatt_sim.station.streams import Truth
from ranwatt_sim.world.further import ExtraKnobWorld


@dataclass(frozen=True, slots=True)
class ClockScore:
    """A run's saving from lower clocks, and its cost. Savings are of package energy at the top clocks."""

    saved_percent: float
    best_constant: Action
    best_constant_saved_percent: float
    made_late_percent: float
    """The share of periods with a late slot that would have been in time at the top clocks."""
    speed_kept_percent: float | None
    """The downloads' mean speed over that at the top clocks, or ``None`` if no download ended."""

    @property
    def reached_percent(self) -> float:
        """The run's saving as a percentage of the saving of the best safe constant clocks."""
        return 100 * self.saved_percent / self.best_constant_saved_percent


class ClockBaselines:
    """Runs of a scenario's first ``periods`` under three ways of setting its clocks without an xApp."""

    def __init__(self, scenario: Scenario, periods: int) -> None:
        assert isinstance(scenario.world, ExtraKnobWorld)
        self._scenario, self._world, self._top = scenario, scenario.world, scenario.setup.uncontrolled
        self.tuned = scenario.play([self._top] * periods)
        """The run at the top clocks, as srsRAN advises."""
        self._work = np.array([truth.slots.work for truth in self.tuned if truth.slots])
        best = self._top.with_levels(self._world.best_clocks(self._work))
        self.best_constant = scenario.play([best] * periods)
        """The run at the lowest-power constant clocks that are safe in hindsight."""

    @cached_property
    def governor(self) -> list[Truth]:
        """The run under Linux's ``ondemand`` governor, which ignores the uncore and takes the lowest f with

            f ≥ f_min + load(f) · (f_max − f_min)

        The load is that of a core which runs every slot, over the period itself: this governor never lags.
        """
        mhz = np.array(self._scenario.setup.actions["cpu_mhz"])
        actions = [self._top.with_levels({"cpu_mhz": level}) for level in mhz.tolist()]
        slowdown = [host.slowdown(1.0) for action in actions if (host := self._world.under(action).host)]
        load = self._work[..., :2].prod(axis=2).sum(axis=1) / (1000 * self._scenario.setup.period_ms)
        enough = mhz >= mhz[0] + np.minimum(np.outer(load, slowdown), 1) * (mhz[-1] - mhz[0])
        return self._scenario.play(actions[level] for level in enough.argmax(axis=1))

    def judge(self, truths: Sequence[Truth]) -> ClockScore:
        speeds, baseline = TransferSpeeds.of(truths, 0), TransferSpeeds.of(self.tuned, 0)
        return ClockScore(
            self._saved_percent(truths),
            self.best_constant[0].action,
            self._saved_percent(self.best_constant),
            100 * sum(bool(truth.slots and truth.slots.made_late) for truth in truths) / len(truths),
            100 * speeds.mean_bps / baseline.mean_bps if baseline.files else None,
        )

    def _saved_percent(self, truths: Sequence[Truth]) -> float:
        return 100 * (1 - package_w(truths) / package_w(self.tuned))


def package_w(truths: Sequence[Truth]) -> float:
    """Return a run's mean power in watts, without the amplifier's."""
    return sum(truth.power_w - truth.amplifier_w for truth in truths) / len(truths)


def judge_clocks(scenario: Scenario, run: Episode) -> ClockScore:
    """Return the energy that a run's clocks saved, and what they cost in late slots and in speed."""
    return ClockBaselines(scenario, len(run.truths)).judge(run.truths)
