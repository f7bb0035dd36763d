"""Which allocation meets a deadline, judged on measured cycle times."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from ranwatt_agent.allocation.spec import Allocation
from ranwatt_agent.campaign.labels import read_label
from ranwatt_common.errors import InputError
from ranwatt_common.text import printable


@dataclass(frozen=True)
class Requirement:
    """A cycle ends within ``deadline_s`` with at least this probability, shown with this confidence."""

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
        """n runs without a miss show a probability of (1 − confidence)^(1/n), and no more."""
        return math.ceil(math.log1p(-self.confidence) / math.log(self.probability))


def lower_bound(shares: NDArray[np.float64], confidence: float) -> float:
    """Return a lower confidence bound on the chance that a cycle is on time.

    ``shares`` holds each run's share of cycles on time. A run's cycles are slow together, so only the
    n runs are independent trials. With k = Σ shares, this is Clopper and Pearson's bound,

        the (1 − confidence) quantile of Beta(k, n − k + 1),

    which is exact if a run's cycles all hit or all miss, and cautious if they do not.
    """
    on_time = float(shares.sum())
    return float(betaincinv(on_time, len(shares) - on_time + 1, 1 - confidence)) if on_time else 0.0


class Verdict(StrEnum):
    MEETS = "meets"
    UNPROVEN = "unproven"  # Enough cycles were on time, but that may have been luck.
    MISSES = "misses"
    TOO_FEW_RUNS = "too few runs"


@dataclass(frozen=True)
class Assessment:
    """One allocation, on the input that is hardest for it."""

    name: str
    allocation: Allocation
    verdict: Verdict
    context: str | None  # None if an input was never run under it.
    input: str
    runs: int
    on_time: float | None
    lower_bound: float
    slowest_s: float | None  # Among the runs that ended.


@dataclass(frozen=True)
class Advice:
    assessments: list[Assessment]  # Smallest first.

    @property
    def choice(self) -> Assessment | None:
        return next((each for each in self.assessments if each.verdict is Verdict.MEETS), None)


def advise(
    cycle_times_s: Mapping[str, NDArray[np.float64]],
    metadata: Mapping[str, Any],
    requirement: Requirement,
    only_input: str | None = None,
) -> Advice:
    """Assess each allocation. It must meet the requirement on every input, or on ``only_input``.

    :param cycle_times_s: for each context, runs × cycles, padded with NaN.
    :param metadata: the profile's. Its runs that timed out count as missing every deadline, and an input
        whose runs all failed is still one to be met.
    """
    if not any(np.isfinite(times_s).any() for times_s in cycle_times_s.values()):
        raise InputError("the profile has no control cycles: mark them with ranwatt.h (see `include-dir`)")
    failures = metadata.get("failed_runs", ())
    timed_out = [failure["context"] for failure in failures if failure["timed_out"]]
    tried = dict.fromkeys([*cycle_times_s, *(failure["context"] for failure in failures)])
    conditions = {label: read_label(label, metadata) for label in tried}
    inputs = list(dict.fromkeys(each.input for each in conditions.values()))
    if only_input is not None and only_input not in inputs:
        known = printable(", ".join(inputs)) or "none"
        raise InputError(f"there is no input {only_input!r}; the profile has: {known}")
    labels: dict[tuple[str, str], str] = {}
    for label, each in conditions.items():
        if (first := labels.setdefault((each.name, each.input), label)) != label:
            raise InputError(f"contexts {first!r} and {label!r} mean the same; give their runs one label")

    def assess(name: str, allocation: Allocation, input_name: str) -> Assessment:
        label = labels.get((name, input_name))
        times_s = cycle_times_s[label] if label is not None and label in cycle_times_s else np.empty((0, 0))
        cycles = np.isfinite(times_s).sum(axis=1)
        shares = (times_s <= requirement.deadline_s).sum(axis=1)[cycles > 0] / cycles[cycles > 0]
        shares = np.append(shares, np.zeros(timed_out.count(label)))
        on_time, bound = (
            float(shares.mean()) if len(shares) else None,
            lower_bound(shares, requirement.confidence),
        )
        if len(shares) < requirement.runs_needed:
            verdict = Verdict.TOO_FEW_RUNS
        elif bound >= requirement.probability:
            verdict = Verdict.MEETS
        else:
            verdict = Verdict.UNPROVEN if shares.mean() >= requirement.probability else Verdict.MISSES
        slowest_s = float(np.nanmax(times_s)) if cycles.any() else None
        return Assessment(
            name, allocation, verdict, label, input_name, len(shares), on_time, bound, slowest_s
        )

    assessments = [
        min(
            (assess(name, allocation, each) for each in (inputs if only_input is None else [only_input])),
            key=lambda each: (each.verdict is Verdict.MEETS, each.lower_bound, -(each.slowest_s or 0)),
        )
        for name, allocation in {each.name: each.allocation for each in conditions.values()}.items()
    ]
    if all(each.verdict is Verdict.TOO_FEW_RUNS for each in assessments):
        best = max(assessments, key=lambda each: each.runs)
        runs, which = best.runs, f" of input {printable(best.input)}" if best.input else ""
        most = math.floor((1 - requirement.confidence) ** (1 / runs) * 1e4) / 1e4 if runs else 0
        raise InputError(
            f"a probability of {requirement.probability} takes {requirement.runs_needed} runs a context "
            f"to show with {requirement.confidence:.0%} confidence; "
            f"{runs} runs{which} can show {most} at most"
        )
    return Advice(sorted(assessments, key=lambda each: each.allocation.size))
