"""Follows the CPUs on which a node's stack runs, and the other stacks that share their clocks."""

import math
import time
from typing import Final

from ranwatt_agent.linux.clocks.neighbours import CpuClaims, running_stacks
from ranwatt_agent.linux.machine import Machine, format_cpus
from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.errors import NotRunning
from ranwatt_agent.node.local_stack.process import stack_cpus

RESCAN_S: Final = 3.0
"""Seconds between scans of the host's processes. A scan takes tens of ms, too long for every period."""


class StackCpus:
    """Tracks the CPUs on which a node's stack runs, and whether other stacks share those CPUs' clocks."""

    def __init__(self, config: ActuationConfig) -> None:
        assert config.host and config.station
        self._config, self._name = config, config.host.process or config.station.kind
        self.machine = Machine(config.host.root)
        self._cpus: frozenset[int] = frozenset()
        self._stacks: list[frozenset[int]] = []
        self._scanned_s = -math.inf
        self._claims: CpuClaims | None = None

    def cpus(self) -> frozenset[int]:
        """Return the stack's CPUs.

        :raises NotRunning: if the config names none, and the stack has not yet been seen on this host.
        """
        if time.monotonic() - self._scanned_s > RESCAN_S:
            self._stacks = running_stacks(self.machine, self._name)
            try:
                self._cpus = stack_cpus(self._config) or self._cpus
            except NotRunning:
                if not self._cpus:
                    raise
            self._scanned_s = time.monotonic()
        return self._cpus

    def claim(self) -> frozenset[int]:
        """Return the stack's CPUs, and tell the host's other nodes that the stack uses them."""
        self._claims = self._claims or CpuClaims(self.machine)
        self._claims.claim(self.cpus())
        return self._cpus

    def neighbour(self, clocked_cpus: frozenset[int]) -> str | None:
        """If another stack runs on ``clocked_cpus``, return a message that says why their clock stays up."""
        ours = self.cpus()
        stacks = [cpus for cpus in self._stacks if cpus & clocked_cpus]
        others = [cpus for cpus in stacks if cpus.isdisjoint(ours)] or stacks[1:]
        shared = clocked_cpus & frozenset().union(*others)
        if self._claims:
            shared |= self._claims.claimed_by_others(clocked_cpus)
        if not shared:
            return None
        return (
            f"another base station or node uses CPUs {format_cpus(shared)}, which share this clock. "
            "A lower clock could make the other's slots late, and this node would not see it"
        )

    def invalidate(self) -> None:
        """Look the stack's CPUs up again on next use, because the stack may have restarted on other CPUs."""
        self._scanned_s = -math.inf

    def close(self) -> None:
        claims, self._claims = self._claims, None
        if claims:
            claims.close()
