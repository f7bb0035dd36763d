"""Describes a simulated server's cache and bandwidth controls, and writes the matching kernel files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

from ranwatt_sim.host.cpufreq import POLICIES, Processor, install

RESCTRL: Final = "sys/fs/resctrl"
MEMGUARD: Final = "sys/kernel/debug/memguard"
EVENT_BYTES_PER_S: Final = 64 * 1000
"""The bandwidth that a MemGuard budget of one event allows: a 64-byte cache line in each period of 1 ms."""
Fault = Literal["widens-masks", "ignores-budgets", "enforces-nothing", "ignores-tasks", "unprivileged"]


@dataclass(frozen=True)
class Hardware:
    """A simulated server's features. By default: two sockets of 20 ways × 2 MiB, CAT, MBA and MemGuard."""

    vendor: str = "GenuineIntel"
    cpus: int = 8
    cache_ids: tuple[int, ...] = (0, 2)  # Each cache serves an equal block of adjacent CPUs.
    ways: int = 20
    way_mib: int = 2
    shareable_bits: int = 0xC0000
    min_bits: int = 1
    sparse: bool = False
    caches: tuple[str, ...] = ("L3",)  # ("L3DATA", "L3CODE") under CDP; none if CAT is off.
    cache_classes: int = 16
    bandwidth: Literal["percent", "mibps", "amd"] | None = "percent"
    bandwidth_classes: int = 8
    memguard: Literal["2014", "2018", "current"] | None = "current"
    faults: tuple[Fault, ...] = ()

    @property
    def all_bits(self) -> int:
        return (1 << self.ways) - 1

    @property
    def unlimited(self) -> int:
        """The number on the ``MB`` line that throttles nothing."""
        return {"mibps": 2**32 - 1, "amd": 2048}.get(self.bandwidth or "", 100)

    @property
    def budget_files(self) -> tuple[str, ...]:
        if self.memguard is None:
            return ()
        return ("read_limit", "write_limit") if self.memguard == "current" else ("limit",)

    def cache_id(self, cpu: int) -> int:
        return self.cache_ids[cpu * len(self.cache_ids) // self.cpus]

    def schemata(self, values: dict[str, dict[int, int]] | None = None) -> str:
        """Format a resctrl ``schemata`` file as the kernel does. By default, that of a new group."""
        if values is None:
            values = {name: dict.fromkeys(self.cache_ids, self.all_bits) for name in self.caches}
            values |= {"MB": dict.fromkeys(self.cache_ids, self.unlimited)} if self.bandwidth else {}
        return "".join(
            f"{name:>6}:"
            + ";".join(f"{d}={v:5}" if name == "MB" else f"{d}={v:05x}" for d, v in line.items())
            + "\n"
            for name, line in values.items()
        )

    def budgets(self, events: list[int]) -> str:
        """Format a MemGuard limit file, given each CPU's budget in events per period."""
        ending = {"2014": ", 25 pct, w0)", "2018": ")"}.get(self.memguard or "", ")\t No")
        lines = [
            f"CPU{cpu}: {n} ({-(-n * EVENT_BYTES_PER_S // 2**20)}MB/s{ending}" for cpu, n in enumerate(events)
        ]
        footer = ["g_budget_max_bw: 8000 MB/s"] * (self.memguard == "2014")
        return "\n".join(["cpu  |budget (MB/s)", "-" * 31, *lines, *footer, ""])

    def install(self, root: Path) -> None:
        files = self._system() | self._resctrl() | self._memguard()
        install(root, {name: str(content).removesuffix("\n") for name, content in files.items()})

    def clocks(self) -> dict[str, object]:
        """Return the cpufreq files of this server, with one policy and one core for each CPU."""
        files = Processor(cores=self.cpus // 2).files()
        siblings = {
            f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": n for n in range(self.cpus)
        }
        return {path: value for path, value in files.items() if path.startswith(POLICIES)} | siblings

    def _system(self) -> dict[str, object]:
        options = "rw" + ",cdp" * (len(self.caches) == 2) + ",mba_MBps" * (self.bandwidth == "mibps")
        files: dict[str, object] = {
            "proc/cpuinfo": f"vendor_id\t: {self.vendor}\nmodel name\t: Simulated server (synthetic counts)",
            "proc/filesystems": "nodev\tsysfs\nnodev\tresctrl",
            "proc/mounts": f"sysfs /sys sysfs rw 0 0\nresctrl /{RESCTRL} resctrl {options} 0 0",
            "proc/sys/kernel/osrelease": "simulated",
            "proc/sys/kernel/random/boot_id": "first",
            "sys/bus/event_source/devices/cpu/type": 4,
            "sys/devices/system/cpu/online": f"0-{self.cpus - 1}",
            "sys/devices/system/cpu/smt/control": "off",
        }
        for cpu in range(self.cpus):
            folder = f"sys/devices/system/cpu/cpu{cpu}"
            files[f"{folder}/cpufreq/scaling_governor"] = "performance"
            cache = {"level": 3, "id": self.cache_id(cpu), "size": f"{self.ways * self.way_mib * 1024}K"}
            files |= {f"{folder}/cache/index3/{name}": value for name, value in cache.items()}
        return files

    def _resctrl(self) -> dict[str, object]:
        files: dict[str, object] = {"schemata": self.schemata(), "tasks": "", "mode": "shareable"}
        files |= {
            "cpus_list": f"0-{self.cpus - 1}",
            "info/last_cmd_status": "ok",
            "info/L3_MON/num_rmids": 192,
        }
        cache = {
            "cbm_mask": f"{self.all_bits:x}",
            "shareable_bits": f"{self.shareable_bits:x}",
            "min_cbm_bits": self.min_bits,
            "sparse_masks": int(self.sparse),
            "num_closids": self.cache_classes,
        }
        files |= {
            f"info/{resource}/{name}": value for resource in self.caches for name, value in cache.items()
        }
        if self.bandwidth:
            names = ("min_bandwidth", "bandwidth_gran", "delay_linear", "num_closids")
            values = (*((0, 1, 0) if self.bandwidth == "amd" else (10, 10, 1)), self.bandwidth_classes)
            files |= {f"info/MB/{name}": value for name, value in zip(names, values, strict=True)}
        return {f"{RESCTRL}/{name}": content for name, content in files.items()}

    def _memguard(self) -> dict[str, object]:
        if not self.memguard:
            return {}
        # As an administrator would leave it: raised from the module's own 1000 MiB/s to 8000.
        files: dict[str, object] = dict.fromkeys(self.budget_files, self.budgets([131072] * self.cpus))
        files["control"] = "exclusive: 0" + "\nreclaim: 0" * (self.memguard != "2018")
        files |= {"share": ""} if self.memguard == "2014" else {}
        parameters: dict[str, object] = {"sys/module/memguard/parameters/g_period_us": 1000}
        return {f"{MEMGUARD}/{name}": content for name, content in files.items()} | parameters
