"""What a fleet costs one `ranwatt-xapp serve`, against an earlier release in the same run.

Run from the repository's root: python -m benchmarks.fleet --help
"""

import asyncio
import contextlib
import copy
import gc
import os
import random
import resource
import sqlite3
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import grpc
import numpy as np
import typer

from ranwatt_common import wire
from ranwatt_proto import e2_pb2, e2_pb2_grpc
from ranwatt_sim import scenarios
from ranwatt_sim.world.conditions import Conditions, ar1_process
from ranwatt_xapp.policy import RECALL_PERIODS
from tests.waiting import eventually
from tests.xapp.servers import Served, http_get
from tests.xapp.toys import Stream

SCRAPE_INTERVAL_S = 15
STARTS = 16
START_SPACING_PERIODS = 25
"""The cells start at 16 points of one scenario, 25 periods apart, so that they do not change in step."""
SCENARIO_PERIODS = 2000
PACKAGES = "proto", "common", "xapp", "agent", "sim"
STUB_POLICY = (
    "from ranwatt_xapp import app; from ranwatt_xapp.control import learner; from tests.xapp import toys;"
    " app.make_policy = learner.make_policy = toys.Recorder;"
    " learner.make_site_policy = lambda *given: toys.alone(toys.Recorder)(*given); "
)
"""Replaces the policy in this release, which makes one for a site, and in those that make one for a cell."""
ROOT = Path(__file__).parents[1]
LOOP = asyncio.Runner()
"""One event loop for every run, because gRPC goes on calling any loop that it has used."""

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)
Baseline = Annotated[
    Path | None, typer.Option(help="An earlier release, as from `git archive COMMIT | tar -x -C PATH`.")
]
Stub = Annotated[bool, typer.Option(help="Run a policy that does nothing, to see what the rest costs.")]
Capped = Annotated[bool, typer.Option(help="Run under a cap, in place of save.")]


class Node:
    """One simulated cell, in closed loop."""

    def __init__(self, scenario, name, address):
        self.cell, self._stream = scenario.cell(), Stream(address)
        self._control = self._stream.send(replace(scenario.setup, cell_id=name, run_id="run"))

    def period(self):
        """Return the time from a Report to its Control."""
        self.cell.apply(self._control.action)
        report, start_s = self.cell.measure(), time.monotonic()
        self._control = self._stream.send(report)
        return time.monotonic() - start_s

    def close(self):
        self._stream.close()


def moving_cell():
    """Return a cell whose load and channel change in every period, so that no decision can be reused.

    Each link's load has a standard deviation of a third of its mean. Its SNR has one of 2 dB.
    """
    rng, shape = np.random.default_rng(0), (SCENARIO_PERIODS, 2)
    offered_bps = (12e6, 4e6) * np.exp(ar1_process(rng, shape, step=0.2, memory=0.8))
    snr_db = np.array([22.0, 18.0]) + ar1_process(rng, shape, step=1.2, memory=0.8)
    return scenarios.modelled("moving", 0, Conditions.of(offered_bps, snr_db, rng))


def in_ms(latencies_s):
    median, tail, worst = 1000 * np.percentile(latencies_s, [50, 99, 100])
    return f"median {median:.1f} ms, 99th percentile {tail:.1f} ms, worst {worst:.0f} ms"


def serve(release, *options, stub=False):
    path = os.pathsep.join(str(release.resolve() / folder) for folder in (*PACKAGES, ""))
    code = f"{STUB_POLICY if stub else ''}from ranwatt_xapp.cli import main; main()"
    return Served(*options, program=("env", f"PYTHONPATH={path}", sys.executable, "-P", "-c", code))


def cpu_s(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass
class Remote:
    """A cell of the fleet, its stream, and its latest Control."""

    cell: object
    call: object
    control: e2_pb2.Control

    def measure(self, action):
        self.cell.apply(action)
        return e2_pb2.NodeMessage(report=wire.encode_report(self.cell.measure()))


class Site:
    """A release's xApp, and a store in which each of its cells has 1,000 periods behind it.

    One cell runs in closed loop, and the fleet's are copies of it and of its rows at several times.
    """

    def __init__(self, stack, release, cells, capped, stub):
        scenario = moving_cell()
        self._setup, self._world = replace(scenario.setup, run_id="run"), scenario.world
        state = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._file = state / "ranwatt.sqlite"
        options = "--state", state, *(("--power-cap-w", scenario.cap.power_cap_w) if capped else ())
        with serve(release, *options, stub=stub) as server:
            node = Node(scenario, "first", server.wait().address)
            with contextlib.closing(node):
                self._starts = []
                for periods in (RECALL_PERIODS, *[START_SPACING_PERIODS] * (STARTS - 1)):
                    for _ in range(periods):
                        node.period()
                    self._starts.append(self._copy(node.cell))
            server.process.terminate()
            server.process.wait()
        with contextlib.closing(sqlite3.connect(self._file)) as store, store:
            names = [row[1] for row in store.execute("PRAGMA table_info(ranwatt_periods)")]
            columns = ", ".join(name for name in names if name not in ("id", "cell_id"))
            store.executemany(
                f"INSERT INTO ranwatt_periods (cell_id, {columns}) SELECT ?, {columns} FROM ranwatt_periods"
                f" WHERE cell_id = 'first' ORDER BY id LIMIT {RECALL_PERIODS} OFFSET ?",
                [
                    (self.setup(index).cell_id, index % STARTS * START_SPACING_PERIODS)
                    for index in range(cells)
                ],
            )
        self._rows = self._count_rows()
        self.server = stack.enter_context(serve(release, *options, stub=stub)).wait()

    def setup(self, index):
        return replace(self._setup, cell_id=f"cell-{index}")

    def cell(self, index):
        return self._copy(self._starts[index % STARTS])

    def _copy(self, cell):
        return copy.deepcopy(cell, {id(self._world): self._world})

    def await_stored(self, reports):
        eventually(lambda: self._count_rows() - self._rows == reports, timeout_s=120)

    def _count_rows(self):
        with contextlib.closing(sqlite3.connect(self._file)) as store:
            return store.execute("SELECT max(id) FROM ranwatt_periods").fetchone()[0]

    async def attach(self, index):
        """Return a cell with a connection of its own, or `None` if the xApp is full."""
        options = ("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)
        call = e2_pb2_grpc.E2Stub(grpc.aio.insecure_channel(self.server.address, options)).Attach()
        try:
            await call.write(e2_pb2.NodeMessage(setup=wire.encode_setup(self.setup(index))))
            return Remote(self.cell(index), call, await call.read())
        except grpc.RpcError as error:
            if error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            return None

    async def attach_all(self, cells):
        return list(filter(None, await asyncio.gather(*map(self.attach, range(cells)))))

    async def run(self, nodes, seconds):
        """Report at random phases. Return, for each cell that stayed, the times from due until answered."""
        draws, start_s = random.Random(0), time.monotonic() + 0.2

        async def report(node, first_s):
            waits_s = []
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                for due_s in first_s + np.arange(seconds):
                    await asyncio.sleep(due_s - time.monotonic())
                    await node.call.write(node.measure(wire.decode_control(node.control).action))
                    node.control = await node.call.read()
                    waits_s.append(time.monotonic() - due_s)
                return waits_s

        async def scrape():
            for at_s in range(SCRAPE_INTERVAL_S // 3, seconds, SCRAPE_INTERVAL_S):
                await asyncio.sleep(start_s + at_s - time.monotonic())
                await asyncio.to_thread(http_get, self.server.metrics_address, "/metrics")

        runs = (report(node, start_s + draws.random()) for node in nodes)
        _, *waits_s = await asyncio.gather(scrape(), *runs)
        return [each for each in waits_s if each]


def compare(what, unit, values):
    ratio = (
        f", a ratio of {values[0] / values[1]:.2f} to the baseline's {values[1]:.3g}" if values[1:] else ""
    )
    print(f"{what}: {values[0]:.3g} {unit}{ratio}")


@app.callback()
def _prepare():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


@app.command()
def cost(baseline: Baseline = None, stub: Stub = False, cells: int = 50, periods: int = 20):
    """The CPU time to resume a cell and to answer a report, under save and under a cap.

    A report's time includes gRPC, the store and its share of a scrape of the metrics.
    """

    async def measure(site):
        start_s = cpu_s(site.server)
        nodes = await site.attach_all(cells)
        resumed_s = cpu_s(site.server)
        reports = sum(map(len, await site.run(nodes, periods)))
        site.await_stored(reports)
        return 1000 * (resumed_s - start_s) / len(nodes), 1000 * (cpu_s(site.server) - resumed_s) / reports

    async def at_once(sites):  # Both releases then run under the same load on the machine.
        return await asyncio.gather(*map(measure, sites))

    for goal, capped in (("save", False), ("a cap", True)):
        with contextlib.ExitStack() as stack:
            sites = [Site(stack, release, cells, capped, stub) for release in filter(None, (ROOT, baseline))]
            resuming_ms, report_ms = zip(*LOOP.run(at_once(sites)), strict=True)
        compare(f"resuming a cell, under {goal}", "ms of CPU", resuming_ms)
        compare(f"a report, under {goal}", "ms of CPU", report_ms)


@app.command()
def hold(cells: int = 200, seconds: int = 30, capped: Capped = False, stub: Stub = False, runs: int = 1):
    """Offer cells at a report a second, and time the answers to those that are taken."""

    async def measure(site, empty_mb):
        nodes = await site.attach_all(cells)
        print(f"{len(nodes)} of {cells} cells were taken")
        gc.disable()  # The nodes' own pauses are not the xApp's.
        for _ in range(runs):
            start_s = cpu_s(site.server)
            waits_s = await site.run(nodes, seconds)
            load = (cpu_s(site.server) - start_s) / seconds
            print(f"{len(waits_s)} held for {seconds} s on {load:.0%} of a core: {in_ms(waits_s)}")
        each_mb = (site.server.memory_mb() - empty_mb) / len(nodes)
        print(f"memory: {empty_mb:.0f} MB, and {each_mb:.2f} MB a cell")

    with contextlib.ExitStack() as stack:
        site = Site(stack, ROOT, cells, capped, stub)
        LOOP.run(measure(site, site.server.memory_mb()))


@app.command()
def outage(
    baseline: Baseline = None,
    capped: Capped = False,
    stub: Stub = False,
    cells: int = 200,
    periods: int = 120,
):
    """The CPU time until every cell is controlled again, when all send their backlogs at once, in order."""

    async def catch_up(site, index, backlog):
        call = (await site.attach(index)).call

        async def resend():
            for message in backlog:
                await call.write(message)

        sending = asyncio.create_task(resend())
        while (await call.read()).sequence != backlog[-1].report.sequence:
            pass
        await sending
        return cpu_s(site.server)

    async def measure(site):
        nodes = await site.attach_all(cells)
        for node in nodes:
            node.call.cancel()
        backlogs = [
            [node.measure(wire.decode_control(node.control).fallback) for _ in range(periods)]
            for node in nodes[:STARTS]
        ]
        start_s = cpu_s(site.server)
        controlled_s = await asyncio.gather(*(catch_up(site, i, backlogs[i % STARTS]) for i in range(cells)))
        site.await_stored(cells * periods)
        return min(controlled_s) - start_s, max(controlled_s) - start_s, cpu_s(site.server) - start_s

    figures = []
    for release in filter(None, (ROOT, baseline)):
        with contextlib.ExitStack() as stack:
            figures.append(LOOP.run(measure(Site(stack, release, cells, capped, stub))))
    stages = "the first cell is controlled", f"all {cells} are", f"all {cells * periods:,} reports are stored"
    for stage, values in zip(stages, zip(*figures, strict=True), strict=True):
        compare(stage, "CPU-seconds", values)


if __name__ == "__main__":
    app()
