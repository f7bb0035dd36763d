"""What a cell is asked to achieve: an objective and any constraints."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from numpy.typing import ArrayLike

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Report
from ranwatt_xapp.policy.constraints import (
    CONSTRAINTS,
    Constraint,
    PowerCap,
    Priority,
    ServedShare,
    SpeedShare,
)
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.objectives import BestTrade, LeastPower, MostTraffic, Objective

SERVE_SHARE: Final = 0.995
SPEED_SHARE: Final = 0.9


@dataclass(frozen=True)
class Goal:
    """Maximise ``objective`` subject to ``constraints``. Save, Balance and Cap build one."""

    objective: Objective
    constraints: frozenset[Constraint] = frozenset()

    @property
    def name(self) -> str:
        return self.objective.policy

    @property
    def limits(self) -> dict[str, float]:
        """Each constraint's limit by its key."""
        return dict(sorted((constraint.key, constraint.limit) for constraint in self.constraints))

    @property
    def power_cap_w(self) -> float | None:
        return self.limits.get(PowerCap.key)

    @property
    def supply_limited(self) -> bool:
        """Whether the baseline itself may be unsafe."""
        return any(constraint.priority is Priority.SUPPLY for constraint in self.constraints)

    @property
    def serve_share(self) -> float:
        return self.limits.get(ServedShare.key, 0.0)

    @property
    def speed_share(self) -> float:
        return self.limits.get(SpeedShare.key, 0.0)


def _constraints(limits: dict[str, float | None]) -> frozenset[Constraint]:
    """``None`` is no limit, and nor is a speed share of 0."""
    given = {
        key: limit for key, limit in limits.items() if limit is not None and (limit or key != SpeedShare.key)
    }
    if unknown := given.keys() - CONSTRAINTS.keys():
        raise InputError(f"there is no constraint {min(unknown)!r}; these are: {', '.join(CONSTRAINTS)}")
    return frozenset(CONSTRAINTS[key](limit) for key, limit in given.items())


class Save(Goal):
    """Draw the least power that serves the traffic, and keeps users' speed.

    Both shares are of what the uncontrolled cell would give.

    :param limits: further constraints by their keys, such as ``power_cap_w=12``.
    """

    def __init__(
        self, serve_share: float = SERVE_SHARE, speed_share: float = SPEED_SHARE, **limits: float | None
    ) -> None:
        super().__init__(
            LeastPower(), _constraints({"serve_share": serve_share, "speed_share": speed_share} | limits)
        )


class Balance(Goal):
    """BP-vRAN: maximise u = r − δ·B(P), for reward r and power P."""

    objective: BestTrade

    def __init__(
        self, delta: float, cost_curve: Iterable[Sequence[float]] = (), **limits: float | None
    ) -> None:
        super().__init__(
            BestTrade(delta, tuple((watts, cost) for watts, cost in cost_curve)), _constraints(limits)
        )

    @property
    def delta(self) -> float:
        return self.objective.delta

    def penalty(self, power_w: ArrayLike) -> Array:
        """Return δ·B(P), element by element."""
        return self.objective.penalty(power_w)


class Cap(Goal):
    """SBP-vRAN: maximise the reward r subject to P ≤ ``power_cap_w``."""

    def __init__(self, power_cap_w: float, **limits: float | None) -> None:
        super().__init__(MostTraffic(), _constraints({"power_cap_w": power_cap_w} | limits))

    @property
    def power_cap_w(self) -> float:
        return self.limits[PowerCap.key]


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
