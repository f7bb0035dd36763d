"""Unix sockets that stand in for SCTP, so that most tests need no kernel with it."""

import os
import socket

from ranwatt_common.errors import RanwattError


class Socket(socket.socket):
    def accept(self):
        return Socket(fileno=super().accept()[0].detach()), ("127.0.0.1", 1)

    def getsockname(self):
        return "127.0.0.1", 1

    def recvmsg(self, size):
        return self.recv(size), [], socket.MSG_EOR, None


def listen(address):
    listener = Socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0{address}")
    listener.listen()
    return listener


def connect(address):
    connection = Socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if connection.connect_ex(f"\0{address}"):
        connection.close()
        raise RanwattError(f"cannot connect to {address}")
    return connection


REPLACEMENTS = {
    "listen": listen,
    "connect": connect,
    "peer_uid": lambda _: os.geteuid(),
    "check_support": lambda _: None,
}
SITECUSTOMIZE = f"""
from importlib.util import module_from_spec, spec_from_file_location
from ranwatt_xapp.e2.termination import sctp
spec = spec_from_file_location("unix_sctp", {__file__!r})
spec.loader.exec_module(module := module_from_spec(spec))
vars(sctp).update(module.REPLACEMENTS)
"""
"""A ``sitecustomize.py`` that makes the replacements in every child process."""
