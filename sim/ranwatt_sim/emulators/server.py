"""The simulated server under an emulated gNB. A node sets its clocks through simulated sysfs files."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Final

from ranwatt_common.errors import InputError
from ranwatt_sim.host.cpufreq import POLICIES, Processor, simulated_clocks
from ranwatt_sim.world.host import SERVER, HostModel

_PROCESSOR: Final = Processor(
    min_mhz=SERVER.cpu_levels_mhz[0],
    max_mhz=SERVER.cpu_levels_mhz[-1],
    uncore_mhz=(SERVER.uncore_levels_mhz[0], SERVER.uncore_levels_mhz[-1]),
)


class EmulatedServer:
    """The simulated server, at the clocks that its files give to CPU 0 and to the uncore.

    :param folder: where its ``sys`` and ``proc`` are kept. Without one, the clocks stay at their top.
    :raises InputError: if the folder cannot be written, or holds anything but an earlier run's files.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._host, self._files = SERVER, None
        if folder is None:
            return
        try:
            if folder.exists() and any(folder.iterdir()) and not _is_simulated(folder):
                raise InputError(f"{folder} already holds other files, so name a new or an empty folder")
            self._files = simulated_clocks(folder, _PROCESSOR)
        except OSError as error:
            raise InputError(f"cannot keep the server's files in {folder}: {error.strerror}") from None

    def now(self) -> HostModel:
        """Return the server at its present clocks."""
        if self._files:
            with contextlib.suppress(ValueError, OSError):  # A file is empty while a node writes it.
                uncore_mhz = max(self._files.uncore_mhz(), SERVER.uncore_levels_mhz[0])
                self._host = replace(SERVER, cpu_mhz=self._files.core_mhz(0), uncore_mhz=uncore_mhz)
        return self._host


def _is_simulated(folder: Path) -> bool:
    cpuinfo = folder / "proc/cpuinfo"
    return (folder / POLICIES).is_dir() and cpuinfo.is_file() and _PROCESSOR.model in cpuinfo.read_text()
