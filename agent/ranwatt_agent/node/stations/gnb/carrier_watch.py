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


class CarrierWatch:
    """Notes the first metric that the declared carrier rules out. It stays, since idle periods hide it."""

    def __init__(self, carrier: Carrier) -> None:
        self._carrier = carrier
        self._counts_fit = True
        self.problem = ProblemLog(log, "the declared carrier is not the gNB's, so its rates are wrong: ")

    def check_ues(self, ues: Sequence[Record]) -> None:
        self._note(next(self._ue_mismatches(ues), None))

    def airtimes(self, cell_metrics: Record) -> tuple[float | None, float | None]:
        """Return the downlink's and the uplink's airtime, or ``None`` where it is unknown or small."""
        counts, prbs = (
            [list(map(float, cell_metrics.get(key) or ())) for key in PRBS_USED],
            self._carrier.prbs,
        )
        if self._carrier.tdd is None or not prbs or not all(counts):
            return None, None
        if mismatch := next(self._count_mismatches(counts, prbs), None):
            self._counts_fit = False
            self._note(mismatch)
        if not self._counts_fit:
            return None, None
        slots = (sum(map(bool, self._carrier[link].slot_symbols)) for link in LINKS)
        means = (sum(own) / count for own, count in zip(counts, slots, strict=True))
        downlink, uplink = (min(mean / prbs, 1.0) if mean >= _LEAST_MEAN_PRBS else None for mean in means)
        return downlink, uplink

    def _note(self, mismatch: str | None) -> None:
        self.problem.note(self.problem.text or mismatch)

    def _count_mismatches(self, counts: list[list[float]], prbs: int) -> Iterator[str]:
        downlink = [symbols > 0 for symbols in self._carrier.downlink.slot_symbols]
        for own, slots in zip(counts, (downlink, [not each for each in downlink]), strict=True):
            if len(own) != len(slots):
                yield f"the gNB's TDD period has {len(own)} slots, and nr.tdd has {len(slots)}"
            for at, (count, allowed) in enumerate(zip(own, slots, strict=False)):
                if count and not allowed:
                    yield f"the gNB grants PRBs in slot {at}, which nr.tdd does not give to that link"
                if count > _MOST_OVERCOUNT * prbs:
                    yield f"the gNB grants {count:.0f} PRBs in a slot, and prbs is {prbs}"

    def _ue_mismatches(self, ues: Sequence[Record]) -> Iterator[str]:
        for link in LINKS:
            table = self._carrier[link]
            for ue in ues:
                if table.top_mcs < (number(ue, f"{link}_mcs") or 0) <= MAX_MCS:
                    yield f'the gNB uses MCS {MAX_MCS}, so {_KEYS[link]}.mcs_table must be "qam64"'
                if table.peak_is_known and (rank := reported_rank(ue, link) or 0) > table.layers:
                    yield f"a UE has a rank of {rank:g}, and {_KEYS[link]}.layers is {table.layers}"
