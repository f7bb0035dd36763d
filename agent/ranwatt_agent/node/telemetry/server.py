"""The agent's gRPC service, which serves each period's Report and lets an xApp set the host's clocks."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import grpc

from ranwatt_agent.node.telemetry.clock_lease import ClockLease
from ranwatt_common import addresses, transport, wire
from ranwatt_common.callers import XAPP_ACCOUNT, check_client, peer_address, peer_uris
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_proto import e2_pb2, telemetry_pb2, telemetry_pb2_grpc

MAX_CALLS: Final = 16
XAPP_URI: Final = "ranwatt://xapp"
"""The URI name that a client's certificate needs to set the clocks.

A valid certificate is not enough, because the same authority signs other nodes' certificates.
"""
SERVICE_NAME: Final = telemetry_pb2.DESCRIPTOR.services_by_name["Telemetry"].full_name


def check_order_exposure(address: str, tls_dir: Path | None) -> None:
    """Refuse to let callers set the host's clocks over any address but loopback, unless mutual TLS is on."""
    if tls_dir is None and not addresses.is_loopback(address):
        raise InputError(f"any host that reaches {address} could set the clocks: give --tls DIR")


class TelemetryServer(telemetry_pb2_grpc.TelemetryServicer):
    """A gRPC server for the Report last given to :meth:`publish`, and for requests to set the clocks.

    :param lease: the clocks that callers may set.
    """

    def __init__(
        self,
        setup: Setup,
        address: str,
        tls_dir: Path | None = None,
        *,
        insecure: bool = False,
        lease: ClockLease | None = None,
    ) -> None:
        if lease:
            check_order_exposure(address, tls_dir)
        self._setup, self._lease, self._tls = setup, lease, tls_dir is not None
        offered = lease.levels_mhz if lease else {}
        self._clocks = [e2_pb2.Knob(name=clock, levels=levels) for clock, levels in offered.items()]
        self._changed = threading.Condition()
        self._sample: telemetry_pb2.TelemetrySample | None = None
        self._server = transport.make_server(MAX_CALLS)
        telemetry_pb2_grpc.add_TelemetryServicer_to_server(self, self._server)
        self.address, _ = transport.start_server(
            self._server, address, [SERVICE_NAME], tls_dir, insecure=insecure
        )

    def publish(self, report: Report | None) -> None:
        """Serve the Report of the period that just ended. With ``None``, stop serving the previous Report."""
        sample = None
        if report is not None:
            sample = telemetry_pb2.TelemetrySample(
                cell_id=self._setup.cell_id,
                report=wire.encode_report(report),
                power_excludes_radio=self._setup.power_excludes_radio,
                meter=self._setup.meter,
                meter_id=self._setup.meter_id,
                simulated=self._setup.simulated,
                clocks=self._clocks,
            )
        with self._changed:
            self._sample = sample
            self._changed.notify_all()

    def close(self) -> None:
        self._server.stop(None).wait()
        if self._lease:
            self._lease.close()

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

    def SetClocks(
        self, request: telemetry_pb2.ClockOrder, context: grpc.ServicerContext
    ) -> telemetry_pb2.ClockReceipt:
        self._check(request, context)
        if not (self._lease and self._clocks):
            context.abort(
                grpc.StatusCode.PERMISSION_DENIED, "this agent offers no clocks: see --accept-clocks"
            )
        self._check_right_to_order(context)
        try:
            self._lease.order(dict(request.levels_mhz), request.valid_for_ms)
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        except (RanwattError, OSError) as error:
            context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        return telemetry_pb2.ClockReceipt()

    def _check_right_to_order(self, context: grpc.ServicerContext) -> None:
        denied, (_, port) = grpc.StatusCode.PERMISSION_DENIED, addresses.split_address(self.address)
        if self._tls and XAPP_URI not in peer_uris(context):
            context.abort(denied, f"to set clocks, the certificate needs the URI name {XAPP_URI}")
        if not self._tls:
            try:
                check_client(peer_address(context), port, XAPP_ACCOUNT)
            except RanwattError as error:
                context.abort(denied, str(error))

    def _check(
        self,
        request: telemetry_pb2.TelemetryRequest | telemetry_pb2.ClockOrder,
        context: grpc.ServicerContext,
    ) -> None:
        if request.cell_id not in ("", self._setup.cell_id):
            context.abort(grpc.StatusCode.NOT_FOUND, f"this agent serves only {self._setup.cell_id}")
