"""Caps one host clock through sysfs: with one owner, each write read back, and an undo record."""

import fcntl
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

from ranwatt_agent.linux.clocks.delivered import DeliveredClock
from ranwatt_agent.linux.clocks.domain import STEP_KHZ, ClockError, Domain
from ranwatt_agent.linux.clocks.restore import BOOT_ID, Offline, UndoRecord, undo
from ranwatt_agent.linux.clocks.sysfs import (
    NEEDS_ROOT,
    lift_if_throttled,
    read_khz,
    read_text,
    wait,
    write_all,
)
from ranwatt_agent.linux.machine import Machine
from ranwatt_common.errors import InputError, RanwattError

log = logging.getLogger(__name__)


class Interfered(ClockError):
    """Another program, heat or firmware has changed a clock's limits, so ranwatt stops setting them."""


class Clock:
    """A frequency cap on one or more clock domains. Levels are in MHz, and the highest means no new cap.

    clock = cpu_clock(machine, cpus)    # only reads
    clock.take(keep)
    clock.set(clock.levels()[0])
    clock.release()                     # after a crash: undo(machine, record)
    """

    def __init__(self, knob: str, machine: Machine, domains: Sequence[Domain]) -> None:
        self.knob, self.domains, self._machine = knob, domains, machine
        self.cpus = frozenset[int]().union(*(domain.cpus for domain in domains))
        """The CPUs that run slower when this clock is capped."""
        self._found = self._read_files()
        """Each limit file's original kHz, in the order for restoring: a maximum before its minimum."""
        self._expected = dict(self._found)
        """The kHz that each limit file should now hold: our last write, or else its original value."""
        self._written: dict[str, list[int]] = {}
        """The kHz values that we may have left in each limit file, as the undo record lists them."""
        self._delivered = DeliveredClock(machine)
        self._throttles_khz: dict[str, int] = {}
        """The limits that heat or firmware was imposing when the clock was taken, by file."""
        self._modes = self._read_modes()
        self._owner: ExitStack | None = None
        self._given_up_reason: str | None = None
        tops_khz = [self._allowed_khz(domain) for domain in domains]
        below_khz = {step for domain in domains for step in domain.steps_khz[:-1] if step < max(tops_khz)}
        self._levels = tuple(sorted({_mhz(khz) for khz in (*below_khz, max(tops_khz))}))

    def levels(self) -> tuple[float, ...]:
        """Return the frequencies that can be set, in rising MHz, up to any cap that the host already had."""
        return self._levels

    def read(self) -> float:
        """Return the frequency limit now in force, in MHz. Of several domains, the fastest counts."""
        return _mhz(max(map(self._allowed_khz, self.domains)))

    def take(self, keep: Callable[[UndoRecord], None]) -> None:
        """Become the clock's only owner, until :meth:`release` or the end of this process.

        :param keep: saves the undo record to disk. It is called before a limit is lowered.
        :raises ClockError: if another process owns a domain, or this process may not write its limit.
        """
        with ExitStack() as owner:
            for domain in self.domains:
                self._lock(domain, owner)
            if self._read_files() != self._expected:
                raise Interfered(f"{self.knob} changed just now: is another program setting it?")
            self._keep = keep
            self._find_throttles()
            self._owner = owner.pop_all()

    def set(self, level_mhz: float) -> None:
        """Cap the clock at one of its levels, and return once the kernel shows the new limit.

        :raises Interfered: if the limits were changed from outside.
        :raises ClockError: if a write fails or has no effect. The original limits are then restored.
        """
        if level_mhz not in self._levels:
            offered = ", ".join(f"{level:g}" for level in self._levels)
            raise InputError(f"{self.knob} cannot be {level_mhz:g} on this host, which has {offered}")
        self._give_up_for(self._outside_changes())
        if self._owner is None:
            raise ClockError(f"{self.knob} cannot be set before take() is called")
        writes = [write for domain in self.domains for write in self._writes(domain, level_mhz)]
        lower = {path: [self._expected[path], khz] for path, khz in writes if khz != self._found[path]}
        touched = set(self._lowered_files())
        try:
            self._note_written(self._written | lower)  # Raising to the top needs no disk write.
            for path, khz in writes:
                write_all(self._machine, [(path, khz)])
                self._expected[path] = khz
                touched.add(path)
            if stuck := wait(self._mismatches):
                raise ClockError(f"{stuck[0]}: heat, firmware or another program is overriding the limit")
        except RanwattError as error:
            self._given_up_reason = str(error)
            write_all(self._machine, [(path, khz) for path, khz in self._found.items() if path in touched])
            self._let_go()
            raise ClockError(self._given_up_reason) from None
        if writes:
            log.info("%s is now %g", self.knob, level_mhz)

    def check(self) -> None:
        """Verify that the limits, governors and measured frequencies are still as set. Call it each period.

        :raises Interfered: if they differ now, or did at an earlier call.
        """
        self._give_up_for(self._outside_changes() or self._ignored_caps())
        if self._owner:
            with suppress(RanwattError):  # The older undo record on disk still covers these files.
                self._note_written(self._lowered_files())

    def reset(self) -> None:
        """Assume the original limits again, after the watchdog has restored them from the undo record."""
        if self._owner and not self._given_up_reason:
            self._expected = dict(self._found)

    def release(self) -> None:
        """Restore the original limits, except those that another program has set since, and unlock.

        :raises ClockError: if a write fails or a CPU is offline. Keep the undo record, and call this again.
        """
        if self._owner is None and not self._written:
            return
        try:
            undo(self._machine, self._record(self._written))
        except Offline as error:
            self._unlock()
            self._note_written({path: self._written[path] for path in error.files})
            raise
        self._let_go()

    def _give_up_for(self, reasons: list[str]) -> None:
        if reasons and not self._given_up_reason:
            self._given_up_reason = reasons[0]
            self.release()
        if self._given_up_reason:
            raise Interfered(self._given_up_reason)

    def _unlock(self) -> None:
        if self._owner:
            self._owner.close()
        self._owner, self._expected = None, dict(self._found)

    def _let_go(self) -> None:
        self._unlock()
        # Empty the undo record, or a later restore could lift an equal limit that another program set.
        with suppress(RanwattError):
            self._note_written({})

    def _lock(self, domain: Domain, owner: ExitStack) -> None:
        """Lock the domain's sysfs folder, which excludes every other ranwatt process on the host."""
        if not os.access(self._machine.root / domain.cap_file, os.W_OK):
            raise ClockError(f"may not write /{domain.cap_file}: {NEEDS_ROOT}")
        folder = os.open(self._machine.root / domain.folder, os.O_RDONLY | os.O_DIRECTORY)
        owner.callback(os.close, folder)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClockError(
                f"another ranwatt process owns /{domain.folder}: only one may set a clock"
            ) from None

    def _record(self, written: dict[str, list[int]]) -> UndoRecord:
        return {"boot_id": self._machine.get(BOOT_ID), "files_khz": dict(self._found), "written_khz": written}

    def _note_written(self, written: dict[str, list[int]]) -> None:
        if written != self._written:
            self._keep(self._record(written))
            self._written = written

    def _lowered_files(self) -> dict[str, list[int]]:
        return {path: [khz] for path, khz in self._expected.items() if khz != self._found[path]}

    def _allowed_khz(self, domain: Domain) -> int:
        """Return the highest frequency that a domain's limits now allow."""
        khz = domain.clock_khz(read_khz(self._machine, domain.cap_file))
        if domain.percent_file and (percent := self._machine.get(domain.percent_file)):
            # intel_pstate rounds this percentage up to a whole P-state, and stops at its lowest.
            limit_khz = STEP_KHZ * math.ceil(domain.top_khz * int(percent) / (100 * STEP_KHZ))
            khz = min(khz, max(limit_khz, domain.steps_khz[0]))
        return khz

    def _writes(self, domain: Domain, level_mhz: float) -> list[tuple[str, int]]:
        """Return the (file, kHz) writes for a level, ordered so that minimum ≤ maximum always holds."""
        cap_khz = self._found[domain.cap_file]
        if level_mhz < self._levels[-1]:
            cap_khz = min(cap_khz, domain.step_khz(1000 * level_mhz))
        writes = [(domain.cap_file, cap_khz)]
        if domain.floor_file:
            falling = cap_khz < self._expected[domain.cap_file]
            writes.insert(
                0 if falling else 1, (domain.floor_file, min(self._found[domain.floor_file], cap_khz))
            )
        return [(path, khz) for path, khz in writes if khz != self._expected[path]]

    def _find_throttles(self) -> None:
        """Find limits that heat or firmware imposes, so that a restore does not make them permanent."""
        tops_khz = {
            domain.cap_file: domain.steps_khz[-1]
            for domain in self.domains
            if domain.merges_requests
            and 0 < self._found[domain.cap_file] < domain.steps_khz[-1] - domain.tolerance_khz
        }
        self._written = {path: [khz] for path, khz in tops_khz.items()}
        self._keep(self._record(self._written))
        if throttled := lift_if_throttled(self._machine, tops_khz):
            log.warning("heat or firmware holds /%s below its top clock", throttled[0])
            self._throttles_khz = {path: self._found[path] for path in throttled}
            self._found |= {path: tops_khz[path] for path in throttled}
            self._expected = dict(self._found)
        self._note_written({})

    def _shows(self, domain: Domain, path: str, now: Mapping[str, int]) -> bool:
        asked_khz = self._expected[path]
        possible_khz = (asked_khz, min(asked_khz, self._throttles_khz.get(path, asked_khz)))
        return any(abs(now[path] - khz) <= domain.tolerance_khz for khz in possible_khz)

    def _mismatches(self) -> list[str]:
        now = self._read_files()
        return [
            f"/{path} reads {now[path]}, not {self._expected[path]}"
            for domain in self.domains
            for path in _files(domain)
            if not self._shows(domain, path, now)
        ]

    def _outside_changes(self) -> list[str]:
        if self._owner is None:
            return []
        modes = [
            f"/{path} reads {mode}, not {self._modes[path]}"
            for path, mode in self._read_modes().items()
            if mode != self._modes[path]
        ]
        return [
            f"{change}: heat, firmware or another program changed it" for change in self._mismatches() + modes
        ]

    def _ignored_caps(self) -> list[str]:
        lowered = self._lowered_files()
        return [
            f"/{domain.delivered_file} reads {khz} under a cap of {self._expected[domain.cap_file]}: "
            "the driver or the firmware ignores the cap, or a faster CPU shares this clock"
            for domain in self.domains
            if domain.delivered_file
            and domain.cap_file in lowered
            and (khz := self._delivered.exceeds(domain.delivered_file, self._expected[domain.cap_file]))
        ]

    def _read_modes(self) -> dict[str, str]:
        paths = dict.fromkeys(path for each in self.domains for path in (each.mode_file, each.percent_file))
        return {path: read_text(self._machine, path) for path in paths if path}

    def _read_files(self) -> dict[str, int]:
        return {path: read_khz(self._machine, path) for domain in self.domains for path in _files(domain)}


def _files(domain: Domain) -> list[str]:
    return [domain.cap_file, domain.floor_file] if domain.floor_file else [domain.cap_file]


def _mhz(khz: int) -> float:
    return float(round(khz / 1000))
