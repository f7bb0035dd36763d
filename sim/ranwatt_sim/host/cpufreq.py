"""Simulated cpufreq and uncore files, which clamp, round and delay a written limit as Linux does.

All state is in the files under the root, so that several processes see one host.
It shares no parsing with the agent, which it is there to check.
"""

import errno
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Final

from ranwatt_agent.linux.machine import CPU_DIR, Machine

POLICIES: Final = f"{CPU_DIR}/cpufreq"
UNCORE: Final = f"{CPU_DIR}/intel_uncore_frequency"
HIDDEN: Final = "kernel-state"
"""The folder for simulated kernel state that real Linux shows in no file."""
_BUS_KHZ: Final = 100_000


@dataclass(frozen=True)
class Processor:
    """A simulated CPU's frequency ranges and topology. CPUs ``n`` and ``n + cores`` share a core."""

    model: str = "Intel(R) Xeon(R) simulated"
    driver: str = "intel_pstate"
    governor: str = "performance"
    cores: int = 4
    packages: int = 1
    min_mhz: int = 800
    max_mhz: int = 3000
    table_mhz: tuple[int, ...] = ()
    """If given, the only frequencies that the CPU can run at, as under acpi-cpufreq."""
    uncore_mhz: tuple[int, int] | None = (800, 2400)
    uncore_pinned: bool = False

    def files(self) -> dict[str, object]:
        files: dict[str, object] = {
            "proc/cpuinfo": f"model name\t: {self.model}",
            "proc/sys/kernel/random/boot_id": "first-boot",
            f"{CPU_DIR}/online": f"0-{2 * self.cores - 1}",
        }
        for cpu in range(2 * self.cores):
            core, topology = cpu % self.cores, f"{CPU_DIR}/cpu{cpu}/topology"
            files[f"{topology}/thread_siblings_list"] = f"{core},{core + self.cores}"
            files[f"{topology}/physical_package_id"] = core * self.packages // self.cores
            policy: dict[str, object] = {"scaling_driver": self.driver, "scaling_governor": self.governor}
            policy |= dict.fromkeys(("affected_cpus", "related_cpus"), cpu)
            policy |= dict.fromkeys(("cpuinfo_min_freq", "scaling_min_freq"), 1000 * self.min_mhz)
            policy |= dict.fromkeys(("cpuinfo_max_freq", "scaling_max_freq"), 1000 * self.max_mhz)
            if self.table_mhz:
                policy["scaling_available_frequencies"] = " ".join(f"{mhz}000" for mhz in self.table_mhz)
            files |= {f"{POLICIES}/policy{cpu}/{name}": value for name, value in policy.items()}
        for package in range(self.packages if self.uncore_mhz else 0):
            low, high = (1000 * mhz for mhz in self.uncore_mhz or ())
            die = {
                "initial_min": low,
                "initial_max": high,
                "max": high,
                "min": high if self.uncore_pinned else low,
            }
            files |= {
                f"{UNCORE}/package_{package:02}_die_00/{name}_freq_khz": khz for name, khz in die.items()
            }
        return files


def install(root: Path, files: Mapping[str, object]) -> None:
    """Write each value to its path under ``root``, atomically, to build a simulated sysfs tree."""
    for path, value in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        draft = root / f"{path}.{os.getpid()}"
        draft.write_text(f"{value}\n")
        draft.replace(root / path)  # So that no reader, and no killed writer, meets an empty file.


class SimulatedClocks(Machine):
    """A `Machine` whose cpufreq and uncore files behave as the kernel's do. Other files are plain files.

    A second object on the same root is another program, such as thermald or TLP.
    """

    lag_reads = 2
    """How many reads after a write still show the old limit."""

    def read(self, path: str) -> str:
        file = PurePath(path)
        if file.parent.parent == PurePath(POLICIES):
            policy = str(file.parent)
            if self._hidden(policy, "offline"):
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            if file.name == "scaling_max_freq" and (stale := self._hidden(policy, "stale")):
                self._hide(policy, "stale", stale - 1)
                if stale == 1:
                    self._publish(policy)
        return super().read(path)

    def write(self, path: str, text: str) -> None:
        file = PurePath(path)
        folder = str(file.parent)
        if not (file.is_relative_to(POLICIES) or file.is_relative_to(UNCORE)):
            super().write(path, text)
        elif self._hidden(folder, "locked"):
            raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))
        elif file.name == "scaling_governor":
            install(self.root, {path: text})
        elif file.name == "scaling_max_freq":
            self.read(f"{folder}/related_cpus")
            self._hide(folder, "request", int(text, 8 if text.startswith("0") else 10))  # Never refused.
            self._hide(folder, "stale", self.lag_reads + 1)
        elif file.name in ("min_freq_khz", "max_freq_khz"):
            self._write_uncore(file, int(text))
        else:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def throttle(self, policy: int, limit_mhz: int | None) -> None:
        """Impose a thermal limit on a cpufreq policy, on top of the requested limit. None lifts it."""
        folder = f"{POLICIES}/policy{policy}"
        self._hide(folder, "request", self._request_khz(folder))
        self._hide(folder, "throttle", 1000 * (limit_mhz or 0))
        self._publish(folder)

    def take_offline(self, policy: int) -> None:
        self._hide(f"{POLICIES}/policy{policy}", "offline", 1)

    def bring_online(self, policy: int) -> None:
        """Bring a cpufreq policy's CPU back online, with the frequency limit that it had before."""
        self._hide(f"{POLICIES}/policy{policy}", "offline", 0)

    def lock(self, folder: str) -> None:
        """Make every write to a sysfs folder fail with EPERM, as a firmware lock does."""
        self._hide(folder, "locked", 1)

    def core_mhz(self, cpu: int) -> float:
        """Return the clock that a busy CPU really gets: the faster of its core's two threads."""
        siblings = super().read(f"{CPU_DIR}/cpu{cpu}/topology/thread_siblings_list").split(",")
        return max(self._limit_khz(f"{POLICIES}/policy{thread}") for thread in siblings) / 1000

    def uncore_mhz(self, package: int = 0) -> float:
        return int(super().read(f"{UNCORE}/package_{package:02}_die_00/max_freq_khz")) / 1000

    def inversions(self) -> int:
        """Return how many writes left an uncore's minimum above its maximum, which the driver allows."""
        return self._hidden(UNCORE, "inversions")

    def _write_uncore(self, file: PurePath, khz: int) -> None:
        if khz < _BUS_KHZ:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        install(self.root, {str(file): khz - khz % _BUS_KHZ})
        low, high = (int(self.read(f"{file.parent}/{end}_freq_khz")) for end in ("min", "max"))
        if low > high:
            self._hide(UNCORE, "inversions", self.inversions() + 1)

    def _request_khz(self, policy: str) -> int:
        return self._hidden(policy, "request") or int(super().read(f"{policy}/scaling_max_freq"))

    def _limit_khz(self, policy: str) -> int:
        low, high = (int(self.read(f"{policy}/cpuinfo_{end}_freq")) for end in ("min", "max"))
        khz = max(low, min(self._request_khz(policy), self._hidden(policy, "throttle") or high, high))
        table = [int(step) for step in (self.get(f"{policy}/scaling_available_frequencies") or "").split()]
        return max(step for step in table if step <= khz) if table else khz

    def _publish(self, policy: str) -> None:
        install(self.root, {f"{policy}/scaling_max_freq": self._limit_khz(policy)})

    def _hidden(self, folder: str, name: str) -> int:
        return int(self.get(f"{HIDDEN}/{PurePath(folder).name}.{name}") or 0)

    def _hide(self, folder: str, name: str, value: int) -> None:
        install(self.root, {f"{HIDDEN}/{PurePath(folder).name}.{name}": value})


def simulated_clocks(root: Path, processor: Processor | None = None) -> SimulatedClocks:
    """Return the simulated clocks whose files are in ``root``, creating those files if necessary."""
    if not (root / POLICIES).exists():
        install(root, (processor or Processor()).files())
    return SimulatedClocks(root)
