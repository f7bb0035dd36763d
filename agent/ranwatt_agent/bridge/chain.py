"""The multimarginal Schrödinger bridge: the most likely joint law of the counters at all snapshots.

    minimise ⟨C + ε log M, M⟩  subject to  proj_σ(M) = μ_σ for every σ,  where C = Σ_σ ‖ξ_σ − ξ_σ₊₁‖²

M is a tensor with an axis per snapshot. Every marginal is fixed and the cost follows a path, so the optimum
is the Markov chain M = M¹² M²³ … / (μ_2 μ_3 …) of the two-marginal optima. They are solved one by one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge import marginals
from ranwatt_agent.bridge.prediction import Prediction, mix
from ranwatt_agent.bridge.sinkhorn import Array, Coupling, centred_cost, couple
from ranwatt_agent.bridge.snapshots import Snapshots
from ranwatt_common.errors import InputError

MAX_RUNS = 10_000  #: A transport plan between two snapshots of this many runs takes 800 MB.
POINTS = 10_000  #: How many points represent a distribution predicted between snapshots.
RELATIVE_EPSILON = 0.02
PUBLISHED_EPSILON = 0.1


@dataclass(frozen=True)
class Settings:
    """The bridge solver's settings. A setting that is None is derived from the data."""

    #: Use the paper's scales, ε and straight-line prediction.
    published: bool = False
    #: What each counter is multiplied by in the cost. By default, one over its standard deviation.
    scales: Sequence[float] | None = None
    #: Entropic regularisation, in scaled units. By default 0.02 × `centred_cost` of each pair of snapshots.
    epsilon: float | None = None
    #: The L2 error allowed in each marginal.
    tolerance: float = 1e-6
    #: The most Sinkhorn iterations for one pair of snapshots.
    max_iterations: int = 20_000

    def __post_init__(self) -> None:
        scales = () if self.scales is None else self.scales
        numbers = [
            ("epsilon", self.epsilon),
            ("tolerance", self.tolerance),
            *(("a scale", s) for s in scales),
        ]
        for name, value in numbers:
            if value is not None and not 1e-30 <= value <= 1e30:
                raise InputError(f"{name} must be a positive number from 1e-30 to 1e30, not {value:g}")


@dataclass(frozen=True, eq=False)
class Bridge:
    """A solved bridge. It predicts the counters' distribution at a time, not a single run's trajectory."""

    snapshots: Snapshots
    scales: Array  #: each counter's factor in the cost
    couplings: Sequence[Coupling]  #: one per pair of neighbouring snapshots
    calibration: marginals.Calibration | None  #: None if the paper's straight-line prediction is used
    _pairs: dict[int, tuple[NDArray[np.intp], ...]] = field(default_factory=dict, init=False, repr=False)

    @property
    def span_s(self) -> tuple[float, float]:
        """The first and last time that can be predicted, in seconds since a run started."""
        return float(self.snapshots.times_s[0]), float(self.snapshots.times_s[-1])

    def plan(self, edge: int) -> Array:
        """Return the joint law of snapshots ``edge`` and ``edge + 1``, with a row and a column per point."""
        x, y = self.snapshots.clouds[edge : edge + 2]
        return self.couplings[edge].plan(x * self.scales, y * self.scales)

    def predict(self, time_s: float) -> Prediction:
        """Return the counters' joint distribution at a time within `span_s`.

        The paper puts mass M_ij at (1 − λ) x_i + λ y_j. Averaging two points narrows the distribution, so by
        default those points give only the dependence between counters (the copula), and the module
        `marginals` gives each counter's values. At a snapshot, the measured points are returned.
        """
        edge, share = self.snapshots.locate(time_s)
        x, y = self.snapshots.clouds[edge : edge + 2]
        if share in (0, 1):
            return Prediction(y if share else x)
        i, j = self._draw_pairs(edge)
        points = x[i] + share * (y[j] - x[i])
        if self.calibration is None:
            return Prediction(points)

        rng = np.random.default_rng(0)
        jumpers = round(self.calibration.jump * POINTS)
        points = points[np.linspace(0, POINTS - 1, POINTS - jumpers).round().astype(int)]
        if len(points):
            values = marginals.quantiles_between(
                self.snapshots, time_s, self.calibration.diffusion, len(points)
            )
            # Break ties (such as zeros) at random for each counter, so that they imply no dependence.
            np.put_along_axis(points, np.lexsort((rng.random(points.shape), points), axis=0), values, axis=0)
        return Prediction(np.concatenate([points, mix(x, y, share, jumpers)]))

    def _draw_pairs(self, edge: int) -> tuple[NDArray[np.intp], ...]:
        """Draw index pairs (i, j) from a transport plan by stratified sampling, with a fixed seed."""
        if edge not in self._pairs:
            plan = self.plan(edge)
            mass = np.cumsum(plan.ravel(), out=plan.ravel())
            strata = (np.arange(POINTS) + np.random.default_rng(edge).random(POINTS)) / POINTS
            self._pairs[edge] = np.unravel_index(np.searchsorted(mass, strata * mass[-1]), plan.shape)
        return self._pairs[edge]


def fit(
    snapshots: Snapshots, settings: Settings | None = None, on_edge: Callable[[], None] = lambda: None
) -> Bridge:
    """Solve the bridge through the snapshots. ``on_edge`` is called after each pair of them is solved.

    Raises:
        ConvergenceError: if a pair does not reach the tolerance.
    """
    settings = settings or Settings()
    if len(snapshots) < 2:
        raise InputError("a bridge needs at least two snapshots; profile for longer, or sample more often")
    if (runs := max(map(len, snapshots.clouds))) > MAX_RUNS:
        raise InputError(f"{runs:,} runs are more than the limit of {MAX_RUNS:,} in one context")
    scales = _scales(snapshots, settings)
    couplings = []
    for edge in range(len(snapshots) - 1):
        x, y = (cloud * scales for cloud in snapshots.clouds[edge : edge + 2])
        epsilon = settings.epsilon or (
            PUBLISHED_EPSILON if settings.published else max(RELATIVE_EPSILON * centred_cost(x, y), 1e-20)
        )
        couplings.append(
            couple(x, y, epsilon, tolerance=settings.tolerance, max_iterations=settings.max_iterations)
        )
        on_edge()
    return Bridge(
        snapshots, scales, couplings, None if settings.published else marginals.calibrate(snapshots)
    )


def _scales(snapshots: Snapshots, settings: Settings) -> Array:
    counters = len(snapshots.spread)
    if settings.scales is not None:
        if len(settings.scales) != counters:
            raise InputError(f"{counters} counters need {counters} scales, not {len(settings.scales)}")
        return np.array(settings.scales, dtype=np.float64)
    if settings.published:
        # The power of ten that brings each counter below 1: on the authors' data, their 1e-8, 1e-6 and 1e-5.
        largest = np.abs(snapshots.extremes).max(axis=0)
        return np.asarray(10.0 ** -np.ceil(np.log10(np.where(largest > 0, largest, 1))))
    return 1 / snapshots.spread
