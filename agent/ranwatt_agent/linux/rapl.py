"""Reads the CPU's own energy counters (RAPL) through Linux's powercap files."""

import contextlib
import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final, NamedTuple

from ranwatt_common.errors import RanwattError

POWERCAP: Final = Path("/sys/class/powercap")
_MAX_ZONE_W: Final = 2000.0
"""A RAPL zone's power above this is rejected: its counter was reset, which looks like a wrap-around."""
_SUSTAINED_ZONE_W: Final = 500.0
"""The highest lasting power assumed for a RAPL zone. It gives the shortest time between wrap-arounds."""
_MIRROR_UJ: Final = 1_000_000
"""Two dies of one package whose energy counters differ by less than this are showing the same counter."""
_IN_A_VM: Final = "In a virtual machine, use the host's power through a `prometheus` meter, or `cpu_time`"


@dataclass(frozen=True, slots=True)
class _Zone:
    name: str
    folder: Path
    range_uj: int | None


class _EnergySample(NamedTuple):
    time_s: float
    energy_uj: dict[_Zone, int]


class RaplCounters:
    """Measures the power of all CPU packages and, with ``dram``, their memory. The radio is not included.

    :raises RanwattError: if there are no counters, or they may not be read.
    """

    def __init__(
        self, root: Path = POWERCAP, *, dram: bool = True, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock, self.interval_s = clock, 0.0
        self._zones = _find_zones(root, dram)
        try:
            self._before: _EnergySample | None = self._sample()
        except PermissionError as error:
            raise RanwattError(
                f"{error.filename} is readable only by root: run as root, or let a group read it with "
                "the udev rule in deploy/systemd/60-ranwatt-rapl.rules"
            ) from None
        except (OSError, ValueError) as error:
            raise RanwattError(f"cannot read RAPL ({error}); a container needs /sys/devices too") from None
        self.complaint: str | None = None
        """Why the last read gave no power, or ``None`` if it gave one."""
        self.zones = [zone.name for zone in _distinct(self._before.energy_uj)]
        """The names of the RAPL zones whose power is summed."""

    def mean_power_w(self) -> float | None:
        """Return the mean watts over the ``interval_s`` since the last call, or ``None`` if unknown."""
        before, self._before = self._before, None
        try:
            now = self._before = self._sample()
        except (OSError, ValueError) as error:
            self.complaint = f"cannot read RAPL ({error})"
            return None
        if before is None or now.time_s <= before.time_s:
            return None
        zones = _distinct(before.energy_uj, now.energy_uj)
        self.zones = [zone.name for zone in zones]
        total_w = 0.0
        for zone in zones:
            power_w = _power_w(zone, now.energy_uj[zone] - before.energy_uj[zone], now.time_s - before.time_s)
            # Many desktop CPUs have a DRAM zone that never counts. A package always draws power.
            if power_w is None or (power_w == 0 and zone.name != "dram"):
                self.complaint = _explain_bad_counter(zone, power_w)
                return None
            total_w += power_w
        self.complaint = None
        self.interval_s = now.time_s - before.time_s
        return total_w

    def _sample(self) -> _EnergySample:
        return _EnergySample(self._clock(), {zone: _energy_uj(zone) for zone in self._zones})


def _energy_uj(zone: _Zone) -> int:
    path = zone.folder / "energy_uj"
    try:
        return int(path.read_text())
    except ValueError:
        raise ValueError(f"{path} does not hold a number") from None


def _name(folder: Path) -> str:
    with contextlib.suppress(OSError, ValueError):
        if name := (folder / "name").read_text().strip():
            return name
    raise RanwattError(
        f"the RAPL zone {folder} is incomplete: without its `name` file, nothing says what it measures. "
        f"{_IN_A_VM}"
    )


def _explain_bad_counter(zone: _Zone, power_w: float | None) -> str:
    counter = f"the RAPL counter {zone.folder / 'energy_uj'}"
    if power_w is None:
        return f"{counter} jumped, was reset, or may have wrapped unseen"
    return f"{counter} does not move, so it measures nothing. {_IN_A_VM}"


def _find_zones(root: Path, dram: bool) -> list[_Zone]:
    """Return the RAPL zones to sum, chosen so that none contains another: packages and DRAM, or ``psys``."""
    zones = []
    for folder in _zone_folders(root):
        try:
            range_uj = int((folder / "max_energy_range_uj").read_text())
        except (OSError, ValueError):
            range_uj = None
        zones.append(_Zone(_name(folder), folder, range_uj))
    if any(zone.name.startswith("package-") for zone in zones):
        return [zone for zone in zones if zone.name.startswith("package-") or (dram and zone.name == "dram")]
    if platform := [zone for zone in zones if zone.name.startswith("psys")]:
        return platform[:1]
    raise RanwattError(
        f"no RAPL counters in {root}: try `modprobe intel_rapl_msr` (AMD too). Virtual machines have none, "
        "and a container needs the host's /sys/devices/virtual/powercap mounted"
    )


def _zone_folders(root: Path) -> list[Path]:
    """Return each RAPL zone's folder once, whether ``root`` lists them side by side or nests them.

    ``intel-rapl-mmio`` is left out, because it repeats a package.
    """
    packages = [*root.glob("intel-rapl:*"), *root.glob("intel-rapl/intel-rapl:*")]
    found = [*packages, *(inner for package in packages for inner in package.glob("intel-rapl:*"))]
    folders = {folder.name: folder for folder in found if folder.exists()}
    if dangling := [link for link in found if link.name not in folders]:
        raise RanwattError(
            f"{min(dangling)} links to {min(dangling).resolve()}, which is not mounted here: "
            "mount the host's /sys/devices/virtual/powercap, and give that folder as the meter's root"
        )
    return [folders[name] for name in sorted(folders)]


def _distinct(*samples: dict[_Zone, int]) -> list[_Zone]:
    """Return the RAPL zones, without any die that repeats the counter of another die in its package."""
    mirrors = {
        later
        for earlier, later in itertools.combinations(samples[0], 2)
        if (package := re.match(r"package-\d+-die-", earlier.name))
        and later.name.startswith(package[0])
        and all(abs(sample[earlier] - sample[later]) < _MIRROR_UJ for sample in samples)
    }
    return [zone for zone in samples[0] if zone not in mirrors]


def _power_w(zone: _Zone, rise_uj: int, interval_s: float) -> float | None:
    if zone.range_uj and _SUSTAINED_ZONE_W * interval_s > zone.range_uj / 1e6:
        return None  # The counter may have wrapped around unseen.
    if rise_uj < 0:
        rise_uj += zone.range_uj or 0
    power_w = rise_uj / 1e6 / interval_s
    return power_w if 0 <= power_w <= _MAX_ZONE_W else None
