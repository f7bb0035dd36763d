"""The agent's gRPC service for power and context."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import grpc

from ranwatt_common import transport, wire
from ranwatt_common.messages import Report, Setup
from ranwatt_proto import telemetry_pb2, telemetry_pb2_grpc

MAX_CALLS: Final = 16
SERVICE_NAME: Final = telemetry_pb2.DESCRIPTOR.services_by_name["Telemetry"].full_name


class TelemetryServer(telemetry_pb2_grpc.TelemetryServicer):
    """Serves whatever was last given to :meth:`publish`."""

    def __init__(
        self, setup: Setup, address: str, tls_dir: Path | None = None, *, insecure: bool = False
    ) -> None:
        self._setup = setup
        self._changed = threading.Condition()
        self._sample: telemetry_pb2.TelemetrySample | None = None
        self._server = transport.make_server(MAX_CALLS)
        telemetry_pb2_grpc.add_TelemetryServicer_to_server(self, self._server)
        self.address, _ = transport.start_server(
            self._server, address, [SERVICE_NAME], tls_dir, insecure=insecure
        )

    def publish(self, report: Report | None) -> None:
        """Offer the period that just ended, or with ``None`` withdraw the last one."""
        sample = None
        if report is not None:
            sample = telemetry_pb2.TelemetrySample(
                cell_id=self._setup.cell_id,
                report=wire.encode_report(report),
                power_excludes_radio=self._setup.power_excludes_radio,
                meter=self._setup.meter,
                simulated=self._setup.simulated,
            )
        with self._changed:
            self._sample = sample
            self._changed.notify_all()

    def close(self) -> None:
        self._server.stop(None).wait()

    def Latest(
        self, request: telemetry_pb2.TelemetryRequest, context: grpc.ServicerContext
    ) -> telemetry_pb2.TelemetrySample:
        self._check(request, context)
        if (sample := self._sample) is None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the base station is not reporting")
        return sample

    def Watch(
        self, request: telemetry_pb2.TelemetryRequest, context: grpc.ServicerContext
    ) -> Iterator[telemetry_pb2.TelemetrySample]:
        self._check(request, context)
        sent = None
        while context.is_active():
            with self._changed:
                if self._sample is None or self._sample is sent:
                    self._changed.wait(0.5)
                    continue
                sent = self._sample
            yield sent

    def _check(self, request: telemetry_pb2.TelemetryRequest, context: grpc.ServicerContext) -> None:
        if request.cell_id not in ("", self._setup.cell_id):
            context.abort(grpc.StatusCode.NOT_FOUND, f"this agent serves only {self._setup.cell_id}")
