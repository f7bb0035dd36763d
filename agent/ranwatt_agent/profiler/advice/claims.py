"""Checks a model's claim about a deadline against held-out runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from ranwatt_agent.models import Model
from ranwatt_agent.profiler.advice.bound import OnTimeBound, Requirement
from ranwatt_agent.profiler.advice.deadline import failures_of, with_cycles
from ranwatt_agent.profiles.timing import Timing


@dataclass(frozen=True)
class CheckedClaim:
    """Whether an allocation's training runs proved a deadline, and how often held-out cycles met it."""

    deadline_s: float
    probability: float
    claimed: bool
    on_time: float  #: the share of the held-out cycles
    runs: int  #: how many held-out runs that share is over

    @property
    def broken(self) -> bool:
        return self.claimed and self.on_time < self.probability

    def __str__(self) -> str:
        claim = f"a deadline of {self.deadline_s:.4g} s with probability {self.probability:g}"
        outcome = f"In {self.runs} held-out runs, {100 * self.on_time:.1f} % met it"
        if not self.claimed:
            return f"The training runs do not prove {claim}. {outcome}."
        verdict = "is broken" if self.broken else "holds"
        return f"The training runs prove {claim}. {outcome}: the claim {verdict}."


def check_claim(
    model: Model,
    context: str,
    later: Timing,
    timed_out: Sequence[int],
    deadline_s: float | None,
    probability: float,
) -> CheckedClaim | None:
    """Check a deadline for a profiled allocation. The default is the shortest that training runs prove.

    Return None if there is no such deadline, or the holdout has no cycles or whole runs to check it on.

    :param later: the timing of the held-out runs that did not time out.
    :param timed_out: the numbers of the held-out runs that timed out.
    """
    requirement = Requirement(deadline_s or 1.0, probability)
    timings = with_cycles({label: each.timing for label, each in model.fitted.items()}, model.metadata)
    bound = OnTimeBound(timings[context], requirement, failures_of(context, model.metadata)[0])
    if not (deadline_s := deadline_s or bound.shortest_deadline_s()):
        return None
    if not any(each.timing.marked for each in model.fitted.values()):
        later = Timing(later.run_times_s[:, None])
    shares = OnTimeBound(later, Requirement(deadline_s, probability), timed_out).shares
    if not len(shares):
        return None
    claimed = bound.lower_bound(deadline_s) >= probability
    return CheckedClaim(deadline_s, probability, claimed, float(shares.mean()), len(shares))
