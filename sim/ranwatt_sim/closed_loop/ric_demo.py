"""One simulated day through the emulated RIC, and again over gRPC with the same knobs and inputs."""

import contextlib
import queue
import textwrap
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ranwatt_common.errors import RanwattError
from ranwatt_common.page import PageTable, Picture
from ranwatt_sim.closed_loop.demo import Day, fresh_xapp, whole_day
from ranwatt_sim.closed_loop.driver import PATIENCE_S, Driver
from ranwatt_sim.episode import Episode, Scenario
from ranwatt_sim.evaluation.clock_score import ClockBaselines
from ranwatt_sim.evaluation.score import Totals, summary
from ranwatt_sim.report.hosts import MODELLED_WATTS, HostFigures, host_figures, hosts_table
from ranwatt_sim.report.page import render
from ranwatt_sim.report.plots import plot_day
from ranwatt_sim.report.text import figures_table
from ranwatt_sim.ric.e2_agent import E2Agent
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.gnb import E2Gnb
from ranwatt_sim.ric.osc import EmulatedRic
from ranwatt_sim.ric.prb_day import RoundedScenario, hosted_day, prb_day
from ranwatt_sim.station.streams import Truth
from ranwatt_sim.world.host import SERVER
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.e2.client import E2Client
from ranwatt_xapp.e2.codec import kpm
from ranwatt_xapp.e2.config import E2Config
from ranwatt_xapp.e2.osc.config import RicConfig
from ranwatt_xapp.e2.termination import process
from ranwatt_xapp.policy import Goal, Save

VIA_RIC, VIA_GRPC = "Through the emulated RIC", "Over gRPC"


@dataclass(frozen=True, slots=True)
class RicDemo:
    """The results of one simulated day, controlled once through the emulated RIC and once over gRPC."""

    days: dict[str, Day]
    controls: dict[str, int]
    """How many controls were sent through the RIC, by outcome."""
    hosts: dict[str, HostFigures]
    """The host's power figures for the day through the RIC. Empty if the cell has no simulated host."""

    def summary(self) -> dict[str, Any]:
        """Return the figures through the RIC, with those over gRPC under ``grpc``."""
        more = {"controls": self.controls, "grpc": self.days[VIA_GRPC].figures, "hosts": self.hosts}
        return {**self.days[VIA_RIC].figures, **more}

    def text(self) -> str:
        notes = [textwrap.fill(MODELLED_WATTS, 100)] if self.hosts else []
        return "\n\n".join([*map(str, self._tables()), *notes])

    def _tables(self) -> list[PageTable]:
        return [self.table(), hosts_table(self.hosts)] if self.hosts else [self.table()]

    def table(self) -> PageTable:
        return figures_table({name: day.figures for name, day in self.days.items()})

    def html(self) -> str:
        run = self.days[VIA_RIC].run
        note = "E2's only knob is a cap on the PRBs of both links, which saves power by holding traffic back."
        if self.hosts:
            note += " The host's clock is set through the host agent."
        return render(
            "ranwatt demo, through the RIC",
            f"An xApp with the policy {run.goal.name} controlled a simulated cell for one day, squeezed into "
            f"{len(run.truths)} periods: by KPM and CCC through an emulator of the O-RAN SC RIC, "
            "and then from scratch over gRPC, with inputs rounded as E2 rounds them.",
            [
                *self._tables(),
                *(Picture(name, note, plot_day(d.run, d.usual)) for name, d in self.days.items()),
            ],
        )


def run_ric_demo(
    control: CellConfig,
    periods: int,
    seed: int,
    stop: threading.Event,
    faults: Iterable[Fault] = (),
    method: str = "ccc",
    e2: str | None = None,
) -> RicDemo:
    """Run a day through the emulated RIC and then over gRPC, each with an xApp that starts untrained.

    :param method: the E2 node's ``control`` setting. CCC caps the slice, so it is the same knob as gRPC's.
    :param e2: skip the emulated RIC, and connect the gNB over SCTP to ranwatt's termination at this address.
    """
    # A δ or a cap is in the watts of the cell without a host, and would mean something else with one.
    hosted = isinstance(control.goal, Save) and control.goal.power_cap_w is None
    scenario = (hosted_day if hosted else prb_day)(seed, periods)
    truths: list[Truth] = []
    with fresh_xapp(control) as xapp:
        controls = _drive(xapp, E2Gnb(scenario, 0, faults), method, e2, periods, stop, truths.append)
    ric = _judge(scenario, control.goal, truths)
    hosts = {SERVER.name: host_figures(scenario, truths)} if hosted else {}
    rounded = RoundedScenario(
        scenario.name, seed, scenario.world, scenario.balance, scenario.cap, elastic=scenario.elastic
    )
    return RicDemo({VIA_RIC: ric, VIA_GRPC: over_grpc(rounded, control, stop)}, controls, hosts)


def over_grpc(scenario: Scenario, control: CellConfig, stop: threading.Event) -> Day:
    """Run a day through a gRPC node, with an xApp that starts untrained."""
    truths: list[Truth] = []
    with fresh_xapp(control) as xapp:
        Driver(xapp.address, stop, scenario.periods).drive(scenario, truths.append)
    return _judge(scenario, control.goal, truths)


def _judge(scenario: Scenario, goal: Goal, truths: list[Truth]) -> Day:
    """Score a simulated day. The regret is given under every goal, since E2 and gRPC are compared by it."""
    day = (
        _against_best_clock(scenario, goal, truths)
        if scenario.setup.actions.more
        else Day.of(scenario, goal, truths)
    )
    return replace(day, figures=day.figures | {"regret": round(day.totals.regret, 3)})


def _against_best_clock(scenario: Scenario, goal: Goal, truths: list[Truth]) -> Day:
    """Score a day against the best safe constant clock, since the usual oracle ignores slot deadlines."""
    others = ClockBaselines(scenario, scenario.periods)
    run, usual, best = (
        Episode(scenario.world, goal, each)
        for each in (whole_day(scenario.periods, truths), others.tuned, others.best_constant)
    )
    totals = Totals.of(run)
    totals = replace(totals, regret=totals.energy_j - Totals.of(best).energy_j)
    return Day(run, usual, summary(totals, Totals.of(usual), goal), totals)


def _drive(
    xapp: XApp,
    gnb: E2Gnb,
    method: str,
    e2: str | None,
    periods: int,
    stop: threading.Event,
    on_truth: Callable[[Truth], None],
) -> dict[str, int]:
    """Run the periods as fast as the xApp answers them, and return the count of controls by outcome."""
    answered: queue.SimpleQueue[str] = queue.SimpleQueue()
    with contextlib.ExitStack() as stack:
        nodes = {gnb.name: gnb.xapp_settings() | {"control": method}}
        settings: dict[str, Any] = {"nodes": nodes, "reply_s": PATIENCE_S, "silence_s": PATIENCE_S}
        emulator: E2Agent | EmulatedRic
        if e2:
            stack.callback(gnb.close)
            process.ensure_running(state := xapp.fleet.config.state, process.E2Peers(e2))
            stack.callback(process.stop, state)
            emulator, config = E2Agent(gnb, e2), E2Config(**settings, poll_s=0.1)
        else:
            emulator = EmulatedRic([gnb])
            config = RicConfig(**emulator.settings() | settings)
        stack.callback(emulator.close)
        with E2Client(xapp, config, lambda name, _: answered.put(name)) as client:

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
                emulator.tick()
                wait(dealt_with)
                if stop.is_set():
                    break
                on_truth(gnb.cell.truth)
            outcomes = client.nodes[gnb.name].sender.outcomes
    return dict(outcomes)
