"""Groups the Reports of a site's cells into the site's periods, by when each Report's period ended."""

import itertools
import statistics
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Final, NamedTuple

from ranwatt_xapp.control.cell import Admitted

WAIT_SHARE: Final = 0.25
"""The share of a period for which a Control may wait for the Reports of the site's other cells."""
SILENT_PERIODS: Final = 2
"""A cell that has missed this many of its site's periods in a row is silent, and is not waited for."""
_IN_A_ROW: Final = 4
"""The periods in a row that show a node to be out of phase, or its clock to be wrong, and not just late."""
_UNWAITED_PERIODS: Final = (16, 64, 256)
"""For how many periods an early cell is answered at once, after each further wait that was in vain."""
_JITTER_SHARE: Final = 0.1
"""The share of a period by which the end of a node's period may move from one period to the next."""


@dataclass(slots=True)
class ClosedPeriod:
    """What is remembered of a site's period, so that a Report that comes too late is stored as part of it."""

    number: int
    end_unix_ms: float | None
    cell_ids: set[str]
    metered: bool = False
    """Whether the period's power reading has been counted."""


class Matched(NamedTuple):
    period: ClosedPeriod
    reports: dict[str, Admitted]
    """The period's Reports, in the order of their cells' ids."""


class PeriodMatcher:
    """Queues each cell's new Reports until the other cells have reported the same period.

    Separate nodes end their periods at different moments. Seen as phases on a circle, those moments are cut
    at their widest gap, so that the Reports of one period overlap as much as they can. Reports that have no
    ``end_unix_ms`` are matched in the order in which they came.

    :param closed: the site's latest closed periods. They outlast a matcher, because a cell that joins the
        site may bring a backlog of Reports from those periods.
    """

    def __init__(self, period_ms: int, last_number: int, closed: deque[ClosedPeriod]) -> None:
        self._period_ms, self._number = period_ms, last_number
        self._queues: dict[str, deque[Admitted]] = defaultdict(deque)
        self._closed = closed
        self._vain_waits: Counter[str] = Counter()
        self._stale_answers: dict[str, bool] = {}
        """For each cell, whether its latest Controls went out before their period had closed."""
        self._unwaited: Counter[str] = Counter()
        """For each early cell, how many more of its Reports are answered at once."""
        self._gave_up = False
        """Whether a cell has waited in vain since the latest period closed."""
        self._unmatched: Counter[str] = Counter()
        self._clocks_ms: dict[str, float] = {}
        """How far each node's clock was ahead of the xApp's monotonic clock at its latest Report."""
        self._corrections_ms: dict[str, float] = {}
        self.missed: dict[str, int] = {}
        """For each cell of the site, how many periods have closed since its latest Report came."""

    def queued(self, cell_id: str) -> int:
        return len(self._queues[cell_id])

    def is_early(self, cell_id: str) -> bool:
        """Tell whether the cell's latest Report would probably wait in vain for the other cells' Reports.

        A node may end its periods long before another does. Or it may send one cell's Report only once it has
        the previous cell's Control, so that the waits would add up. A period therefore has one vain wait.
        """
        return self._unwaited[cell_id] > 0 or (self._gave_up and self.queued(cell_id) == 1)

    @property
    def in_step(self) -> bool:
        """Whether the cells get each decision together, so that none runs on the previous one meanwhile."""
        return not any(self._stale_answers.get(k) for k, n in self.missed.items() if n < SILENT_PERIODS)

    def note_vain_wait(self, cell_id: str) -> None:
        """Take in that a cell has waited as long as it may. If that recurs, it tries ever less often."""
        self._gave_up = True
        self._vain_waits[cell_id] += 1
        if (further := self._vain_waits[cell_id] - _IN_A_ROW) >= 0:
            self._unwaited[cell_id] = _UNWAITED_PERIODS[min(further, len(_UNWAITED_PERIODS) - 1)]

    def note_answer(self, cell_id: str) -> None:
        """Take in that a cell has its Controls. It was not early if all its Reports have been matched."""
        self._stale_answers[cell_id] = self.queued(cell_id) > 0
        if not self.queued(cell_id):
            self._vain_waits[cell_id] = self._unwaited[cell_id] = 0
        elif self._unwaited[cell_id]:
            self._unwaited[cell_id] -= 1

    def add(self, admitted: Admitted, *, backlog: bool) -> ClosedPeriod | None:
        """Queue a new Report. If its period has closed without it, return that period instead."""
        cell_id, end_unix_ms = admitted.setup.cell_id, admitted.screened.end_unix_ms
        self.missed[cell_id] = 0
        if len(self.missed) > 1:
            if end_unix_ms is not None and not backlog:
                self._clocks_ms[cell_id] = end_unix_ms - 1000 * admitted.at_s
                self._unmatched[cell_id] += 1
            if period := self._find_closed(admitted):
                return period
        self._queues[cell_id].append(admitted)
        return None

    def place(self, admitted: Admitted) -> ClosedPeriod:
        """Return the period of a Report that came after a newer Report of its own cell."""
        return self._find_closed(admitted) or ClosedPeriod(
            self._next_number(), None, {admitted.setup.cell_id}, metered=len(self.missed) > 1
        )

    def close(self, attached: Collection[str], impatient: str | None = None) -> Iterator[Matched]:
        """Close and yield each period that every attached cell has reported, unless that cell is silent.

        :param impatient: a cell that can wait no longer. Only its latest Report may then stay in the queue.
        """
        while heads := {cell_id: queue[0] for cell_id, queue in self._queues.items() if queue}:
            expected = {cell_id for cell_id in attached if self.missed[cell_id] < SILENT_PERIODS}
            if not (expected <= heads.keys() or (impatient and self.queued(impatient) > 1)):
                return
            yield self._close({cell_id: heads[cell_id] for cell_id in self._earliest(heads)}, expected)

    def correct_clocks(self) -> float | None:
        """If Reports keep coming and never match, set the nodes' clocks by when their Reports arrive.

        :return: the seconds by which the clocks differ, if they have just been corrected.
        """
        if len(self._unmatched) < 2 or min(self._unmatched.values()) <= _IN_A_ROW:
            return None
        clocks_ms = {cell_id: self._clocks_ms[cell_id] for cell_id in self._unmatched}
        usual_ms = statistics.median_low(clocks_ms.values())
        self._corrections_ms = {cell_id: usual_ms - clock_ms for cell_id, clock_ms in clocks_ms.items()}
        self._unmatched.clear()
        self._closed.clear()
        return (max(clocks_ms.values()) - min(clocks_ms.values())) / 1000

    def _end_ms(self, admitted: Admitted) -> float | None:
        end_unix_ms = admitted.screened.end_unix_ms
        return (
            None if end_unix_ms is None else end_unix_ms + self._corrections_ms.get(admitted.setup.cell_id, 0)
        )

    def _earliest(self, heads: dict[str, Admitted]) -> list[str]:
        """Return the sorted ids of the cells whose oldest queued Reports make up the earliest period."""
        ends = sorted(
            (end, cell_id) for cell_id, each in heads.items() if (end := self._end_ms(each)) is not None
        )
        if len(ends) < 2:
            return sorted(heads)
        next_start_ms = ends[0][0] + self._period_ms
        near_ms = [end for end, _ in ends if end < next_start_ms]
        gaps_ms = [later - earlier for earlier, later in itertools.pairwise(near_ms)]
        # The gap to the next period is favoured, so that jitter cannot move the cut between two equal gaps.
        gaps_ms.append(next_start_ms - near_ms[-1] + _JITTER_SHARE * self._period_ms)
        later = ends[gaps_ms.index(max(gaps_ms)) + 1 :]
        return sorted(heads.keys() - {cell_id for _, cell_id in later})

    def _close(self, reports: dict[str, Admitted], expected: set[str]) -> Matched:
        for cell_id in self.missed:
            self.missed[cell_id] += not self._queues[cell_id]
        for cell_id in reports:
            self._queues[cell_id].popleft()
        period, self._gave_up = ClosedPeriod(self._next_number(), None, set(reports)), False
        if ends_ms := [end for each in reports.values() if (end := self._end_ms(each)) is not None]:
            period.end_unix_ms = (min(ends_ms) + max(ends_ms)) / 2
            self._closed.append(period)
        if len(self.missed) > 1:
            whole = expected <= reports.keys()
            self._unmatched = Counter(
                {} if whole else {k: n for k, n in self._unmatched.items() if k in expected}
            )
        return Matched(period, reports)

    def _find_closed(self, admitted: Admitted) -> ClosedPeriod | None:
        """Return the closed period nearest to a Report's, if it is that Report's and lacks the cell."""
        if (end_ms := self._end_ms(admitted)) is None:
            return None
        nearest, distance_ms = None, self._period_ms / 2
        for period in reversed(self._closed):
            ahead_ms = (period.end_unix_ms or 0) - end_ms
            if abs(ahead_ms) < distance_ms:
                nearest, distance_ms = period, abs(ahead_ms)
            if ahead_ms <= 0:
                break
        if nearest is None or admitted.setup.cell_id in nearest.cell_ids:
            return None
        nearest.cell_ids.add(admitted.setup.cell_id)
        return nearest

    def _next_number(self) -> int:
        # The clock keeps the numbers rising if the stored ones could not be read.
        self._number = max(self._number + 1, time.time_ns() // 1_000_000)
        return self._number
