"""The clocks of a gNB's host. E2 has no control for them, so they go by the host agent."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Setup
from ranwatt_common.problem_log import ProblemLog
from ranwatt_xapp.e2.host_agent import Agent, Sample

log = logging.getLogger(__name__)


class HostClocks:
    """Orders expire at the agent, so they need no journal, and one that fails never holds up a cap.

    :param agent: ``None`` if nothing may be sent.
    """

    def __init__(self, setup: Setup, agent: Agent | None) -> None:
        self._radio, self._agent = setup, agent
        self._offered: Mapping[str, tuple[float, ...]] = {}
        self.asked: Mapping[str, float] = {}
        self._due = False
        self._problem = ProblemLog(log, f"{setup.cell_id}: ")
        self.setup = setup
        """The cell with the clocks that its agent last offered."""
        self.in_force: Mapping[str, float] | None = {}
        """Throughout the latest period, or ``None`` if unknown."""
        self.valid_for_ms = setup.period_ms
        """Set it to each Control's."""

    def see(self, sample: Sample | None) -> None:
        """Take in what the agent said of a period, if anything."""
        if sample and self._agent and sample.clocks_mhz != self._offered:
            self._declare(sample.clocks_mhz)
        applied = sample and sample.report.applied
        seen, baseline = applied.more if applied else {}, self.setup.uncontrolled.more
        self.in_force = {clock: seen[clock] for clock in baseline} if baseline.keys() <= seen.keys() else None
        self._due = sample is not None and not self.asked == self.in_force == baseline

    def set(self, levels_mhz: Mapping[str, float]) -> None:
        """Order these levels from the agent, unless they were ordered already. Other clocks keep theirs."""
        if (asked := {**self.asked, **levels_mhz}) != self.asked:
            self.asked = asked
            self._send()

    def renew(self) -> None:
        """Repeat the order, unless this period has had one or the clocks rest at their baseline."""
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
