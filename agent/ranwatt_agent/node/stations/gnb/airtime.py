"""Reads the airtime that each link of a TDD cell used, from the PRBs that the gNB counts for each slot."""

import logging
from typing import Final

from ranwatt_agent.node.stations.gnb.cells import PRBS_USED
from ranwatt_agent.node.stations.records import Record
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.radio.carrier import Carrier

log = logging.getLogger(__name__)

_LEAST_MEAN_PRBS: Final = 5
"""The gNB rounds each slot's mean to whole PRBs, so a mean under this many may be over 10 % off."""
_MOST_OVERCOUNT: Final = 1.25
"""A report that ends within a pattern counts some slots once too often."""


class AirtimeReader:
    """Turns the mean PRBs in each slot of a TDD pattern into airtimes, and checks the declared carrier."""

    def __init__(self, carrier: Carrier) -> None:
        self._prbs, self._tdd = carrier.prbs, carrier.tdd
        self._slots: tuple[list[bool], list[bool]] = ([], [])
        """For the downlink and for the uplink, whether the link may have data in each slot of the pattern."""
        for pattern in carrier.tdd or ():
            slots = range(pattern.period_slots)
            self._slots[0].extend(at < pattern.dl_slots + (pattern.dl_symbols > 0) for at in slots)
            self._slots[1].extend(at >= pattern.period_slots - pattern.ul_slots for at in slots)
        self.problem = ProblemLog(log, "the declared carrier is not the gNB's, so its rates are wrong: ")

    def read(self, cell_metrics: Record) -> tuple[float | None, float | None]:
        """Return the downlink's and the uplink's airtime, or ``None`` where it is unknown or small."""
        counts = [list(map(float, cell_metrics.get(key) or ())) for key in PRBS_USED]
        if self._tdd is None or not self._prbs or not all(counts):
            return None, None
        # A mismatch stays noted, since an idle period cannot show it.
        self.problem.note(self.problem.text or self._mismatch(counts, self._prbs))
        if self.problem.text:
            return None, None
        means = (sum(own) / sum(slots) for own, slots in zip(counts, self._slots, strict=True))
        downlink, uplink = (
            min(mean / self._prbs, 1.0) if mean >= _LEAST_MEAN_PRBS else None for mean in means
        )
        return downlink, uplink

    def _mismatch(self, counts: list[list[float]], prbs: int) -> str | None:
        for own, slots in zip(counts, self._slots, strict=True):
            if len(own) != len(slots):
                return f"the gNB's TDD period has {len(own)} slots, and nr.tdd has {len(slots)}"
            if stray := [at for at, count in enumerate(own) if count and not slots[at]]:
                return f"the gNB grants PRBs in slot {stray[0]}, which nr.tdd does not give to that link"
            if max(own) > _MOST_OVERCOUNT * prbs:
                return f"the gNB grants {max(own):.0f} PRBs in a slot, and prbs is {prbs}"
        return None
