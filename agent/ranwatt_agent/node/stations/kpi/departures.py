"""Decides whether a UE that disappears from the metrics left normally or lost its radio link."""

from dataclasses import dataclass, replace
from typing import Final

from ranwatt_agent.node.stations.kpi.snapshot import Release, Snapshot, UeMetrics

_SILENT_S: Final = 0.4
"""A UE with no CQI for this long has lost its link: a connected UE sends one at least every 320 ms."""
_FAILURE_SHOWS_S: Final = 2.5
"""The longest period in which a failing link is sure to show. A gNB lists it for 4 s (T310 + T311)."""
_WEAK_CQI: Final = 2.0
_FAILING_BLER: Final = 0.5


@dataclass(slots=True)
class _Ue:
    link_healthy: bool = True
    """Whether the UE's CQI and block error rate were far from a link failure when it was last listed."""
    silent_s: float = 0.0
    release: Release | None = None

    def lost(self, period_s: float | None) -> bool | None:
        """Return whether this UE, which is no longer listed, lost its link. ``None`` means unknown.

        Missing CQI outweighs a normal release, since a UE out of coverage is released for inactivity too.
        """
        if self.release is Release.FAILURE or self.silent_s >= _SILENT_S:
            return True
        if self.release is Release.NORMAL:
            return False
        watched = period_s is not None and period_s <= _FAILURE_SHOWS_S
        return False if self.release is Release.UNEXPLAINED and self.link_healthy and watched else None


class DepartureTracker:
    """Tracks each UE from its first CQI report, to judge whether it was lost when it disappears."""

    def __init__(self) -> None:
        self._ues: dict[int, _Ue] = {}
        self._begun = False

    def follow(
        self, snapshot: Snapshot, nominal_s: float, *, moving: bool = False
    ) -> tuple[Snapshot, list[bool | None]]:
        """Return the metrics without the UEs that were released normally, and a verdict on each that left.

        A verdict is ``True`` for a lost link, ``False`` for a normal departure, and ``None`` if unknown.

        :param moving: whether UEs may be leaving for a cell that has just woken. A UE that goes without a
            handover looks like a link failure, but its link was healthy until then.
        """
        for rnti, release in snapshot.releases.items():
            if (ue := self._ues.get(rnti)) and ue.release is not Release.FAILURE:
                ue.release = release
        for rnti, ue in self._ues.items() if moving else ():
            heard = rnti in snapshot.downlink and snapshot.downlink[rnti].cqi is not None
            if ue.link_healthy and not heard and not ue.silent_s:
                ue.release = Release.NORMAL
        listed, period_s = dict(snapshot.downlink), snapshot.duration_s or nominal_s
        for rnti, link in snapshot.downlink.items():
            if link.cqi is not None:
                ue = self._ues.setdefault(rnti, _Ue(release=snapshot.releases.get(rnti)))
                ue.link_healthy = _link_healthy(link, snapshot.uplink[rnti])
                in_range = (link.own_cqi or link.cqi) >= 1  # CQI 0 says "out of range".
                ue.silent_s = 0.0 if in_range else period_s
            elif ue := self._ues.get(rnti):
                if ue.release is Release.NORMAL and ue.silent_s < _SILENT_S:
                    del listed[rnti]  # The metrics list a released UE for a moment longer.
                else:
                    ue.silent_s += period_s
        gone = [self._ues.pop(rnti) for rnti in self._ues.keys() - listed.keys()]
        if gone and not self._ues:
            listed = {}  # A UE that is still attaching has no CQI, and would look like a failing link.
        verdicts = [ue.lost(snapshot.duration_s) for ue in gone]
        if not self._begun:
            verdicts, self._begun = [None], True
        uplink = {rnti: snapshot.uplink[rnti] for rnti in listed}
        return replace(snapshot, downlink=listed, uplink=uplink), verdicts


def count_lost(verdicts: list[bool | None]) -> int | None:
    """Return the number of UEs that were lost, or ``None`` if none certainly was and some may have been."""
    return verdicts.count(True) or (None if None in verdicts else 0)


def _link_healthy(downlink: UeMetrics, uplink: UeMetrics) -> bool:
    cqi = downlink.own_cqi or downlink.cqi or 0
    return cqi > _WEAK_CQI and max(downlink.bler or 0, uplink.bler or 0) < _FAILING_BLER
