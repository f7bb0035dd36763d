import shutil

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ranwatt_common import addresses, transport
from ranwatt_common.errors import InputError, RanwattError
from tests.common.certificates import Authority


@pytest.fixture
def serve():
    servers = []

    def serve(address="127.0.0.1:0", tls=None):
        servers.append(transport.make_server(4))
        return transport.start_server(servers[-1], address, [], tls)[0]

    yield serve
    for server in servers:
        server.stop(None)


def check(address, tls=None, service=""):
    with transport.open_channel(address, tls) as channel:
        return (
            health_pb2_grpc.HealthStub(channel)
            .Check.future(health_pb2.HealthCheckRequest(service=service))
            .code()
        )


def test_addresses():
    assert addresses.split_address("[::1]:80") == ("::1", 80)
    assert addresses.split_address("localhost:0") == ("localhost", 0)
    for text in ("localhost", "50051", ":50051", "localhost:http", "localhost:65536"):
        with pytest.raises(InputError, match="is not HOST:PORT"):
            addresses.split_address(text)


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.0.2.1", "127.0.0.1.example", "0"])
def test_beyond_loopback_must_be_allowed(host):
    addresses.check_exposure(f"{host}:1", allowed=True)
    with pytest.raises(InputError, match="--insecure"):
        addresses.check_exposure(f"{host}:1", allowed=False)


def test_a_port_in_use_is_not_shared(serve):
    address = serve()
    with pytest.raises(RanwattError, match="is the port in use"):
        serve(address)
    assert check(address) is grpc.StatusCode.OK


def test_a_message_past_the_limit_is_refused(serve):
    assert check(serve(), service="x" * transport.MAX_MESSAGE_BYTES) is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_both_ends_check_the_other_s_certificate(serve, tmp_path):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    address, client, stranger = serve(tls=ours.server()), ours.client("client"), theirs.client("stranger")
    assert check(address, client) is grpc.StatusCode.OK
    (client / "ca.crt").write_bytes(theirs.pem)
    (stranger / "ca.crt").write_bytes(ours.pem)
    assert {check(address, tls) for tls in (None, client, stranger)} == {grpc.StatusCode.UNAVAILABLE}


def test_a_renewed_certificate_needs_no_restart_and_a_broken_one_opens_nothing(serve, tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    address = serve(tls=(folder := old.server()))
    clients = old.client("client"), new.client("client"), None

    def admitted():
        return [check(address, tls) is grpc.StatusCode.OK for tls in clients]

    (folder / "tls.key").unlink()
    assert admitted() == [True, False, False]
    shutil.copy((renewed := new.server()) / "tls.key", folder)
    assert admitted() == [True, False, False]
    shutil.copytree(renewed, folder, dirs_exist_ok=True)
    assert admitted() == [False, True, False]


def test_a_key_of_another_certificate_stops_the_start(serve, tmp_path):
    authority = Authority(tmp_path)
    server = authority.server()
    shutil.copy(authority.client("client") / "tls.key", server)
    with pytest.raises(RanwattError, match="TLS file"):
        serve(tls=server)
