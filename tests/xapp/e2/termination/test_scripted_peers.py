"""The termination against scripted peers that send captured messages, and against damaged or hostile ones."""

import itertools
import queue
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_xapp.e2.client import E2Client
from ranwatt_xapp.e2.codec import e2ap, e42, kpm
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.config import E2Config
from ranwatt_xapp.e2.kpm_report import NODE_NAMES, THROUGHPUTS, UE_NAMES
from ranwatt_xapp.e2.termination import channel, client, process, sctp
from ranwatt_xapp.e2.termination.client import TerminationClient
from ranwatt_xapp.e2.transport import NoReply, NotDelivered
from tests.waiting import eventually
from tests.xapp.e2.codec.parsers import PEERS, peer
from tests.xapp.e2.conftest import NODE
from tests.xapp.e2.termination.conftest import ScriptedPeer

CONTROL = e2ap.ControlAction(3, b"header", b"message")


@pytest.fixture
def connect_node(address, closing):
    def connect_node(vector="ocudu_du_setup_request"):
        node = ScriptedPeer(sctp.connect(address))
        node.send(peer(vector))
        assert node.receive()[:2] == b"\x20\x01"
        return node

    return connect_node


@pytest.fixture
def transport(config, closing):
    indications = queue.SimpleQueue()
    transport = closing(TerminationClient(config.state, lambda *each: indications.put(each), reply_s=30))
    transport.indications = indications
    return transport


@pytest.fixture
def later():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def ids(request):
    return request.requestor, request.instance, request.function


def as_reply_to(request, vector):
    return replace(e2ap.decode(peer(vector)), requestor=request.requestor, instance=request.instance)


@pytest.mark.parametrize(
    ("setup_vector", "vector", "name"),
    [
        ("flexric_gnb_setup_request", "flexric_gnb_indication", "gnb_505_001_000001"),
        ("flexric_du_setup_request_v3", "flexric_du_indication_kpm3", "gnbd_505_001_000002_22"),
    ],
)
def test_flexrics_agent_reports_its_ues_sum_and_is_never_sent_a_control(
    start, connect_node, open_xapp, wish, closing, setup_vector, vector, name
):
    start()
    node, reports = connect_node(setup_vector), queue.SimpleQueue()
    config = E2Config(poll_s=0.02, nodes={name: {"control": "rc", "slice": {"sst": 2}}})
    e2 = closing(E2Client(open_xapp(), config, lambda _, report: reports.put(report)))
    request = e2ap.decode(node.receive())
    assert request.actions == ((0, kpm.encode_action(4, THROUGHPUTS, 1000, kpm.in_slice(Slice("50501", 2)))),)
    node.send(e2ap.SubscriptionReply(*ids(request), None, (0,)))
    node.send(as_reply_to(request, vector))
    report, rows = reports.get(timeout=30), [row for (row,) in PEERS[vector]["rows_by_asn1tools"]]
    assert report.ue_count == len(rows) > 1
    assert report.downlink.throughput_bps == pytest.approx(1000 * sum(row[0] for row in rows))
    assert report.uplink.throughput_bps == pytest.approx(1000 * sum(row[1] for row in rows))
    assert report.downlink.airtime_used is None
    assert (e2.nodes[name].cell.reason, node.received.empty()) == ("no_control", True)
    node.close()


@pytest.mark.parametrize(
    ("version", "restarts"), [(2, False), (3, True)], ids=["v2, node leaves", "v3, node restarts"]
)
def test_through_flexrics_ric_nothing_is_sent_that_would_crash_it(
    start, address, open_xapp, closing, later, version, restarts
):
    """The RIC crashes on an action id other than 0, on a refusal, and on a node that has left."""
    codec, listener = e42.BY_E2AP_VERSION[version], closing(sctp.listen(address))
    listed = [e for e in e2ap.Envelope.unpack(peer("ocudu_du_setup_request")).elements if e.id != 49]
    node = e2ap.Element(codec.node_element, e2ap.write_elements(e2ap.Writer().u16(3), listed))

    def answer_setup(xapp_id, *nodes):
        ric = ScriptedPeer(listener.accept()[0])
        assert ric.receive() == peer(f"e42_v{version}_setup_request")
        elements = [e2ap.Element(codec.xapp_element, xapp_id.to_bytes(2)), *nodes]
        ric.send(e2ap.Envelope(e2ap.SUCCESS, codec.setup_procedure, elements).pack())
        return ric

    start(process.E2Peers(flexric=address, flexric_e2ap=version))
    e2 = closing(E2Client(open_xapp(), E2Config(poll_s=0.02, silence_s=1.2 if restarts else 120)))
    ric = answer_setup(7, node)
    for style, names in ((kpm.UE_STYLE, UE_NAMES), (kpm.NODE_STYLE, NODE_NAMES)):
        sent = ric.receive()
        request = e2ap.from_envelope(
            e2ap.Envelope.unpack(sent)._replace(procedure=e2ap.Procedure.SUBSCRIPTION)
        )
        assert request.actions == ((0, kpm.encode_action(style, names, 1000)),)
        assert sent == codec.encode(request, 7, listed)
        ric.send(e2ap.SubscriptionReply(*ids(request), None, (0,)))
    ric.send(as_reply_to(request, "ocudu_indication_node"))
    eventually(lambda: e2.nodes[NODE].reporting)
    if restarts:  # The node would refuse a deletion, so the next request must be a new subscription.
        later(lambda: [answer_setup(xapp_id, node) for xapp_id in itertools.count(8)])
        assert e2ap.Envelope.unpack(ric.receive()).procedure == codec.setup_procedure + 1
        listener.shutdown(socket.SHUT_RDWR)
        return ric.close()
    answer_setup(8)  # The node has left.
    eventually(lambda: not e2.nodes[NODE].reporting)
    listener.close()
    e2.close()
    assert ric.received.empty()


def test_damaged_and_unexpected_messages_cost_only_themselves(start, connect_node, transport, later):
    start()
    assert transport.nodes() == {}
    node = connect_node()
    garbage = [b"GET / HTTP/1.0", peer("ocudu_du_setup_request")[:-5], b"\x00\x03\x00\x03\x00\x00\x00"]
    for message in [*garbage, peer("ocudu_indication_ues"), peer("ocudu_rc_acknowledge")]:
        node.send(message)
    eventually(lambda: transport.strays == 5)
    assert transport.nodes() == {NODE: True}
    reply = later(transport.control, NODE, CONTROL)
    node.send(e2ap.ControlReply(*ids(e2ap.decode(node.receive()))))
    assert reply.result().cause is None


def test_flexrics_agent_is_not_asked_for_a_period_that_crashes_it(start, connect_node, open_xapp, closing):
    start()
    node = connect_node("flexric_gnb_setup_request")
    e2 = closing(E2Client(open_xapp(), E2Config(poll_s=0.02, period_ms=10_001)))
    eventually(lambda: "a period_ms above 10000 crashes OAI" in e2.why_not_ready())
    assert node.received.empty()


def test_a_node_beyond_the_limit_is_named_in_the_log(start, connect_node, open_xapp, closing, caplog):
    start()
    connect_node("e2sim_setup_request")
    e2 = closing(E2Client(open_xapp(max_cells=1), E2Config(poll_s=0.02)))
    eventually(lambda: e2.nodes)
    connect_node()
    eventually(lambda: f"{NODE} and any further E2 nodes are ignored, since --max-cells" in caplog.text)
    assert NODE not in e2.nodes


def test_one_lost_reply_does_not_keep_the_other_ues_capped(start, connect_node, transport):
    start()
    node = connect_node()
    transport.nodes()
    transport.leave_lifts(NODE, [CONTROL._replace(header=ue) for ue in (b"first UE", b"second UE")])
    transport.close()
    unanswered, following = (e2ap.decode(node.receive()) for _ in range(2))
    node.send(e2ap.ControlReply(*ids(following)))
    assert (unanswered.header, following.header) == (b"first UE", b"second UE")


def test_a_second_node_with_the_same_id_waits_until_the_first_has_gone(
    start, address, connect_node, transport, later
):
    start()
    second, first = ScriptedPeer(sctp.connect(address)), connect_node()  # The order of E2 Setup counts.
    second.send(peer("ocudu_du_setup_request"))
    second.receive()
    assert transport.nodes() == {NODE: True}
    reply = later(transport.control, NODE, CONTROL)
    first.receive()
    first.close()
    with pytest.raises(NoReply, match="association ended"):
        reply.result()
    assert second.received.empty()
    assert [transport.nodes(), transport.nodes()] == [{NODE: False}, {NODE: True}]


def test_requests_go_one_at_a_time_under_ids_of_their_own(start, connect_node, transport, later):
    start()
    node = connect_node()
    transport.nodes()
    replies, numbers = [later(transport.control, NODE, CONTROL) for _ in range(5)], set()
    for _ in replies:
        request = e2ap.decode(node.receive())
        transport.describe(NODE)  # By now the termination would have sent a further request.
        assert node.received.empty()
        node.send(e2ap.ControlReply(*ids(request)))
        numbers.add(request.instance)
    assert numbers == {reply.result().instance for reply in replies}
    assert len(numbers) == 5


def test_a_subscription_that_is_confirmed_too_late_is_deleted(start, connect_node, transport, monkeypatch):
    monkeypatch.setattr(client, "SUBSCRIPTION_TIMEOUT_S", 0.01)
    start()
    node = connect_node()
    transport.nodes()
    with pytest.raises(NoReply), transport.subscribe(NODE, 2, b"trigger", b"action"):
        pass
    request = e2ap.decode(node.receive())
    node.send(as_reply_to(request, "ocudu_indication_ues"))
    assert e2ap.decode(node.receive()) == e2ap.DeletionRequest(*ids(request))
    assert transport.indications.empty()
    node.close()


def test_the_channel_is_private_and_serves_one_xapp(start, transport, config, closing):
    start()
    assert stat.S_IMODE(channel.folder(config.state).stat().st_mode) == 0o700
    for line in (b"not JSON\n", b"[]\n", b'{"op": "attach"}\n{"op": "lifts"}\n'):
        with channel.connect(config.state, 30) as connection, connection.makefile("rb") as lines:
            connection.sendall(line)
            assert b"version" in lines.read()
    assert transport.nodes() == {}
    with pytest.raises(NotDelivered, match="another xApp is using it"):
        closing(TerminationClient(config.state, print, 1)).nodes()


def test_a_termination_for_other_peers_is_not_taken_over(start, address, config):
    assert start() == start()
    with pytest.raises(RanwattError, match=f"was started with --e2 {address}. To stop it, run"):
        start(process.E2Peers("127.0.0.1:1"))
    with pytest.raises(RanwattError, match=r"is running for .* already"):
        process.run(config.state, process.E2Peers(address))


def test_systemd_is_told_once_nodes_can_connect(start, address, monkeypatch, closing):
    systemd = closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(f"\0notify-{address}")
    systemd.settimeout(30)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@notify-{address}")
    start()
    assert systemd.recv(99) == b"READY=1"


def test_a_termination_that_cannot_start_gives_its_reason(address, config, closing):
    closing(sctp.listen(address))
    with pytest.raises(RanwattError, match=r"did not start: .*Address already in use"):
        process.ensure_running(config.state, process.E2Peers(address))


def test_without_sctp_the_remedy_is_given(monkeypatch):
    def unsupported(*_):
        raise OSError(93, "Protocol not supported")

    monkeypatch.setattr(sctp.socket, "socket", unsupported)
    with pytest.raises(RanwattError, match="sudo modprobe sctp"):
        sctp.listen("127.0.0.1:36421")


@pytest.mark.parametrize(
    ("peers", "problem"),
    [
        ({"e2": "0.0.0.0:36421"}, "no authentication.*--insecure"),
        ({"e2": "36421"}, "is not HOST:PORT"),
        ({"flexric": "127.0.0.1:36422"}, "give --flexric-e2ap 2 or 3"),
        ({"e2": "127.0.0.1:1", "flexric": "127.0.0.1:2"}, "either --e2"),
    ],
)
def test_a_mistaken_option_is_named(peers, problem):
    with pytest.raises(InputError, match=problem):
        process.E2Peers(**peers)


def test_the_termination_loads_no_large_library():
    code = "import sys, ranwatt_xapp.cli, ranwatt_xapp.e2.termination.process; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    assert "asyncio" in loaded
    assert not {"torch", "numpy", "grpc", "pydantic", "sqlalchemy"}.intersection(loaded)
