"""The slowest slot of a period at the top clocks: what the radio's work makes of it, and its tail."""

import math
from collections.abc import Sequence
from typing import Final

import numpy as np

from ranwatt_xapp.policy.gp import Curve, Inputs, Records, Term, basis_of
from ranwatt_xapp.policy.gp.likelihoods import robust_weight
from ranwatt_xapp.policy.gp.posterior import Posterior, Prediction
from ranwatt_xapp.policy.models.rate import ADAPTATION_STD, KNOTS, PEAK_STD
from ranwatt_xapp.policy.models.slot_work import LOADED
from ranwatt_xapp.policy.numerics import Array

SLOTS: Final = 1000
"""In a period, roughly."""
STALL: Final = math.log(2)
"""A slot that took twice as long as the slowest usually does has waited, and no clock shortens a wait."""
TAIL_SHARE: Final = 0.2
"""Of the errors, those that show the tail. From there on, that of a maximum is all but exponential."""
TAIL_INDEX: Final = 0.1
"""ξ before any is seen. A real srsenb's full subframes have 0.07."""
PRIOR_PERIODS: Final = 8
"""The noise and the ξ that are expected count as so many periods."""
_REWEIGHTINGS: Final = 3


class SlotPeaks:
    """A GP on the log of some periods' slowest slots, and the tail of its errors.

    ::

        log t = θ₀ + Σ over links of [β·work + γ·room + g(n)] + θ₁·n_dl·n_ul

    The slowest of many slots grows with the log of their number, so n is that of the busy ones, scaled from
    0 to 1. The prior gives a cap no credit, and has an empty link cost a third of a full one.

    :param records: as ``SlotWork`` reads them, the oldest first.
    """

    def __init__(self, links: Sequence[str], records: Records, log_peaks: Array) -> None:
        self._links = links
        terms = [Term("one", 2.0), Term("both", 1 / 2)]
        for link in links:
            terms += [Term(f"{link} work", PEAK_STD), Term(f"{link} room", 1 / 2, mean=-1.0)]
            terms += [Term("one", 1 / 2, curve=Curve(f"{link} count", 0, 1, KNOTS))]
        self._basis = basis = basis_of(tuple(terms))
        counts = [np.log1p(SLOTS * records[f"{link} busy"]) / math.log1p(SLOTS) for link in links]
        features = basis.features({**records, **self._load(counts)})
        weights, noise = np.ones(len(log_peaks)), ADAPTATION_STD
        for _ in range(_REWEIGHTINGS):
            fit = Posterior(basis.mean, basis.precision, features, log_peaks, weights / noise**2)
            weights = robust_weight(fit.residuals / noise)
            squares = PRIOR_PERIODS * ADAPTATION_STD**2 + weights @ fit.residuals**2
            noise = math.sqrt(squares / (PRIOR_PERIODS + len(weights) - fit.fitted_parameters))
        self._posterior = fit
        fills = [1 - records[f"{link} room"] for link in links]
        self._burst = self._load(list(map(_usual_count, counts, fills)))
        works = [records[f"{link} work"] for link in links]
        self._usual_works = [float(work.mean()) for work in works]
        self._errors = fit.residuals[fit.residuals < STALL]
        loads = (log_peaks - fit.residuals - self.full(works).mean)[np.max(fills, axis=0) >= LOADED]
        self._loads = loads if len(loads) else np.zeros(1)

    def full(self, works: Sequence[Array]) -> Prediction:
        """Return log t for a period whose slots are full on both links, and as many as is usual then."""
        return self._predict(self._burst | {f"{k} work": w for k, w in zip(self._links, works, strict=True)})

    def change_std(self, works: Sequence[Array]) -> Array:
        """Return the doubt in how log t differs from that under the caps that were timed."""
        changes = zip(self._links, works, self._usual_works, strict=True)
        return self._predict({f"{link} work": work - usual for link, work, usual in changes}).std

    def tail(self, chance: float, latest: int) -> float:
        """Return by how much a loaded period exceeds :meth:`full` with this chance, going by the ``latest``.

        ::

            z = e₍ₖ₎ + ξ·log(k/n · mean exp(μ/ξ) / chance)

        That is Weissman's quantile (JASA, 1978) from the k largest of n errors e, whose mean excess is ξ.
        μ is what each period's load adds.
        """
        errors, loads = self._errors[-latest:], self._loads[-latest:]
        k = math.ceil(TAIL_SHARE * len(errors))
        largest = np.sort(errors)[-k:]
        index = ((largest - largest[0]).sum() + PRIOR_PERIODS * TAIL_INDEX) / (k - 1 + PRIOR_PERIODS)
        log_mean = np.logaddexp.reduce(loads / index) - math.log(len(loads))
        return float(largest[0] + index * (log_mean + math.log(k / len(errors) / chance)))

    def _load(self, counts: Sequence[Array | float]) -> dict[str, Array | float]:
        by_link = {f"{link} count": count for link, count in zip(self._links, counts, strict=True)}
        return by_link | {"one": 1.0, "both": counts[0] * counts[1]}

    def _predict(self, inputs: Inputs) -> Prediction:
        return Prediction(self._posterior, self._basis.features(inputs))


def _usual_count(counts: Array, fills: Array) -> float:
    """Return that of a link's loaded periods. A steady trickle says nothing of how full slots come."""
    weights = fills * (fills >= min(LOADED, fills.max()))
    return float(counts @ weights / (weights.sum() or 1))
