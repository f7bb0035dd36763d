"""A cell, a policy and a node that are simple enough to check by hand."""

import queue
from dataclasses import replace

import grpc

from ranwatt_common import transport, wire
from ranwatt_common.messages import Report, Setup
from ranwatt_proto import e2_pb2, e2_pb2_grpc
from ranwatt_xapp.policy import Decision, Estimate, Mode
from ranwatt_xapp.policy.adapters import AsSitePolicy
from ranwatt_xapp.policy.screening import screen
from ranwatt_xapp.testing.toy_cell import CHOICE, SPACE, report, setup
from tests.waiting import eventually

__all__ = ["CHOICE", "SPACE", "Recorder", "Stream", "alone", "refusal", "report", "setup", "stored"]


class Recorder:
    """A policy that always picks ``CHOICE``, and remembers what it was told."""

    def __init__(self, setup, goal, settings):
        self.setup, self.goal, self.settings = setup, goal, settings
        self.observed, self.sources, self.recalled, self.transferred = [], [], [], []
        self.decision = Decision(
            setup.actions.nearest(CHOICE),
            setup.actions.lowest,
            Mode.EXPLOIT,
            "as ever",
            power_w=Estimate(13.0, 0.25),
            dl_throughput_bps=Estimate(5.5e6, 1e5),
            safe_share=0.5,
        )

    def observe(self, report):
        self.observed.append(replace(report, ruled_by=None))
        self.sources.append(report.ruled_by)
        return screen(report)[1]

    def recall(self, reports, *, similar=False):
        (self.transferred if similar else self.recalled).extend(reports)

    def decide(self):
        return self.decision


def alone(make):
    """Return a stand-in for ``make_site_policy`` that gives a site's one cell the policy ``make``."""
    return lambda setups, goal, settings: AsSitePolicy(*setups, make(*setups, goal, settings))


class Stream:
    """A node's end of one Attach call."""

    def __init__(self, address, tls=None):
        self._channel = transport.open_channel(address, tls)
        self._outbox = queue.SimpleQueue()
        self.call = e2_pb2_grpc.E2Stub(self._channel).Attach(iter(self._outbox.get, None))

    def post(self, message):
        if isinstance(message, Setup):
            message = e2_pb2.NodeMessage(setup=wire.encode_setup(message))
        elif isinstance(message, Report):
            message = e2_pb2.NodeMessage(report=wire.encode_report(message))
        self._outbox.put(message)

    def receive(self):
        return wire.decode_control(next(self.call))

    def send(self, message):
        self.post(message)
        return self.receive()

    def close(self):
        self._outbox.put(None)
        self._channel.close()


def stored(fleet, cell_id="cell"):
    """Return a cell's rows, once all are written."""
    eventually(lambda: not fleet.store.writer.holds(cell_id))
    return fleet.store.database.latest_periods(cell_id, 100_000)


def refusal(call):
    """Return the status name and the message with which a gRPC call fails."""
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call was not refused")
