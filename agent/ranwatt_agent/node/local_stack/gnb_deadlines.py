"""Finds the slot deadlines of the gNB that a node's config describes."""

import contextlib
import logging
import math
from dataclasses import replace

from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.errors import NotRunning
from ranwatt_agent.node.local_stack.files import running_gnb_settings
from ranwatt_agent.node.local_stack.process import stack_cpus
from ranwatt_agent.node.stack_config.gnb_deadlines import Deadlines, gnb_deadlines, stated_deadlines
from ranwatt_common.errors import RanwattError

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
        stated_us = self._config.slot_deadline_us
        try:
            found = gnb_deadlines(running_gnb_settings(self._config))
        except (RanwattError, OSError) as error:
            if stated_us:
                return stated_deadlines(stated_us)
            raise RanwattError(
                f"the gNB's slot deadline is unknown ({error}). "
                "Name the gNB's YAML files in host.gnb_config, or give host.slot_deadline_us"
            ) from None
        if stated_us is None or math.isclose(stated_us, found.downlink_us, abs_tol=1):
            return found
        if stated_us > found.downlink_us:
            message = "host.slot_deadline_us is %.0f µs, but by the gNB's YAML a slot has only %.0f µs"
            log.warning(message, stated_us, found.downlink_us)
        return stated_deadlines(stated_us)
