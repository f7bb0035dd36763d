"""Takes back ranwatt's own limits on a clock, and leaves those that others have set since."""

from typing import Final, NotRequired, TypedDict

from ranwatt_agent.linux.clocks.domain import ROUNDING_KHZ, ClockError
from ranwatt_agent.linux.clocks.sysfs import lift_if_throttled, read_khz, wait, write_all
from ranwatt_agent.linux.machine import Machine

BOOT_ID: Final = "proc/sys/kernel/random/boot_id"


class UndoRecord(TypedDict):
    """All that another process needs to put a clock back, as JSON values."""

    boot_id: str | None
    files_khz: dict[str, int]
    """What each file held before, in the order in which to write them."""
    written_khz: NotRequired[dict[str, list[int]]]
    """What ranwatt may have left in each file. A journal of version 2 lacks it: all then counts as ours."""


class Offline(ClockError):
    """Some CPUs cannot be restored until they are online. The kernel keeps their limit meanwhile.

    :param files: the limits that are still ours. All others have been restored.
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
    # A file that still shows what was found may have our write queued behind it.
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
    # The next owner must not take our limit for the host's own.
    wait(lambda: [path for path in ours if read_khz(machine, path) == now[path] != restored[path]])
    if offline := [path for path in found if path in written and not now[path]]:
        raise Offline(offline)
