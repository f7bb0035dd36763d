"""An emulator of srsRAN's E2 agent in front of a simulated NR cell, with a host agent that reports power."""

import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, Final, NamedTuple

from ranwatt_agent.node.telemetry.clock_lease import ClockLease
from ranwatt_agent.node.telemetry.server import TelemetryServer
from ranwatt_common.actions import Action
from ranwatt_common.messages import Report
from ranwatt_sim.episode import Scenario
from ranwatt_sim.ric import wire
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.prb_day import prb_percent
from ranwatt_xapp.e2.codec import WireError, ccc, e2ap, kpm
from ranwatt_xapp.e2.codec.identities import pack_plmn
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.kpm_report import CQI, NODE_NAMES, PRB_USE, THROUGHPUTS, VOLUMES

KPM, RC, CCC = 2, 3, 4
FIRST_GNB_ID: Final = 0x19B
RESTART_PERIODS: Final = 5

_CELL_ID_BITS: Final = 14  # A cell's identity has 36 bits, and begins with the gNB's 22.
_DEPARTED_KBPS: Final = 5000
_STARVED_PRBS: Final = 5  # OCUDU 26.04 gave no uplink grant to UEs that were held to so few.
_FAILURE: Final = ("misc", 3)
_FUNCTIONS: Final = {
    Fault.NO_KPM: e2ap.RanFunction(
        KPM, wire.KPM_OID, wire.encode_function({kpm.NODE_STYLE: NODE_NAMES, kpm.UE_STYLE: NODE_NAMES})
    ),
    Fault.NO_RC: e2ap.RanFunction(RC, wire.RC_OID, wire.encode_rc_function()),
    Fault.NO_CCC: e2ap.RanFunction(
        CCC, wire.CCC_OID, json.dumps({"ranConfigurationStructureName": ccc.STRUCTURE}).encode()
    ),
}
"""The gNB's RAN functions, each under the fault that removes it."""


class PrbPercents(NamedTuple):
    """A slice's minimum, maximum and dedicated percentage of the cell's PRBs."""

    least: int = 0
    most: int = 100
    dedicated: int = 0


class _QuotaRequest(NamedTuple):
    """The cap on PRBs that one decoded control asks for."""

    ue: int | None  # None for the slice.
    percent: int
    target_exists: bool  # Whether the UE or the cell exists. If not, the control is refused.
    slice_exists: bool  # If not, the control is acknowledged and does nothing.
    least_percent: int = 0


class E2Gnb:
    """An emulated DU with one cell and one slice, SST 1. Any thread may call it or change its ``faults``.

    :param shares: the slice's percentages of the PRBs, as the gNB's config would set them.
    """

    def __init__(
        self,
        scenario: Scenario,
        index: int = 0,
        faults: Iterable[Fault] = (),
        shares: PrbPercents | None = None,
    ) -> None:
        self.cell, self.faults = scenario.cell(), set(faults)
        self.setup = self.cell.setup()
        assert self.setup.prbs
        self._prbs = self.setup.prbs
        self._gnb_id = FIRST_GNB_ID + index
        self.name = f"gnbd_001_001_{self._gnb_id:06x}_0"
        self.host_action = self.setup.uncontrolled
        """The baseline action, with the CPU clocks that the host agent has set."""
        self._lease = ClockLease(self.setup, self._set_host, lambda: self._clock_s)
        self.agent = TelemetryServer(replace(self.setup, meter="gnb"), "127.0.0.1:0", lease=self._lease)
        self._lock = threading.RLock()
        self._ue_ids = itertools.count()
        self._clock_s = time.time()
        self._down_periods = 0
        self._previous_w: float | None = None
        self.shares = self._configured_shares = shares or PrbPercents()
        self.frozen = False
        self.ue_percents = {next(self._ue_ids): 100 for _ in range(scenario.world.ues)}
        self.subscriptions: dict[int, tuple[int, tuple[str, ...]]] = {}
        """Each subscription's KPM report style and measurement names, by its instance id."""
        self._periods_apart: dict[int, int] = {}
        self.controls: deque[tuple[int | None, int]] = deque(maxlen=10_000)
        """The latest controls received, each as a UE's id (``None`` for the slice) and a percentage."""

    @property
    def connected(self) -> bool:
        return not self._down_periods and Fault.DOWN not in self.faults

    @property
    def share(self) -> float:
        """The share of the PRBs that the cell may use. The UEs have equal traffic, so their caps add up."""
        return min(self.shares.most, sum(self.ue_percents.values())) / 100

    def description(self) -> NodeDescription:
        """Return what the gNB says about itself in its E2 Setup Request."""
        functions = tuple(function for absence, function in _FUNCTIONS.items() if absence not in self.faults)
        return NodeDescription(functions, pack_plmn("00101"), f"{self._gnb_id:022b}")

    def xapp_settings(self) -> dict[str, Any]:
        """Return the ``[nodes.NAME]`` table with which the xApp controls this gNB."""
        assert self.setup.nr
        return {"agent": self.agent.address, "prbs": self._prbs, "nr": asdict(self.setup.nr)}

    def subscribe(self, instance: int, function: int, trigger: bytes, action: bytes) -> None:
        """Start a KPM subscription, or raise ``WireError`` if the gNB does not admit its action."""
        period_ms, style, names = wire.decode_subscription(trigger, action)
        known = {*NODE_NAMES, *([] if Fault.STRICT_NAMES in self.faults else [CQI])}
        if function != KPM or not known.issuperset(names):
            raise WireError(f"the emulated gNB measures only {', '.join(sorted(known))}")
        if period_ms % self.setup.period_ms:
            raise WireError(f"the emulated gNB reports at multiples of {self.setup.period_ms} ms only")
        with self._lock:
            self.subscriptions[instance] = style, names
            self._periods_apart[instance] = period_ms // self.setup.period_ms

    def unsubscribe(self, instance: int) -> None:
        with self._lock:
            self.subscriptions.pop(instance, None)
            self._periods_apart.pop(instance, None)

    def control(self, request: e2ap.ControlRequest) -> e2ap.ControlReply | None:
        """Carry out a control and return the reply. As in srsRAN, an undecodable control gets none."""
        try:
            cap = self._read_control(request)
        except WireError:
            return None
        with self._lock:
            self.controls.append((cap.ue, cap.percent))
            if Fault.ABORT in self.faults:
                self.restart()
                return None
            self.frozen |= cap.ue is None and Fault.ONE_WORKER in self.faults
            if self.frozen:
                return None
            accepted = cap.target_exists and Fault.REFUSE_CONTROLS not in self.faults
            if accepted and cap.slice_exists and Fault.IGNORE_CONTROLS not in self.faults:
                if cap.ue is not None:
                    self.ue_percents[cap.ue] = cap.percent
                elif cap.least_percent <= cap.percent:  # Otherwise srsRAN only logs a warning.
                    self.shares = PrbPercents(cap.least_percent, cap.percent)  # It drops the dedicated share.
        reply = e2ap.ControlReply(
            request.requestor, request.instance, request.function, None if accepted else _FAILURE
        )
        return None if Fault.DROP_REPLIES in self.faults else reply

    def reattach_ues(self) -> None:
        """Make every UE attach again, so that it has a new id and no PRB cap."""
        with self._lock:
            self.ue_percents = {next(self._ue_ids): 100 for _ in self.ue_percents}

    def restart(self) -> None:
        with self._lock:
            self._down_periods, self.shares, self.frozen = RESTART_PERIODS, self._configured_shares, False
            self.subscriptions.clear()
            self.reattach_ues()

    def tick(self) -> list[e2ap.Indication]:
        """Simulate one period, publish its report through the host agent, and return its indications."""
        with self._lock:
            if self.frozen:
                return []
            self._lease.expire()
            self.cell.apply(replace(self.host_action, dl_airtime=self.share, ul_airtime=self.share))
            report = self.cell.measure()
            if Fault.COLLAPSE in self.faults and self.share < 1:
                stopped = replace(report.downlink, throughput_bps=0.0, airtime_used=0.0)
                report = replace(report, downlink=stopped)
            if max(self.ue_percents.values()) * self._prbs // 100 <= _STARVED_PRBS:
                report = replace(report, uplink=replace(report.uplink, throughput_bps=0.0, airtime_used=0.0))
            self._clock_s += self.setup.period_ms / 1000
            lag_s = self.setup.period_ms / 2000 if Fault.OUT_OF_STEP in self.faults else 0.002
            # Like srsRAN, give the time of sending as the start of collection.
            header = wire.encode_header(self._clock_s + lag_s, 2 if Fault.KPM_V2 in self.faults else 3)
            self._publish(report)
            if not self.connected:
                self.subscriptions.clear()
            self._down_periods = max(self._down_periods - 1, 0)
            return [
                e2ap.Indication(123, instance, KPM, 1, header, wire.encode_message(measured))
                for instance, (style, names) in self.subscriptions.items()
                if Fault.SILENT not in self.faults
                and report.sequence % self._periods_apart[instance] == 0
                and (measured := self._measure(report, style, names))
            ]

    def close(self) -> None:
        self.agent.close()

    def _set_host(self, action: Action) -> None:
        self.host_action = action

    def _read_control(self, request: e2ap.ControlRequest) -> _QuotaRequest:
        if request.function == RC:
            ue, percent = wire.decode_rc(request.header, request.message)
            return _QuotaRequest(ue, percent, ue in self.ue_percents, slice_exists=True)
        nci, slices, least, most = wire.decode_ccc(request.message)
        return _QuotaRequest(None, most, nci == self._gnb_id << _CELL_ID_BITS, {"sst": 1} in slices, least)

    def _publish(self, report: Report) -> None:
        seen = Report(report.sequence, power_w=report.power_w) if Fault.METER_ONLY in self.faults else report
        earlier_w, self._previous_w = self._previous_w, report.power_w
        if Fault.POWER_CLOCK in self.faults:
            mean_w = earlier_w and report.power_w and (earlier_w + report.power_w) / 2
            period_ms = self.setup.period_ms
            seen = replace(seen, power_w=mean_w, power_span_ms=period_ms, power_age_ms=period_ms // 2)
        # The gNB's own metrics do not give the PRBs in use.
        downlink, uplink = (replace(link, airtime_used=None) for link in seen.links)
        self.agent.publish(
            replace(
                seen,
                applied=report.applied and replace(self.setup.uncontrolled, more=report.applied.more),
                downlink=downlink,
                uplink=uplink,
                power_w=None if Fault.NO_POWER in self.faults else seen.power_w,
                end_unix_ms=round(1000 * self._clock_s),
                duration_ms=self.setup.period_ms,
            )
        )

    def _measure(
        self, report: Report, style: int, names: tuple[str, ...]
    ) -> kpm.MeasurementTable | dict[int, kpm.MeasurementTable]:
        """Return a period's KPM measurements, rounded down to whole kbit and whole PRBs as in srsRAN."""
        period_ms, count = self.setup.period_ms, len(list(self.ue_percents)[: report.ue_count])
        ues = [] if Fault.NO_RLC in self.faults else list(self.ue_percents)[:count]
        idle = len(ues) if Fault.IDLE_BEARERS in self.faults else int(Fault.ONE_IDLE_BEARER in self.faults)
        departed_kbps = _DEPARTED_KBPS * (Fault.DEPARTED_UE in self.faults)
        node: dict[str, float] = {
            CQI: 1835 if Fault.BAD_CQI in self.faults else round(report.downlink.cqi_mean or 0)
        }
        each = {ue: dict(node) for ue in ues}
        volumes_bits = self._admitted_bits(report), (report.uplink.throughput_bps or 0) * period_ms / 1000
        for link, volume_bits, rate, volume, prbs in zip(
            report.links, volumes_bits, THROUGHPUTS, VOLUMES, PRB_USE, strict=True
        ):
            for rank, own in enumerate(each.values()):
                part = (rank >= idle) / count
                own[rate] = float(int(part * (link.throughput_bps or 0) / 1000))
                own[volume] = int(part * volume_bits / 1000)
                own[prbs] = prb_percent(link, self._prbs, count)
            total_kbps = sum(own[rate] for own in each.values()) + departed_kbps
            node[rate] = float(
                total_kbps // (count or 1) if Fault.MEAN_THROUGHPUT in self.faults else total_kbps
            )
            node[volume] = sum(own[volume] for own in each.values()) + departed_kbps * period_ms // 1000
            node[prbs] = prb_percent(link, self._prbs)

        def row(values: dict[str, float]) -> kpm.MeasurementTable:
            return kpm.MeasurementTable((tuple(values[name] for name in names),), names, period_ms)

        return row(node) if style == kpm.NODE_STYLE else {ue: row(own) for ue, own in each.items()}

    def _admitted_bits(self, report: Report) -> float:
        """Return the bits that entered the downlink's queue in a period: the arrivals less those dropped."""
        truth, period_s = self.cell.truth, self.setup.period_ms / 1000
        unserved_bits = (truth.demand_bps[0] - truth.served_bps[0]) * period_s
        dropped_bits = unserved_bits - (report.downlink.backlog_bits or 0)
        return max((report.downlink.arrivals_bps or 0) * period_s - dropped_bits, 0)
