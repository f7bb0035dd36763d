"""One simulated day through the imitation RIC, and again over gRPC with the same knob and inputs."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ranwatt_common.errors import RanwattError
from ranwatt_common.page import Picture, Table
from ranwatt_sim.closed_loop.demo import Day, fresh_xapp
from ranwatt_sim.closed_loop.driver import PATIENCE_S, Driver
from ranwatt_sim.episode import Scenario
from ranwatt_sim.report.page import render
from ranwatt_sim.report.plots import plot_day
from ranwatt_sim.report.text import figures_table
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.gnb import Gnb
from ranwatt_sim.ric.platform import ImitationRic
from ranwatt_sim.ric.prb_day import RoundedScenario, prb_day
from ranwatt_sim.station.streams import Truth
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Goal, Save
from ranwatt_xapp.ric.client import RicClient
from ranwatt_xapp.ric.config import RicConfig
from ranwatt_xapp.ric.wire import kpm

log = logging.getLogger(__name__)

VIA_RIC, VIA_GRPC = "Through the imitation RIC", "Over gRPC"


@dataclass(frozen=True, slots=True)
class RicDemo:
    """The same day by each of the xApp's two ways in."""

    days: dict[str, Day]
    controls: dict[str, int]
    """How many went through the RIC, by outcome."""

    def summary(self) -> dict[str, Any]:
        """Return the figures through the RIC, with those over gRPC under ``grpc``."""
        return {**self.days[VIA_RIC].figures, "controls": self.controls, "grpc": self.days[VIA_GRPC].figures}

    def text(self) -> str:
        return str(self.table())

    def table(self) -> Table:
        return figures_table({name: day.figures for name, day in self.days.items()})

    def html(self) -> str:
        run = self.days[VIA_RIC].run
        note = "The only knob is a cap on the PRBs of both links, which saves power by holding traffic back."
        return render(
            "ranwatt demo, through the RIC",
            f"An xApp with the policy {run.goal.name} controlled a simulated cell for one day, squeezed into "
            f"{len(run.truths)} periods: by KPM and CCC through an imitation of the O-RAN SC RIC, "
            "and then from scratch over gRPC, with inputs rounded as E2 rounds them.",
            [self.table(), *(Picture(name, note, plot_day(d.run, d.usual)) for name, d in self.days.items())],
        )


def run_ric_demo(
    control: CellConfig,
    periods: int,
    seed: int,
    stop: threading.Event,
    faults: Iterable[Fault] = (),
    method: str = "ccc",
) -> RicDemo:
    """Run the day both ways, each with an xApp that has learned nothing.

    :param method: the RIC's ``control``. CCC caps the slice as a node does, so that the knob is the same.
    """
    if isinstance(control.goal, Save):
        log.info("a cap on PRBs saves only by holding traffic back: try --delta 0.5 or --power-cap-w 13.5")
    scenario = prb_day(seed, periods)
    truths: list[Truth] = []
    with fresh_xapp(control) as xapp:
        controls = _drive(xapp, Gnb(scenario, 0, faults), method, periods, stop, truths.append)
    ric = _judge(scenario, control.goal, truths)
    rounded = RoundedScenario(scenario.name, seed, scenario.world, scenario.balance, scenario.cap)
    return RicDemo({VIA_RIC: ric, VIA_GRPC: over_grpc(rounded, control, stop)}, controls)


def over_grpc(scenario: Scenario, control: CellConfig, stop: threading.Event) -> Day:
    """Run a day through a node, with an xApp that has learned nothing."""
    truths: list[Truth] = []
    with fresh_xapp(control) as xapp:
        Driver(xapp.address, stop, scenario.periods).drive(scenario, truths.append)
    return _judge(scenario, control.goal, truths)


def _judge(scenario: Scenario, goal: Goal, truths: list[Truth]) -> Day:
    """Give the regret under every goal, since the two ways in are compared by it."""
    day = Day.of(scenario, goal, truths)
    return replace(day, figures=day.figures | {"regret": round(day.totals.regret, 3)})


def _drive(
    xapp: XApp, gnb: Gnb, method: str, periods: int, stop: threading.Event, on_truth: Callable[[Truth], None]
) -> dict[str, int]:
    """Let each period start as soon as the xApp has dealt with the last, and count the controls."""
    answered: queue.SimpleQueue[str] = queue.SimpleQueue()
    with contextlib.closing(ImitationRic([gnb])) as ric:
        settings = ric.settings()
        settings["nodes"][gnb.name]["control"] = method
        config = RicConfig(**settings, reply_s=PATIENCE_S, silence_s=PATIENCE_S)
        with RicClient(xapp, config, lambda name, _: answered.put(name)) as client:

            def wait(done: Callable[[], object]) -> None:
                deadline_s = time.monotonic() + PATIENCE_S
                while not (done() or stop.is_set()):
                    if time.monotonic() > deadline_s:
                        raise RanwattError(f"the xApp does not answer ({client.why_not_ready()})")

            def subscribed() -> bool:
                stop.wait(0.01)
                return kpm.NODE_STYLE in dict(list(gnb.subscriptions.values()))

            def dealt_with() -> str | None:
                with contextlib.suppress(queue.Empty):
                    return answered.get(timeout=0.1)
                return None

            wait(subscribed)
            for _ in range(periods):
                ric.tick()
                wait(dealt_with)
                if stop.is_set():
                    break
                on_truth(gnb.cell.truth)
            outcomes = client.nodes[gnb.name].channel.outcomes
    return dict(outcomes)
