"""Tells the UEs that leave a cell from those that it loses."""

from dataclasses import dataclass, replace
from typing import Final

from ranwatt_agent.node.stations.kpi.snapshot import Release, Snapshot, UeMetrics

_SILENT_S: Final = 0.4
"""A connected UE reports its CQI at least every 320 slots, which last at most 1 ms each."""
_FAILURE_SHOWS_S: Final = 2.5
"""A gNB lists a failed link for T310 + T311, 4 s by default: that holds a whole period up to about this."""
_WEAK_CQI: Final = 2.0
_FAILING_BLER: Final = 0.5


@dataclass(slots=True)
class _Ue:
    sound: bool = True
    """Whether its link had room to spare when it was last listed."""
    silent_s: float = 0.0
    release: Release | None = None

    def lost(self, period_s: float | None) -> bool | None:
        """Judge a UE that is no longer listed.

        Silence outweighs a normal release: an idle UE out of coverage is released for inactivity too.
        """
        if self.release is Release.FAILURE or self.silent_s >= _SILENT_S:
            return True
        if self.release is Release.NORMAL:
            return False
        watched = period_s is not None and period_s <= _FAILURE_SHOWS_S
        return False if self.release is Release.UNEXPLAINED and self.sound and watched else None


class DepartureTracker:
    """Follows each UE from its first CQI. One that never gave any had no link to lose."""

    def __init__(self) -> None:
        self._ues: dict[int, _Ue] = {}
        self._begun = False

    def follow(self, snapshot: Snapshot, nominal_s: float) -> tuple[Snapshot, list[bool | None]]:
        """Return the snapshot without the UEs that have taken their leave, and a verdict on each that went.

        A verdict is whether the UE was lost, or ``None`` if nobody can tell.
        """
        for rnti, release in snapshot.releases.items():
            if (ue := self._ues.get(rnti)) and ue.release is not Release.FAILURE:
                ue.release = release
        listed, period_s = dict(snapshot.downlink), snapshot.duration_s or nominal_s
        for rnti, link in snapshot.downlink.items():
            if link.cqi is not None:
                ue = self._ues.setdefault(rnti, _Ue(release=snapshot.releases.get(rnti)))
                ue.sound = _sound(link, snapshot.uplink[rnti])
                ue.silent_s = 0.0 if link.cqi >= 1 else period_s  # CQI 0 says "out of range".
            elif ue := self._ues.get(rnti):
                if ue.release is Release.NORMAL and ue.silent_s < _SILENT_S:
                    del listed[rnti]  # The stack lists it for a moment after it has gone.
                else:
                    ue.silent_s += period_s
        gone = [self._ues.pop(rnti) for rnti in self._ues.keys() - listed.keys()]
        if gone and not self._ues:
            listed = {}  # Those still attaching would pass for the one that left, fallen silent.
        verdicts = [ue.lost(snapshot.duration_s) for ue in gone]
        if not self._begun:
            verdicts, self._begun = [None], True
        uplink = {rnti: snapshot.uplink[rnti] for rnti in listed}
        return replace(snapshot, downlink=listed, uplink=uplink), verdicts


def count_lost(verdicts: list[bool | None]) -> int | None:
    """A UE that may have been lost leaves the count unknown, unless another certainly was."""
    return verdicts.count(True) or (None if None in verdicts else 0)


def _sound(downlink: UeMetrics, uplink: UeMetrics) -> bool:
    return (downlink.cqi or 0) > _WEAK_CQI and max(downlink.bler or 0, uplink.bler or 0) < _FAILING_BLER
