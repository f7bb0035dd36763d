"""Compares policies on simulated cells and replayed measurements, and repeats Ayala-Romero et al.'s plots."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import numpy as np

from ranwatt_common.errors import RanwattError
from ranwatt_sim.compare.baselines import Contender, supported_goals
from ranwatt_sim.compare.measures import MeanOverSeeds, measure
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.score import Totals, summary, uncontrolled
from ranwatt_sim.suite import KINDS
from ranwatt_sim.world.base import Floats
from ranwatt_xapp.policy import Balance, Cap, Goal, Save

log = logging.getLogger(__name__)

SUITE: Final = "whole suite"
LEARNERS: Final = (Contender.PUBLISHED, Contender.STRUCTURED)
TRADE_OFF_CONTENDERS: Final = (Contender.STRUCTURED, Contender.RULE, Contender.CONSTANT, Contender.ORACLE)
"""The built-in policies whose energy saved is plotted against speed kept. Plug-ins are plotted too."""
SPEED_SHARES: Final = (0.5, 0.7, 0.8, 0.9, 0.97)

ScenarioMaker = Callable[[int], Scenario]
"""A function that builds a scenario from a seed."""


@dataclass(frozen=True, slots=True)
class StudyPlan:
    """The seeds, policies and scenarios of one comparison."""

    seeds: Sequence[int]
    contenders: Sequence[str]
    """The policies to compare: each is a :class:`Contender`, or the name of a plug-in."""
    cells: Mapping[str, ScenarioMaker]
    """The scenarios that are run under ``bp`` and ``sbp``, each with its own δ and cap."""
    day: ScenarioMaker
    """The scenario that is run under ``save``."""
    steady: ScenarioMaker | None = None
    """The scenario for Ayala-Romero et al.'s plots of convergence. ``None`` leaves those plots out."""
    contexts: ScenarioMaker | None = None
    """The scenario for Ayala-Romero et al.'s plots of a day's varying load. ``None`` leaves them out."""
    cache: Path | None = None
    experiment_seeds: int | None = None
    """How many seeds the paper's plots and the plot of energy against speed use. ``None`` is all."""
    save: Goal = field(default_factory=Save)


@dataclass(frozen=True, slots=True)
class Curves:
    """The series of one plot, by line's label and then by quantity, each with a row for each seed."""

    series: dict[str, dict[str, Floats]]
    caps_w: Sequence[float] = ()
    """The power cap of each line in ``series``, in the same order."""


@dataclass(frozen=True, slots=True)
class Results:
    """A comparison's results. ``figures`` has each seed's value by goal, figure, scenario and contender."""

    plan: StudyPlan
    figures: dict[str, dict[str, dict[str, dict[str, list[float]]]]] = field(default_factory=dict)
    regret: Curves = field(default_factory=lambda: Curves({}))
    experiments: dict[tuple[str, str], dict[Contender, Curves]] = field(default_factory=dict)
    """The curves of the paper's plots, by scenario (``steady`` or ``contexts``) and goal, then by model."""
    trade_off: dict[str, dict[float, list[dict[str, float | None]]]] = field(default_factory=dict)
    """The results on the simulated day, by policy and by the share of speed to keep, for each seed."""

    def trade_off_figure(self, who: str, figure: str) -> dict[float, MeanOverSeeds]:
        """Return one of a policy's results on the simulated day, by the share of speed it had to keep."""
        values = {
            share: [value for run in runs if (value := run[figure]) is not None]
            for share, runs in self.trade_off[who].items()
        }
        return {share: MeanOverSeeds.of(each) for share, each in values.items() if each}

    def intervals(self, goal: str, figure: str) -> dict[str, dict[str, MeanOverSeeds]]:
        """Return one result by scenario and policy, with a first row for the mean over the kinds of cell."""
        table = dict(self.figures.get(goal, {}).get(figure, {}))
        if len(kinds := [table[name] for name in table if name in KINDS]) > 1:
            means = {who: np.mean([kind[who] for kind in kinds], axis=0).tolist() for who in kinds[0]}
            table = {SUITE: means, **table}
        return {
            name: {who: MeanOverSeeds.of(values) for who, values in row.items()}
            for name, row in table.items()
        }


def run_study(plan: StudyPlan) -> Results:
    """Run every comparison in the plan, logging progress."""
    results = Results(plan)
    regrets: dict[str, list[Floats]] = defaultdict(list)

    sample = next(iter(plan.cells.values()), plan.day)(plan.seeds[0])
    supported = {who: supported_goals(who, sample) for who in plan.contenders}

    def contenders(goal: Goal) -> list[str]:
        return [who for who in plan.contenders if goal.name in supported[who]]

    def attempt(name: str, scenario: Scenario, goal: Goal, who: str) -> Episode:
        try:
            return run_trial(scenario, goal, who, plan.cache)
        except Exception as error:
            if who in set(Contender):
                raise
            where = traceback.extract_tb(error.__traceback__)[-1]
            raise RanwattError(
                f"the model {who!r} failed on {name} under {goal.name}: {type(error).__name__}: {error} "
                f"({where.filename}, line {where.lineno})"
            ) from error

    def trial(name: str, scenario: Scenario, goal: Goal, who: str) -> Episode:
        episode = attempt(name, scenario, goal, who)
        for figure, value in measure(scenario, episode).items():
            table = results.figures.setdefault(goal.name, {}).setdefault(figure, {})
            table.setdefault(name, {}).setdefault(who, []).append(value)
        return episode

    for count, seed in enumerate(plan.seeds, start=1):
        by_cell: dict[str, list[Floats]] = defaultdict(list)
        for name, draw in plan.cells.items():
            log.info("seed %d of %d: %s", count, len(plan.seeds), name)
            scenario = draw(seed)
            for who in contenders(scenario.balance):
                by_cell[who].append(trial(name, scenario, scenario.balance, who).regret.cumsum())
            for who in contenders(scenario.cap):
                trial(name, scenario, scenario.cap, who)
        for label, curves in by_cell.items():
            regrets[label].append(np.mean(curves, axis=0))
        log.info("seed %d of %d: a day under save", count, len(plan.seeds))
        scenario = plan.day(seed)
        for who in contenders(plan.save):
            trial("day", scenario, plan.save, who)
            if seed in plan.seeds[: plan.experiment_seeds] and (
                who in TRADE_OFF_CONTENDERS or who not in set(Contender)
            ):
                for share in SPEED_SHARES:
                    run = attempt("day", scenario, Save(speed_share=share), who)
                    figures = summary(Totals.of(run), Totals.of(uncontrolled(scenario, run)), run.goal)
                    results.trade_off.setdefault(who, {}).setdefault(share, []).append(figures)
    results.regret.series.update({who: {"regret": np.array(curves)} for who, curves in regrets.items()})

    for name, experiment in (("steady", plan.steady), ("contexts", plan.contexts)):
        if experiment is not None and set(LEARNERS) & set(plan.contenders):
            cells = [experiment(seed) for seed in plan.seeds[: plan.experiment_seeds]]
            for goals in _sweeps(cells):
                log.info(
                    "the paper's experiment: %s contexts under %s",
                    name.replace("contexts", "real"),
                    goals[0].name,
                )
                results.experiments[name, goals[0].name] = {
                    who: _sweep(cells, goals, who, plan.cache) for who in LEARNERS if who in plan.contenders
                }
    return results


def _sweeps(cells: Sequence[Scenario]) -> tuple[list[Goal], list[Goal]]:
    """Return three prices δ of a watt around the scenarios' own, and three power caps from their own up."""
    delta = float(np.mean([cell.balance.delta for cell in cells]))
    cap_w = max(cell.cap.power_cap_w for cell in cells)
    peak_w = max(run_trial(cell, Save(), Contender.NONE).column("power_w").max() for cell in cells)
    return (
        [Balance(float(f"{factor * delta:.2g}")) for factor in (0.1, 0.7, 2.0)],
        [Cap(round(float(cap_w + share * max(peak_w - cap_w, 0.1)), 2)) for share in (0.0, 0.25, 0.6)],
    )


def _sweep(cells: Sequence[Scenario], goals: Sequence[Goal], who: Contender, cache: Path | None) -> Curves:
    series = {}
    for goal in goals:
        episodes = [run_trial(cell, goal, who, cache) for cell in cells]
        curves = {
            "power_w": np.array([episode.column("power_w") for episode in episodes]),
            "served_mbps": np.array([episode.column("served_bps").sum(axis=1) / 1e6 for episode in episodes]),
        }
        if isinstance(goal, Cap):
            shares = [[decision.safe_share for decision in episode.decisions] for episode in episodes]
            series[f"cap {goal.power_cap_w:g} W"] = curves | {"safe_share": np.array(shares, dtype=float)}
        elif isinstance(goal, Balance):
            series[f"δ = {goal.delta:g}"] = curves | {
                "period_regret": np.array([each.regret for each in episodes])
            }
    return Curves(series, [goal.power_cap_w for goal in goals if isinstance(goal, Cap)])
