"""Access to the host's ``/sys``, ``/proc`` and CPU affinity, through an object that tests can replace."""

import os
import platform
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Final

from ranwatt_common.errors import InputError

CPU_DIR: Final = "sys/devices/system/cpu"
PMU_DIR: Final = "sys/bus/event_source/devices"
_MAX_CPUS: Final = 8192


def parse_cpus(text: str) -> frozenset[int]:
    """Return the CPUs of a list in the kernel's notation, such as ``2-5,8``."""
    cpus: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:\s*-\s*(\d{1,4}))?\s*", part)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < _MAX_CPUS:
            raise InputError(f"{text!r} is not a list of CPUs, such as 2-5,8")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return frozenset(cpus)


def format_cpus(cpus: Iterable[int]) -> str:
    """Return CPU numbers in the kernel's list notation, such as ``2-5,8``."""
    spans = ([cpu for _, cpu in span] for _, span in groupby(enumerate(sorted(cpus)), lambda p: p[1] - p[0]))
    return ",".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)


@dataclass(frozen=True)
class Pmu:
    """The performance monitoring unit (the hardware counters) of one kind of CPU core."""

    name: str
    type: int
    cpus: frozenset[int]


class Machine:
    """A Linux host whose ``/sys`` and ``/proc`` lie under ``root``. All paths are relative to it."""

    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root.absolute()

    def read(self, path: str) -> str:
        return (self.root / path).read_text(errors="replace").strip()

    def get(self, path: str) -> str | None:
        """Return a file's text, or ``None`` if this kernel has no such file."""
        try:
            return self.read(path)
        except FileNotFoundError:
            return None

    def exists(self, path: str) -> bool:
        return (self.root / path).exists()

    def folders(self, path: str, pattern: str = "*") -> list[str]:
        return sorted(entry.name for entry in (self.root / path).glob(pattern) if entry.is_dir())

    def write(self, path: str, text: str) -> None:
        """Write to a kernel file in one unbuffered call, so that the kernel's refusal raises ``OSError``."""
        descriptor = os.open(self.root / path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(descriptor, text.encode())
        finally:
            os.close(descriptor)

    def mkdir(self, path: str) -> None:
        (self.root / path).mkdir()

    def rmdir(self, path: str) -> None:
        (self.root / path).rmdir()

    def affinity(self, tid: int) -> frozenset[int]:
        return frozenset(os.sched_getaffinity(tid))

    def set_affinity(self, tid: int, cpus: Collection[int]) -> None:
        os.sched_setaffinity(tid, cpus)

    def online_cpus(self) -> frozenset[int]:
        return parse_cpus(self.read(f"{CPU_DIR}/online"))

    def l3(self, cpu: int, attribute: str) -> str | None:
        """Return the ``id`` or ``size`` of a CPU's level-3 cache."""
        caches = f"{CPU_DIR}/cpu{cpu}/cache"
        for index in self.folders(caches, "index*"):
            if self.get(f"{caches}/{index}/level") == "3":
                return self.get(f"{caches}/{index}/{attribute}")
        return None

    def cpuinfo(self, key: str) -> str | None:
        match = re.search(rf"^{key}\s*: (.*)$", self.get("proc/cpuinfo") or "", re.MULTILINE)
        return match[1] if match else None

    def pmus(self) -> list[Pmu]:
        """Return one PMU, none in most virtual machines, or one for each kind of core on a hybrid CPU."""
        return [
            Pmu(
                name,
                int(self.read(f"{PMU_DIR}/{name}/type")),
                parse_cpus(cpus) if (cpus := self.get(f"{PMU_DIR}/{name}/cpus")) else self.online_cpus(),
            )
            for name in self.folders(PMU_DIR)
            if name == "cpu" or self.exists(f"{PMU_DIR}/{name}/cpus")
        ]

    def describe(self) -> dict[str, str | None]:
        """Return the host facts that must match for two profiles to be comparable. ``None`` is unknown."""
        governors = {self.get(f"{CPU_DIR}/cpu{cpu}/cpufreq/scaling_governor") for cpu in self.online_cpus()}
        return {
            "cpu": self.cpuinfo("model name") or self.cpuinfo("CPU part"),
            "vendor": self.cpuinfo("vendor_id") or self.cpuinfo("CPU implementer"),
            "architecture": platform.machine(),
            "kernel": self.get("proc/sys/kernel/osrelease"),
            "governor": ",".join(sorted(filter(None, governors))) or None,
            "smt": self.get(f"{CPU_DIR}/smt/control"),
        }
