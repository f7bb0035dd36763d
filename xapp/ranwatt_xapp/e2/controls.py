"""Puts a cap on PRBs in force, and knows whether it is."""

import math
import queue
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Protocol

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.codec import e2ap, quota
from ranwatt_xapp.e2.functions import Method
from ranwatt_xapp.e2.kpm_report import Ues
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.sockets import RmrSender, Unreachable

FULL: Final = 100
OUTCOMES: Final = ("acknowledged", "failed", "timed_out", "unsent")

LEAST_GRANT_PRBS: Final = 8
"""OCUDU makes no uplink grant too narrow for its MCS and its UCI. At 5 PRBs it made none, and at 7 few."""

_HYSTERESIS_UES: Final = 0.75


class Refused(RanwattError):
    """The node answered with a failure, so nothing has changed."""


class Unanswered(RanwattError):
    """The control may or may not have been carried out."""


@dataclass(frozen=True, slots=True)
class Target:
    """All that must be remembered to lift a cap."""

    method: Method
    slice: quota.Slice
    nci: int | None


def control_frame(
    node: str, source: str, requestor: int, function: int, header: bytes, message: bytes
) -> rmr.Frame:
    """Return a RIC Control Request, as it is sent to the E2 termination."""
    pdu = e2ap.encode(e2ap.ControlRequest(requestor, 0, function, header, message))
    return rmr.Frame(rmr.Type.CONTROL_REQUEST, pdu, node, source=source)


class Channel:
    """One node's controls, one at a time. Replies come in by another thread."""

    def __init__(self, node: str, sender: RmrSender, source: str, timeout_s: float) -> None:
        self._node, self._sender, self._source, self._timeout_s = node, sender, source, timeout_s
        # A late reply to the previous process should not match this one's first request.
        self._requestor = random.randrange(1 << 16)
        self._awaited: dict[int, queue.SimpleQueue[e2ap.ControlReply]] = {}
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))

    def control(self, function: int, header: bytes, message: bytes) -> None:
        """:raises RanwattError: :class:`Unreachable`, :class:`Refused` or :class:`Unanswered`."""
        self._requestor = self._requestor % 0xFFFF + 1
        replies: queue.SimpleQueue[e2ap.ControlReply] = queue.SimpleQueue()
        self._awaited = {self._requestor: replies}
        try:
            self._sender.send(
                control_frame(self._node, self._source, self._requestor, function, header, message)
            )
            cause = replies.get(timeout=self._timeout_s).cause
        except Unreachable:
            self.outcomes["unsent"] += 1
            raise
        except queue.Empty:
            self.outcomes["timed_out"] += 1
            self._sender.renew()
            raise Unanswered(f"no reply to a control: does the RIC route them to {self._source}?") from None
        finally:
            self._awaited = {}
        self.outcomes["failed" if cause else "acknowledged"] += 1
        if cause:
            raise Refused(f"the node refused a control (E2AP cause {cause[0]} {cause[1]})")

    def deliver(self, reply: e2ap.ControlReply) -> bool:
        """Return whether the reply was awaited."""
        if replies := self._awaited.pop(reply.requestor, None):
            replies.put(reply)
        return replies is not None


class Cap(Protocol):
    @property
    def share(self) -> float | None:
        """The share of the cell's PRBs that is allowed, or ``None`` if unknown."""

    @property
    def lifted(self) -> bool:
        """Whether it is certain that nothing is capped."""

    @property
    def ues(self) -> list[int]:
        """The UEs that have a cap of their own, or that :meth:`set` would give one."""

    def see(self, ues: Ues | None) -> bool:
        """Take note of the UEs, and return whether the share must be set again for their sake."""

    def set(self, share: float) -> None:
        """Send whatever differs from what is in force."""

    def doubt(self) -> None:
        """Take it that the node may have restarted, and lost what was sent."""


def make_cap(channel: Channel, function: int, target: Target, least_percent: int, *, known: bool) -> Cap:
    """:param known: whether the node is known to be without a cap."""

    def send_ccc(old_percent: int, percent: int) -> None:
        assert target.nci is not None
        channel.control(function, *quota.encode_ccc(target.nci, target.slice, old_percent, percent))

    def send_rc(ue: int, percent: int) -> None:
        channel.control(function, *quota.encode_rc(ue, target.slice, percent))

    if target.method == "ccc":
        return SliceCap(send_ccc, known=known)
    return UeCap(send_rc, least_percent, known=known)


class SliceCap:
    """One cap for a slice, by E2SM-CCC."""

    def __init__(self, send: Callable[[int, int], None], *, known: bool) -> None:
        self._send = send
        self._percent = FULL if known else None

    @property
    def share(self) -> float | None:
        return None if self._percent is None else self._percent / FULL

    @property
    def lifted(self) -> bool:
        return self._percent == FULL

    @property
    def ues(self) -> list[int]:
        return []

    def see(self, ues: Ues | None) -> bool:
        return False

    def set(self, share: float) -> None:
        if (percent := round(FULL * share)) != self._percent:
            try:
                self._send(self._percent or FULL, percent)
            except Unanswered:
                self._percent = None
                raise
            self._percent = percent

    def doubt(self) -> None:
        self._percent = None


class UeCap:
    """A cap on each UE's grants, by E2SM-RC.

    Several UEs together would pass a cap that each keeps. So each is allowed a / n of the PRBs, for the
    cell's share a and n = Σ u / max u rounded, where u is each UE's use of the busier link's PRBs. That
    counts the UEs that compete: a lone busy UE among idle ones gets the whole share.

    :param least_percent: no UE gets less, so n UEs cannot be held below n times this.
    """

    def __init__(self, send: Callable[[int, int], None], least_percent: int, *, known: bool) -> None:
        self._send, self._least_percent, self._known = send, least_percent, known
        self._ues: Ues | None = None
        self._capped: dict[int, int | None] = {}
        """The percentage of each UE that may be below 100."""
        self._competing = 1
        self._share, self._percent = 1.0, FULL

    @property
    def share(self) -> float | None:
        if self.lifted and (self._ues or self._share == 1):
            return 1.0
        if self._ues is None or not self._known:
            return None
        if any(self._capped.get(ue, FULL) != self._percent for ue in self._ues):
            return None
        at_least = self._percent == self._least_percent
        return min(max(self._share, at_least * self._competing * self._percent / FULL), 1.0)

    @property
    def lifted(self) -> bool:
        return self._known and not self._capped

    @property
    def ues(self) -> list[int]:
        return sorted({*self._capped, *(self._ues or ())})

    def see(self, ues: Ues | None) -> bool:
        self._ues = ues
        if ues is None:
            return False
        if not self._known:
            self._known, self._capped = True, dict.fromkeys(ues)
        elif ues:
            self._capped = {ue: percent for ue, percent in self._capped.items() if ue in ues}
        else:  # Either they have all left, and an id may be given out again, or their list has been lost.
            self.doubt()
        used = max(zip(*ues.values(), strict=True), key=sum, default=())
        if any(used) and abs(sum(used) / max(used) - self._competing) > _HYSTERESIS_UES:
            self._competing = round(sum(used) / max(used))
        return self._percent != self._each(self._share)

    def set(self, share: float) -> None:
        if self._ues is None and (share < 1 or not self._known):
            raise RanwattError("the node's UEs are not known")
        self._share, self._percent = share, self._each(share)
        refusal = None
        for ue in list(self._capped if share == 1 else self._ues or ()):
            try:
                self._set_ue(ue)
            except Refused as error:
                if self._ues is not None and ue not in self._ues:
                    del self._capped[ue]  # It has left, and its cap with it.
                else:
                    refusal = error
        if refusal:
            raise refusal

    def doubt(self) -> None:
        self._capped = dict.fromkeys(self._capped)

    def _each(self, share: float) -> int:
        each = math.ceil(round(FULL * share) / self._competing)
        return FULL if share == 1 else max(each, self._least_percent)

    def _set_ue(self, ue: int) -> None:
        if self._capped.get(ue, FULL) == self._percent:
            return
        try:
            self._send(ue, self._percent)
        except Unanswered:
            self._capped[ue] = None
            raise
        self._capped[ue] = self._percent
        if self._percent == FULL:
            del self._capped[ue]
