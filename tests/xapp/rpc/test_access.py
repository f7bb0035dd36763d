import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ranwatt_common import transport
from ranwatt_common.errors import InputError
from ranwatt_proto import operator_pb2, operator_pb2_grpc
from ranwatt_proto.e2_pb2_grpc import E2Stub
from ranwatt_xapp.app import XApp
from ranwatt_xapp.rpc.access import Access, Forbidden, grants_cell
from tests.common.certificates import Authority
from tests.xapp.toys import CHOICE, refusal, report, setup

EVERYTHING = ("ranwatt://operator", "ranwatt://cell/*")
CALLS = {
    "GetStatus": operator_pb2.StatusRequest(),
    "SetGoal": operator_pb2.SetGoalRequest(cell_id="cell"),
    "Pause": operator_pb2.CellRequest(cell_id="cell"),
    "Resume": operator_pb2.CellRequest(cell_id="cell"),
    "Sleep": operator_pb2.SleepRequest(cell_id="cell"),
    "Wake": operator_pb2.SleepRequest(cell_id="cell"),
}


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def xapp(open_xapp, authority):
    return open_xapp(tls=authority.server())


def operator_codes(channel):
    stub = operator_pb2_grpc.OperatorStub(channel)
    return {getattr(stub, name).future(request).code().name for name, request in CALLS.items()}


def test_a_node_gets_its_own_cells_and_no_operator_call(xapp, authority, connect, closing):
    tls = authority.client("node", "ranwatt://cell/north%201", "ranwatt://cell/cell")
    for cell_id in ("north 1", "cell"):
        assert connect(xapp, tls).send(setup(cell_id)).action == CHOICE
    code, details = refusal(lambda: connect(xapp, tls).send(setup("south/1")))
    assert (code, details.split()[-1]) == ("PERMISSION_DENIED", "ranwatt://cell/south%2F1")
    assert operator_codes(closing(transport.open_channel(xapp.address, tls))) == {"PERMISSION_DENIED"}
    assert set(CALLS) == set(operator_pb2.DESCRIPTOR.services_by_name["Operator"].methods_by_name)


def test_an_operator_gets_its_calls_and_cannot_take_a_cell(xapp, authority, connect, closing):
    node, tls = (
        connect(xapp, authority.client("node", "ranwatt://cell/*")),
        authority.client("op", EVERYTHING[0]),
    )
    node.send(setup())
    assert operator_codes(closing(transport.open_channel(xapp.address, tls))) == {
        "OK",
        "FAILED_PRECONDITION",
    }  # The cell cannot sleep.
    assert refusal(lambda: connect(xapp, tls).send(setup()))[0] == "PERMISSION_DENIED"
    assert node.send(report(1)).sequence == 1


@pytest.mark.parametrize("kind", ["no TLS", "no certificate", "another authority's", "expired"])
def test_without_a_valid_certificate_nothing_answers(xapp, authority, tmp_path, closing, kind):
    tls = authority.client("expired", *EVERYTHING, days=-1) if kind == "expired" else None
    if kind == "another authority's":
        tls = Authority(tmp_path / "theirs").client("stranger", *EVERYTHING)
        (tls / "ca.crt").write_bytes(authority.pem)
    if kind == "no certificate":
        credentials = grpc.ssl_channel_credentials(authority.pem)
        channel = closing(grpc.secure_channel(xapp.address, credentials, [("grpc.enable_http_proxy", 0)]))
    else:
        channel = closing(transport.open_channel(xapp.address, tls))
    assert operator_codes(channel) == {"UNAVAILABLE"}
    assert refusal(lambda: next(E2Stub(channel).Attach(iter(()))))[0] == "UNAVAILABLE"
    health = health_pb2_grpc.HealthStub(channel)
    assert refusal(lambda: health.Check(health_pb2.HealthCheckRequest()))[0] == "UNAVAILABLE"


@pytest.mark.parametrize(
    ("uri", "cell_id", "granted"),
    [
        ("ranwatt://cell/site-1", "site-10", False),
        ("ranwatt://cell/site-*", "site-10", True),
        ("ranwatt://cell/site-*", "my-site-1", False),
        ("ranwatt://cell/site-%2A", "site-10", False),
        ("ranwatt://cell/site-%2A", "site-*", True),
        ("ranwatt://cell/%C3%A9", "é", True),
        ("spiffe://cell/site", "site", False),
    ],
)
def test_a_name_grants_only_the_cells_that_it_says(uri, cell_id, granted):
    assert grants_cell([uri], cell_id) == granted


def test_without_tls_operators_must_be_on_the_host():
    for peer in ("ipv4:127.0.0.1:5", "ipv6:%5B::1%5D:5"):
        Access(tls=False).check_operator(SimpleNamespace(peer=lambda peer=peer: peer))
    with pytest.raises(Forbidden, match="own host"):
        Access(tls=False).check_operator(SimpleNamespace(peer=lambda: "ipv4:192.0.2.7:5"))


@pytest.mark.parametrize(("option", "flag"), [("listen", "--insecure"), ("metrics", "--expose-metrics")])
def test_listening_beyond_loopback_takes_a_flag(config, monkeypatch, option, flag):
    monkeypatch.delattr("ranwatt_xapp.app.Fleet")  # Whatever happens, nothing gets as far as listening.
    with pytest.raises(InputError, match=flag):
        XApp(replace(config, **{option: "0.0.0.0:0"}))


CALLS_AS_USER = """
import os, sys, grpc
channel = grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)])  # It connects when first used.
os.setuid(int(sys.argv[2]))
for name in ("GetStatus", "SetGoal", "Pause", "Resume", "Sleep", "Wake"):
    call = channel.unary_unary(f"/ranwatt.v1.Operator/{name}")
    print(call.future(b"\\n\\x04cell").code().name)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "[::1]:0"])
def test_without_tls_only_root_and_the_xapp_s_user_may_override(open_xapp, monkeypatch, listen):
    if "::" in listen and "0" * 31 + "1" not in Path("/proc/net/if_inet6").read_text():
        pytest.skip("this host has no IPv6 loopback")
    xapp = open_xapp(listen=listen)
    xapp.fleet.attach(setup())
    monkeypatch.setattr(os, "geteuid", lambda: 54321)

    def codes(uid):
        command = [sys.executable, "-c", CALLS_AS_USER, xapp.address, str(uid)]
        return subprocess.check_output(command, text=True).split()

    assert codes(54322) == ["OK", *["PERMISSION_DENIED"] * 5]
    assert codes(54321) == codes(0) == [*["OK"] * 4, *["FAILED_PRECONDITION"] * 2]  # The cell cannot sleep.
