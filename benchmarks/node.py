"""The node's CPU and memory at a 1 s period, against each stack that the simulator can emulate.

    python benchmarks/node.py [SECONDS]

The xApp changes the setting in every period, a wall meter is polled, and the metrics are scraped every 5 s.
CPU time is given as a share of one core. The exit status is 1 if a target is missed.
"""

import contextlib
import itertools
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from ranwatt_sim.emulators.meter import WallMeter
from tests.agent.node import rigs

MAX_CORE_SHARE = 0.02
MAX_MEMORY_MB = 100


def cpu_s(pid):
    """Return the CPU seconds that a process has used, including its threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid() gives on Linux.


def measure(stack, seconds):
    with contextlib.ExitStack() as opened:
        folder = Path(opened.enter_context(tempfile.TemporaryDirectory()))
        os.environ["RANWATT_JOURNAL_DIR"] = str(folder)

        def closing(thing):
            return opened.enter_context(contextlib.closing(thing))

        if stack == "srsenb":
            emulator = closing(rigs.PosedSrsenb(folder))
            table, actions = (
                emulator.TABLE,
                [replace(rigs.BASELINE, tx_power_db=level) for level in (-1.0, -2.0)],
            )
        else:
            emulator = closing(rigs.PosedGnb())
            table = emulator.table()
            actions = [replace(rigs.BASELINE, dl_airtime=level, ul_airtime=level) for level in (0.8, 0.9)]
        meter = closing(WallMeter(lambda: 12.0, "127.0.0.1:0"))
        wall = f'[meter]\nkind = "gpm8213"\naddress = "{meter.address}"\nincludes_radio = true'
        xapp, config = closing(rigs.ScriptedXApp(actions[0])), rigs.write_config(folder, table, wall)
        options = ("--config", config, "--xapp", xapp.address, "--metrics", "127.0.0.1:0")
        node = closing(rigs.Agent(folder, "node", *options))
        xapp.next_report(lambda report: report.sequence > 2)

        pid = node.process.pid
        before_cpu_s, before_s = cpu_s(pid), time.monotonic()
        for second, action in zip(range(seconds), itertools.cycle(actions)):
            xapp.action = action
            xapp.next_report(bool)
            if second % 5 == 0:
                node.exposition()
        share = (cpu_s(pid) - before_cpu_s) / (time.monotonic() - before_s)
        peak_kb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        return share, peak_kb / 1000


def main():
    seconds = int(sys.argv[1]) if len(sys.argv) > 1 else 30
    rigs.PERIOD_S = 1.0
    met = True
    for stack in ("srsenb", "gnb"):
        share, memory_mb = measure(stack, seconds)
        print(f"{stack}: {share:.2%} of a core (target {MAX_CORE_SHARE:.0%}), ", end="")
        print(f"{memory_mb:.0f} MB at most (target {MAX_MEMORY_MB})")
        met &= share < MAX_CORE_SHARE and memory_mb < MAX_MEMORY_MB
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
