"""Sums up a run against the same cell left uncontrolled."""

from dataclasses import astuple, dataclass, replace
from typing import Self

from ranwatt_sim.baselines import Script
from ranwatt_sim.episode import Episode, Scenario, run_episode
from ranwatt_xapp.policy import Balance, Cap, Goal


@dataclass(frozen=True, slots=True)
class Totals:
    """True values summed over periods. Totals of consecutive runs add up."""

    periods: int = 0
    host_j: float = 0.0
    amplifier_j: float = 0.0
    served_bits: float = 0.0
    regret: float = 0.0
    """In the goal's own unit; for ``save``, joules."""
    periods_over_cap: int = 0
    periods_with_ue_lost: int = 0

    @classmethod
    def of(cls, episode: Episode, *, judged: bool = True) -> Self:
        """Sum an episode. Unless it is ``judged``, the oracle is spared and the regret left at 0."""
        period_s, power_w = episode.world.setup.period_ms / 1000, episode.column("power_w")
        amplifier_j = float(episode.column("amplifier_w").sum()) * period_s
        regret = float(episode.regret.sum()) if judged else 0.0
        return cls(
            len(power_w),
            float(power_w.sum()) * period_s - amplifier_j,
            amplifier_j,
            float(episode.column("served_bps").sum()) * period_s,
            regret if isinstance(episode.goal, Balance | Cap) else regret * period_s,
            int((power_w > episode.goal.power_cap_w).sum()) if isinstance(episode.goal, Cap) else 0,
            int((episode.column("ues_lost") > 0).sum()),
        )

    @property
    def energy_j(self) -> float:
        return self.host_j + self.amplifier_j

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True))
        )


def uncontrolled(scenario: Scenario, like: Episode) -> Episode:
    """Return the periods of ``like`` as they would have gone without control."""
    episode = run_episode(scenario, Script(like.goal, [scenario.setup.uncontrolled]))
    return replace(episode, truths=episode.truths[: len(like.truths)], reports=(), decisions=())


def totals(run: Episode, usual: Episode) -> tuple[Totals, Totals]:
    """Return what :func:`summary` needs of a run and of the same periods without control."""
    return Totals.of(run), Totals.of(usual, judged=isinstance(usual.goal, Balance))


def summary(run: Totals, usual: Totals, goal: Goal) -> dict[str, float | None]:
    """Return a run's figures beside the uncontrolled cell's. One that would divide by zero is ``None``.

    The host's and the amplifier's savings are both shares of the whole uncontrolled energy, so they add up.
    """

    def percent(part: float, whole: float) -> float | None:
        return round(100 * part / whole, 3) if whole > 0 else None

    saved_j = usual.energy_j - run.energy_j
    figures = {
        "periods": run.periods,
        "energy_saved_percent": percent(saved_j, usual.energy_j),
        "host_saved_percent": percent(usual.host_j - run.host_j, usual.energy_j),
        "amplifier_saved_percent": percent(usual.amplifier_j - run.amplifier_j, usual.energy_j),
        "traffic_served_percent": percent(run.served_bits, usual.served_bits),
        "periods_with_ue_lost": run.periods_with_ue_lost,
    }
    if not isinstance(goal, Balance | Cap):
        return figures | {"oracle_saving_reached_percent": percent(saved_j, saved_j + run.regret)}
    figures["regret"] = round(run.regret, 3)
    if isinstance(goal, Cap):
        return figures | {"periods_over_cap": run.periods_over_cap}
    return figures | {"uncontrolled_regret": round(usual.regret, 3)}
