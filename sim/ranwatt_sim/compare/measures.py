"""The figures by which a comparison scores an episode, and their confidence intervals over seeds."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.score import judge
from ranwatt_xapp.policy import Balance, Cap

SETTLED_PERIODS: Final = 10


@dataclass(frozen=True, slots=True)
class MeanOverSeeds:
    """A mean over seeds, and half the width of its 95 % Student interval. One seed gives no width."""

    mean: float
    half_width: float | None

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        values = np.asarray(values, dtype=float)
        if len(values) < 2:
            return cls(float(values.mean()), None)
        error = values.std(ddof=1) / np.sqrt(len(values))
        return cls(float(values.mean()), float(stats.t.ppf(0.975, len(values) - 1) * error))

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + ("" if self.half_width is None else f" ± {self.half_width:{spec}}")


def measure(scenario: Scenario, episode: Episode) -> dict[str, float]:
    """Return an episode's figures for its goal, by name. A figure that is undefined is left out."""
    figures: dict[str, float | None]
    if isinstance(episode.goal, Cap):
        excess = episode.column("power_w") / episode.goal.power_cap_w - 1
        late = slice(-max(len(excess) // 3, 1), None)
        best = episode.best_utility[late].sum()
        figures = {
            "over_cap_percent": 100 * (excess > 0).mean(),
            "worst_excess_percent": 100 * max(excess.max(), 0),
            "late_reward_share": 1 - episode.regret[late].sum() / best if best else None,
        }
    elif isinstance(episode.goal, Balance):
        figures = {"regret": episode.regret.sum()}
    else:
        figures = judge(scenario, episode)
    return {name: float(value) for name, value in figures.items() if value is not None}


def periods_to_settle(holds: NDArray[np.bool_]) -> int:
    """Return the first period from which ``holds`` is true ten times running, or else the run's length."""
    runs = np.convolve(holds, np.ones(SETTLED_PERIODS), "valid") == SETTLED_PERIODS
    return int(runs.argmax()) if runs.any() else len(holds)
