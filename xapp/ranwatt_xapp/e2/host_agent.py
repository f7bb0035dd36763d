"""The gRPC client of the host agent beside a gNB. The agent reads power and sets clocks, which E2 cannot."""

import contextlib
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

import grpc

from ranwatt_common import transport, wire
from ranwatt_common.callers import AGENT_ACCOUNT, check_server
from ranwatt_common.errors import RanwattError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report
from ranwatt_proto import telemetry_pb2, telemetry_pb2_grpc

log = logging.getLogger(__name__)

SKEW_SHARE: Final = 0.25
"""An indication is in step with the gNB if it follows the gNB's own report within this share of a period."""
_RECHECK_S: Final = 3.0
"""Seconds between checks of which local user runs the agent. gRPC can reconnect to another without notice."""


@dataclass(frozen=True, slots=True)
class HostSample:
    """The host agent's report of its latest period, with the description of its meter and clocks."""

    report: Report
    power_excludes_radio: bool
    meter: str | None = None
    simulated: bool = False
    clocks_mhz: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """The levels of the clocks that the agent lets the xApp set."""
    meter_id: str | None = None

    def aligned(self, sent_unix_s: float, period_ms: int) -> bool:
        """Tell whether the indication sent at ``sent_unix_s`` came just after the gNB's own period ended.

        KPM repeats the gNB's last report, however old it is. A control that answers a late indication
        lands in the middle of the gNB's next period.
        """
        if self.report.ue_count is None or self.report.end_unix_ms is None:
            return False
        return 0 <= 1000 * sent_unix_s - self.report.end_unix_ms <= SKEW_SHARE * period_ms


class HostAgentClient:
    """Polls one host agent. Each period is returned once, so that a stuck agent's reading is not reused."""

    def __init__(self, address: str, tls_dir: Path | None, period_ms: int, timeout_s: float) -> None:
        self._address, self._tls_dir = address, tls_dir
        self._period_ms, self._timeout_s = period_ms, timeout_s
        self._channel = transport.open_channel(address, tls_dir)
        self._last: Report | None = None
        self._trusted_until_s = 0.0

    def await_period_end(self) -> None:
        """Wait until the gNB ends a period, if the agent can tell, so that a subscription starts in step."""
        with contextlib.suppress(RanwattError):
            self._last = self._latest().report
            if self._last.ue_count is not None:
                self.sample(wait_periods=1)

    def sample(self, wait_periods: float = SKEW_SHARE) -> HostSample:
        """Return the agent's next period, or raise ``RanwattError`` if none comes in ``wait_periods``."""
        deadline_s = time.monotonic() + wait_periods * self._period_ms / 1000
        while (sample := self._latest()).report == self._last:
            if time.monotonic() >= deadline_s:
                raise RanwattError(f"the agent at {self._address} has no new reading")
            time.sleep(self._period_ms / 20_000)
        if self._tls_dir is None and time.monotonic() >= self._trusted_until_s:
            self._check_user()
        self._last = sample.report
        duration_ms = sample.report.duration_ms or self._period_ms
        if not 0.6 < duration_ms / self._period_ms < 1.6:  # The reading would be of another span of time.
            raise RanwattError(
                f"a period of the agent at {self._address} lasted {duration_ms} ms, and period_ms is "
                f"{self._period_ms}: they and the gNB's du_report_period must all be equal"
            )
        return sample

    def set_clocks(self, levels_mhz: Mapping[str, float], valid_for_ms: int) -> None:
        """Have the agent set the host's clocks for ``valid_for_ms``. A failure raises ``RanwattError``."""
        order = telemetry_pb2.ClockOrder(levels_mhz=levels_mhz, valid_for_ms=valid_for_ms)
        try:
            telemetry_pb2_grpc.TelemetryStub(self._channel).SetClocks(order, timeout=self._timeout_s)
        except grpc.RpcError as error:
            raise RanwattError(f"the agent at {self._address} set no clock: {error.details()}") from None

    def close(self) -> None:
        self._channel.close()

    def _check_user(self) -> None:
        try:
            check_server(self._address, AGENT_ACCOUNT)
        except RanwattError as error:
            raise RanwattError(f"the agent at {self._address} is not trusted: {error}") from None
        self._trusted_until_s = time.monotonic() + _RECHECK_S

    def _latest(self) -> HostSample:
        try:
            stub = telemetry_pb2_grpc.TelemetryStub(self._channel)
            reply = stub.Latest(telemetry_pb2.TelemetryRequest(), timeout=self._timeout_s)
        except grpc.RpcError as error:
            self._trusted_until_s = 0.0
            self._renew_channel()
            raise RanwattError(f"the agent at {self._address} gives no report: {error.details()}") from None
        report = wire.decode_report(reply.report)
        clocks_mhz = {knob.name: tuple(knob.levels) for knob in reply.clocks if knob.name in CLOCKS}
        meter, meter_id = reply.meter or None, reply.meter_id or None
        return HostSample(report, reply.power_excludes_radio, meter, reply.simulated, clocks_mhz, meter_id)

    def _renew_channel(self) -> None:
        """Open a new gRPC channel, which rereads the certificates and skips gRPC's two-minute back-off."""
        try:
            old, self._channel = self._channel, transport.open_channel(self._address, self._tls_dir)
            old.close()
        except OSError as error:
            log.warning("keeping the old certificates for the agent at %s: %s", self._address, error)
