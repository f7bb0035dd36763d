"""Attaches simulated cells to an xApp through the agent's own node, over gRPC."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from ranwatt_agent.node import Node
from ranwatt_agent.node.meters.meter import PowerMeter
from ranwatt_agent.node.stations.base_station import BaseStation
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.score import Totals, summary, totals, uncontrolled
from ranwatt_sim.station.streams import Truth
from ranwatt_xapp.policy import Goal

PATIENCE_S: Final = 30.0
"""How long a run of fixed length waits for the xApp to answer one report, before it fails."""


@dataclass(frozen=True, slots=True)
class Driver:
    """Runs simulated cells against the xApp at the address ``xapp``, each through a real node."""

    xapp: str
    stop: threading.Event
    periods: int | None = None
    """How many periods each cell runs. With ``None`` it runs until ``stop``, and waits for an absent xApp."""
    real_time: bool = False
    protect: bool = True
    tls_dir: Path | None = None

    def drive(self, scenario: Scenario, on_truth: Callable[[Truth], None]) -> None:
        """Run one cell, and call ``on_truth`` with the ground truth of each period that the xApp answered."""
        cell = scenario.cell(self.stop if self.real_time else None)
        self.node(cell, cell).run(self.periods, self.stop, lambda _: on_truth(cell.truth))

    def node(self, station: BaseStation, meter: PowerMeter) -> Node:
        """Return a node that waits for the xApp's answer to each Report of a simulated cell."""
        return Node(
            station,
            meter,
            self.xapp,
            tls_dir=self.tls_dir,
            lockstep=True,
            patience_s=PATIENCE_S if self.periods else float("inf"),
            protect=self.protect,
        )

    def score(self, scenario: Scenario, goal: Goal) -> dict[str, float | None]:
        """Run one cell and return its figures under ``goal``. Memory does not grow with the run's length."""
        truths: list[Truth] = []
        run = baseline = Totals()

        def add_to_totals() -> None:
            nonlocal run, baseline
            episode = Episode(scenario.world, goal, tuple(truths))
            more, baseline_more = totals(scenario, episode, uncontrolled(scenario, episode))
            run, baseline = run + more, baseline + baseline_more
            truths.clear()

        def on_truth(truth: Truth) -> None:
            truths.append(truth)
            if len(truths) == scenario.periods:
                add_to_totals()

        self.drive(scenario, on_truth)
        if truths:
            add_to_totals()
        return summary(run, baseline, goal)

    def score_all(self, cells: Sequence[Scenario], goal: Goal) -> list[dict[str, float | None]]:
        """Run the cells concurrently, and return each one's figures. If one cell fails, all stop."""
        with ThreadPoolExecutor(len(cells)) as pool:
            runs = [pool.submit(self.score, scenario, goal) for scenario in cells]
            wait(runs, return_when=FIRST_EXCEPTION)
            self.stop.set()
            return [run.result() for run in runs]
