"""Finds the slot deadlines of the gNB that a node's config describes."""

import contextlib
import logging
import os
import time
from dataclasses import replace
from pathlib import Path

from ranwatt_agent.linux.tasks import start_ticks
from ranwatt_agent.node.config import ActuationConfig, HostConfig
from ranwatt_agent.node.errors import NotRunning
from ranwatt_agent.node.local_stack.process import stack_cpus, stack_pid
from ranwatt_agent.node.slack.gnb_config import Deadlines, config_files, read_deadlines, stated_deadlines
from ranwatt_common.errors import InputError, RanwattError

log = logging.getLogger(__name__)


class GnbDeadlines:
    """Finds and caches a gNB's slot deadlines, from the node's config or the running gNB's YAML files."""

    def __init__(self, config: ActuationConfig) -> None:
        self._config = config
        self._known: Deadlines | None = None

    def get(self) -> Deadlines:
        """Return the gNB's slot deadlines. If they are unknown, the error says what to add to the config."""
        if self._known is None:
            found = self._find()
            with contextlib.suppress(NotRunning):
                found = replace(found, cores=min(found.cores, len(stack_cpus(self._config)) or found.cores))
            if self._config.slot_deadline_us is None:
                message = "the gNB has %.0f µs for a downlink slot, and %.0f µs for an uplink slot"
                log.info(message, found.downlink_us, found.uplink_us)
            self._known = found
        return self._known

    def invalidate(self) -> None:
        """Forget the cached deadlines, because the gNB may have restarted with another config."""
        self._known = None

    def _find(self) -> Deadlines:
        host = self._config.host or HostConfig()
        if host.slot_deadline_us:
            return stated_deadlines(host.slot_deadline_us)
        if host.gnb_config:
            return read_deadlines(host.gnb_config)
        try:
            return _of_process(stack_pid(self._config))
        except (RanwattError, OSError) as error:
            raise RanwattError(
                f"the gNB's slot deadline is unknown ({error}). "
                "Name the gNB's YAML files in host.gnb_config, or give host.slot_deadline_us"
            ) from None


def _of_process(pid: int) -> Deadlines:
    """Read the slot deadlines from a running gNB's YAML files, through ``/proc`` so that containers work."""
    process = Path(f"/proc/{pid}")
    arguments = [os.fsdecode(word) for word in (process / "cmdline").read_bytes().split(b"\0")[1:] if word]
    files = [
        process / ("root" if name[0] == "/" else "cwd") / name.lstrip("/") for name in config_files(arguments)
    ]
    if not files:
        raise InputError(f"process {pid} was started without -c FILE")
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (start_ticks(pid) or 0) / os.sysconf("SC_CLK_TCK")
    for file in files:
        if file.stat().st_mtime > time.time() - age_s + 1:  # A second covers the rounding of both times.
            raise InputError(f"{file.name} was changed after the gNB had started")
    return read_deadlines(files, arguments)
