"""Times srsenb's subframes from a background thread, and reattaches when srsenb restarts."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Final

from ranwatt_agent.linux.ring import RecordsLost
from ranwatt_agent.node.slack.srsenb import SrsenbWorkers
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Processing
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

POLL_S: Final = 0.02
_MAX_GAP_S: Final = 0.25
"""A cell works in every subframe, so this long without a timed subframe means that the timing has failed."""
_RESCAN_S: Final = 1.0


class SrsenbWatch:
    """Collects the peak and mean subframe times of srsenb, as shares of its deadline.

    :param find: returns srsenb's process id, or raises :class:`RanwattError`.
    :param on_peak: gets the slowest subframe's share every 20 ms, or ``None`` while none can be timed.
    """

    def __init__(
        self, find: Callable[[], int], deadline_us: float | None, on_peak: Callable[[float | None], None]
    ) -> None:
        self._find, self._deadline_us, self._on_peak = find, deadline_us, on_peak
        self._lock, self._stop = threading.RLock(), threading.Event()
        self._peak, self._total, self._count, self._late, self._incomplete = 0.0, 0.0, 0, 0, False
        self._seen_s = self._scanned_s = time.monotonic()
        self.workers: SrsenbWorkers | None = None
        self.problem = ProblemLog(log, "cannot time srsenb's subframes: ")
        """Why srsenb's worker threads cannot be timed, while that is so."""
        self._attach()
        self._thread = threading.Thread(target=self._run, name="slack", daemon=True)
        self._thread.start()

    def take(self) -> Processing:
        """Return the subframe times since the last call. If the timing had a gap, the peak is ``None``."""
        with self._lock:
            self._poll()
            peak = None if self._incomplete else self._peak
            slack = Processing(peak, self._total / self._count, self._late) if self._count else Processing()
            self._peak, self._total, self._count, self._late, self._incomplete = 0.0, 0.0, 0, 0, False
            return slack

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._detach()

    def _run(self) -> None:
        while not self._stop.wait(POLL_S):
            self._poll()
            if time.monotonic() - self._scanned_s > _RESCAN_S:
                self._scanned_s = time.monotonic()
                if self.workers is None or self.workers.changed():
                    self._detach()
                    self._attach()

    def _poll(self) -> None:
        with self._lock:
            try:
                shares, under_way = self.workers.poll() if self.workers else ([], 0.0)
            except RecordsLost:
                self._note_gap()
                return
            if shares:
                self._seen_s = time.monotonic()
                self._total += sum(shares)
                self._count += len(shares)
                self._late += sum(share > 1 for share in shares)
            if self.workers is None or time.monotonic() - self._seen_s > _MAX_GAP_S:
                self._note_gap()
            elif peak := max([under_way, *shares]):
                self._peak = max(self._peak, peak)
                self._on_peak(peak)

    def _note_gap(self) -> None:
        self._incomplete = True
        self._on_peak(None)

    def _attach(self) -> None:
        try:
            workers = SrsenbWorkers(self._find(), self._deadline_us)
        except (RanwattError, OSError) as error:
            self.problem.note(str(error), level=logging.INFO)
        else:
            log.info("timing srsenb's subframes against %g µs", workers.deadline_us)
            self.workers, self._seen_s = workers, time.monotonic()
            self.problem.note(None)

    def _detach(self) -> None:
        with self._lock:
            workers, self.workers = self.workers, None
            if workers:
                self._note_gap()
                workers.close()
