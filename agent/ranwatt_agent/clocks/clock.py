"""The actuator of one clock: one owner, every write read back, and the host left as it was found."""

import errno
import fcntl
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Final, TypedDict, TypeVar

from ranwatt_agent.clocks.domain import ClockError, Domain
from ranwatt_agent.counters.machine import Machine
from ranwatt_common.errors import InputError

log = logging.getLogger(__name__)

SETTLE_S: Final = 0.5
"""A write only queues kernel work. The file changes when that has run, as a rule within a millisecond."""
_NEEDS: Final = "that needs root, and in a container a writable /sys"
_BOOT_ID: Final = "proc/sys/kernel/random/boot_id"
_HINTS: Final[dict[int | None, str]] = {
    errno.EACCES: f"; {_NEEDS}",
    errno.EROFS: f"; {_NEEDS}",
    errno.EPERM: "; the firmware may have locked it",
    errno.EBUSY: "; its CPUs are offline",
}
_T = TypeVar("_T")


class Interfered(ClockError):
    """Something else changed the clock. What it set stays, the rest is restored, and nothing more is set."""


class UndoRecord(TypedDict):
    """All that another process needs to put a clock back, as JSON values."""

    boot_id: str | None
    files_khz: dict[str, int]
    """To be written in this order."""


def undo(machine: Machine, record: UndoRecord) -> None:
    """Put a clock back. A record from before the last boot is void.

    :raises ClockError: naming the files that could not be written, after trying all.
    """
    if record["boot_id"] == machine.get(_BOOT_ID):
        _write_all(machine, record["files_khz"].items())


class Clock:
    """A cap on several domains at once. Levels are in MHz, and the highest is the host as it was found."""

    def __init__(self, knob: str, machine: Machine, domains: Sequence[Domain]) -> None:
        self.knob, self.domains, self._machine = knob, domains, machine
        self._found = self._read_files()
        """What to put back. A cap comes before its minimum, the order in which they are raised."""
        self._expected = dict(self._found)
        """What was last asked of each file."""
        self._throttles_khz: dict[str, int] = {}
        """What heat or firmware held a cap to when the clock was taken."""
        self._modes = self._read_modes()
        self._owner: ExitStack | None = None
        self._stood_down: str | None = None
        tops_khz = [domain.clock_khz(self._found[domain.cap_file]) for domain in domains]
        below_khz = {step for domain in domains for step in domain.steps_khz[:-1] if step < max(tops_khz)}
        self._levels = tuple(sorted({_mhz(khz) for khz in (*below_khz, max(tops_khz))}))

    def levels(self) -> tuple[float, ...]:
        """Return the steps that the hardware has, rising. A cap that the host already had is never lifted."""
        return self._levels

    def read(self) -> float:
        """Return the limit in force on the fastest domain."""
        return _mhz(max(domain.clock_khz(self._read(domain.cap_file)) for domain in self.domains))

    def take(self, keep: Callable[[UndoRecord], None]) -> None:
        """Become the clock's only owner, until :meth:`release` or the death of this process.

        :param keep: stores the record, replacing an earlier one. Nothing is written until it has returned.
        :raises ClockError: if another process owns a domain, or this one may not write.
        """
        with ExitStack() as owner:
            for domain in self.domains:
                self._lock(domain, owner)
            if self._read_files() != self._expected:
                raise Interfered(f"{self.knob} changed just now: is another program setting it?")
            keep(self._record())
            if throttled := self._throttled(self.domains):
                # To write back what a throttled policy shows would make the throttle permanent.
                log.warning("heat or firmware holds /%s below its top clock", throttled[0].folder)
                self._throttles_khz = {domain.cap_file: self._found[domain.cap_file] for domain in throttled}
                self._found |= {domain.cap_file: domain.steps_khz[-1] for domain in throttled}
                self._expected = dict(self._found)
                keep(self._record())
            self._owner, self._keep = owner.pop_all(), keep

    def set(self, level_mhz: float) -> None:
        """Cap the clock, and return once the kernel shows the cap.

        :raises Interfered: as :meth:`check` does.
        :raises ClockError: if a write fails or has no effect. The clock is then back as it was found.
        """
        if level_mhz not in self._levels:
            offered = ", ".join(f"{level:g}" for level in self._levels)
            raise InputError(f"{self.knob} cannot be {level_mhz:g} on this host, which has {offered}")
        self.check()
        if self._owner is None:
            raise ClockError(f"{self.knob} has not been taken")
        writes = [write for domain in self.domains for write in self._writes(domain, level_mhz)]
        touched = {path for path, khz in self._expected.items() if khz != self._found[path]}
        try:
            for path, khz in writes:
                _write_all(self._machine, [(path, khz)])
                self._expected[path] = khz
                touched.add(path)
            if stuck := _wait(self._differing):
                raise ClockError(f"{stuck[0]}: heat, firmware or another program holds it")
        except ClockError as error:
            self._stood_down = str(error)
            _write_all(self._machine, [(path, khz) for path, khz in self._found.items() if path in touched])
            self._let_go()
            raise
        if writes:
            log.info("%s is now %g", self.knob, level_mhz)

    def check(self) -> None:
        """Compare the limits and the governors with what they should be. Call it each period.

        :raises Interfered: if they differ, or ever did.
        """
        if self._owner and not self._stood_down and (changes := [*self._differing(), *self._changed_modes()]):
            self._stood_down = f"{changes[0]}: heat, firmware or another program changed it"
            self.release()
        if self._stood_down:
            raise Interfered(self._stood_down)

    def release(self) -> None:
        """Restore all that no other program has set since, and give the clock up.

        :raises ClockError: if a write fails. The clock is then still owned, and the record still needed.
        """
        if self._owner is None:
            return
        now = self._read_files()
        ours = [path for domain in self.domains for path in _files(domain) if self._shows(domain, path, now)]
        changed = [domain for domain in self.domains if domain.cap_file not in ours]
        ours += [domain.cap_file for domain in self._throttled(changed)]  # Our cap lay behind the throttle.
        ours += [path for path, khz in now.items() if not khz]  # It would come back online with our cap.
        restored = now | {path: self._found[path] for path in ours}
        for domain in self.domains:
            if domain.floor_file in ours:
                restored[domain.floor_file] = min(restored[domain.floor_file], restored[domain.cap_file])
        writes = {path: khz for path, khz in restored.items() if path in ours and khz != now[path]}
        _write_all(self._machine, writes.items())
        # So that the next owner does not take our cap for the host's own.
        _wait(lambda: [path for path in writes if self._read(path) == now[path] == self._expected[path]])
        self._let_go()

    def _let_go(self) -> None:
        if self._owner:
            self._owner.close()
        self._owner = None
        if self._stood_down:  # After a crash, the old record would overrule the other program.
            self._keep({**self._record(), "files_khz": {}})

    def _lock(self, domain: Domain, owner: ExitStack) -> None:
        """The lock is on the kernel's own folder, so that it binds all users and journals of the host."""
        if not os.access(self._machine.root / domain.cap_file, os.W_OK):
            raise ClockError(f"may not write /{domain.cap_file}: {_NEEDS}")
        folder = os.open(self._machine.root / domain.folder, os.O_RDONLY | os.O_DIRECTORY)
        owner.callback(os.close, folder)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClockError(
                f"another ranwatt process owns /{domain.folder}, and a clock has one owner"
            ) from None

    def _record(self) -> UndoRecord:
        return {"boot_id": self._machine.get(_BOOT_ID), "files_khz": dict(self._found)}

    def _writes(self, domain: Domain, level_mhz: float) -> list[tuple[str, int]]:
        """Return the changes to a domain, in an order that never leaves its minimum above its cap."""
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

    def _throttled(self, domains: Iterable[Domain]) -> list[Domain]:
        """Return those that heat or firmware holds below their top. Their request is left at the top.

        No file shows the request itself. So lift it: if the limit rises, it was a program's, and is put back.
        """
        shown = {domain: self._read(domain.cap_file) for domain in domains if domain.merges_requests}
        low = [
            domain for domain, khz in shown.items() if 0 < khz < domain.steps_khz[-1] - domain.tolerance_khz
        ]
        _write_all(self._machine, [(domain.cap_file, domain.steps_khz[-1]) for domain in low])
        throttled = _wait(lambda: [domain for domain in low if self._read(domain.cap_file) <= shown[domain]])
        capped = {domain.cap_file: shown[domain] for domain in low if domain not in throttled}
        _write_all(self._machine, capped.items())
        _wait(lambda: [path for path, khz in capped.items() if self._read(path) != khz])
        return throttled

    def _shows(self, domain: Domain, path: str, now: Mapping[str, int]) -> bool:
        asked_khz = self._expected[path]
        possible_khz = (asked_khz, min(asked_khz, self._throttles_khz.get(path, asked_khz)))
        return any(abs(now[path] - khz) <= domain.tolerance_khz for khz in possible_khz)

    def _differing(self) -> list[str]:
        now = self._read_files()
        return [
            f"/{path} reads {now[path]}, not {self._expected[path]}"
            for domain in self.domains
            for path in _files(domain)
            if not self._shows(domain, path, now)
        ]

    def _changed_modes(self) -> list[str]:
        return [
            f"/{path} reads {mode}, not {self._modes[path]}"
            for path, mode in self._read_modes().items()
            if mode != self._modes[path]
        ]

    def _read_modes(self) -> dict[str, str]:
        return {d.mode_file: _text(self._machine, d.mode_file) for d in self.domains if d.mode_file}

    def _read_files(self) -> dict[str, int]:
        return {path: self._read(path) for domain in self.domains for path in _files(domain)}

    def _read(self, path: str) -> int:
        """A policy whose CPUs have gone offline cannot be read. It runs at no clock."""
        text = _text(self._machine, path)
        return int(text) if text.isdecimal() else 0


def _files(domain: Domain) -> list[str]:
    return [domain.cap_file, domain.floor_file] if domain.floor_file else [domain.cap_file]


def _mhz(khz: int) -> float:
    return float(round(khz / 1000))


def _text(machine: Machine, path: str) -> str:
    try:
        return machine.read(path)
    except OSError as error:
        return f"<{error.strerror}>"


def _wait(pending: Callable[[], list[_T]]) -> list[_T]:
    """Return what is still pending when the kernel has had its time."""
    deadline_s, pause_s = time.monotonic() + SETTLE_S, 2e-4
    while (left := pending()) and time.monotonic() < deadline_s:
        time.sleep(pause_s)
        pause_s *= 1.5
    return left


def _write_all(machine: Machine, writes: Iterable[tuple[str, int]]) -> None:
    failures = []
    for path, khz in writes:
        try:
            machine.write(path, str(khz))
        except OSError as error:
            failures.append(f"cannot write {khz} to /{path}: {error.strerror}{_HINTS.get(error.errno, '')}")
    if failures:
        raise ClockError(failures[0] + f" (and {len(failures) - 1} more)" * (len(failures) > 1))
