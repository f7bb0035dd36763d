"""The settings that say how a policy learns. What it aims for is its goal."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy.goals import Goal

_PUBLISHED_GOALS: Final = (("bp",), ("sbp", "power_cap_w"))


class Model(StrEnum):
    """The names of the built-in policies, which differ in their Gaussian-process models."""

    STRUCTURED = "structured"
    PUBLISHED = "published"


@dataclass(frozen=True, slots=True)
class Settings:
    """Which policy runs, and how wide its confidence bounds are. ``None`` takes the policy's own default."""

    model: str = Model.STRUCTURED
    """The policy's name: a :class:`Model`, or a name in the entry point group ``ranwatt.policies``."""
    explore_sigmas: float | None = None
    """√β in the upper confidence bound μ + √β·σ that ranks the actions. More means more exploration."""
    safety_sigmas: float | None = None
    """β in the bound μ + β·σ on power that must stay within a cap. More means a wider safety margin."""
    growing_beta: bool = False
    """Whether exploration grows with the period t, by the factor √(1 + 2·ln t / ln |X|) for |X| actions."""
    seed: int = 0
    fit_in_background: bool = False
    """Whether kernels are fitted on another thread, as in the xApp. Otherwise seeded runs repeat exactly."""
    newcomer_probes: bool = True
    """Whether TX power returns to nominal for 3 s in every two minutes, so that far UEs can attach."""

    def __post_init__(self) -> None:
        for name, sigmas in (("explore_sigmas", self.explore_sigmas), ("safety_sigmas", self.safety_sigmas)):
            if sigmas is not None and not 0 <= sigmas <= 10:
                raise InputError(f"{name} must lie from 0 to 10, and is {sigmas}")

    def check(self, goal: Goal) -> None:
        """Raise :class:`InputError` if the chosen policy does not support ``goal``."""
        if self.model == Model.PUBLISHED and (goal.name, *goal.limits) not in _PUBLISHED_GOALS:
            raise InputError(
                "the published model takes only --delta or only --power-cap-w, and no other goal or limit"
            )

    def growth(self, period: int, actions: int) -> float:
        """Return the factor by which the exploration width √β has grown since the first period.

        It follows β_t = 2·ln(|X|·t²) for |X| actions (Srinivas et al., 2010, Theorem 1).
        """
        if not self.growing_beta:
            return 1.0
        return math.sqrt(1 + 2 * math.log(max(period, 1)) / math.log(max(actions, 2)))
