"""Caps on the host's clocks, through sysfs. Nothing here needs a node.

clock = cpu_clock(machine, cpus)    # reads only
clock.take(keep)                    # keep(record) must reach the disk
clock.set(clock.levels()[0])
clock.release()                     # after a crash: undo(machine, record)
"""

from ranwatt_agent.linux.clocks.clock import Clock, Interfered
from ranwatt_agent.linux.clocks.cpufreq import cpu_clock
from ranwatt_agent.linux.clocks.domain import ClockError, NoSuchClock
from ranwatt_agent.linux.clocks.restore import Offline, UndoRecord, undo
from ranwatt_agent.linux.clocks.topology import process_cpus
from ranwatt_agent.linux.clocks.uncore import uncore_clock

__all__ = [
    "Clock",
    "ClockError",
    "Interfered",
    "NoSuchClock",
    "Offline",
    "UndoRecord",
    "cpu_clock",
    "process_cpus",
    "uncore_clock",
    "undo",
]
