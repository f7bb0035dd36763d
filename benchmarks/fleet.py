"""Latency, CPU, memory and disk of one `ranwatt-xapp serve` with many cells on the full grid, in real time.

Run from the repository's root: python -m benchmarks.fleet
"""

import contextlib
import gc
import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from ranwatt_common.report_csv import write_reports
from ranwatt_sim import scenarios
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.database import Database
from tests.waiting import eventually
from tests.xapp.servers import Served, http_get, scrape
from tests.xapp.toys import Stream

SCRAPE_INTERVAL_S = 15
WORLDS = 8


class Node:
    def __init__(self, scenario, name, address):
        self._cell, self._stream = scenario.cell(), Stream(address)
        self._control = self._stream.send(replace(scenario.setup, cell_id=name))
        self.reports = []

    def period(self, due_s=None):
        """Return the time to a Control from when its Report was due, so that a delay cannot hide itself."""
        self._cell.apply(self._control.action)
        self.reports.append(self._cell.measure())
        due_s = due_s or time.monotonic()
        time.sleep(max(due_s - time.monotonic(), 0))
        self._control = self._stream.send(self.reports[-1])
        return time.monotonic() - due_s

    def close(self):
        self._stream.close()


def cpu_s(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def in_ms(latencies_s):
    median, tail, worst = 1000 * np.percentile(latencies_s, [50, 99, 100])
    return f"median {median:.1f} ms, 99th percentile {tail:.1f} ms, worst {worst:.0f} ms"


def main(
    cells: int = 200,
    seconds: int = 60,
    capped: bool = typer.Option(False, help="Run sbp in place of save."),
    together: bool = typer.Option(False, help="Report at one instant, rather than at random phases."),
    pinned: bool = typer.Option(False, help="Keep the xApp on one core, and the nodes off it."),
    fresh: bool = typer.Option(False, help="Start every cell with no history, when learning costs most."),
):
    worlds = [scenarios.inelastic_day(seed) for seed in range(WORLDS)]
    goal = ("--power-cap-w", worlds[0].cap.power_cap_w) if capped else ()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder = Path(scratch)
        # The baseline, which also makes the history that puts every cell of the fleet in its steady state.
        with Served("--state", folder / "alone", *goal) as server:
            node = stack.enter_context(contextlib.closing(Node(worlds[0], "alone", server.wait().address)))
            alone_s = [node.period() for _ in range(RECALL_PERIODS)]
        with (folder / "history.csv").open("w") as file:
            write_reports(file, replace(worlds[0].setup, cell_id="alone", simulated=True), node.reports)
        print(f"one cell alone: {in_ms(alone_s)}")

        history = () if fresh else ("--start-from", folder / "history.csv")
        options = "--state", folder / "fleet", "--max-cells", cells, *history, *goal
        first, *others = sorted(os.sched_getaffinity(0))
        if pinned:
            os.sched_setaffinity(0, {first})  # The xApp inherits it.
        server = stack.enter_context(Served(*options)).wait()
        for thread in Path("/proc/self/task").iterdir() if pinned else ():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), others)
        pool = stack.enter_context(ThreadPoolExecutor(cells))
        empty_mb, start_s = server.memory_mb(), time.monotonic()
        nodes = list(
            pool.map(
                lambda index: Node(worlds[index % WORLDS], f"cell-{index}", server.address), range(cells)
            )
        )
        for node in nodes:
            stack.callback(node.close)
        print(f"{cells} cells attached at once and resumed in {time.monotonic() - start_s:.1f} s")

        def run(node, first_s):
            return [node.period(first_s + period) for period in range(seconds)]

        gc.freeze()  # The nodes' own pauses are not the xApp's.
        draws, start_s, start_cpu_s = random.Random(0), time.monotonic() + 1, cpu_s(server)
        runs = [pool.submit(run, node, start_s + (0 if together else draws.random())) for node in nodes]
        for at_s in range(SCRAPE_INTERVAL_S // 2, seconds, SCRAPE_INTERVAL_S):
            time.sleep(max(start_s + at_s - time.monotonic(), 0))
            http_get(server.metrics_address, "/metrics")
        latencies_s = np.concatenate([future.result() for future in runs])
        cpu_per_report_s = (cpu_s(server) - start_cpu_s) / len(latencies_s)
        eventually(lambda: scrape(server.metrics_address)["ranwatt_store_unwritten_reports",] == 0)
        with (
            contextlib.closing(Database.open(folder / "fleet")) as database,
            database.engine.connect() as connection,
        ):
            pages, page_bytes = (
                connection.exec_driver_sql(f"PRAGMA page_{what}").scalar() for what in ("count", "size")
            )

        print(f"{cells} cells at a report a second for {seconds} s: {in_ms(latencies_s)}")
        slowdown = np.percentile(latencies_s, 99) / np.median(alone_s)
        print(f"that 99th percentile is {slowdown:.1f} times one cell's median")
        print(f"memory: {server.memory_mb('VmHWM'):.0f} MB at most, {empty_mb:.0f} MB without cells")
        print(f"a cell costs {(server.memory_mb() - empty_mb) / cells:.2f} MB")
        disk_bytes = pages * page_bytes / len(latencies_s)
        print(f"a report costs {1000 * cpu_per_report_s:.2f} ms of CPU and {disk_bytes:.0f} bytes of disk")


if __name__ == "__main__":
    typer.run(main)
