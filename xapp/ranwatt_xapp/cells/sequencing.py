"""Tells a run's new Reports from those that are repeated or late."""

from enum import Enum, auto
from typing import Final

from ranwatt_common.messages import Report
from ranwatt_xapp.policy import RECALL_PERIODS

PATIENCE: Final = 3
"""After so many Reports in a row that are behind and yet not copies, the numbers are no longer trusted."""


class Arrival(Enum):
    NEW = auto()
    LATE = auto()
    """Overtaken by a later one: worth storing, but not the present."""
    REPEATED = auto()


class Sequencer:
    """Remembers the latest Reports of one run.

    A node whose numbers have jumped or started again must not be left on one action for good, so its Reports
    soon count as new.
    """

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}
        self._newest = 0
        self._behind = 0

    @property
    def reusing_numbers(self) -> bool:
        """Whether different Reports keep coming under numbers already taken."""
        return self._behind > PATIENCE + 1

    def admit(self, report: Report) -> Arrival:
        """Classify a screened Report, and remember it."""
        sequence, digest = report.sequence, hash(report)
        if sequence == 0:
            return Arrival.NEW
        earlier = self._digests.get(sequence)
        if earlier == digest:
            return Arrival.REPEATED
        self._behind = self._behind + 1 if earlier is not None or sequence < self._newest else 0
        trusted = 0 < self._behind <= PATIENCE
        if trusted and earlier is not None:
            return Arrival.REPEATED
        self._digests[sequence] = digest
        if len(self._digests) > RECALL_PERIODS:
            del self._digests[next(iter(self._digests))]
        if trusted:
            return Arrival.LATE
        self._newest = sequence
        return Arrival.NEW
