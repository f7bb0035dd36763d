"""Sets the CPU clocks of a gNB's host through the host agent, since E2 has no control for them."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Setup
from ranwatt_common.problem_log import ProblemLog
from ranwatt_xapp.e2.host_agent import HostAgentClient, HostSample

log = logging.getLogger(__name__)


class HostClocks:
    """The clocks of one gNB's host. The agent restores them when a request expires, so they need no journal.

    :param agent: ``None`` if the clocks must be left alone.
    """

    def __init__(self, setup: Setup, agent: HostAgentClient | None) -> None:
        self._radio, self._agent = setup, agent
        self._offered: Mapping[str, tuple[float, ...]] = {}
        self.asked: Mapping[str, float] = {}
        self._due = False
        self._problem = ProblemLog(log, f"{setup.cell_id}: ")
        self.setup = setup
        """The cell's Setup, whose knobs include the clocks that the agent last offered."""
        self.in_force: Mapping[str, float] | None = {}
        """Each clock's level in MHz throughout the latest period, or ``None`` if unknown."""
        self.valid_for_ms = setup.period_ms
        """How long the agent is to keep the next requested levels. The caller copies it from each Control."""

    def see(self, sample: HostSample | None) -> None:
        """Record which clocks the agent offers, and which levels it reports for the latest period."""
        if sample and self._agent and sample.clocks_mhz != self._offered:
            self._declare(sample.clocks_mhz)
        applied = sample and sample.report.applied
        seen, baseline = applied.more if applied else {}, self.setup.uncontrolled.more
        self.in_force = {clock: seen[clock] for clock in baseline} if baseline.keys() <= seen.keys() else None
        self._due = sample is not None and not self.asked == self.in_force == baseline

    def set(self, levels_mhz: Mapping[str, float]) -> None:
        """Ask the agent for these clock levels, if they differ from those last requested."""
        if (asked := {**self.asked, **levels_mhz}) != self.asked:
            self.asked = asked
            self._send()

    def renew(self) -> None:
        """Renew the requested levels before they expire: once a period, unless they are the baseline."""
        if self._due:
            self._send()

    def _declare(self, offered: Mapping[str, tuple[float, ...]]) -> None:
        self._offered, self.setup = offered, self._radio
        try:
            self.setup = replace(self._radio, actions=replace(self._radio.actions, more=offered))
        except InputError as error:
            log.warning("%s: the agent's clocks are left alone: %s", self._radio.cell_id, error)
        self.asked = self.setup.uncontrolled.more
        log.info("%s: the agent offers %s", self._radio.cell_id, ", ".join(self.asked) or "no clock")

    def _send(self) -> None:
        assert self._agent
        self._due = False
        try:
            self._agent.set_clocks(self.asked, self.valid_for_ms)
        except RanwattError as error:
            self._problem.note(str(error))
        else:
            self._problem.note(None)
