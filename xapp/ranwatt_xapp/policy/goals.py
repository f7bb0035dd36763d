"""What a cell is asked to achieve, and the reward that every goal builds on."""

import itertools
import math
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report


@dataclass(frozen=True, slots=True)
class Save:
    """Draw the least power that still serves ``serve_share`` of each link's traffic.

    Where even the uncontrolled cell could not serve it all, the share is of what that cell would serve.
    """

    name: ClassVar[str] = "save"
    serve_share: float = 0.995

    def __post_init__(self) -> None:
        if not 0 < self.serve_share <= 1:
            raise InputError(f"serve_share must be above 0 and at most 1, and is {self.serve_share}")


@dataclass(frozen=True, slots=True)
class Balance:
    """BP-vRAN: maximise u = r − δ·B(P), for reward r and power P."""

    name: ClassVar[str] = "bp"
    delta: float
    cost_curve: tuple[tuple[float, float], ...] = ()
    """B as rising (watts, cost) points, joined and extended by straight lines. Empty: B(P) = P."""

    def __post_init__(self) -> None:
        if not 0 <= self.delta < math.inf:
            raise InputError(f"delta must be 0 or more, and is {self.delta}")
        points = self.cost_curve
        rising = all(a[0] < b[0] and a[1] <= b[1] for a, b in itertools.pairwise(points))
        if len(points) == 1 or not rising or not np.isfinite(points).all():
            raise InputError("cost_curve needs two or more (watts, cost) points, rising in both")

    def penalty(self, power_w: ArrayLike) -> NDArray[np.float64]:
        """Return δ·B(P), element by element."""
        power_w = np.asarray(power_w, dtype=np.float64)
        if not self.cost_curve:
            return np.asarray(self.delta * power_w)
        knots_w, costs = np.array(self.cost_curve, dtype=np.float64).T
        piece = np.clip(np.searchsorted(knots_w, power_w) - 1, 0, len(knots_w) - 2)
        slopes = np.diff(costs) / np.diff(knots_w)
        return np.asarray(self.delta * (costs[piece] + slopes[piece] * (power_w - knots_w[piece])))


@dataclass(frozen=True, slots=True)
class Cap:
    """SBP-vRAN: maximise the reward r subject to P ≤ ``power_cap_w``."""

    name: ClassVar[str] = "sbp"
    power_cap_w: float

    def __post_init__(self) -> None:
        if not 0 < self.power_cap_w < math.inf:
            raise InputError(f"power_cap_w must be above 0, and is {self.power_cap_w}")


Goal: TypeAlias = Save | Balance | Cap


def reward(report: Report) -> float | None:
    """Return r = Σ log(1 + min(R/d, 1)) over the links with traffic, or ``None`` if a term is unknown.

    R is a link's throughput and d its arrivals. Without the min, which the paper lacks, holding traffic back
    and then draining it would pay.
    """
    total = 0.0
    for link in report.links:
        if link.arrivals_bps == 0:
            continue
        if link.arrivals_bps is None or link.throughput_bps is None:
            return None
        total += math.log1p(min(link.throughput_bps / link.arrivals_bps, 1.0))
    return total
