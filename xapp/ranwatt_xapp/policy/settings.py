"""How a policy learns, as opposed to what it aims for."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from ranwatt_common.errors import InputError
from ranwatt_xapp.policy.goals import Goal

_PUBLISHED_GOALS: Final = (("bp",), ("sbp", "power_cap_w"))


class Model(StrEnum):
    """The policies that are built in, by their Gaussian-process models."""

    STRUCTURED = "structured"
    PUBLISHED = "published"


@dataclass(frozen=True, slots=True)
class Settings:
    """A model and its confidence bounds. ``None`` takes the model's own default."""

    model: str = Model.STRUCTURED
    """A :class:`Model`, or a name in the entry point group ``ranwatt.policies``."""
    explore_sigmas: float | None = None
    """√β in the choice, μ + √β·σ."""
    safety_sigmas: float | None = None
    """β in the bound on power under a cap, μ + β·σ."""
    growing_beta: bool = False
    """Let √β grow with the period t, as √(1 + 2·ln t / ln |X|) for |X| actions."""
    seed: int = 0
    fit_in_background: bool = False
    """Fit the priors on another thread, as the xApp does. Otherwise ``observe`` does, and runs repeat."""
    newcomer_probes: bool = True
    """Return TX power to nominal for 3 s in every two minutes, so that far UEs can attach."""

    def __post_init__(self) -> None:
        for name, sigmas in (("explore_sigmas", self.explore_sigmas), ("safety_sigmas", self.safety_sigmas)):
            if sigmas is not None and not 0 <= sigmas <= 10:
                raise InputError(f"{name} must lie from 0 to 10, and is {sigmas}")

    def check(self, goal: Goal) -> None:
        """:raises InputError: if the model cannot pursue ``goal``."""
        if self.model == Model.PUBLISHED and (goal.name, *goal.limits) not in _PUBLISHED_GOALS:
            raise InputError(
                "the published model has no save policy or further limits: give --delta or --power-cap-w"
            )

    def growth(self, period: int, actions: int) -> float:
        """Return the factor on √β in a period, from 1.

        It is that of β_t = 2·ln(|X|·t²) (Srinivas et al., 2010, Theorem 1), relative to the first period.
        """
        if not self.growing_beta:
            return 1.0
        return math.sqrt(1 + 2 * math.log(max(period, 1)) / math.log(max(actions, 2)))
