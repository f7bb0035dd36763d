"""Partitions the L3 cache (CAT) and memory bandwidth (MBA) through Linux's resctrl file system."""

import errno
import fcntl
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Final

from ranwatt_agent.linux.machine import Machine
from ranwatt_common.errors import InputError, RanwattError

if TYPE_CHECKING:  # The watchdog imports this module, and should start at once.
    from ranwatt_agent.profiler.allocation.spec import Allocation

GROUP: Final = "ranwatt"
ROOT: Final = "."
NO_L3: Final = (
    "resctrl offers no L3 cache allocation. On Skylake-SP and Cascade Lake Xeons, boot with rdt=l3cat"
)
NO_MB: Final = "resctrl offers no memory bandwidth allocation. Boot with rdt=mba, or use MemGuard"
_CACHES: Final = ("L3", "L3DATA", "L3CODE")  # The last two replace the first under CDP.
_AMD_STEP_MIBPS: Final = 1e9 / 8 / 2**20
_MKDIR_PATIENCE_S: Final = 5.0

Schemata = dict[str, dict[int, int]]
"""A way mask or a bandwidth, by resource name (such as L3 or MB) and then by cache id."""


class Throttle(StrEnum):
    """The unit of the numbers on resctrl's ``MB`` (memory bandwidth) line."""

    PERCENT = "percent"
    MIBPS = "MiB/s"
    AMD = "eighths of a GB/s"

    @property
    def key(self) -> str:
        """The name of the `Allocation` field that sets the bandwidth in this unit."""
        return "mba_percent" if self is Throttle.PERCENT else "mba_mibps"


def group_name(slot: int) -> str:
    """Return the name of the resctrl group for the program at this position in a split, counted from 0."""
    return f"{GROUP}-{slot + 1}" if slot else GROUP


def parse_schemata(text: str) -> Schemata:
    """Parse the L3 and MB lines of a resctrl ``schemata`` file, and ignore the other resources."""
    schemata = {}
    for line in text.splitlines():
        name, _, values = (part.strip() for part in line.partition(":"))
        if name in (*_CACHES, "MB"):
            pairs = re.findall(r"(\d+)\s*=\s*([0-9a-fA-F]+)", values)
            schemata[name] = {int(domain): int(value, 10 if name == "MB" else 16) for domain, value in pairs}
    return schemata


def format_schemata(schemata: Schemata) -> str:
    return "".join(
        f"{name}:{';'.join(f'{d}={v}' if name == 'MB' else f'{d}={v:x}' for d, v in values.items())}\n"
        for name, values in schemata.items()
    )


def longest_run(mask: int) -> int:
    """Return a mask of only the longest block of adjacent set bits in ``mask``."""
    runs = re.finditer("1+", f"{mask:b}"[::-1])
    return max(((1 << run.end()) - (1 << run.start()) for run in runs), key=int.bit_count, default=0)


@dataclass(frozen=True)
class Cache:
    """The L3 cache's partitioning limits, from resctrl's ``info/L3``. Each bit of a mask is one way."""

    all_bits: int
    shareable_bits: int  # I/O devices fill these too.
    min_bits: int
    sparse: bool

    def remainder(self, root: int, mask: int) -> int:
        """Return the mask that the root group keeps when the ways in ``mask`` are taken from it."""
        return root & ~mask if self.sparse else longest_run(root & ~mask)

    def carve(self, ways: int, roots: list[int], taken: int) -> int | None:
        """Return a mask of adjacent ways, free of I/O and ``taken``, that leaves the root most, or None."""
        if not self.min_bits <= ways <= self.all_bits.bit_count():
            return None
        left = {
            mask: min(self.remainder(root, mask).bit_count() for root in roots)
            for shift in range(self.all_bits.bit_count() - ways + 1)
            if not (mask := (1 << ways) - 1 << shift) & (self.shareable_bits | taken)
        }
        best = max(left, key=left.__getitem__, default=None)
        return best if best and left[best] >= max(self.min_bits, 1) else None


class Resctrl:
    """A mounted resctrl file system."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        for line in (machine.get("proc/mounts") or "").splitlines():
            _, point, kind, options, *_ = line.split()
            if kind == "resctrl":
                self.mount, self._options = point.lstrip("/"), options.split(",")
                return
        if "resctrl" in (machine.get("proc/filesystems") or "").split():
            raise RanwattError("resctrl is not mounted. Run: mount -t resctrl resctrl /sys/fs/resctrl")
        raise RanwattError(
            "this host has no resctrl. It needs a CPU with Intel RDT or AMD PQoS, "
            "a kernel with CONFIG_X86_CPU_RESCTRL, and no hypervisor in between"
        )

    def path(self, group: str, name: str = "") -> str:
        return os.path.normpath(f"{self.mount}/{group}/{name}")

    def _info(self, resource: str, name: str, base: int = 10) -> int:
        """Read a number under ``info``. It is 0 where the kernel or the resource lacks the feature."""
        return int(self._machine.get(self.path("info", f"{resource}/{name}")) or "0", base)

    def groups(self) -> list[str]:
        folders = self._machine.folders(self.mount)
        return [name for name in folders if name not in ("info", "mon_data", "mon_groups")]

    def own_groups(self) -> list[str]:
        """Return the existing groups that have ranwatt's names, in the order of their creation."""
        groups = self.groups()
        return [name for name in map(group_name, range(len(groups) + 1)) if name in groups]

    def capacity(self) -> int:
        """Return how many groups resctrl can hold besides the root, as its scarcest resource allows."""
        counts = (self._info(name, "num_closids") for name in self._machine.folders(self.path("info")))
        return min(filter(None, counts), default=1) - 1

    def schemata(self, group: str) -> Schemata:
        return parse_schemata(self._machine.get(self.path(group, "schemata")) or "")

    def tasks(self, group: str) -> set[int]:
        return set(map(int, (self._machine.get(self.path(group, "tasks")) or "").split()))

    def cache(self) -> Cache:
        for name in self.schemata(ROOT):
            if name in _CACHES:
                return Cache(
                    self._info(name, "cbm_mask", 16),
                    self._info(name, "shareable_bits", 16),
                    self._info(name, "min_cbm_bits"),
                    bool(self._info(name, "sparse_masks")),
                )
        raise RanwattError(NO_L3)

    def way_mib(self, cpu: int) -> float | None:
        """Return the size of one way of a CPU's L3 cache, if the kernel gives the cache's size."""
        size = self._machine.l3(cpu, "size")
        return int(size.removesuffix("K")) / 1024 / self.cache().all_bits.bit_count() if size else None

    def throttle(self) -> Throttle:
        values = self.schemata(ROOT).get("MB")
        if not values:
            raise RanwattError(NO_MB)
        if "mba_MBps" in self._options or max(values.values()) == 2**32 - 1:
            return Throttle.MIBPS
        if self._machine.cpuinfo("vendor_id") == "AuthenticAMD" or max(values.values()) > 100:
            return Throttle.AMD
        if not self._info("MB", "delay_linear"):
            raise RanwattError("this CPU's MBA is not linear, so the kernel refuses it. Use MemGuard")
        return Throttle.PERCENT

    def domains(self, allocation: "Allocation") -> set[int]:
        """Return the ids of the caches that an allocation's CPUs use. They are not socket numbers."""
        ids = [self._machine.l3(cpu, "id") for cpu in allocation.cpu_set]
        if None in ids:
            raise RanwattError(f"the kernel names no L3 cache for some of CPUs {allocation.cpus}")
        return set(map(int, filter(None, ids)))

    def plan(self, allocations: Sequence["Allocation"]) -> tuple[list[Schemata], Schemata]:
        """Return the schemata of a group for each of some simultaneous allocations, and of the root group."""
        groups, root = [self.schemata(ROOT) for _ in allocations], self.schemata(ROOT)
        if len(self.groups()) - len(self.own_groups()) + len(groups) > self.capacity():
            raise RanwattError(self._no_class_left(len(groups)))
        given: defaultdict[int, int] = defaultdict(int)  # The ways of each cache that earlier groups got.
        for group, allocation in zip(groups, allocations, strict=True):
            for domain in self.domains(allocation):
                if allocation.cache_ways:
                    cache, names = self.cache(), [name for name in root if name in _CACHES]
                    roots = [root[name][domain] for name in names]
                    mask = self._carve(cache, allocation.cache_ways, roots, domain, given[domain])
                    given[domain] |= mask
                    for name, kept in zip(names, roots, strict=True):
                        group[name][domain], root[name][domain] = mask, cache.remainder(kept, mask)
                if allocation.mba_percent or allocation.mba_mibps:
                    group["MB"][domain] = self._bandwidth(allocation)
        return groups, root

    def _carve(self, cache: Cache, ways: int, roots: list[int], domain: int, given: int) -> int:
        """Return a mask of ways that no other active group uses, or raise an error that says how many fit."""
        own = self.own_groups()
        taken, others = given, [name for name in self.groups() if name not in own and self._in_use(name)]
        for other in others:
            for name, masks in self.schemata(other).items():
                taken |= masks.get(domain, 0) if name in _CACHES else 0
        if mask := cache.carve(ways, roots, taken):
            return mask
        fitting = [count for count in range(1, 65) if cache.carve(count, roots, taken)]
        raise InputError(
            f"cannot isolate {ways} of cache {domain}'s {cache.all_bits.bit_count()} ways; "
            + (f"{fitting[0]} to {fitting[-1]} are possible" if fitting else "none is free")
            + f". I/O shares ways {cache.shareable_bits:#x}, and the rest of the host needs some"
            + (f"; groups {', '.join(others)} use ways {taken & ~given:#x}" if others else "")
            + (f"; the programs before this one take {given.bit_count()} ways" if given else "")
        )

    def _in_use(self, group: str) -> bool:
        mode, cpus = (self._machine.get(self.path(group, name)) for name in ("mode", "cpus_list"))
        return bool(self.tasks(group) or cpus or mode not in (None, "shareable"))

    def _bandwidth(self, allocation: "Allocation") -> int:
        """Return the number for the ``MB`` line, in the unit of :meth:`throttle`."""
        throttle = self.throttle()
        if throttle is Throttle.PERCENT and allocation.mba_percent:
            least, step = self._info("MB", "min_bandwidth"), self._info("MB", "bandwidth_gran") or 1
            if allocation.mba_percent < least:
                raise InputError(f"mba_percent must be at least {least} on this CPU")
            return min(math.ceil(allocation.mba_percent / step) * step, 100)  # As the kernel would round.
        if throttle is not Throttle.PERCENT and allocation.mba_mibps:
            return math.ceil(allocation.mba_mibps / (_AMD_STEP_MIBPS if throttle is Throttle.AMD else 1))
        raise InputError(f"this host sets memory bandwidth in {throttle}: give {throttle.key}")

    def granted(self, allocation: "Allocation") -> dict[str, object]:
        """Return the schemata of ranwatt's group as the kernel reports them, for the profile's metadata."""
        schemata, cpu = self.schemata(GROUP), min(allocation.cpu_set)
        granted: dict[str, object] = {"schemata": format_schemata(schemata).split()}
        if allocation.cache_ways and (way_mib := self.way_mib(cpu)):
            granted["cache_mib"] = allocation.cache_ways * way_mib
        if allocation.mba_percent:
            granted["mba_percent"] = schemata["MB"][min(self.domains(allocation))]
        return granted

    @contextmanager
    def locked(self, group: str = ROOT, flags: int = fcntl.LOCK_EX) -> Iterator[None]:
        """Lock a group's folder. resctrl tools lock the root, and a living ranwatt locks its own group."""
        descriptor = os.open(self._machine.root / self.path(group), os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, flags)
            yield
        finally:
            os.close(descriptor)

    def abandoned(self) -> bool:
        """Return whether ranwatt's resctrl group exists although no living process has locked it."""
        try:
            with self.locked(GROUP, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return True
        except (FileNotFoundError, BlockingIOError):
            return False

    def create(self, group: str) -> None:
        deadline = time.monotonic() + _MKDIR_PATIENCE_S
        while True:
            try:
                return self._machine.mkdir(self.path(group))
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise RanwattError(f"{self._no_class_left()} ({self._status()})") from None
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise self._refusal("create a group", error) from None
                time.sleep(0.1)  # Freed monitoring ids are still draining.

    def remove(self, groups: Sequence[str]) -> None:
        """Remove those of the groups that exist. The first goes last, since its lock stands for them all."""
        for group in reversed(groups):
            if group in self.groups():
                self._machine.rmdir(self.path(group))

    def write(self, group: str, schemata: Schemata) -> None:
        """Set a group's schemata, and check that the kernel kept them."""
        before = self.schemata(group)
        if all(before[name][d] == value for name in schemata for d, value in schemata[name].items()):
            return
        text = format_schemata(schemata)
        try:
            self._machine.write(self.path(group, "schemata"), text)
        except OSError as error:
            raise self._refusal(f"write {' '.join(text.split())}", error) from None
        kept = self.schemata(group)
        if any(kept[name][d] != value for name in schemata for d, value in schemata[name].items()):
            wrote, read = (" ".join(format_schemata(each).split()) for each in (schemata, kept))
            raise RanwattError(f"resctrl was given {wrote} and kept {read}: is pqos or another tool active?")

    def assign(self, group: str, tid: int) -> None:
        """Move one thread into a resctrl group. Threads that it starts later inherit the group."""
        try:
            self._machine.write(self.path(group, "tasks"), f"{tid}\n")
        except ProcessLookupError:
            raise
        except OSError as error:
            raise self._refusal(f"move thread {tid}", error) from None

    def _status(self) -> str:
        return self._machine.get(self.path("info", "last_cmd_status")) or "ok"

    def _refusal(self, action: str, error: OSError) -> RanwattError:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            return RanwattError(f"resctrl refused to {action}: it needs root, and /sys mounted writable")
        status = self._status()
        return RanwattError(f"resctrl refused to {action}: {error.strerror if status == 'ok' else status}")

    def _no_class_left(self, wanted: int = 1) -> str:
        groups = ", ".join(self.groups()) or "none"
        remedy = f"This needs {wanted} more" if wanted > 1 else "Remove one with rmdir"
        return f"resctrl allows {self.capacity()} groups, and has: {groups}. {remedy}"
