"""Compares a gNB's metrics with the declared carrier, and reads each link's airtime from its PRB counts."""

import logging
from collections.abc import Iterator, Sequence
from typing import Final

from ranwatt_agent.node.stations.gnb.cells import PRBS_USED
from ranwatt_agent.node.stations.records import Record, number
from ranwatt_common.actions import MAX_MCS
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.radio.carrier import LINKS, Carrier

log = logging.getLogger(__name__)

_LEAST_MEAN_PRBS: Final = 5
"""The gNB rounds each slot's mean to whole PRBs, so a mean under this many may be over 10 % off."""
_MOST_OVERCOUNT: Final = 1.25
"""A report that ends within a TDD pattern counts some slots once too often."""
_KEYS: Final = {"dl": "nr.downlink", "ul": "nr.uplink"}


def reported_rank(ue: Record, link: str) -> float | None:
    """Return a UE's mean number of layers on a link. Before 25.04, the downlink's has the key ``ri``."""
    return number(ue, "ri" if link == "dl" and "ri" in ue else f"{link}_ri", low=1)


def _airtime(counts: list[float], slots: int, prbs: int) -> float | None:
    """Return a link's airtime from its mean PRBs in each slot of the period, of which it has ``slots``."""
    mean_prbs = sum(counts) / max(slots, 1)
    return min(mean_prbs / prbs, 1.0) if mean_prbs >= _LEAST_MEAN_PRBS else None


class CarrierWatch:
    """Reads airtimes from a gNB's metrics, and notes the first metric that the declared carrier rules out.

    The note is never withdrawn, because an idle period contradicts no carrier.
    """

    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        self._counts_fit = True
        self._granted_downlink: list[bool] = []
        """For each slot of an undeclared TDD period, whether the gNB has granted downlink PRBs in it."""
        self.problem = ProblemLog(log, "the declared carrier is not the gNB's, so its rates are wrong: ")

    def check_ues(self, ues: Sequence[Record]) -> None:
        self._note(next(self._ue_mismatches(ues), None))

    def airtimes(self, cell_metrics: Record) -> tuple[float | None, float | None]:
        """Return the downlink's and the uplink's airtime, or ``None`` where it is unknown or small."""
        counts = [list(map(float, cell_metrics.get(key) or ())) for key in PRBS_USED]
        if not (prbs := self._carrier.prbs) or not all(counts):
            return None, None
        if mismatch := next(self._count_mismatches(counts, prbs), None):
            self._counts_fit = False
            self._note(mismatch)
        if not self._counts_fit:
            return None, None
        if self._carrier.tdd is None:
            # A full uplink's airtime depends on the pattern, so without that the uplink's would be misread.
            return _airtime(counts[0], self._downlink_slots_seen(counts[0]), prbs), None
        dl_slots, ul_slots = (sum(map(bool, self._carrier[link].slot_symbols)) for link in LINKS)
        return _airtime(counts[0], dl_slots, prbs), _airtime(counts[1], ul_slots, prbs)

    def _downlink_slots_seen(self, counts: list[float]) -> int:
        """Return in how many slots of its TDD period the gNB has granted downlink PRBs so far."""
        if len(self._granted_downlink) != len(counts):
            self._granted_downlink = [False] * len(counts)
        self._granted_downlink = [
            before or count > 0 for before, count in zip(self._granted_downlink, counts, strict=True)
        ]
        return sum(self._granted_downlink)

    def _note(self, mismatch: str | None) -> None:
        self.problem.note(self.problem.text or mismatch)

    def _count_mismatches(self, counts: list[list[float]], prbs: int) -> Iterator[str]:
        if (most := max(map(max, counts))) > _MOST_OVERCOUNT * prbs:
            yield f"the gNB grants {most:.0f} PRBs in a slot, and prbs is {prbs}"
        if self._carrier.tdd is None:
            return
        downlink = [symbols > 0 for symbols in self._carrier.downlink.slot_symbols]
        for own, slots in zip(counts, (downlink, [not each for each in downlink]), strict=True):
            if len(own) != len(slots):
                yield f"the gNB's TDD period has {len(own)} slots, and nr.tdd has {len(slots)}"
            for at, (count, allowed) in enumerate(zip(own, slots, strict=False)):
                if count and not allowed:
                    yield f"the gNB grants PRBs in slot {at}, which nr.tdd does not give to that link"

    def _ue_mismatches(self, ues: Sequence[Record]) -> Iterator[str]:
        for link in LINKS:
            table = self._carrier[link]
            for ue in ues:
                if table.top_mcs < (number(ue, f"{link}_mcs") or 0) <= MAX_MCS:
                    yield f'the gNB uses MCS {MAX_MCS}, so {_KEYS[link]}.mcs_table must be "qam64"'
                if table.peak_is_known and (rank := reported_rank(ue, link) or 0) > table.layers:
                    yield f"a UE has a rank of {rank:g}, and {_KEYS[link]}.layers is {table.layers}"
