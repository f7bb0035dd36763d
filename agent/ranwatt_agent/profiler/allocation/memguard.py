"""Sets the MemGuard kernel module's per-CPU memory bandwidth budgets, through debugfs.

The module reports success whatever it is given, so everything is checked before and read back after.
"""

import re
import time
from collections.abc import Collection
from typing import Final

from ranwatt_agent.linux.machine import Machine
from ranwatt_common.errors import InputError, RanwattError

FOLDER: Final = "sys/kernel/debug/memguard"
LINE_BYTES: Final = 64
_PARAMETERS: Final = "sys/module/memguard/parameters"
_BUFFER_BYTES: Final = 256
_MAX_EVENTS: Final = 2**31 - 1
_POLLS, _POLL_S = 250, 0.002

Budgets = dict[str, dict[int, int]]
"""Memory accesses allowed per regulation period, by MemGuard's file name and then by CPU."""


class MemGuard:
    """A loaded MemGuard module, of any version."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        try:
            names = ("limit", "read_limit", "write_limit")
            self.files = [name for name in names if machine.exists(f"{FOLDER}/{name}")]
        except PermissionError:
            raise RanwattError("MemGuard is set through debugfs, which only root may read") from None
        if not self.files:
            raise RanwattError(
                "MemGuard is not loaded. Build github.com/heechul/memguard, run `insmod memguard.ko` "
                "(which throttles every CPU at once), and mount debugfs at /sys/kernel/debug"
            )
        self._periods_per_s = 10**6 // int(self.parameters()["g_period_us"] or 1000)

    def parameters(self) -> dict[str, str | None]:
        names = ("g_period_us", "g_read_counter_id", "g_write_counter_id")
        return {name: self._machine.get(f"{_PARAMETERS}/{name}") for name in names}

    def _events(self, rate_mibps: int) -> int:
        # events = ⌊MiB/s · 2²⁰ / (64 · ⌊10⁶ / period in µs⌋)⌋
        return rate_mibps * 2**20 // (LINE_BYTES * self._periods_per_s)

    def rate_mibps(self, events: int) -> int:
        """Return the lowest bandwidth in MiB/s that MemGuard turns into this many events per period."""
        return -(-events * LINE_BYTES * self._periods_per_s // 2**20)

    def _lines(self, name: str) -> list[tuple[str, str, str]]:
        """Return each CPU, its events per period, and the rest of its line, which says if it is exempt."""
        text = self._machine.read(f"{FOLDER}/{name}")
        return re.findall(r"^CPU(\d+): (\d+) \(-?\d+MB/s(.*)$", text, re.MULTILINE)

    def read(self) -> Budgets:
        return {name: {int(cpu): int(events) for cpu, events, _ in self._lines(name)} for name in self.files}

    def plan(self, cpus: Collection[int], rate_mibps: int) -> Budgets:
        """Return the budgets that limit each of ``cpus`` to ``rate_mibps``, or raise if MemGuard cannot."""
        control = self._machine.get(f"{FOLDER}/control") or ""
        if soft := re.search(r"^(reclaim|exclusive):\s*[1-9]", control, re.MULTILINE):
            raise RanwattError(f"MemGuard's budgets are not hard. Run: echo {soft[1]} 0 > /{FOLDER}/control")
        for cpu, _, rest in self._lines(self.files[0]):
            if int(cpu) in cpus and "Yes" in rest:
                raise RanwattError(f"MemGuard exempts CPU {cpu}. Run: echo rt {cpu} 0 > /{FOLDER}/control")
        events = self._events(rate_mibps)
        if not 1 <= events <= _MAX_EVENTS:
            raise InputError(f"{rate_mibps} MiB/s is outside the budgets that MemGuard can set")
        budgets = {name: dict.fromkeys(cpus, events) for name in self.files}
        for name, found in self.read().items():
            self.command(name, budgets[name])
            self.command(name, {cpu: found[cpu] for cpu in cpus})  # It must be reversible.
        return budgets

    def command(self, name: str, changes: dict[int, int]) -> str:
        """Return the text to write to MemGuard's file ``name`` to change some CPUs' budgets and no others."""
        events = {cpu: changes.get(cpu, now) for cpu, now in self.read()[name].items() if cpu <= max(changes)}
        rates_mibps = [self.rate_mibps(count) for count in events.values()]
        if [self._events(rate) for rate in rates_mibps] == list(events.values()):
            line = " ".join(map(str, ["mb", *rates_mibps]))
        elif not self._machine.exists(f"{FOLDER}/share"):  # The oldest version has no plain event counts.
            line = " ".join(map(str, events.values()))
        else:
            raise RanwattError(
                "MemGuard's budgets could not be put back exactly. Set them with `mb ...` first"
            )
        if 0 in events.values():
            raise RanwattError("a MemGuard budget is 0, which could not be restored: set it above 0")
        if len(line) + 2 > _BUFFER_BYTES:
            raise InputError(
                f"MemGuard reads {_BUFFER_BYTES} bytes, too few to reach CPU {max(events)}: use a lower one"
            )
        return line

    def write(self, budgets: Budgets) -> None:
        for name, events in budgets.items():
            if events.items() <= self.read()[name].items():
                continue
            line = self.command(name, events)
            try:
                self._machine.write(f"{FOLDER}/{name}", f"{line}\n\0")  # Its buffer is not terminated.
            except PermissionError:
                raise RanwattError("MemGuard needs root, and a kernel that is not in lockdown") from None
            for _ in range(_POLLS):  # Each CPU applies its new budget asynchronously, in an interrupt.
                if events.items() <= self.read()[name].items():
                    break
                time.sleep(_POLL_S)
            else:
                raise RanwattError(f"MemGuard ignored `{line}`: {name} shows other budgets. See dmesg")
