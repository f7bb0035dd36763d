"""Runs a policy on a scenario for a comparison. The slow published model's runs can be cached in a folder."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_sim.compare.baselines import Contender, ScriptedPolicy, make_contender
from ranwatt_sim.episode import Episode, Scenario, run_episode
from ranwatt_xapp.policy import Goal

CACHE_VERSION: Final = 1


def run_trial(scenario: Scenario, goal: Goal, contender: str, cache: Path | None = None) -> Episode:
    """Run a policy on a scenario, starting with nothing learned.

    ``cache`` is a folder for the published model's actions, which replay to the same episode. A file's name
    has a hash of the cell's behaviour, so a changed cell runs afresh. After changing the model, empty the
    folder.
    """
    if contender == Contender.ORACLE:  # The oracle plans each period alone, so nothing may queue.
        scenario = replace(scenario, faults=replace(scenario.faults, no_queue=True))
    if cache is None or contender != Contender.PUBLISHED:
        return run_episode(scenario, make_contender(contender, scenario, goal))
    path = cache / f"{scenario.name}-{scenario.seed}-{goal.name}-{_fingerprint(scenario, goal)}.json"
    if not path.exists():
        episode = run_trial(scenario, goal, contender)
        kept = [[*decision.action.levels(), decision.safe_share] for decision in episode.decisions]
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps({"version": CACHE_VERSION, "decisions": kept}))
        partial.replace(path)
        return episode
    actions, safe_shares = _read(path, scenario.periods, scenario.setup.actions.knobs)
    episode = run_episode(scenario, ScriptedPolicy(goal, actions))
    pairs = zip(episode.decisions, safe_shares, strict=True)
    return replace(episode, decisions=[replace(decision, safe_share=share) for decision, share in pairs])


def _read(path: Path, periods: int, knobs: tuple[str, ...]) -> tuple[list[Action], list[float | None]]:
    try:
        stored = json.loads(path.read_text())
        if stored["version"] == CACHE_VERSION and len(rows := stored["decisions"]) == periods:
            actions = [Action.of(dict(zip(knobs, row[:-1], strict=True))) for row in rows]
            return actions, [row[-1] for row in rows]
    except (ValueError, LookupError, TypeError):
        pass
    raise InputError(f"{path} is damaged or from another release; delete it, and the run is repeated")


def _fingerprint(scenario: Scenario, goal: Goal) -> str:
    """Return a hash of a cell's setup, the goal, and the cell's reports under two very different actions."""
    setup = scenario.setup
    probes = [setup.uncontrolled, setup.safe_actions[0]] * scenario.periods
    reports = run_episode(scenario, ScriptedPolicy(goal, probes)).reports
    return hashlib.sha256(repr((setup, goal, reports)).encode()).hexdigest()[:12]
