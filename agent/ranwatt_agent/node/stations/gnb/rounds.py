"""Picks our cell's scheduler messages from those of a gNB up to release 25.04.

In each period every cell sends one message, and together these are a round. Only a message's UEs carry a PCI.
So a message without UEs is taken as ours only if no message of its round has our PCI.
"""

from collections import deque
from dataclasses import dataclass
from typing import Final

from ranwatt_agent.node.stations.cadence import Cadence
from ranwatt_agent.node.stations.records import Record, choose_a_cell, unseen_cell

_ROUND_PERIODS: Final = 0.9
"""A gNB's messages count as one period's if they come within this many periods of the first of them."""
_REMEMBERED: Final = 8


@dataclass(frozen=True, slots=True)
class SchedulerMessage:
    end_s: float
    ues: list[Record]
    events: list[Record]
    airtimes: tuple[float | None, float | None] = (None, None)


@dataclass(frozen=True, slots=True)
class _Listing:
    index: int
    end_s: float
    rntis: frozenset[int]


class Rounds:
    """Groups a gNB's scheduler messages by period, and returns the messages of the controlled cell.

    :param pci: the cell to follow. Without it, the gNB must have only one cell.
    """

    def __init__(self, pci: int | None, nominal_s: float) -> None:
        self._pci, self._cadence = pci, Cadence(nominal_s)
        self._listings: dict[int, _Listing] = {}
        self._index = 0
        self._sizes: deque[int] = deque(maxlen=_REMEMBERED)
        """How many messages the gNB sent in each recent period.

        A period is complete once it has as many messages as the largest of these counts.
        """
        self._round: list[SchedulerMessage] = []
        self._ours_s: float | None = None
        self.cells = 1
        """A lower bound on the number of the gNB's cells."""

    @property
    def problem(self) -> str | None:
        """Why no message is accepted, if other cells' PCIs have appeared and ours has not."""
        return unseen_cell(self._pci, self._listings)

    def take(self, message: SchedulerMessage) -> list[SchedulerMessage]:
        """Take any cell's scheduler message, and return the messages now known to be our cell's.

        :raises InputError: if there are several cells and no ``pci``.
        """
        self._learn(message)
        if self._pci is None:
            if self.cells > 1:
                raise choose_a_cell(self._listings, unnamed=self.cells > len(self._listings))
            return [message]
        taken, period_s = [], self._cadence.usual_s
        if self._round and abs(message.end_s - self._round[0].end_s) >= _ROUND_PERIODS * period_s:
            self._sizes.append(len(self._round))
            taken += self._end_round()
        if ues := [ue for ue in message.ues if ue["pci"] == self._pci]:
            self._round, self._ours_s = [], message.end_s
            taken.append(SchedulerMessage(message.end_s, ues, message.events))
        elif self._ours_s is None or abs(message.end_s - self._ours_s) > period_s / 2:
            self._round.append(message)
            if self._sizes and len(self._round) >= max(self._sizes):
                taken += self._end_round()
        return [] if self.problem else taken

    def _learn(self, message: SchedulerMessage) -> None:
        """Estimate how many cells the gNB has, and how many scheduler messages it sends in each period.

        The estimate counts the messages between two successive listings of one cell's unchanged set of UEs.
        """
        self._index += 1
        for pci in {ue["pci"] for ue in message.ues}:
            rntis = frozenset(ue["rnti"] for ue in message.ues if ue["pci"] == pci)
            before, self._listings[pci] = self._listings.get(pci), _Listing(self._index, message.end_s, rntis)
            if before and before.rntis == rntis and self._cadence.period_s(before.end_s, message.end_s):
                self._sizes.append(self._index - before.index)
                self.cells = max(self.cells, min(self._sizes[-1], 2))
        self.cells = max(self.cells, len(self._listings))

    def _end_round(self) -> list[SchedulerMessage]:
        empty, self._round = [message for message in self._round if not message.ues], []
        if not empty:
            return []
        due_s = empty[0].end_s if self._ours_s is None else self._ours_s + self._cadence.usual_s
        ours_s = self._ours_s = min((message.end_s for message in empty), key=lambda at_s: abs(at_s - due_s))
        return [SchedulerMessage(ours_s, [], [event for message in empty for event in message.events])]
