"""A kernel that rejects, rounds and ignores writes as Linux and MemGuard do.

All its state is in the files under its root, so that several processes see one host.
It shares no parsing with the agent, which it is there to check.
"""

import errno
import math
import os
import re
import shutil
from pathlib import Path, PurePath
from typing import NoReturn

from ranwatt_sim.host.cpufreq import POLICIES, SimulatedClocks, install
from ranwatt_sim.host.hardware import EVENT_BYTES_PER_S, MEMGUARD, RESCTRL, Hardware


class SimulatedKernel(SimulatedClocks):
    """Simulates resctrl, MemGuard and cpufreq in a folder. Processes and their affinities are real."""

    def __init__(self, root: Path, hardware: Hardware) -> None:
        super().__init__(root)
        self.hardware = hardware
        if not self.exists(RESCTRL):
            hardware.install(self.root)
        if not self.exists(POLICIES):
            install(self.root, hardware.clocks())

    def groups(self) -> list[str]:
        return [name for name in self.folders(RESCTRL) if name != "info"]

    def schemata(self, group: str = ".") -> dict[str, dict[int, int]]:
        return {
            name: {int(d): int(v, 10 if name == "MB" else 16) for d, v in re.findall(r"(\d+)= *(\w+)", line)}
            for name, line in re.findall(r"(\w+):(.*)", self.read(f"{RESCTRL}/{group}/schemata"))
        }

    def tasks(self, group: str) -> list[str]:
        return self.read(f"{RESCTRL}/{group}/tasks").split()

    def budgets(self, name: str) -> list[int]:
        return [int(events) for events in re.findall(r"CPU\d+: (\d+)", self.read(f"{MEMGUARD}/{name}"))]

    def alive(self, tid: int) -> bool:
        return Path(f"/proc/{tid}").exists()

    def mkdir(self, path: str) -> None:
        self._permit()
        hardware = self.hardware
        classes = [hardware.cache_classes] * bool(hardware.caches)
        classes += [hardware.bandwidth_classes] * bool(hardware.bandwidth)
        if len(self.groups()) + 1 >= min(classes):
            self._refuse(errno.ENOSPC, "Out of CLOSIDs")
        super().mkdir(path)
        files = {"schemata": hardware.schemata(), "tasks": "", "cpus_list": "\n", "mode": "shareable\n"}
        for name, content in files.items():
            self._store(f"{path}/{name}", content)

    def rmdir(self, path: str) -> None:
        self._permit()
        shutil.rmtree(self.root / path)

    def write(self, path: str, text: str) -> None:
        self._permit()
        file = PurePath(path)
        if not self.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if file.is_relative_to(POLICIES):
            super().write(path, text)
        elif file.is_relative_to(MEMGUARD):
            if file.name in self.hardware.budget_files and "ignores-budgets" not in self.hardware.faults:
                self._write_budgets(file.name, text)
        elif file.name == "schemata":
            self._write_schemata(str(file.parent.relative_to(RESCTRL)), text)
        elif file.name == "tasks":
            self._write_task(str(file.parent.relative_to(RESCTRL)), int(text))
        else:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def _write_schemata(self, group: str, text: str) -> None:
        if not text.endswith("\n"):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))  # The status is left stale.
        values, seen = self.schemata(group), set()
        for line in text[:-1].split("\n"):
            name, colon, entries = (part.strip() for part in line.partition(":"))
            if not colon:
                self._refuse(errno.EINVAL, "Missing ':'")
            if name not in values:
                self._refuse(errno.EINVAL, f"Unknown or unsupported resource name '{name}'")
            for entry in entries.removesuffix(";").split(";"):
                key, _, value = entry.partition("=")
                if (domain := int(key)) not in values[name]:
                    self._refuse(errno.EINVAL, "ok")
                if (name, domain) in seen:
                    self._refuse(errno.EINVAL, f"Duplicate domain {domain}")
                seen.add((name, domain))
                values[name][domain] = (
                    self._bandwidth(int(value))
                    if name == "MB"
                    else self._mask(group, name, domain, int(value, 16))
                )
        self._store(f"{RESCTRL}/{group}/schemata", self.hardware.schemata(values))
        self._store(f"{RESCTRL}/info/last_cmd_status", "ok\n")

    def _mask(self, group: str, name: str, domain: int, mask: int) -> int:
        hardware = self.hardware
        if (mask == 0 and hardware.min_bits) or mask > hardware.all_bits:
            self._refuse(errno.EINVAL, "Mask out of range")
        if not hardware.sparse and "01" in f"{mask:b}":
            self._refuse(errno.EINVAL, f"The mask {mask:x} has non-consecutive 1-bits")
        if mask.bit_count() < hardware.min_bits:
            self._refuse(errno.EINVAL, f"Need at least {hardware.min_bits} bits in the mask")
        for other in set(self.groups()) - {group}:
            if (
                self.read(f"{RESCTRL}/{other}/mode") == "exclusive"
                and self.schemata(other)[name][domain] & mask
            ):
                self._refuse(errno.EINVAL, "Overlaps with exclusive group")
        return mask | mask << 1 if "widens-masks" in hardware.faults and group != "." else mask

    def _bandwidth(self, value: int) -> int:
        least, most = 10 if self.hardware.bandwidth == "percent" else 0, self.hardware.unlimited
        if not least <= value <= most:
            self._refuse(errno.EINVAL, f"MB value {value} out of range [{least},{most}]")
        return math.ceil(value / 10) * 10 if self.hardware.bandwidth == "percent" else value

    def _write_task(self, group: str, tid: int) -> None:
        if not self.alive(tid):
            self._refuse(errno.ESRCH, f"No task {tid}")
        if "ignores-tasks" in self.hardware.faults:
            return
        for name in self.groups():
            tasks = [task for task in self.tasks(name) if task != str(tid) and self.alive(int(task))]
            tasks += [str(tid)] * (name == group)
            self._store(f"{RESCTRL}/{name}/tasks", "".join(f"{task}\n" for task in tasks))

    def _write_budgets(self, name: str, text: str) -> None:
        """Parse budgets as MemGuard does: read 256 bytes, stop at a zero or a word, and report no error."""
        words, events = text[:256].split(" "), self.budgets(name)
        in_mibps = words[0] == "mb"
        for cpu, word in enumerate(words[in_mibps:][: len(events)]):
            if not (number := re.match(r"[1-9]\d*", word)):
                break
            value = int(number[0])
            if in_mibps:
                events[cpu] = value * 2**20 // EVENT_BYTES_PER_S
            elif self.hardware.memguard == "2014":  # It takes a plain number as a percentage, and inverts it.
                events[cpu] = 8000 * 100 // value * 2**20 // EVENT_BYTES_PER_S
            else:
                events[cpu] = value
        self._store(f"{MEMGUARD}/{name}", self.hardware.budgets(events))

    def _store(self, path: str, content: str) -> None:
        """Overwrite in one call, so that a killed writer cannot leave a file empty."""
        descriptor = os.open(self.root / path, os.O_WRONLY | os.O_CREAT, 0o644)
        data = content.encode()
        os.write(descriptor, data.ljust(os.fstat(descriptor).st_size))
        os.ftruncate(descriptor, len(data))
        os.close(descriptor)

    def _permit(self) -> None:
        if "unprivileged" in self.hardware.faults:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def _refuse(self, number: int, status: str) -> NoReturn:
        self._store(f"{RESCTRL}/info/last_cmd_status", f"{status}\n")
        raise OSError(number, os.strerror(number))
