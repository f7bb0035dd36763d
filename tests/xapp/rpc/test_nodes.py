import asyncio
import gc
import sys
import threading
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from ranwatt_common import transport, wire
from ranwatt_proto import e2_pb2
from ranwatt_xapp import defaults
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import XAppConfig
from ranwatt_xapp.rpc.server import SERVICES, _event_loop
from tests.waiting import eventually
from tests.xapp.toys import CHOICE, Recorder, refusal, report, setup, stored


def setup_message(change):
    message = wire.encode_setup(setup())
    change(message)
    return e2_pb2.NodeMessage(setup=message)


@pytest.fixture
def xapp(open_xapp):
    return open_xapp()


def test_each_message_gets_one_control_and_the_stream_ends_well(xapp, connect):
    node = connect(xapp)
    for message in (setup(), report(1), e2_pb2.NodeMessage(report=e2_pb2.Report(sequence=2)), None):
        node.post(message)
    controls = [wire.decode_control(control) for control in node.call]
    assert [(control.sequence, control.action) for control in controls] == [
        (0, CHOICE),
        (1, CHOICE),
        (2, CHOICE),
    ]
    assert node.call.code() is grpc.StatusCode.OK


def test_health_and_reflection(xapp):
    with transport.open_channel(xapp.address) as channel:
        for service in ("", *SERVICES):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert reply.status == reply.SERVING
        assert set(SERVICES) <= set(ProtoReflectionDescriptorDatabase(channel).get_services())


@pytest.mark.parametrize(
    ("messages", "field"),
    [
        ([setup_message(lambda message: message.ClearField("cell_id"))], "cell_id"),
        ([setup_message(lambda message: message.ClearField("period_ms"))], "period_ms"),
        ([setup_message(lambda message: message.actions.dl_airtime.append(1.5))], "actions.dl_airtime"),
        (
            [setup_message(lambda message: message.actions.tx_power_db.extend([0] * 30))],
            "actions.tx_power_db",
        ),
        ([report(1)], "setup"),
        ([e2_pb2.NodeMessage()], "setup"),
        ([None], "setup"),
        ([setup(), setup()], "setup"),
    ],
)
def test_a_malformed_stream_is_refused_by_field_and_harms_no_other(xapp, connect, messages, field):
    sound, broken = connect(xapp), connect(xapp)
    sound.send(setup("sound"))
    for message in messages:
        broken.post(message)
    code, details = refusal(lambda: list(broken.call))
    assert (code, details.split()[0]) == ("INVALID_ARGUMENT", field)
    assert sound.send(report(1)).action == CHOICE


def test_cells_whose_policies_hang_hold_up_no_other(xapp, connect, policies):
    stuck, sound, release = [connect(xapp) for _ in range(8)], connect(xapp), threading.Event()
    for index, node in enumerate(stuck):
        node.send(setup(f"stuck-{index}"))
        policies[index].observe = lambda _: release.wait() and ()
        node.post(report(1))
    assert [sound.send(message).sequence for message in (setup(), report(1), report(2))] == [0, 1, 2]
    release.set()
    assert [node.receive().sequence for node in stuck] == [1] * 8


def test_no_cell_waits_for_a_policy_that_was_slow_before(xapp, connect, policies, monkeypatch):
    slow, sound, started, release = connect(xapp), connect(xapp), threading.Event(), threading.Event()
    slow.send(setup("slow"))
    sound.send(setup())
    policies[0].observe = lambda _: started.set() or (release.wait() and ())
    slow.post(report(1))
    started.wait()
    sound.send(report(1))  # It is answered once the other policy has been found slow.
    release.set()
    slow.receive()

    monkeypatch.setattr("ranwatt_xapp.rpc.nodes._SLOW_S", 3600)
    started.clear()
    release.clear()
    slow.post(report(2))
    started.wait()
    assert sound.send(report(2)).sequence == 2
    release.set()


def test_cells_that_were_slow_once_are_still_answered_one_at_a_time(xapp, connect, policies, monkeypatch):
    nodes, running, overlaps = [connect(xapp) for _ in range(4)], [], []

    def observe(report):
        running.append(report)
        overlaps.append(len(running))
        time.sleep(0.06)
        running.pop()

    for index, node in enumerate(nodes):
        node.send(setup(f"cell-{index}"))
        policies[index].observe = observe
        node.send(report(1))
    monkeypatch.setattr("ranwatt_xapp.rpc.nodes._SLOW_S", 3600)
    for node in nodes:
        node.post(report(2))
    assert [node.receive().sequence for node in nodes] == [2] * 4
    assert overlaps == [1] * 8


def test_a_policy_that_exits_ends_its_own_stream_and_no_other(xapp, connect, policies):
    exiting, sound = connect(xapp), connect(xapp)
    exiting.send(setup("exiting"))
    policies[0].observe = lambda _: sys.exit()
    assert refusal(lambda: exiting.send(report(1)))[0] == "UNKNOWN"
    assert [sound.send(message).sequence for message in (setup(), report(1))] == [0, 1]


def test_a_decision_s_time_counts_its_wait_for_other_cells(xapp, connect, policies):
    late, *busy = nodes = [connect(xapp) for _ in range(31)]
    for index, node in enumerate(nodes):
        node.send(setup(f"cell-{index}"))
    decided, work_s = threading.Semaphore(0), 0.03
    for policy in policies[1:]:
        policy.observe = lambda _: decided.release() or time.sleep(work_s) or ()
    for node in busy:
        node.post(report(1))
    for _ in range(10):
        decided.acquire()
    late.send(report(1))
    assert xapp.fleet.cells()[0][0].counters.decision_total_s > 5 * work_s


def test_a_reconnection_ends_the_old_stream(xapp, connect):
    old, new = connect(xapp), connect(xapp)
    for node in (old, new):
        node.send(setup())
        node.send(report(1))
    assert refusal(old.receive)[0] == "ABORTED"
    assert new.send(report(2)).sequence == 2
    assert len(stored(xapp.fleet)) == 2


def test_a_dropped_stream_frees_its_cell_and_its_tasks(xapp, connect):
    node, idle = connect(xapp), len(asyncio.all_tasks(_event_loop()))
    node.send(setup())
    node.call.cancel()
    eventually(lambda: [attached for _, attached in xapp.fleet.cells()] == [False])
    eventually(lambda: len(asyncio.all_tasks(_event_loop())) <= idle)


def test_a_node_that_leaves_while_its_cell_resumes_does_not_keep_it(xapp, connect, monkeypatch):
    resuming, left, decide = threading.Event(), threading.Event(), Recorder.decide
    monkeypatch.setattr(Recorder, "decide", lambda self: resuming.set() or (left.wait() and decide(self)))
    node, idle = connect(xapp), len(asyncio.all_tasks(_event_loop()))
    node.post(setup())
    resuming.wait()
    node.call.cancel()
    eventually(lambda: len(asyncio.all_tasks(_event_loop())) <= idle)
    left.set()
    eventually(lambda: [attached for _, attached in xapp.fleet.cells()] == [False])


def test_stopping_tells_the_nodes(xapp, connect):
    node = connect(xapp)
    node.send(setup())
    xapp.close()
    assert refusal(node.receive) == ("UNAVAILABLE", "the xApp is stopping")


def test_grpc_s_poller_outlasts_a_server(tmp_path):
    XApp(XAppConfig(state=tmp_path, listen="127.0.0.1:0", metrics=None)).close()
    gc.collect()
    assert any("_poll_wrapper" in thread.name for thread in threading.enumerate())


def test_a_message_past_the_size_limit_is_refused(xapp, connect):
    big = setup_message(lambda message: message.actions.dl_airtime.extend([0.5] * 9000))
    assert refusal(lambda: connect(xapp).send(big))[0] == "RESOURCE_EXHAUSTED"
    attached = connect(xapp)
    attached.send(setup())
    assert refusal(lambda: attached.send(big))[0] == "RESOURCE_EXHAUSTED"


def test_a_cell_past_the_limit_is_refused(open_xapp, connect):
    xapp = open_xapp(max_cells=1)
    connect(xapp).send(setup())
    assert refusal(lambda: connect(xapp).send(setup("second")))[0] == "RESOURCE_EXHAUSTED"


def test_a_stream_without_a_setup_is_not_kept_open(xapp, connect, monkeypatch):
    monkeypatch.setattr(defaults, "SETUP_TIMEOUT_S", 0.05)
    assert refusal(connect(xapp).receive) == ("INVALID_ARGUMENT", "setup must come within 0.05 s")


def test_a_node_that_waits_never_meets_the_limit_on_reports(xapp, connect, monkeypatch):
    monkeypatch.setattr(defaults, "MAX_UNANSWERED", 8)
    node = connect(xapp)
    node.send(setup())
    assert [node.send(report(sequence)).sequence for sequence in range(1, 101)] == list(range(1, 101))


def test_a_node_may_send_ahead_up_to_the_limit_and_a_flood_is_cut_short(xapp, connect):
    node, limit = connect(xapp), defaults.MAX_UNANSWERED
    node.send(setup())
    for sequence in range(1, limit + 1):
        node.post(report(sequence))
    assert [node.receive().sequence for _ in range(limit)] == list(range(1, limit + 1))
    flood = e2_pb2.NodeMessage(report=e2_pb2.Report())
    for _ in range(20 * limit):
        node.post(flood)
    node.post(None)
    assert refusal(lambda: list(node.call))[0] == "RESOURCE_EXHAUSTED"


def test_calls_past_the_limit_are_refused_until_one_ends(open_xapp, closing):
    channel = closing(transport.open_channel(open_xapp(max_cells=1).address))
    health, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
    watches = [health.Watch(request) for _ in range(2 + 64)]
    assert all(next(watch).status for watch in watches)
    assert refusal(lambda: health.Check(request))[0] == "RESOURCE_EXHAUSTED"
    watches[0].cancel()
    eventually(lambda: health.Check.future(request).code() is grpc.StatusCode.OK)


def test_bytes_that_are_no_message_are_refused(xapp, closing):
    attach = closing(transport.open_channel(xapp.address)).stream_stream("/ranwatt.v1.E2/Attach")
    assert refusal(lambda: list(attach(iter([b"\xff\xff"]))))[0] == "INVALID_ARGUMENT"
