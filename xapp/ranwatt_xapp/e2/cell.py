"""An E2 node as one of the xApp's cells: each period goes to its policy, and the answer to the node."""

import logging
import uuid
from dataclasses import replace
from enum import StrEnum
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.fleet import Attachment
from ranwatt_xapp.e2.config import NodeConfig
from ranwatt_xapp.e2.controls import Channel
from ranwatt_xapp.e2.host_agent import Agent, Sample
from ranwatt_xapp.e2.kpm_report import Reporter, Values
from ranwatt_xapp.e2.steering import Steering
from ranwatt_xapp.policy.screening import screen

log = logging.getLogger(__name__)

UNMETERED_PERIODS: Final = 10
"""How long control goes on after a reading of power was due."""
BLIND_PERIODS: Final = 3
"""And after the last of throughput, or the last list of UEs."""


class Reason(StrEnum):
    """Why a cell is only observed."""

    OFF = "off"
    NO_CONTROL = "no_control"
    NODE_DIED = "node_died"
    RESTORE_PENDING = "restore_pending"
    NO_UES = "no_ues"
    NO_THROUGHPUT = "no_throughput"
    NO_POWER = "no_power"


_EXPLANATIONS: Final = {
    Reason.OFF: 'control is "off"',
    Reason.NO_CONTROL: "the node lacks the control: set e2.e2sm_rc_enabled, or e2.e2sm_ccc_enabled for CCC",
    Reason.NODE_DIED: "the node seems to die of controls; update it or leave CCC, then restart the xApp",
    Reason.RESTORE_PENDING: "an earlier cap has not been lifted yet",
    Reason.NO_UES: "RC caps each UE, and the node lists none (see metrics.layers.enable_rlc)",
    Reason.NO_THROUGHPUT: "throughput is unknown: give the agent a [station] (see metrics.layers.enable_rlc)",
}
_NO_AGENT: Final = "E2 carries no power: run `ranwatt-agent telemetry` beside the gNB, and give it as agent"


class RicCell:
    """Its methods need one caller at a time."""

    def __init__(
        self,
        fleet: Fleet,
        setup: Setup,
        config: NodeConfig,
        steering: Steering,
        channel: Channel,
        agent: Agent | None,
    ) -> None:
        self._fleet, self._config, self._agent = fleet, config, agent
        self._steering, self._channel = steering, channel
        self._setup = replace(setup, run_id=uuid.uuid4().hex)
        self._attachment: Attachment | None = None
        self._sequence = self._acknowledged = 0
        self._unmetered_periods, self._blind_periods = UNMETERED_PERIODS, BLIND_PERIODS
        self._why_unmetered = _NO_AGENT
        self._power_capped = False
        self.reason: Reason | None = None

    def period(self, reporter: Reporter, values: Values, sent_unix_s: float) -> Report:
        """Learn from the period that was reported at a time on the node's clock, and steer the next.

        :raises Refusal: if the xApp cannot take the cell now.
        """
        steering, sample = self._steering, self._sample()
        self._setup = replace(self._setup, actions=steering.see_host(sample))
        aligned = sample is not None and sample.aligned(sent_unix_s, self._setup.period_ms)
        acknowledged = self._channel.outcomes["acknowledged"]
        # Out of step with the gNB, the period after a control is partly under the old cap, and is no lesson.
        clean = aligned or acknowledged == self._acknowledged
        self._acknowledged, self._sequence = acknowledged, self._sequence + 1
        report = replace(
            reporter.report(values, screen(sample.report)[0] if sample else None),
            sequence=self._sequence,
            end_unix_ms=sample.report.end_unix_ms if sample and aligned else None,
        )
        kept = steering.guard.in_force
        report = steering.review(report, reporter.ues, clean=clean)
        blind = any(link.throughput_bps is None for link in report.links)
        self._blind_periods = self._blind_periods + 1 if blind else 0
        unlisted = reporter.ues is None and reporter.unlisted_periods >= BLIND_PERIODS
        self._observe_for(self._reason(unlisted=unlisted))
        control = self._attach().answer(report)
        baseline = steering.guard.baseline
        self._power_capped = control.fallback != baseline
        if self.reason:
            control = replace(control, action=baseline, fallback=baseline)
        elif not clean and kept and control.action.dl_airtime < kept.dl_airtime:
            control = replace(control, action=kept)  # It gets one whole period, unless the cell needs more.
        steering.steer(control)
        return report

    def detach(self) -> None:
        if self._attachment:
            self._attachment.close()
        self._attachment = None

    def _sample(self) -> Sample | None:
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

    def _reason(self, *, unlisted: bool) -> Reason | None:
        """Observing brings back the baseline. So missing figures do not end control under a cap on power."""
        capped = self._power_capped and self._agent is not None
        holds = {
            Reason.OFF: self._config.control == "off",
            Reason.NO_CONTROL: self._steering.target is None,
            Reason.NODE_DIED: self._steering.quarantined,
            Reason.RESTORE_PENDING: self._steering.restore_pending,
            Reason.NO_UES: unlisted and self._steering.needs_ues and not (capped and self._steering.capping),
            Reason.NO_THROUGHPUT: self._blind_periods >= BLIND_PERIODS and not capped,
            Reason.NO_POWER: self._unmetered_periods >= UNMETERED_PERIODS and not capped,
        }
        return next((reason for reason, held in holds.items() if held), None)

    def _observe_for(self, reason: Reason | None) -> None:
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
