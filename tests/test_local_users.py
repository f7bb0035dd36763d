"""Without TLS, each end of a loopback connection checks which user runs the other."""

import contextlib
import ctypes
import os
import pwd
import queue
import socket
import socketserver
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ranwatt_agent.node import xapp_stream
from ranwatt_agent.node.stations.gnb import feed as gnb_feed
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.telemetry.server import TelemetryServer
from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.host_agent import HostAgentClient
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.rmr_sockets import serve_rmr
from tests.agent.node.rigs import ScriptedXApp
from tests.ports import free_port
from tests.waiting import eventually
from tests.xapp.conftest import closing, config, connect, open_xapp, policies  # noqa: F401
from tests.xapp.toys import CHOICE, refusal, report, setup

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a socket to another user")

OTHER_UID = 54321


@contextlib.contextmanager
def as_other_user():
    """A socket belongs to the user who opens or accepts it. This changes the user of this thread alone."""
    libc = ctypes.CDLL(None)
    libc.setfsuid(OTHER_UID)
    try:
        yield
    finally:
        libc.setfsuid(0)


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


class OtherUsersRelay(socketserver.ThreadingTCPServer):
    """Passes connections on to ``target``. Both sides see a peer that belongs to another user."""

    daemon_threads = True

    def __init__(self, target):
        self._target = split_address(target)
        with as_other_user():
            super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def get_request(self):
        with as_other_user():
            return super().get_request()

    def finish_request(self, request, _):
        with as_other_user():
            onward = socket.socket()
        with onward, contextlib.suppress(OSError):
            onward.connect(self._target)
            threading.Thread(target=pump, args=(onward, request), daemon=True).start()
            pump(request, onward)

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(autouse=True)
def _no_trust_from_the_environment(monkeypatch):
    for name in ("SUDO_UID", "RANWATT_TRUSTED_USERS"):
        monkeypatch.delenv(name, raising=False)


def test_another_user_can_neither_attach_a_cell_nor_lock_its_node_out(open_xapp, connect, closing):
    xapp = open_xapp()
    relay = closing(OtherUsersRelay(xapp.address))
    code, details = refusal(lambda: connect(relay).send(setup()))
    assert (code, f"RANWATT_TRUSTED_USERS={OTHER_UID}" in details) == ("PERMISSION_DENIED", True)
    assert xapp.fleet.cells() == []
    assert connect(xapp).send(setup()).action == CHOICE


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_a_node_neither_follows_nor_informs_another_user_s_xapp(closing, host):
    xapp = closing(ScriptedXApp(CHOICE))
    address = closing(OtherUsersRelay(xapp.address)).address.replace("127.0.0.1", host)
    stream = closing(xapp_stream.Stream(address, setup()))
    stream.send(report(1))
    eventually(lambda: stream.answer or len(xapp.setups) > 1)
    assert (stream.answer, xapp.reports) == (None, [])
    assert f"uid {OTHER_UID}" in stream.complaint


@pytest.mark.parametrize("why", ["SUDO_UID", "RANWATT_TRUSTED_USERS", "the units' accounts"])
def test_a_node_and_an_xapp_of_two_users_work_together_where_they_trust_each_other(
    open_xapp, closing, monkeypatch, why
):
    if why.isupper():
        monkeypatch.setenv(why, str(OTHER_UID) if why == "SUDO_UID" else f"nobody-here, {OTHER_UID}")
    else:
        lines = (Path(__file__).parents[1] / "deploy/systemd/sysusers.conf").read_text().splitlines()
        accounts = {line.split()[1]: SimpleNamespace(pw_uid=OTHER_UID) for line in lines if line[:2] == "u "}
        monkeypatch.setattr(pwd, "getpwnam", accounts.__getitem__)
    stream = closing(xapp_stream.Stream(closing(OtherUsersRelay(open_xapp().address)).address, setup()))
    stream.send(report(1))
    assert stream.wait(60)
    assert stream.answer.control.action == CHOICE


def test_the_xapp_takes_no_reading_from_another_user_s_agent(closing):
    server = closing(TelemetryServer(setup(), "127.0.0.1:0"))
    server.publish(report(1))
    assert closing(HostAgentClient(server.address, None, 1000, 60)).sample().report == report(1)
    with pytest.raises(RanwattError, match=f"uid {OTHER_UID}"):
        closing(HostAgentClient(closing(OtherUsersRelay(server.address)).address, None, 1000, 60)).sample()


def test_another_user_s_rmr_frames_are_not_taken(closing):
    frames = queue.SimpleQueue()
    listener = closing(serve_rmr("127.0.0.1:0", frames.put, frames.put))
    with as_other_user():
        other = socket.socket()
    for sender, payload in ((other, b"other"), (socket.socket(), b"own")):
        with sender, contextlib.suppress(OSError):
            sender.connect(split_address(listener.address))
            sender.sendall(rmr.encode(rmr.Frame(rmr.Type.INDICATION, payload)))
            sender.shutdown(socket.SHUT_WR)
            sender.recv(1)  # It returns once the listener has finished with the connection.
    assert (frames.get_nowait().payload, frames.empty()) == (b"own", True)


@pytest.mark.parametrize("listen", ["127.0.0.1", "0.0.0.0"])
def test_udp_metrics_are_taken_only_from_a_trusted_user(monkeypatch, listen):
    port, check = free_port(), Mock(wraps=gnb_feed.check_sender)
    monkeypatch.setattr(gnb_feed, "check_sender", check)

    def send(sender, at_s):
        sender.sendto(b'{"timestamp": %d, "ue_list": []}' % at_s, ("127.0.0.1", port))

    with as_other_user():
        stranger = socket.socket(type=socket.SOCK_DGRAM)
    feed = gnb_feed.UdpFeed(f"{listen}:{port}", GnbDecoder())
    with stranger, socket.socket(type=socket.SOCK_DGRAM) as gnb, contextlib.closing(feed):
        send(stranger, 1)
        with pytest.raises(RanwattError, match=f"trust: start this process with .*USERS={OTHER_UID}"):
            feed.poll(1)
        for at_s, sender in enumerate([gnb, stranger, gnb, stranger], 2):
            send(sender, at_s)
        assert [snapshot.end_unix_s for snapshot in feed.poll(1)] == [2, 4]
        assert check.call_count == 2

        with socket.socket(type=socket.SOCK_DGRAM) as closed_at_once:
            send(closed_at_once, 6)
        assert feed.poll(1) == []

        monkeypatch.setenv("RANWATT_TRUSTED_USERS", str(OTHER_UID))
        feed.renew()
        send(stranger, 7)
        assert [snapshot.end_unix_s for snapshot in feed.poll(1)] == [7]
