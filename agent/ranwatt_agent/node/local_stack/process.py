"""Finds the stack's process on this host, its CPUs, and the files that it was started with."""

import contextlib
from pathlib import Path

from ranwatt_agent.linux.clocks.topology import process_cpus
from ranwatt_agent.linux.machine import Machine, parse_cpus
from ranwatt_agent.linux.tasks import arguments, changed_since_start, file_of, is_running
from ranwatt_agent.node.config import ActuationConfig, HostConfig
from ranwatt_agent.node.errors import NotRunning
from ranwatt_agent.node.slack.gnb_config import config_files
from ranwatt_common.errors import InputError


def stack_pid(config: ActuationConfig) -> int:
    """Return the pid of the stack's process. Of several with its name, take the one that reads its console.

    :raises NotRunning: if no process matches, or more than one.
    """
    assert config.station
    name = (config.host or HostConfig()).process or config.station.kind
    found = [folder for folder in Path("/proc").glob("[0-9]*") if is_running(folder, name)]
    if len(found) > 1 and (console := config.station.console):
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


def gnb_files(pid: int) -> tuple[list[Path], list[str]]:
    """Return a running gNB's YAML files and arguments. Paths lead through ``/proc``, into any container."""
    words = arguments(pid)
    files = [file_of(pid, name) for name in config_files(words)]
    if not files:
        raise InputError(f"process {pid} was started without -c FILE")
    for file in files:
        if changed_since_start(pid, file):
            raise InputError(f"{file.name} was changed after the gNB had started")
    return files, words


def _reads(folder: Path, console: Path) -> bool:
    with contextlib.suppress(OSError):
        return (folder / "fd/0").samefile(console)
    return False
