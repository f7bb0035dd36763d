"""Checks of the termination over real SCTP, which ``test_sctp.py`` runs where the kernel has it.

It imports little and starts one termination, since programs start slowly in the guest.
"""

import contextlib
import os
import queue
import re
import socket
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranwatt_xapp.e2.codec import e2ap, setup
from ranwatt_xapp.e2.termination import channel, process, sctp
from ranwatt_xapp.e2.termination.client import TerminationClient
from tests.waiting import eventually

NODE = "gnbd_001_001_00019b_0"
SETUP = setup.encode_request(
    setup.NodeDescription((e2ap.RanFunction(2, "1.2", b"x"),), bytes.fromhex("00f110"), f"{0x19B:022b}")
)
LIFT = e2ap.ControlAction(3, b"lift", b"the cap")
SCTP_RECVRCVINFO, OTHER_UID = 32, 54321


def ids(request):
    return request.requestor, request.instance, request.function


@contextlib.contextmanager
def as_other_user():
    os.seteuid(OTHER_UID)
    try:
        yield
    finally:
        os.seteuid(0)


def check_other_users(state, address):
    for folder in (state, channel.folder(state), channel.folder(state) / "socket"):
        folder.chmod(0o777)  # The termination must not rely on these alone.
    with as_other_user():
        node, xapp = sctp.connect(address), channel.connect(state, 30)
    for connection in (node, xapp):
        with connection, contextlib.suppress(ConnectionResetError):
            connection.settimeout(30)
            assert connection.recv(1) == b""
    log = (channel.folder(state) / "log").read_text()
    assert f"RANWATT_TRUSTED_USERS={OTHER_UID}" in log and f"belongs to uid {OTHER_UID}: run the xApp" in log


def check(state, later):
    address = re.search(r"nodes on (\S+)", (channel.folder(state) / "log").read_text())[1]
    indications = queue.SimpleQueue()
    xapp = TerminationClient(state, lambda *each: indications.put(each), reply_s=30)
    node = sctp.connect(address)
    node.settimeout(30)
    node.setsockopt(socket.IPPROTO_SCTP, SCTP_RECVRCVINFO, 1)
    node.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 400_000)
    node.send(SETUP)
    response, ((_, _, info),), _, _ = node.recvmsg(1 << 16, 256)
    assert (response[:2], info[8:12]) == (b"\x20\x01", (70).to_bytes(4))
    assert xapp.nodes() == {NODE: True}
    print("setup, with E2AP's payload protocol id")

    subscription = xapp.subscribe(NODE, 2, b"trigger", b"action")
    number, request = later(subscription.__enter__), e2ap.decode(node.recv(1 << 16))
    node.send(e2ap.encode(e2ap.SubscriptionReply(*ids(request), None, (0,))))
    sizes = 190_000, 1, sctp.MAX_MESSAGE_BYTES + 1, 20_000
    large, small, oversized, last = (
        e2ap.encode(e2ap.Indication(*ids(request), 0, b"", os.urandom(n))) for n in sizes
    )
    for message in (large, small, oversized, last):
        node.send(message)
    assert [indications.get(timeout=30) for _ in range(3)] == [
        (NODE, number.result(), m) for m in (large, small, last)
    ]
    assert xapp.strays == 1
    print("large, small and oversized indications")

    xapp.leave_lifts(NODE, [LIFT])
    xapp.close()
    lift = e2ap.decode(node.recv(1 << 16))
    assert (lift.function, lift.header, lift.message) == LIFT
    node.send(e2ap.encode(e2ap.ControlReply(*ids(lift))))
    assert e2ap.decode(node.recv(1 << 16)) == e2ap.DeletionRequest(*ids(request))
    node.send(e2ap.encode(e2ap.DeletionReply(*ids(request))))
    print("the cap is lifted and the subscription deleted when the xApp goes")

    xapp = TerminationClient(state, print, reply_s=30)
    assert xapp.nodes() == {NODE: True}
    node.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    node.close()
    eventually(lambda: xapp.nodes() == {})
    print("the next xApp finds the node, until the node aborts")

    if os.geteuid() == 0:
        check_other_users(state, address)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        process.ensure_running(Path(folder), process.E2Peers("127.0.0.1:0"))
        try:
            check(Path(folder), pool.submit)
        finally:
            process.stop(Path(folder))
