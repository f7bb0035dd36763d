"""Follows the CPUs on which a node's stack runs, and the other stacks that share their clocks."""

import contextlib
import math
import time
from typing import Final

from ranwatt_agent.linux.clocks.neighbours import CpuClaims, running_stacks
from ranwatt_agent.linux.machine import Machine, format_cpus
from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.errors import NotRunning
from ranwatt_agent.node.local_stack.process import stack_cpus, stack_pid

RESCAN_S: Final = 3.0
"""Seconds between scans of the host's processes. A scan takes tens of ms, too long for every period."""


class StackCpus:
    """Tracks the CPUs on which a node's stack runs, and whether other stacks share those CPUs' clocks.

    A stack that a :class:`SiteStack` has announced for the same site counts as the node's own.
    """

    def __init__(self, config: ActuationConfig) -> None:
        assert config.host and config.station
        self._config, self._name = config, config.host.process or config.station.kind
        self.machine = Machine(config.host.root)
        self._cpus: frozenset[int] = frozenset()
        self._stacks: list[frozenset[int]] = []
        self._scanned_s = -math.inf
        self._claims: CpuClaims | None = None
        self._site_cpus: frozenset[int] = frozenset()
        self._pid: int | None = None
        self._identified = False
        self.asleep = False
        """Whether the cell sleeps, so that another process with the stack's name is not the stack."""
        self.paused = False
        """Whether to keep the CPUs last seen, because a stack is starting and has yet to pin its threads."""

    def cpus(self) -> frozenset[int]:
        """Return the stack's CPUs.

        :raises NotRunning: if the config names none, and the stack has not yet been seen on this host.
        """
        if time.monotonic() - self._scanned_s > RESCAN_S and not (self.paused and self._cpus):
            self._find_other_stacks()
            try:
                if not (self.asleep and self._cpus):
                    self._cpus = stack_cpus(self._config) or self._cpus
            except NotRunning:
                if not self._cpus:
                    raise
            self._scanned_s = time.monotonic()
        return self._cpus if self._config.host and self._config.host.cpus else self._cpus | self._site_cpus

    def _find_other_stacks(self) -> None:
        stacks = running_stacks(self.machine, self._name)
        with contextlib.suppress(NotRunning):
            self._pid = self._pid if self.asleep else stack_pid(self._config)
        if self._pid in stacks:
            self._identified = True
            del stacks[self._pid]
        if self._config.site_id is not None:
            with contextlib.suppress(OSError), contextlib.closing(CpuClaims(self.machine)) as claims:
                for pid in claims.of_site(self._config.site_id, stacks):
                    self._site_cpus |= stacks.pop(pid)  # They stay ours while that stack sleeps.
        self._stacks = list(stacks.values())

    def claim(self) -> frozenset[int]:
        """Return the stack's CPUs, and tell the host's other nodes that the stack uses them."""
        self._claims = self._claims or CpuClaims(self.machine)
        self._claims.claim(cpus := self.cpus())
        return cpus

    def neighbour(self, clocked_cpus: frozenset[int]) -> str | None:
        """If another stack runs on ``clocked_cpus``, return a message that says why their clock stays up."""
        ours = self.cpus()
        stacks = [cpus for cpus in self._stacks if cpus & clocked_cpus]
        # If our own stack could not be told from the others, one of those on our CPUs is taken for it.
        others = [cpus for cpus in stacks if cpus.isdisjoint(ours)] or stacks[not self._identified :]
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


class SiteStack:
    """A stack whose slots are timed for the clocks that another cell of its site has."""

    def __init__(self, config: ActuationConfig) -> None:
        self._config = config
        self._claims: CpuClaims | None = None
        self._scanned_s = -math.inf

    def announce(self, *, afresh: bool = False) -> None:
        """Tell the node that has the site's clocks that it may lower them under this stack, until we end."""
        assert self._config.host and self._config.site_id is not None
        if afresh or time.monotonic() - self._scanned_s > RESCAN_S:
            self._scanned_s = time.monotonic()
            with contextlib.suppress(NotRunning, OSError):  # A stack that is not announced keeps them up.
                self._claims = self._claims or CpuClaims(Machine(self._config.host.root))
                self._claims.claim_for_site(self._config.site_id, stack_pid(self._config))

    def close(self) -> None:
        claims, self._claims = self._claims, None
        if claims:
            claims.close()
