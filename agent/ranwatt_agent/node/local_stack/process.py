"""Finds the stack's process on this host, and its CPUs."""

import contextlib
from pathlib import Path
from typing import Final

from ranwatt_agent.linux.clocks.topology import process_cpus
from ranwatt_agent.linux.machine import Machine, parse_cpus
from ranwatt_agent.linux.tasks import is_running
from ranwatt_agent.node.config import ActuationConfig, HostConfig
from ranwatt_agent.node.errors import NotRunning

_DUS: Final = ("srsdu", "odu")
"""The names of a gNB's DU when it runs apart from its CU, in srsRAN Project and in OCUDU."""


def stack_pid(config: ActuationConfig) -> int:
    """Return the pid of the stack's process. Of several with its name, take the one that reads its console.

    :raises NotRunning: if no process matches, or more than one.
    """
    assert config.station
    name = (config.host or HostConfig()).process or config.station.kind
    found = _called(name) or (_called(*_DUS) if name == "gnb" else [])
    if console := config.station.console:
        found = [folder for folder in found if not _reads_another(folder, console)]
        found = [folder for folder in found if _reads(folder, console)] or found
    if len(found) != 1:
        raise NotRunning(
            f"this host has {len(found)} processes called {name}, and host.process must name one"
        )
    return int(found[0].name)


def stack_cpus(config: ActuationConfig) -> frozenset[int]:
    """Return the stack's CPUs: ``host.cpus``, or else those of its process, which must then be running."""
    if config.host and config.host.cpus:
        return parse_cpus(config.host.cpus)
    return process_cpus(Machine(), stack_pid(config))


def _called(*names: str) -> list[Path]:
    folders = Path("/proc").glob("[0-9]*")
    return [folder for folder in folders if any(is_running(folder, name) for name in names)]


def _reads_another(folder: Path, console: Path) -> bool:
    """Return whether a process's input is a named FIFO other than ``console``: it is another cell's stack."""
    with contextlib.suppress(OSError):
        stdin = folder / "fd/0"
        return stdin.readlink().is_absolute() and stdin.is_fifo() and not _reads(folder, console)
    return False


def _reads(folder: Path, console: Path) -> bool:
    with contextlib.suppress(OSError):
        return (folder / "fd/0").samefile(console)
    return False
