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
    """Maximise ``objective`` subject to ``constraints``. The subclasses Save, Balance and Cap build goals."""

    objective: Objective
    constraints: frozenset[Constraint] = frozenset()

    @property
    def name(self) -> str:
        return self.objective.policy

    @property
    def limits(self) -> dict[str, float]:
        """The limit of each constraint, by the constraint's key."""
        return dict(sorted((constraint.key, constraint.limit) for constraint in self.constraints))

    @property
    def power_cap_w(self) -> float | None:
        return self.limits.get(PowerCap.key)

    @property
    def supply_limited(self) -> bool:
        """Whether the goal limits the power supply, so that even the uncontrolled cell may break it."""
        return any(constraint.priority is Priority.SUPPLY for constraint in self.constraints)

    @property
    def serve_share(self) -> float:
        return self.limits.get(ServedShare.key, 0.0)

    @property
    def speed_share(self) -> float:
        return self.limits.get(SpeedShare.key, 0.0)


def _constraints(limits: dict[str, float | None]) -> frozenset[Constraint]:
    """Return the constraints for limits given by key. ``None`` or a speed share of 0 gives none."""
    given = {
        key: limit for key, limit in limits.items() if limit is not None and (limit or key != SpeedShare.key)
    }
    if unknown := given.keys() - CONSTRAINTS.keys():
        raise InputError(f"there is no constraint {min(unknown)!r}; these are: {', '.join(CONSTRAINTS)}")
    return frozenset(
        ServedShare(limit, SpeedShare.key in given) if key == ServedShare.key else CONSTRAINTS[key](limit)
        for key, limit in given.items()
    )


class Save(Goal):
    """Draw the least power that serves the traffic, and keeps users' speed.

    Both shares are of what the uncontrolled cell would give.

    :param limits: more constraints by their keys, such as ``power_cap_w=12``.
    """

    def __init__(
        self, serve_share: float = SERVE_SHARE, speed_share: float = SPEED_SHARE, **limits: float | None
    ) -> None:
        super().__init__(
            LeastPower(), _constraints({"serve_share": serve_share, "speed_share": speed_share} | limits)
        )


class Balance(Goal):
    """BP-vRAN: maximise u = r − δ·B(P), for reward r, power P and its cost B."""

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
        """Return the reward δ·B(P) that is subtracted for each power P."""
        return self.objective.penalty(power_w)


class Cap(Goal):
    """SBP-vRAN: maximise the reward r subject to P ≤ ``power_cap_w``."""

    def __init__(self, power_cap_w: float, **limits: float | None) -> None:
        super().__init__(MostTraffic(), _constraints({"power_cap_w": power_cap_w} | limits))

    @property
    def power_cap_w(self) -> float:
        return self.limits[PowerCap.key]


def reward(report: Report) -> float | None:
    """Return a period's reward r = Σ log(1 + min(R/d, 1)) over links with traffic, or ``None`` if unknown.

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
