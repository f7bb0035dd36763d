"""Connects an E2 node to the xApp's fleet: each Report goes to the policy, and its action to the node."""

import logging
import uuid
from dataclasses import replace
from enum import StrEnum
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.fleet import Attachment
from ranwatt_xapp.e2.config import E2NodeConfig
from ranwatt_xapp.e2.host_agent import HostAgentClient, HostSample
from ranwatt_xapp.e2.kpm_report import KpmReporter, Values
from ranwatt_xapp.e2.quota import ControlSender
from ranwatt_xapp.e2.steering import Steering
from ranwatt_xapp.policy.screening import screen

log = logging.getLogger(__name__)

UNMETERED_PERIODS: Final = 10
"""A cell is controlled for this many periods after a power reading was due, and then only observed."""
NO_TRAFFIC_DATA_PERIODS: Final = 3
"""A cell is only observed after this many periods without throughput, or without a list of UEs."""


class ObservingReason(StrEnum):
    """Why a cell is only observed."""

    OFF = "off"
    NO_CONTROL = "no_control"
    NODE_DIED = "node_died"
    RESTORE_PENDING = "restore_pending"
    NO_UES = "no_ues"
    NO_THROUGHPUT = "no_throughput"
    NO_POWER = "no_power"


_EXPLANATIONS: Final = {
    ObservingReason.OFF: 'control is "off"',
    ObservingReason.NO_CONTROL: "the node offers no PRB cap (srsRAN and OCUDU need e2.e2sm_rc_enabled)",
    ObservingReason.NODE_DIED: "controls crash the node: update it or avoid CCC, then restart the xApp",
    ObservingReason.RESTORE_PENDING: "an earlier PRB cap has not been lifted yet",
    ObservingReason.NO_UES: "the node lists no UEs for E2SM-RC to cap: set metrics.layers.enable_rlc",
    ObservingReason.NO_THROUGHPUT: "throughput is unknown: give the host agent a [station] table",
}
_NO_AGENT: Final = "E2 carries no power: run `ranwatt-agent telemetry` beside the gNB, and set agent"


class E2Cell:
    """The cell of one E2 node, which is controlled or only observed. It is not thread-safe."""

    def __init__(
        self,
        fleet: Fleet,
        setup: Setup,
        config: E2NodeConfig,
        steering: Steering,
        sender: ControlSender,
        agent: HostAgentClient | None,
    ) -> None:
        self._fleet, self._config, self._agent = fleet, config, agent
        self._steering, self._sender = steering, sender
        self._setup = replace(setup, run_id=uuid.uuid4().hex)
        self._attachment: Attachment | None = None
        self._sequence = self._acknowledged = 0
        self._unmetered_periods, self._rateless_periods = UNMETERED_PERIODS, NO_TRAFFIC_DATA_PERIODS
        self._why_unmetered = _NO_AGENT
        self._power_capped = False
        self.reason: ObservingReason | None = None

    def period(self, reporter: KpmReporter, values: Values, sent_unix_s: float) -> Report:
        """Give one period's KPM values to the policy, apply its action, and return the period's Report.

        :param sent_unix_s: when the node sent the values, by its own clock.
        :raises Refusal: if the xApp cannot take the cell now.
        """
        steering, sample = self._steering, self._sample()
        self._setup = replace(self._setup, actions=steering.see_host(sample))
        aligned = sample is not None and sample.aligned(sent_unix_s, self._setup.period_ms)
        acknowledged = self._sender.outcomes["acknowledged"]
        # If our periods are not aligned with the gNB's, the period after a control mixes two caps, so it
        # is not used for learning.
        clean = aligned or acknowledged == self._acknowledged
        self._acknowledged, self._sequence = acknowledged, self._sequence + 1
        report = replace(
            reporter.report(values, screen(sample.report)[0] if sample else None),
            sequence=self._sequence,
            end_unix_ms=sample.report.end_unix_ms if sample and aligned else None,
        )
        kept = steering.guard.in_force
        report = steering.review(report, reporter.ues, clean=clean)
        rateless = any(link.throughput_bps is None for link in report.links)
        self._rateless_periods = self._rateless_periods + 1 if rateless else 0
        overdue = reporter.unlisted_periods >= NO_TRAFFIC_DATA_PERIODS
        unlisted = reporter.ues is None and (overdue or not reporter.addressable)
        self._observe_for(self._reason(unlisted=unlisted))
        control = self._attach().answer(report)
        baseline = steering.guard.baseline
        self._power_capped = control.fallback != baseline
        if self.reason:
            control = replace(control, action=baseline, fallback=baseline)
        elif not clean and kept and control.action.dl_airtime < kept.dl_airtime:
            control = replace(control, action=kept)  # Measure one whole period before lowering the cap.
        steering.steer(control)
        return report

    def detach(self) -> None:
        if self._attachment:
            self._attachment.close()
        self._attachment = None

    def _sample(self) -> HostSample | None:
        self._unmetered_periods += 1
        if self._agent is None:
            return None
        try:
            sample = self._agent.sample()
        except RanwattError as error:
            self._why_unmetered = f"there is no power reading, since {error}"
            return None
        self._setup = replace(
            self._setup,
            power_excludes_radio=sample.power_excludes_radio,
            meter=sample.meter,
            meter_id=sample.meter_id,
            simulated=sample.simulated,
        )
        if screen(sample.report)[0].power_w is None:
            self._why_unmetered = "the agent's meter gives no power reading"
        else:
            # A slow meter's next reading is not due until another span has passed.
            self._unmetered_periods = min(1 - (sample.report.power_span_ms or 0) // self._setup.period_ms, 0)
        return sample

    def _reason(self, *, unlisted: bool) -> ObservingReason | None:
        """Return why the cell must only be observed, or ``None`` if it may be controlled.

        An observed cell runs at its baseline. So under a power cap, missing readings do not end control.
        """
        capped = self._power_capped and self._agent is not None
        holds = {
            ObservingReason.OFF: self._config.control == "off",
            ObservingReason.NO_CONTROL: self._steering.target is None,
            ObservingReason.NODE_DIED: self._steering.quarantined,
            ObservingReason.RESTORE_PENDING: self._steering.restore_pending,
            ObservingReason.NO_UES: unlisted
            and self._steering.needs_ues
            and not (capped and self._steering.capping),
            ObservingReason.NO_THROUGHPUT: self._rateless_periods >= NO_TRAFFIC_DATA_PERIODS and not capped,
            ObservingReason.NO_POWER: self._unmetered_periods >= UNMETERED_PERIODS and not capped,
        }
        return next((reason for reason, held in holds.items() if held), None)

    def _observe_for(self, reason: ObservingReason | None) -> None:
        if reason and reason != self.reason:
            why = _EXPLANATIONS.get(reason, self._why_unmetered)
            log.warning("%s is only observed: %s", self._setup.cell_id, why)
        elif not reason and (self.reason or not self._attachment) and (target := self._steering.target):
            log.info("%s is controlled by E2SM-%s", self._setup.cell_id, target.method.upper())
        self.reason = reason

    def _attach(self) -> Attachment:
        setup = replace(self._setup, observe_only=self.reason is not None)
        if self._attachment is None or self._attachment.setup != setup:
            self.detach()
            self._attachment = self._fleet.attach(setup)
        return self._attachment
