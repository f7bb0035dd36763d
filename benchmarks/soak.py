"""One cell against `ranwatt-xapp serve` for a long time, with kills, lost streams and clock jumps.

Run from the repository's root: python -m benchmarks.soak
"""

import contextlib
import random
import signal
import sys
import tempfile
import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import typer

from ranwatt_agent.node import Node
from ranwatt_sim import scenarios
from ranwatt_xapp.store.database import Database
from tests.xapp.servers import Served, scrape
from tests.xapp.toys import Stream

DAY_PERIODS = 20_000
FAULTS = ("drop", "repeat", "reorder", "node clock", "xApp clock")

# The real command, with a wall clock that each SIGUSR1 moves by up to a year either way.
XAPP_WITH_CLOCK_JUMPS = """
import random, signal, time
from ranwatt_xapp.cli import main
real_ns, draws, offset_s = time.time_ns, random.Random(0), [0]
time.time_ns = lambda: real_ns() + offset_s[0] * 10**9
time.time = lambda: time.time_ns() / 1e9
signal.signal(signal.SIGUSR1, lambda *_: offset_s.__setitem__(0, draws.randint(-31_536_000, 31_536_000)))
main()
"""


@dataclass
class SoakResult:
    faults: Counter = field(default_factory=Counter)
    fault_free_power: list = field(default_factory=list)
    """The true power over the cap in each period of the cell that meets no fault."""
    faulty_power: list = field(default_factory=list)
    memory_mb: list = field(default_factory=list)
    """The last xApp process's memory, at ten even steps through the second half of the run."""
    policy_failures: float = 0
    stored: int = 0
    stored_twice: int = 0
    lost_ages_s: list = field(default_factory=list)
    """For each report that is not stored, how long before the next kill it had been answered."""
    capped_periods: int = 0
    """The number of the faulty cell's periods with a clock below its top level."""
    left_capped: int = 0
    """The number of Controls whose fallback caps a clock, and of nodes that exit with a clock capped."""


class Rig:
    """A simulated cell, its stream and the xApp."""

    def __init__(self, scenario, state, *goal):
        self._scenario, self._options = scenario, ("--state", state, *goal)
        self.left_capped = 0
        self.server = self._stream = None
        self.answered_s, self.kills_s = {}, []

    def start_xapp(self):
        if self.server:
            self.kills_s.append(time.monotonic())
            self.server.close()
        self.server = Served(*self._options, program=[sys.executable, "-c", XAPP_WITH_CLOCK_JUMPS])
        self.server.wait()

    def new_cell(self, name):
        self._cell, self._setup = (
            self._scenario.cell(),
            replace(self._scenario.setup, cell_id=name, run_id="soak"),
        )
        self.clock_offset_ms, self.power, self.recent = 0, [], deque(maxlen=10)
        self.capped_periods = 0
        self.answered_s.clear()
        self.connect()

    def connect(self):
        """Open a new stream before the old one is closed, as after a silent loss."""
        old, self._stream = self._stream, Stream(self.server.address)
        self.control = self._stream.send(self._setup)
        if old:
            old.close()

    def play(self, action):
        self._cell.apply(action)
        report = self._cell.measure()
        self.power.append(self._cell.truth.power_w / self._scenario.cap.power_cap_w)
        self.capped_periods += self._caps_a_clock(action)
        self.recent.append(
            replace(report, end_unix_ms=1_800_000_000_000 + 1000 * len(self.power) + self.clock_offset_ms)
        )
        return self.recent[-1]

    def send(self, *reports):
        for report in reports:
            self.control = self._stream.send(report)
            assert self.control.sequence == report.sequence
            self.left_capped += self._caps_a_clock(self.control.fallback)
            self.answered_s.setdefault(report.sequence, time.monotonic())

    def run_node(self, name, periods):
        """Run a real node on a cell that the xApp knows, and count it if it leaves a clock capped."""
        cell = self._scenario.cell()
        cell.setup = lambda: replace(self._scenario.setup, cell_id=name)
        Node(cell, cell, self.server.address, lockstep=True).run(periods)
        self.left_capped += self._caps_a_clock(cell.measure().applied)

    def _caps_a_clock(self, action):
        return action.more != self._setup.uncontrolled.more

    def close(self):
        for part in filter(None, (self._stream, self.server)):
            part.close()


def inject(rig, fault, draws):
    if fault in ("kill", "drop"):
        if fault == "kill":
            rig.start_xapp()
        for _ in range(draws.randint(0, 3)):  # The Control has expired, and the reports are not delivered.
            rig.play(rig.control.fallback)
        rig.connect()
        rig.send(*rig.recent)
    elif fault == "repeat":
        rig.send(*draws.choices(rig.recent, k=3))
    elif fault == "reorder":
        overtaken = rig.play(rig.control.action)
        rig.send(rig.play(rig.control.action), overtaken)
    elif fault == "node clock":
        rig.clock_offset_ms = draws.randint(-(10**11), 10**11)
    else:
        rig.server.process.send_signal(signal.SIGUSR1)


def soak(periods, kills, fault_share, seed, clocks):
    """Run a cell without faults for one day, and then an identical cell with faults for ``periods``.

    With ``clocks`` the cell is a server under ``save``. Without, it has the radio knobs and a cap that binds.
    The kills come in the first quarter, so that the second half shows the memory of one warmed-up process.
    """
    day = scenarios.server_day if clocks else scenarios.inelastic_day
    scenario, draws, outcome = day(seed, min(periods, DAY_PERIODS)), random.Random(seed), SoakResult()
    goal = () if clocks else ("--power-cap-w", scenario.cap.power_cap_w)
    kill_at = sorted(draws.sample(range(periods // 10, periods // 4), kills))
    memory_at = list(np.linspace(0.55 * periods, periods - 5, 10))
    with tempfile.TemporaryDirectory() as state, contextlib.closing(Rig(scenario, state, *goal)) as rig:
        rig.start_xapp()
        rig.new_cell("fault-free")
        for _ in range(scenario.periods):
            rig.send(rig.play(rig.control.action))
        outcome.fault_free_power = rig.power

        rig.new_cell("faulty")
        while len(rig.power) < periods:
            rig.send(rig.play(rig.control.action))
            fault = draws.choice(FAULTS) if draws.random() < fault_share else None
            if kill_at and len(rig.power) >= kill_at[0]:
                del kill_at[0]
                fault = "kill"
                outcome.policy_failures += failures(rig.server)
            if fault:
                outcome.faults[fault] += 1
                inject(rig, fault, draws)
            if memory_at and len(rig.power) >= memory_at[0]:
                del memory_at[0]
                outcome.memory_mb.append(rig.server.memory_mb())
        rig.run_node("fault-free", 50)
        outcome.faulty_power = rig.power
        outcome.capped_periods, outcome.left_capped = rig.capped_periods, rig.left_capped
        outcome.policy_failures += failures(rig.server)
        rig.server.process.terminate()
        rig.server.process.wait()

        with contextlib.closing(Database.open(Path(state))) as database:
            copies = Counter(
                sequence for page in database.scan(["sequence"], "faulty") for _, sequence in page
            )
    outcome.stored, outcome.stored_twice = len(copies), copies.total() - len(copies)
    outcome.lost_ages_s = [
        min((kill_s - answered_s for kill_s in rig.kills_s if kill_s > answered_s), default=np.inf)
        for sequence, answered_s in rig.answered_s.items()
        if sequence not in copies
    ]
    return outcome


def failures(server):
    samples = scrape(server.metrics_address)
    return sum(value for key, value in samples.items() if key[0] == "ranwatt_policy_failures_total")


def main(
    periods: int = 200_000, kills: int = 10, fault_share: float = 0.02, seed: int = 0, clocks: bool = True
):
    outcome = soak(periods, kills, fault_share, seed, clocks)
    print("faults:", ", ".join(f"{count} {fault}" for fault, count in outcome.faults.most_common()))
    for name, power in (
        ("fault-free", np.array(outcome.fault_free_power)),
        ("faulty", np.array(outcome.faulty_power)),
    ):
        over = "" if clocks else f", {np.mean(power > 1):.3%} over the cap, peak {power.max():.3f}"
        print(f"{name}: {len(power):,} periods{over}")
    print("memory over the second half, MB:", *(f"{value:.0f}" for value in outcome.memory_mb))
    print(f"memory at the end over that at the start: {outcome.memory_mb[-1] / outcome.memory_mb[0]:.3f}")
    print(
        f"a clock was capped in {outcome.capped_periods:,} periods, and left so {outcome.left_capped} times"
    )
    print(f"policy failures: {outcome.policy_failures:.0f}")
    print(f"stored {outcome.stored:,} reports, {outcome.stored_twice} twice")
    lost_s = outcome.lost_ages_s
    print(f"lost to kills: {len(lost_s)}, the oldest {max(lost_s, default=0):.2f} s old")


if __name__ == "__main__":
    typer.run(main)
