"""Connects to a running gNB: by WebSocket for metrics and commands, or by UDP for older releases' metrics."""

import contextlib
import json
import logging
import socket
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from ranwatt_agent.node.config import SliceConfig
from ranwatt_agent.node.errors import NotRunning, Refused, Unreached
from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_agent.node.stations.records import MAX_RECORD_BYTES
from ranwatt_common.addresses import is_loopback, is_own, split_address
from ranwatt_common.callers import Untrusted, check_sender
from ranwatt_common.errors import RanwattError
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

REPLY_TIMEOUT_S: Final = 2.0
_MAX_DATAGRAM_BYTES: Final = 1 << 16
_MAX_DATAGRAMS_A_POLL: Final = 1024
_REMEMBERED_SENDERS: Final = 1024


def set_gain(console: Console, ports: tuple[int, ...], gain_db: float) -> None:
    for index, port in enumerate(ports):
        try:
            console.set(f"tx_gain {port} {gain_db:g}", "Tx gain set to|was not successful")
        except Refused as error:
            if index:
                raise RanwattError(f"only some ports took the gain: {error}") from None
            raise


def ask(address: str, request: dict[str, Any]) -> dict[str, Any]:
    """Send a gNB one command on a connection of its own, and return the reply. Any thread may call this.

    :raises Refused: if the gNB answers with an error, or cannot be reached.
    """
    with contextlib.closing(WebSocketFeed(address, GnbDecoder(), lambda: None)) as connection:
        return connection.command(request)


class WebSocketFeed:
    """Receives a gNB's metrics and sends it commands, one at a time because replies carry no id.

    :param on_restart: called when the connection is lost, since the gNB may come back without its settings.
    """

    def __init__(self, address: str, decoder: GnbDecoder, on_restart: Callable[[], None]) -> None:
        self._address, self.decoder, self._on_restart = address, decoder, on_restart
        self._socket: ClientConnection | None = None
        self._closer = contextlib.ExitStack()
        self._subscribed = False
        self._early: list[bytes] = []

    def poll(self, timeout_s: float) -> list[Snapshot]:
        if not self._subscribed:
            try:
                self.command({"cmd": "metrics_subscribe"})
            except Unreached:
                raise
            except Refused as error:
                raise Refused(f"{error}: set metrics.enable_json to true") from None
            self._subscribed = True
        frames, self._early = self._early, []
        # Take all that is waiting, so that a stall does not leave the node periods behind.
        while (frame := self._receive(0 if frames else timeout_s)) is not None:
            frames.append(frame)
        return self.decoder.feed(b"\n".join(frames) + b"\n") if frames else []

    def check_prb_cap(self, member: SliceConfig) -> None:
        """Raise :class:`Refused` if the gNB has several cells, and others may share this slice.

        The command names no cell. The gNB computes a cap for every cell that has the slice, and applies them
        all to its first cell. That could throttle another cell, or cap ours by another cell's bandwidth.
        """
        if self.decoder.cells > 1 and not member.exclusive:
            raise Refused(
                f"the PRB cap names no cell, and the gNB has {self.decoder.cells}: give the slice to "
                "its first cell alone, follow that one, and add exclusive = true to station.slice"
            )

    def set_prb_cap(self, member: SliceConfig, share: float) -> None:
        """Cap a slice at ``share`` of the PRBs in both links. The gNB also accepts an unknown slice."""
        if round(100 * share) < member.max_percent:
            self.check_prb_cap(member)
        policies = {
            "resourceType": "PRB",
            "rRMPolicyMemberList": [member.model_dump(include={"plmn", "sst", "sd"}, exclude_none=True)],
            "min_prb_policy_ratio": member.min_percent,
            "max_prb_policy_ratio": round(100 * share),
            "dedicated_ratio": member.dedicated_percent,
        }
        ask(self._address, {"cmd": "rrm_policy_ratio_set", "policies": policies})

    def renew(self) -> None:
        """Drop the connection, so that the next poll subscribes again. A subscription can end silently."""
        self.close()

    def close(self) -> None:
        self._closer.close()
        self._socket, self._subscribed = None, False

    def command(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send a command and return its reply. No other thread may be polling meanwhile."""
        connection = self._socket or self._connect()
        try:
            connection.send(json.dumps(request))
        except (OSError, WebSocketException) as error:
            raise self._lost(error) from None
        deadline_s = time.monotonic() + REPLY_TIMEOUT_S
        while (left_s := deadline_s - time.monotonic()) > 0 and (frame := self._receive(left_s)) is not None:
            if (reply := _as_reply(frame)) is None:
                self._early.append(frame)
            elif "error" in reply:
                raise Refused(f"the gNB answered {request['cmd']} with {str(reply['error'])[:200]!r}")
            else:
                return reply
        raise self._lost(f"no reply to {request['cmd']}")  # Disconnects, so no late reply is misread.

    def _connect(self) -> ClientConnection:
        try:
            opening = connect(
                f"ws://{self._address}",
                proxy=None,
                compression=None,
                open_timeout=REPLY_TIMEOUT_S,
                close_timeout=0.2,
                max_size=MAX_RECORD_BYTES,
                max_queue=256,
            )
            self._socket = self._closer.enter_context(opening)
        except ConnectionRefusedError:
            raise NotRunning(f"no gNB listens on {self._address}") from None
        except (OSError, WebSocketException) as error:
            raise Unreached(f"cannot reach the gNB at {self._address}: {error}") from None
        return self._socket

    def _receive(self, timeout_s: float) -> bytes | None:
        assert self._socket is not None
        try:
            return self._socket.recv(timeout_s, decode=False)
        except TimeoutError:
            return None
        except (OSError, WebSocketException) as error:
            raise self._lost(error) from None

    def _lost(self, cause: object) -> RanwattError:
        self.close()
        self._on_restart()
        return RanwattError(f"lost the gNB at {self._address}: {cause}")


def _as_reply(frame: bytes) -> dict[str, Any] | None:
    try:
        message = json.loads(frame)
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) and ("cmd" in message or "error" in message) else None


class UdpFeed:
    """Receives the UDP metrics that a gNB up to release 25.04 sends to its ``metrics.addr`` and port.

    A datagram from this host is dropped unless a trusted user owns the socket that sent it.
    """

    def __init__(self, address: str, decoder: GnbDecoder) -> None:
        self.decoder = decoder
        self.sender = ""
        """The IP address from which the latest metrics came."""
        self._loopback, self._heard = is_loopback(address), False
        self._refusal = lru_cache(_REMEMBERED_SENDERS)(self._find_refusal)
        self._refusals = ProblemLog(log, f"ignoring metrics on {address}: ")
        family, kind, _, _, where = socket.getaddrinfo(*split_address(address), type=socket.SOCK_DGRAM)[0]
        self._socket = socket.socket(family, kind)
        try:
            self._socket.bind(where)
        except OSError as error:
            self._socket.close()
            raise RanwattError(f"cannot listen for metrics on {address}: {error.strerror}") from None

    def poll(self, timeout_s: float) -> list[Snapshot]:
        datagrams: list[bytes] = []
        refusal = None
        with contextlib.suppress(TimeoutError, BlockingIOError):
            for index in range(_MAX_DATAGRAMS_A_POLL):
                self._socket.settimeout(0 if index else timeout_s)
                datagram, (ip, port, *_) = self._socket.recvfrom(_MAX_DATAGRAM_BYTES)
                ip = ip.removeprefix("::ffff:")  # An IPv6 socket shows an IPv4 sender with this prefix.
                if not (refusal := self._refusal(ip, port)):
                    self.sender, self._heard = ip, True
                    datagrams.append(datagram)
        if refusal and not self._heard:  # A stranger must not interrupt the metrics of a trusted gNB.
            raise Untrusted(refusal)
        return self.decoder.feed(b"\n".join(datagrams) + b"\n") if datagrams else []

    def renew(self) -> None:
        """Forget which senders are trusted, because another user may take a stopped gNB's port."""
        self._refusal.cache_clear()
        self._heard = False

    def close(self) -> None:
        self._socket.close()

    def _find_refusal(self, ip: str, port: int) -> str | None:
        """Return why a sender is refused, or ``None`` if it is a trusted user's or on another host."""
        if self._loopback or is_own(ip):
            try:
                check_sender(ip, port)
            except RanwattError as error:
                self._refusals.note(str(error), key="refused")
                return str(error)
        return None
