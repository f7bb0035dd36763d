"""A lower confidence bound on the probability of meeting a deadline, which allows for a drifting host.

The cycles of one run are slow together, so each run is one trial. With n independent runs whose shares of
cycles on time sum to k, the bound is Clopper and Pearson's,

    the (1 − confidence) quantile of Beta(k, n − k + 1).

Consecutive runs on a busy host are not independent. Let c_j² be the power of a series of runs at the j-th
lowest frequency of its cosine transform. Its long-run variance (Müller and Watson's estimate) is

    L = max over q ≥ 4 of (c_1² + … + c_q²) / q.

Where the runs drift, or are too few to tell, the bound makes two allowances:

    the next m runs may be slower, so the deadline is divided by  exp(b m + t₄ √(9 (1 + m/n) L / n));
    misses come in clusters, so k and n are divided by  L / variance.

In the first, L is that of the log times, and b is their slope per run if they rise. t₄ is the confidence
level's quantile of Student's t with 4 degrees of freedom. In the second, L is that of the shares on time.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.fft import dct
from scipy.special import betaincinv, ndtri, stdtrit

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError

#: With fewer runs, the test for drift misses too much of it, so drift is assumed.
RUNS_TO_TEST: Final = 50
# About one series of independent runs in nine scores above this many standard deviations. A stricter test
# would let more drifting series pass as independent, and a looser one would refuse more sound claims.
_DRIFT_SCORE: Final = 1.2
_FREQUENCIES: Final = 4
# The means of n runs and of the next m differ by a variance of about 9 (1 + m/n) L / n if the host's speed is
# a random walk, and by less if the host's memory is short. A few runs cannot tell which, so take the larger.
_LEVEL_VARIANCE: Final = 9.0
# No claim holds for ever on a drifting host. A claim from n runs covers the next 120 runs, but at least n of
# them, and at most 4 n, beyond which the slope of a few runs is mere noise.
_LATER_RUNS, _MAX_LATER_RATIO = 120, 4.0
_MAX_GROWTH: Final = 1000  # `OnTimeBound.runs_to_prove` considers up to this many times the present runs.
_MAX_LOG_SLOWDOWN: Final = 100.0  # Prevents overflow at a confidence level very near 1.


@dataclass(frozen=True)
class Requirement:
    """The claim to prove: a cycle ends within ``deadline_s`` with at least this probability."""

    deadline_s: float
    probability: float = 0.99
    confidence: float = 0.95

    def __post_init__(self) -> None:
        if not 0 < self.deadline_s < math.inf:
            raise InputError(f"the deadline must be a positive number of seconds, not {self.deadline_s}")
        if not 0 < self.probability < 1:
            raise InputError(
                f"the probability must lie between 0 and 1, such as 0.99, not {self.probability}"
            )
        if not 0.5 <= self.confidence < 1:
            raise InputError(f"the confidence must be from 0.5 to below 1, not {self.confidence}")

    @property
    def runs_needed(self) -> int:
        """The fewest runs that can prove the claim: n runs without a miss prove (1 − confidence)^(1/n)."""
        return math.ceil(math.log1p(-self.confidence) / math.log(self.probability))


def clopper_pearson(share: float, trials: float, confidence: float) -> float:
    """Return the lower confidence bound on a probability, given the share of successes in some trials."""
    successes = share * trials
    return float(betaincinv(successes, trials - successes + 1, 1 - confidence)) if successes else 0.0


def drifts(series: Array) -> bool:
    """Test whether a series has more power at low frequencies than independent values would have.

    The score is the mean of 1/j, weighted by the power c_j² of the values' normal scores. Using ranks makes
    the rate of false alarms the same for any distribution of the values.
    """
    ordered, count = np.sort(series), len(series)
    ranks = (ordered.searchsorted(series) + ordered.searchsorted(series, "right")) / 2
    power, weights = _power(ndtri(ranks / count)), 1 / np.arange(1, count)
    if not power.any():
        return False
    score = (power @ weights / power.sum() - weights.mean()) / np.sqrt(2 * weights.var() / (count + 1))
    return bool(score > _DRIFT_SCORE)


def long_run_variance(series: Array) -> float:
    """Estimate n times the variance of the mean of n consecutive values. It is at least their variance."""
    power = _power(series)
    means = power.cumsum() / np.arange(1, len(series))
    return float(means[min(_FREQUENCIES, len(means)) - 1 :].max(initial=0))


def _rise(series: Array) -> float:
    """Return how much a series' least-squares line rises over the length of the series."""
    return float(np.polyfit(np.arange(len(series)) / len(series), series - series[0], 1)[0])


def _power(series: Array) -> Array:
    """Return the squares of a series' cosine transform, lowest frequency first, without the mean's term."""
    return np.asarray(np.square(dct(series - series[0], norm="ortho")[1:]))


class OnTimeBound:
    """What the runs of one allocation and input, in the order run, prove about meeting a deadline.

    :param timed_out: the number, from 1, of each run that timed out. Such a run misses every deadline.
    """

    def __init__(self, timing: Timing, requirement: Requirement, timed_out: Sequence[int] = ()) -> None:
        self._timing, self._requirement = timing, requirement
        self._timed_out = np.sort(np.array(timed_out, np.intp)) - np.arange(len(timed_out)) - 1
        log_times = np.log(np.maximum(timing.quantile_by_run_s(requirement.probability), 1e-9))
        self._timed_runs = max(len(log_times), 1)
        self._variance = long_run_variance(log_times) if len(log_times) else 0.0
        self._rise = max(_rise(log_times), 0.0) if len(log_times) > _FREQUENCIES else 0.0
        #: whether the run times failed the test for independence
        self.drifting = len(log_times) > _FREQUENCIES and drifts(log_times)
        #: each run's share of cycles that met the requirement's deadline
        self.shares = self._shares(requirement.deadline_s)

    def slowdown(self, growth: float = 1.0) -> float:
        """Return the factor by which later runs may be slower, given ``growth`` times as many runs."""
        if self._independent(growth):
            return 1.0
        later = min(max(1.0, _LATER_RUNS / (growth * self._timed_runs)), _MAX_LATER_RATIO)  # m / n
        spread = math.sqrt(_LEVEL_VARIANCE * (1 + later) * self._variance / self._timed_runs)
        log_slowdown = self._rise * later + stdtrit(_FREQUENCIES, self._requirement.confidence) * spread
        # At best, a longer profile shows the rise to be noise, which shrinks as the spread does.
        return math.exp(min(log_slowdown / math.sqrt(growth), _MAX_LOG_SLOWDOWN))

    def lower_bound(self, deadline_s: float, growth: float = 1.0) -> float:
        """Return the bound on the probability of meeting a deadline, given ``growth`` times as many runs."""
        shares = self._shares(deadline_s / self.slowdown(growth))
        if not len(shares):
            return 0.0
        trials = growth * len(shares)
        if not self._independent(growth) and np.ptp(shares):
            trials *= shares.var(ddof=1) / long_run_variance(shares)
        return clopper_pearson(float(shares.mean()), trials, self._requirement.confidence)

    def runs_to_prove(self) -> int | None:
        """Estimate how many runs like these would prove the requirement, or return None if no number does."""
        runs, requirement = len(self.shares), self._requirement
        if not runs or self.shares.mean() <= requirement.probability:
            return None

        def proves(count: int) -> bool:
            return self.lower_bound(requirement.deadline_s, count / runs) >= requirement.probability

        counts = range(runs, max(_MAX_GROWTH * runs, requirement.runs_needed + 1))
        first = bisect.bisect_left(counts, True, key=proves)
        return counts[first] if first < len(counts) else None

    def shortest_deadline_s(self) -> float | None:
        """Return the shortest deadline that the runs prove at the required probability, if there is one."""
        times_s = self._timing.cycle_times_s
        deadlines_s = np.unique(times_s[times_s > 0]) * (self.slowdown() * (1 + 1e-12))  # Against rounding.
        first = bisect.bisect_left(
            deadlines_s, True, key=lambda each: self.lower_bound(each) >= self._requirement.probability
        )
        return float(deadlines_s[first]) if first < len(deadlines_s) else None

    def _independent(self, growth: float) -> bool:
        return not self.drifting and round(growth * self._timed_runs) >= RUNS_TO_TEST

    def _shares(self, deadline_s: float) -> Array:
        shares = self._timing.shares_on_time(deadline_s)
        return np.insert(shares, self._timed_out.clip(0, len(shares)), 0.0)
