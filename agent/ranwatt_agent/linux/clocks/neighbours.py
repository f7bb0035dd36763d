"""Finds other base stations on the host, which a lower clock could make late without this node seeing it."""

import contextlib
import fcntl
import hashlib
import os
import re
import struct
from collections.abc import Collection
from typing import Final

from ranwatt_agent.linux.machine import CPU_DIR, Machine, parse_cpus
from ranwatt_agent.linux.tasks import read_stat

_STACKS: Final = re.compile(r"srsenb|(gnb|srsdu|odu)(_split.*|_low)?|(nr|lte)-softmodem")
"""The process names of srsRAN's, OCUDU's and OpenAirInterface's real-time stacks."""
_FLOCK: Final = struct.Struct("hhqqi0q")
"""Linux's ``struct flock``: type, whence, start, length and pid."""
_PID_BITS: Final = 23
"""Linux's process ids fit in this many bits."""


class CpuClaims:
    """Lets the nodes on one host tell each other which CPUs their base stations use.

    A node holds a read lock on byte n of the kernel's CPU folder for each CPU n. Any user may do so, other
    containers see it through the same ``/sys``, and the kernel drops it when the node ends. Far beyond
    the CPUs' bytes, each site has a byte for each process id.
    """

    def __init__(self, machine: Machine) -> None:
        self._folder = os.open(machine.root / CPU_DIR, os.O_RDONLY | os.O_DIRECTORY)
        self._ours: frozenset[int] = frozenset()

    def claim(self, cpus: frozenset[int]) -> None:
        """Announce that this node's base station uses ``cpus``, in place of any announced before."""
        for cpu in cpus ^ self._ours:
            self._call(fcntl.F_OFD_SETLK, fcntl.F_RDLCK if cpu in cpus else fcntl.F_UNLCK, cpu)
        self._ours = cpus

    def claimed_by_others(self, cpus: Collection[int]) -> set[int]:
        """Return those of ``cpus`` that another node's base station uses."""
        return {cpu for cpu in cpus if self._call(fcntl.F_OFD_GETLK, fcntl.F_WRLCK, cpu) != fcntl.F_UNLCK}

    def claim_for_site(self, site_id: str, pid: int) -> None:
        """Announce, in place of any CPUs, that a site's clocks answer to the slots of this process."""
        self.claim(frozenset([_first_byte(site_id) + pid]))

    def of_site(self, site_id: str, pids: Collection[int]) -> set[int]:
        """Return those of ``pids`` that have been announced with :meth:`claim_for_site`."""
        first = _first_byte(site_id)
        return {byte - first for byte in self.claimed_by_others([first + pid for pid in pids])}

    def close(self) -> None:
        os.close(self._folder)

    def _call(self, command: int, kind: int, cpu: int) -> int:
        answer = fcntl.fcntl(self._folder, command, _FLOCK.pack(kind, os.SEEK_SET, cpu, 1, 0))
        return int(_FLOCK.unpack(answer)[0])


def _first_byte(site_id: str) -> int:
    return (1 + int.from_bytes(hashlib.sha256(site_id.encode()).digest()[:4])) << _PID_BITS


def running_stacks(machine: Machine, own_name: str) -> dict[int, frozenset[int]]:
    """Return the allowed CPUs of each base station by its pid. It has a known name, or ``own_name``.

    A process that is the parent of another such process is only a launcher, and is left out.
    """
    parents: dict[str, str] = {}
    for pid in machine.folders("proc", "[0-9]*"):
        name, fields = read_stat(machine.root / "proc" / pid)
        if (_STACKS.fullmatch(name) or name == own_name[:15]) and fields[0] != "Z":
            parents[pid] = fields[1]
    return {int(pid): _allowed_cpus(machine, pid) for pid in parents if pid not in parents.values()}


def _allowed_cpus(machine: Machine, pid: str) -> frozenset[int]:
    cpus: set[int] = set()
    with contextlib.suppress(OSError):
        for tid in machine.folders(f"proc/{pid}/task"):
            with contextlib.suppress(OSError):
                status = machine.read(f"proc/{pid}/task/{tid}/status")
                if listed := re.search(r"^Cpus_allowed_list:\s*(\S+)", status, re.MULTILINE):
                    cpus |= parse_cpus(listed[1])
    return frozenset(cpus)
