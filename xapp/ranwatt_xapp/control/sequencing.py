"""Classifies a node's Reports as new, late or repeated, by their sequence numbers."""

from enum import Enum, auto
from typing import Final

from ranwatt_common.messages import Report
from ranwatt_xapp import defaults
from ranwatt_xapp.policy import RECALL_PERIODS

MAX_OUT_OF_ORDER: Final = 3
"""After this many out-of-order Reports in a row, the node is taken to have restarted its numbering."""


class Arrival(Enum):
    NEW = auto()
    LATE = auto()
    """The Report came after a newer one. It is stored, but does not describe the cell's present state."""
    REPEATED = auto()


class Sequencer:
    """Remembers the sequence numbers and hashes of one run's latest Reports.

    If a node's numbers restart, its Reports soon count as new again, so that the cell stays under control. An
    older node sends the start of a backlog last. Those Reports are recognised by their timestamps.
    """

    def __init__(self) -> None:
        self._digests: dict[int, int] = {}
        self._newest = 0
        self._newest_end_unix_ms = 0
        self._out_of_order = 0

    @property
    def reusing_numbers(self) -> bool:
        """Whether the node keeps sending different Reports under sequence numbers that it has used."""
        return self._out_of_order > MAX_OUT_OF_ORDER + 1

    def admit(self, report: Report) -> Arrival:
        """Return whether a Report is new, late or repeated, and remember it."""
        sequence, digest = report.sequence, hash(report)
        if sequence == 0:
            return Arrival.NEW
        earlier = self._digests.get(sequence)
        if earlier == digest:
            return Arrival.REPEATED
        backlog = (
            earlier is None
            and 0 < self._newest - sequence <= 2 * defaults.MAX_UNANSWERED  # New Reports keep coming too.
            and 0 < (report.end_unix_ms or 0) < self._newest_end_unix_ms
        )
        if not backlog:
            self._out_of_order = (
                self._out_of_order + 1 if earlier is not None or sequence < self._newest else 0
            )
        trusted = backlog or 0 < self._out_of_order <= MAX_OUT_OF_ORDER
        if trusted and earlier is not None:
            return Arrival.REPEATED
        self._digests[sequence] = digest
        if len(self._digests) > RECALL_PERIODS:
            del self._digests[next(iter(self._digests))]
        if trusted:
            return Arrival.LATE
        self._newest, self._newest_end_unix_ms = sequence, report.end_unix_ms or 0
        return Arrival.NEW
