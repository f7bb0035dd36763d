"""Sets a cap on a cell's PRBs by E2SM-RC or E2SM-CCC, and tracks which cap is in force."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Protocol

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.capabilities import Method
from ranwatt_xapp.e2.codec import ccc, rc
from ranwatt_xapp.e2.codec.e2ap import ControlAction
from ranwatt_xapp.e2.codec.identities import Slice
from ranwatt_xapp.e2.kpm_report import Ues
from ranwatt_xapp.e2.transport import E2Transport, NoReply, NotDelivered, RequestRefused

FULL: Final = 100
LEAST_GRANT_PRBS: Final = 8
"""The fewest PRBs to which a UE's grants are capped. OCUDU made few uplink grants at 7, and none at 5."""

_HYSTERESIS_UES: Final = 0.75


@dataclass(frozen=True, slots=True)
class QuotaTarget:
    """What a PRB cap is sent to: the service model, the slice and the cell. The undo journal stores it."""

    method: Method
    slice: Slice
    nci: int | None

    def for_slice(self, function: int, old_percent: int, percent: int) -> ControlAction:
        assert self.nci is not None
        return ControlAction(function, *ccc.encode_quota(self.nci, self.slice, old_percent, percent))

    def for_ue(self, function: int, ue: int, percent: int) -> ControlAction:
        return ControlAction(function, *rc.encode_quota(ue, self.slice, percent))

    def lifting(self, function: int, ues: Iterable[int]) -> list[ControlAction]:
        """Return the controls that lift the cap from the slice (by CCC) or from ``ues`` (by RC)."""
        if self.method == "ccc":
            return [self.for_slice(function, FULL, FULL)]
        return [self.for_ue(function, ue, FULL) for ue in ues]


class ControlSender:
    """Sends controls to one E2 node, and counts their outcomes."""

    def __init__(self, node: str, transport: E2Transport) -> None:
        self._node, self._transport = node, transport
        self.outcomes = Counter(dict.fromkeys(("acknowledged", "failed", "timed_out", "unsent"), 0))

    def leave_lifts(self, lifts: Sequence[ControlAction]) -> None:
        """Have these controls sent to the node if the xApp dies or is suspended."""
        self._transport.leave_lifts(self._node, lifts)

    def send(self, control: ControlAction) -> None:
        """:raises RanwattError: :class:`NotDelivered`, :class:`RequestRefused` or :class:`NoReply`."""
        try:
            cause = self._transport.control(self._node, control).cause
        except (NotDelivered, NoReply) as error:
            self.outcomes["timed_out" if isinstance(error, NoReply) else "unsent"] += 1
            raise
        self.outcomes["failed" if cause else "acknowledged"] += 1
        if cause:
            raise RequestRefused(f"the node refused a control (E2AP cause {cause[0]} {cause[1]})")


class CellQuota(Protocol):
    """A cap on the share of a cell's PRBs that its scheduler may use."""

    @property
    def share(self) -> float | None:
        """The share of the cell's PRBs that is allowed, or ``None`` if unknown."""

    @property
    def lifted(self) -> bool:
        """Whether the node is known to have no cap."""

    @property
    def ues(self) -> list[int]:
        """The ids of the UEs that are capped individually, or that :meth:`set` would cap."""

    def see(self, ues: Ues | None) -> bool:
        """Record the UEs' use of PRBs, and return whether their caps must now be set again."""

    def set(self, share: float) -> None:
        """Cap the cell to ``share`` of its PRBs, sending only the controls that change something."""

    def invalidate(self) -> None:
        """Mark the cap in force as unknown, so that the next :meth:`set` sends every control again."""


def make_quota(
    sender: ControlSender, function: int, target: QuotaTarget, least_percent: int, *, known: bool
) -> CellQuota:
    """Return the PRB cap for ``target``. ``known`` says that the node is known to have no cap at present."""
    if target.method == "ccc":
        return SliceQuota(lambda old, new: sender.send(target.for_slice(function, old, new)), known=known)
    return UeQuota(lambda ue, new: sender.send(target.for_ue(function, ue, new)), least_percent, known=known)


class SliceQuota:
    """Caps a cell by one E2SM-CCC control on its slice. ``send`` takes the old and the new percentage."""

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
            except NoReply:
                self._percent = None
                raise
            self._percent = percent

    def invalidate(self) -> None:
        self._percent = None


class UeQuota:
    """Caps a cell by one E2SM-RC control for each UE. ``send`` takes a UE's id and its percentage.

    To hold the cell to a share a of its PRBs, each UE is allowed a / n. The number of competing UEs is
    n = round(Σ u / max u), where u is each UE's use of the busier link's PRBs. So one busy UE among idle
    UEs gets the whole share.

    :param least_percent: the lowest cap that any UE is given. A cell with n busy UEs keeps n times this.
    """

    def __init__(self, send: Callable[[int, int], None], least_percent: int, *, known: bool) -> None:
        self._send, self._least_percent, self._known = send, least_percent, known
        self._ues: Ues | None = None
        self._capped: dict[int, int | None] = {}
        """The cap in percent of each UE that may have one, by UE id. ``None`` means unknown."""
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
        else:  # Either all UEs have left, and their ids may be reused, or the list of UEs was lost.
            self.invalidate()
        used = max(zip(*ues.values(), strict=True), key=sum, default=())
        if any(used) and abs(sum(used) / max(used) - self._competing) > _HYSTERESIS_UES:
            self._competing = round(sum(used) / max(used))
        return self._percent != self._each(self._share)

    def set(self, share: float) -> None:
        if self._ues is None and (share < 1 or not self._known):
            raise RanwattError("the node's UEs are not known, so E2SM-RC cannot cap them")
        self._share, self._percent = share, self._each(share)
        refusal = None
        for ue in list(self._capped if share == 1 else self._ues or ()):
            try:
                self._set_ue(ue)
            except RequestRefused as error:
                if self._ues is not None and ue not in self._ues:
                    del self._capped[ue]  # The UE has left, which ends its cap.
                else:
                    refusal = error
        if refusal:
            raise refusal

    def invalidate(self) -> None:
        self._capped = dict.fromkeys(self._capped)

    def _each(self, share: float) -> int:
        each = math.ceil(round(FULL * share) / self._competing)
        return FULL if share == 1 else max(each, self._least_percent)

    def _set_ue(self, ue: int) -> None:
        if self._capped.get(ue, FULL) == self._percent:
            return
        try:
            self._send(ue, self._percent)
        except NoReply:
            self._capped[ue] = None
            raise
        self._capped[ue] = self._percent
        if self._percent == FULL:
            del self._capped[ue]
