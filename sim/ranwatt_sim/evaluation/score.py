"""Sums up a run against the same cell left uncontrolled."""

import itertools
from dataclasses import dataclass, fields, replace
from typing import Final, Self

from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.speed_oracle import held_to
from ranwatt_sim.evaluation.speeds import TransferSpeeds, limits
from ranwatt_xapp.policy import Balance, Cap, Goal

SETTLING_PERIODS: Final = 100
"""Changes of setting are counted after so many periods."""

_NO_FILES: Final = TransferSpeeds(0, 0.0, 0.0)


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
    settled_periods: int = 0
    changes: int = 0
    """The settled periods whose action differs from the one before."""
    downloads: TransferSpeeds = _NO_FILES
    uploads: TransferSpeeds = _NO_FILES
    delay_s: float = 0.0
    """The downlink's, summed over the ``periods_with_delay``."""
    periods_with_delay: int = 0

    @classmethod
    def of(cls, episode: Episode, regret: float = 0.0) -> Self:
        period_s, power_w = episode.world.setup.period_ms / 1000, episode.column("power_w")
        amplifier_j = float(episode.column("amplifier_w").sum()) * period_s
        cap_w, truths = episode.goal.power_cap_w, episode.truths
        changed = [a.action != b.action for a, b in itertools.pairwise(truths[SETTLING_PERIODS - 1 :])]
        delays_s = [truth.users[0].delay_s for truth in truths if truth.users and truth.users[0].delay_s]
        return cls(
            len(power_w),
            float(power_w.sum()) * period_s - amplifier_j,
            amplifier_j,
            float(episode.column("served_bps").sum()) * period_s,
            regret,
            0 if cap_w is None else int((power_w > cap_w).sum()),
            int((episode.column("ues_lost") > 0).sum()),
            len(changed),
            sum(changed),
            TransferSpeeds.of(truths, 0),
            TransferSpeeds.of(truths, 1),
            sum(delays_s),
            len(delays_s),
        )

    @property
    def energy_j(self) -> float:
        return self.host_j + self.amplifier_j

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, each.name) + getattr(other, each.name) for each in fields(self)))


def uncontrolled(scenario: Scenario, like: Episode) -> Episode:
    """Return the periods of ``like`` as they would have gone without control."""
    truths = scenario.play([scenario.setup.uncontrolled] * len(like.truths))
    return Episode(scenario.world, like.goal, truths)


def totals(scenario: Scenario, run: Episode, usual: Episode) -> tuple[Totals, Totals]:
    """Return what :func:`summary` needs of a run and of the same periods without control."""
    mine = Totals.of(run)
    if isinstance(run.goal, Balance | Cap):
        regret = float(run.regret.sum())
    elif scenario.elastic:
        # A percentile of some hundred files is noisy, and luck with it must not tie the oracle's hands.
        floors = limits(run.goal, usual.truths)
        wanted = [
            replace(kept, slowest_bps=min(kept.slowest_bps, floor.slowest_bps))
            for kept, floor in zip((mine.downloads, mine.uploads), floors, strict=True)
        ]
        best = held_to(scenario, wanted, len(run.truths))
        regret = mine.energy_j - Totals.of(replace(run, truths=best)).energy_j
    else:
        regret = float(run.regret.sum()) * run.world.setup.period_ms / 1000
    usual_regret = float(usual.regret.sum()) if isinstance(usual.goal, Balance) else 0.0
    return replace(mine, regret=regret), Totals.of(usual, usual_regret)


def judge(scenario: Scenario, run: Episode) -> dict[str, float | None]:
    """Return a run's energy saved, what it cost the users, and how it compares with the oracle."""
    return summary(*totals(scenario, run, uncontrolled(scenario, run)), run.goal)


def summary(run: Totals, usual: Totals, goal: Goal) -> dict[str, float | None]:
    """Return a run's figures beside the uncontrolled cell's. One that would divide by zero is ``None``.

    The host's and the amplifier's savings are both shares of the whole uncontrolled energy, so they add up.
    Speeds and delays are there only if the traffic is files.
    """

    def percent(part: float, whole: float) -> float | None:
        return round(100 * part / whole, 3) if whole > 0 else None

    def delay_ms(of: Totals) -> float | None:
        return round(1000 * of.delay_s / of.periods_with_delay, 1) if of.periods_with_delay else None

    def kept(mine: TransferSpeeds, theirs: TransferSpeeds, figure: str) -> float | None:
        return percent(getattr(mine, figure), getattr(theirs, figure)) if mine.files else None

    saved_j = usual.energy_j - run.energy_j
    figures = {
        "periods": run.periods,
        "energy_saved_percent": percent(saved_j, usual.energy_j),
        "host_saved_percent": percent(usual.host_j - run.host_j, usual.energy_j),
        "amplifier_saved_percent": percent(usual.amplifier_j - run.amplifier_j, usual.energy_j),
        "traffic_served_percent": percent(run.served_bits, usual.served_bits),
        "periods_with_ue_lost": run.periods_with_ue_lost,
        "periods_with_change_percent": percent(run.changes, run.settled_periods),
    }
    if usual.periods_with_delay:
        figures |= {
            "speed_kept_percent": kept(run.downloads, usual.downloads, "mean_bps"),
            "slowest_speed_kept_percent": kept(run.downloads, usual.downloads, "slowest_bps"),
            "upload_speed_kept_percent": kept(run.uploads, usual.uploads, "mean_bps"),
            "delay_ms": delay_ms(run),
            "uncontrolled_delay_ms": delay_ms(usual),
        }
    if goal.power_cap_w is not None:
        figures["periods_over_cap"] = run.periods_over_cap
    if not isinstance(goal, Balance | Cap):
        return figures | {
            "oracle_saved_percent": percent(saved_j + run.regret, usual.energy_j),
            "oracle_saving_reached_percent": percent(saved_j, saved_j + run.regret),
        }
    figures["regret"] = round(run.regret, 3)
    return figures | ({"uncontrolled_regret": round(usual.regret, 3)} if isinstance(goal, Balance) else {})
