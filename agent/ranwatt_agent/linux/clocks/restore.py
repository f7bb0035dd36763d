"""Undoes ranwatt's own frequency limits from an undo record, and keeps those that others have set since."""

from typing import Final, NotRequired, TypedDict

from ranwatt_agent.linux.clocks.domain import ROUNDING_KHZ, ClockError
from ranwatt_agent.linux.clocks.sysfs import lift_if_throttled, read_khz, wait, write_all
from ranwatt_agent.linux.machine import Machine

BOOT_ID: Final = "proc/sys/kernel/random/boot_id"


class UndoRecord(TypedDict):
    """The JSON from which another process can restore a clock's limits after a crash."""

    boot_id: str | None
    files_khz: dict[str, int]
    """The original value of each limit file, in the order in which to write them back."""
    written_khz: NotRequired[dict[str, list[int]]]
    """The values that ranwatt may have left in each file. Without this key (version 2), any value is ours."""


class Offline(ClockError):
    """Some CPUs are offline, so their limit cannot be restored yet. The kernel keeps it until they return.

    :param files: the limit files that still hold ranwatt's value. All other files have been restored.
    """

    def __init__(self, files: list[str]) -> None:
        super().__init__(f"/{files[0]} keeps ranwatt's limit until its CPUs are back online")
        self.files = files


def undo(machine: Machine, record: UndoRecord) -> None:
    """Restore each file that still holds ranwatt's limit. A record from before the last boot is void.

    :raises ClockError: naming the files that could not be written, after trying all.
    :raises Offline: if only offline CPUs are left.
    """
    if record["boot_id"] != machine.get(BOOT_ID):
        return
    found = record["files_khz"]
    now = {path: read_khz(machine, path) for path in found}
    written = record.get("written_khz", {path: [khz] for path, khz in now.items()})
    touched = [path for path in found if path in written and now[path]]
    # A file that still shows its original value may have a write of ours pending in the kernel.
    ours = [
        path
        for path in touched
        if any(abs(now[path] - khz) <= ROUNDING_KHZ for khz in (found[path], *written[path]))
    ]
    restored = now | {path: found[path] for path in ours}
    for path in ours:  # An uncore's minimum must stay under a maximum that someone else has lowered.
        if path.endswith("/min_freq_khz"):
            restored[path] = min(found[path], restored[path.removesuffix("min_freq_khz") + "max_freq_khz"])
    write_all(machine, [(path, restored[path]) for path in ours])
    lower = [path for path in touched if path not in ours and now[path] < max(written[path])]
    lift_if_throttled(machine, {path: found[path] for path in lower if path.endswith("/scaling_max_freq")})
    # Wait for the kernel, or the next owner could mistake our limit for the host's own.
    wait(lambda: [path for path in ours if read_khz(machine, path) == now[path] != restored[path]])
    if offline := [path for path in found if path in written and not now[path]]:
        raise Offline(offline)
