"""Tells a run's new Reports from those that are repeated or late."""

from enum import Enum, auto
from typing import Final

from ranwatt_common.messages import Report
from ranwatt_xapp import defaults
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
    soon count as new. The oldest part of a backlog, which a node sends last, is told from those by its time.
    """

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}
        self._newest = 0
        self._newest_end_unix_ms = 0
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
        backlog = (
            earlier is None
            and 0 < self._newest - sequence <= 2 * defaults.MAX_UNANSWERED  # More come while it is sent.
            and 0 < (report.end_unix_ms or 0) < self._newest_end_unix_ms
        )
        if not backlog:
            self._behind = self._behind + 1 if earlier is not None or sequence < self._newest else 0
        trusted = backlog or 0 < self._behind <= PATIENCE
        if trusted and earlier is not None:
            return Arrival.REPEATED
        self._digests[sequence] = digest
        if len(self._digests) > RECALL_PERIODS:
            del self._digests[next(iter(self._digests))]
        if trusted:
            return Arrival.LATE
        self._newest, self._newest_end_unix_ms = sequence, report.end_unix_ms or 0
        return Arrival.NEW
