"""What sampling costs, and how exactly it counts: python benchmarks/sampling.py

The sampler's CPU time is given as a share of one core, and as a ratio to a loop that only wakes as often.
The exit status is 1 if that share reaches 2 %, or the page faults are 1 % off.
"""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ranwatt_agent.linux.events import resolve_events
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.profiler.advice.exporter import Exporter
from ranwatt_agent.profiler.counters.marks import INCLUDE_DIR
from ranwatt_agent.profiler.counters.sampler import PerfRunner, Sampling, watch
from ranwatt_agent.profiles import Run

SECONDS = 4.0
PAGES, TASKS = 20_000, 6
EVENTS = resolve_events(["page-faults", "task-clock", "minor-faults"], Machine())
THREADED = """
import sys, threading, time
for _ in range(int(sys.argv[1]) - 1):
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()
print(flush=True)
while True:
    pass
"""


def share_of_a_core(work: Callable[[], object]) -> float:
    cpu_s, wall_s = time.process_time(), time.monotonic()
    work()
    return (time.process_time() - cpu_s) / (time.monotonic() - wall_s)


def only_wake() -> None:
    for _ in range(round(SECONDS / 0.01)):
        time.sleep(0.01)


def sample(*command: str, duration_s: float | None = None) -> Run:
    return PerfRunner().run(
        command, Sampling(EVENTS, duration_s=duration_s), lambda _: None, threading.Event()
    )


def export(threads: int) -> float:
    """Return the share of a core that `serve --pid` takes to follow a busy process with so many threads."""
    exporter, stop = (
        Exporter("", [event.column for event in EVENTS], np.zeros((3, 3)), 0.01),
        threading.Event(),
    )
    with subprocess.Popen([sys.executable, "-c", THREADED, str(threads)], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with watch(process.pid, Sampling(EVENTS)) as watched:
                threading.Timer(SECONDS, stop.set).start()
                return share_of_a_core(lambda: exporter.follow(watched, stop))
        finally:
            process.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        workload, source = (
            f"{folder}/workload",
            Path(__file__).parents[1] / "tests/agent/profiler/counters/workload.c",
        )
        subprocess.run(["cc", "-O1", "-pthread", f"-I{INCLUDE_DIR}", "-o", workload, source], check=True)
        faults = sample(workload, "faults", str(PAGES)).counts[:, 0].sum()
        floor = share_of_a_core(only_wake)
        shares = {
            "profile, a busy command": share_of_a_core(
                lambda: sample(sys.executable, "-c", "while 1: 0", duration_s=SECONDS)
            ),
            "profile, cycles at 1 kHz": share_of_a_core(
                lambda: sample(workload, "tick", "99999", duration_s=SECONDS)
            ),
            "serve --pid, 1 thread": export(1),
            "serve --pid, 32 threads": export(32),
        }
    error = faults / (PAGES * TASKS) - 1
    print(f"page faults: {faults:.0f} counted, {PAGES * TASKS} made on purpose ({error:+.2%})")
    for name, share in {"only waking every 10 ms": floor, **shares}.items():
        print(f"{name:26} {share:6.2%} of a core  {share / floor:4.1f} ×")
    sys.exit(int(abs(error) >= 0.01 or max(shares.values()) >= 0.02))


if __name__ == "__main__":
    main()
