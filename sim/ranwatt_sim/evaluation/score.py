"""Scores a simulated run against the same cell left uncontrolled."""

import itertools
from dataclasses import dataclass, fields, replace
from typing import Final, Self

from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.speed_oracle import oracle_run
from ranwatt_sim.evaluation.speeds import TransferSpeeds, limits
from ranwatt_xapp.policy import Balance, Cap, Goal

SETTLING_PERIODS: Final = 100
"""Changes of action are counted only after this many periods of learning."""

_NO_FILES: Final = TransferSpeeds(0, 0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Totals:
    """A run's true energy, traffic and counts, summed over its periods. Consecutive runs' totals add up."""

    periods: int = 0
    host_j: float = 0.0
    amplifier_j: float = 0.0
    served_bits: float = 0.0
    regret: float = 0.0
    """The cumulative regret, in units of reward for ``bp`` and ``sbp``, and in joules for ``save``."""
    periods_over_cap: int = 0
    periods_with_ue_lost: int = 0
    settled_periods: int = 0
    changes: int = 0
    """The number of periods after ``SETTLING_PERIODS`` whose action differs from the one before."""
    downloads: TransferSpeeds = _NO_FILES
    uploads: TransferSpeeds = _NO_FILES
    delay_s: float = 0.0
    """The downlink's packet delay, summed over the ``periods_with_delay``."""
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
    """Return a run of the scenario at its baseline action, with as many periods as ``like``."""
    truths = scenario.play([scenario.setup.uncontrolled] * len(like.truths))
    return Episode(scenario.world, like.goal, truths)


def totals(scenario: Scenario, run: Episode, baseline: Episode) -> tuple[Totals, Totals]:
    """Return the totals, regret included, of a run and of the same periods without control."""
    controlled = Totals.of(run)
    if isinstance(run.goal, Balance | Cap):
        regret = float(run.regret.sum())
    elif scenario.elastic:
        # A percentile of a few hundred files is noisy, so the oracle need not match a lucky one.
        floors = limits(run.goal, baseline.truths)
        wanted = [
            replace(kept, slowest_bps=min(kept.slowest_bps, floor.slowest_bps))
            for kept, floor in zip((controlled.downloads, controlled.uploads), floors, strict=True)
        ]
        best = oracle_run(scenario, wanted, len(run.truths))
        regret = controlled.energy_j - Totals.of(replace(run, truths=best)).energy_j
    else:
        regret = float(run.regret.sum()) * run.world.setup.period_ms / 1000
    baseline_regret = float(baseline.regret.sum()) if isinstance(baseline.goal, Balance) else 0.0
    return replace(controlled, regret=regret), Totals.of(baseline, baseline_regret)


def judge(scenario: Scenario, run: Episode) -> dict[str, float | None]:
    """Return a run's energy saved, what it cost the users, and how it compares with the oracle."""
    return summary(*totals(scenario, run, uncontrolled(scenario, run)), run.goal)


def summary(run: Totals, baseline: Totals, goal: Goal) -> dict[str, float | None]:
    """Return a run's figures against the uncontrolled cell's. One that would divide by zero is ``None``.

    The host's and the amplifier's savings are both shares of the whole uncontrolled energy, so they add up.
    The figures for speed and delay are present only if the traffic is files.
    """

    def percent(part: float, whole: float) -> float | None:
        return round(100 * part / whole, 3) if whole > 0 else None

    def delay_ms(of: Totals) -> float | None:
        return round(1000 * of.delay_s / of.periods_with_delay, 1) if of.periods_with_delay else None

    def kept(speeds: TransferSpeeds, before: TransferSpeeds, figure: str) -> float | None:
        return percent(getattr(speeds, figure), getattr(before, figure)) if speeds.files else None

    saved_j = baseline.energy_j - run.energy_j
    figures = {
        "periods": run.periods,
        "energy_saved_percent": percent(saved_j, baseline.energy_j),
        "host_saved_percent": percent(baseline.host_j - run.host_j, baseline.energy_j),
        "amplifier_saved_percent": percent(baseline.amplifier_j - run.amplifier_j, baseline.energy_j),
        "traffic_served_percent": percent(run.served_bits, baseline.served_bits),
        "periods_with_ue_lost": run.periods_with_ue_lost,
        "periods_with_change_percent": percent(run.changes, run.settled_periods),
    }
    if baseline.periods_with_delay:
        figures |= {
            "speed_kept_percent": kept(run.downloads, baseline.downloads, "mean_bps"),
            "slowest_speed_kept_percent": kept(run.downloads, baseline.downloads, "slowest_bps"),
            "upload_speed_kept_percent": kept(run.uploads, baseline.uploads, "mean_bps"),
            "delay_ms": delay_ms(run),
            "uncontrolled_delay_ms": delay_ms(baseline),
        }
    if goal.power_cap_w is not None:
        figures["periods_over_cap"] = run.periods_over_cap
    if not isinstance(goal, Balance | Cap):
        return figures | {
            "oracle_saved_percent": percent(saved_j + run.regret, baseline.energy_j),
            "oracle_saving_reached_percent": percent(saved_j, saved_j + run.regret),
        }
    figures["regret"] = round(run.regret, 3)
    return figures | ({"uncontrolled_regret": round(baseline.regret, 3)} if isinstance(goal, Balance) else {})
