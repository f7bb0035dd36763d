"""Carries out a cell's orders to sleep and to wake in a thread of its own, so that no period waits."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Final

from ranwatt_agent.node.sleep.methods import SleepMethod
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

GRACE_S: Final = 10.0
"""A wake has failed if the cell is not back after twice ``wake_ms``, three periods and these seconds."""
FIRST_RETRY_S: Final = 1.0
"""Seconds until a failed wake is tried again. The pause doubles, up to a minute."""
_LONGEST_RETRY_S: Final = 60.0
SLEEP_RETRY_S: Final = 60.0
"""Seconds for which a cell stays awake after a sleep that failed. The pause doubles, up to an hour."""
LEAVING_S: Final = 30.0
"""The most seconds for which a stack that is to stop waits for its UEs to leave."""
_HOUR_S: Final = 3600.0
_LAST_TRIES: Final = 3
_CHECK_S: Final = 0.25


class Sleeper:
    """The knob ``awake`` of one cell. An order returns at once, and any thread may give it.

    The cell counts as asleep from the order to sleep until, after the order to wake, its metrics show that
    it serves.

    :param before_wake: is called on each order to wake, so that the host's clocks can rise first.
    """

    def __init__(
        self,
        cell_id: str,
        method: SleepMethod,
        wake_s: float,
        period_s: float,
        before_wake: Callable[[], None],
    ) -> None:
        self._cell_id, self.method, self._before_wake = cell_id, method, before_wake
        self._wake_s, self._period_s = wake_s, period_s
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="sleep", daemon=True)
        self._record: Callable[[bool | None], None] = lambda _: None
        self._wanted = self.serving = True
        self._closed = self._half_asleep = False
        self._ordered_s = self._sleep_again_s = self._empty_s = -math.inf
        self._sleep_pause_s = SLEEP_RETRY_S
        self._trying_s = self._switched_on_s = math.inf
        """When the present wake began, and when its switching on succeeded. Until then they are infinite."""
        self.switched_off = False
        """Whether the order in force is to sleep, and has been carried out."""
        self.wake_failures = self.sleep_failures = 0
        self.wake_problem: str | None = None
        """Why the last try to wake the cell failed, or ``None`` once the cell serves."""

    @property
    def waking(self) -> bool:
        return self._wanted and not self.serving

    @property
    def excuses_stack(self) -> bool:
        """Whether the cell's sleep explains a stack that has ended, so that only its wake may start it."""
        if self.serving or self.method.held_by_stack:
            return False
        # A stack that was started before its radio was ready needs further tries.
        return self.method.metrics_prove_service or self._switched_on_s == math.inf

    def take(self, record: Callable[[bool | None], None]) -> None:
        """Start to carry out orders.

        :param record: writes the undo record: whether switching off has finished, or ``None`` to delete it.
        """
        self._record = record
        self._thread.start()

    def inherit(self, *, finished: bool) -> None:
        """Wake a cell that a dead node left asleep. A sleep that had not ``finished`` ends first."""
        with self._changed:
            self.serving, self._half_asleep, self._ordered_s = False, not finished, time.monotonic()
            self._changed.notify_all()

    def order(self, *, awake: bool) -> None:
        """Have the cell wake or sleep. After a sleep that failed, orders to sleep are ignored for a while."""
        if awake and not self._wanted:
            self._before_wake()
        with self._changed:
            if awake != self._wanted and (awake or time.monotonic() >= self._sleep_again_s):
                self._wanted, self.serving, self._ordered_s = awake, False, time.monotonic()
                self._trying_s = self._switched_on_s = math.inf
                self.switched_off = False
                self._changed.notify_all()

    def note_metrics(self, middle_s: float, *, ue_count: int, ue_heard: bool) -> None:
        """Take a period of the cell's metrics, which may show that its UEs have left, or that it serves.

        :param middle_s: the middle of that period, on the monotonic clock.
        :param ue_heard: whether a UE reported its CQI, which proves service even if switching on has failed.
        """
        with self._changed:
            if not ue_count:
                self._empty_s = middle_s
                self._changed.notify_all()
            ready_s = self._switched_on_s + (0.0 if self.method.metrics_prove_service else self._wake_s)
            if self.waking and middle_s > (self._trying_s if ue_heard else ready_s):
                self.serving, self.wake_problem = True, None
                self._changed.notify_all()
                with contextlib.suppress(RanwattError):  # A record that stays only wakes the cell once more.
                    self._record(None)
                log.info(
                    "%s: awake, %.1f s after the order", self._cell_id, time.monotonic() - self._ordered_s
                )

    def release(self) -> None:
        """Stop taking orders, and leave the cell switched on.

        :raises RanwattError: if the cell could not be woken.
        """
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        if not self.serving:
            wake_and_leave(self._cell_id, self.method, finished=not self._half_asleep)
            self._record(None)

    def _run(self) -> None:
        while self._wait(lambda: not self.serving, None) and not self._closed:
            if self._wanted:
                self._wake()
            else:
                self._sleep()

    def _wait(self, condition: Callable[[], bool], timeout_s: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._closed or condition(), timeout_s)

    def _switch_off(self) -> None:
        self._record(False)
        self.method.sleep()
        self._record(True)

    def _sleep(self) -> None:
        ordered_s = self._ordered_s
        try:
            self._record(False)
            if self.method.send_ues_away():
                self._wait(lambda: self._ordered_s != ordered_s or self._empty_s > ordered_s, LEAVING_S)
            if self._closed or self._ordered_s != ordered_s:
                return
            self._switch_off()
            with self._changed:
                self.switched_off = self._ordered_s == ordered_s
            self._sleep_pause_s, self.wake_problem = SLEEP_RETRY_S, None
            log.info("%s: asleep, %.1f s after the order", self._cell_id, time.monotonic() - ordered_s)
            while not self._wait(lambda: self._ordered_s != ordered_s, _CHECK_S):
                if self.method.is_on():
                    log.warning("%s: something else has started the sleeping cell's stack", self._cell_id)
                    self.order(awake=True)
        except (RanwattError, OSError) as error:
            pause_s, self._sleep_pause_s = self._sleep_pause_s, min(2 * self._sleep_pause_s, _HOUR_S)
            log.warning("%s: cannot sleep, and stays awake for %g s: %s", self._cell_id, pause_s, error)
            self.sleep_failures += 1
            self._sleep_again_s = time.monotonic() + pause_s
            self.order(awake=True)

    def _wake(self) -> None:
        ordered_s, pause_s = self._ordered_s, FIRST_RETRY_S
        patience_s = 2 * self._wake_s + 3 * self._period_s + GRACE_S

        def over() -> bool:
            return self.serving or self._ordered_s != ordered_s

        while True:
            try:
                self._switch_on(over)
                deadline_s = time.monotonic() + patience_s
                while not self._wait(over, _CHECK_S):
                    if self.method.is_on() is False:
                        raise RanwattError("its stack ended as it started")
                    if time.monotonic() > deadline_s:
                        # A stack or a radio that hangs as it starts is switched off again, and gets longer.
                        self._half_asleep = not self.method.held_by_stack
                        waited_s, patience_s = patience_s, min(2 * patience_s, max(patience_s, _HOUR_S))
                        raise RanwattError(f"it does not serve {waited_s:.0f} s after it was switched on")
                break
            except (RanwattError, OSError) as error:
                with self._changed:
                    if over():
                        break
                    self.wake_failures, self.wake_problem = self.wake_failures + 1, str(error)
                log.error("%s: cannot wake, and tries again in %g s: %s", self._cell_id, pause_s, error)
            if self._wait(over, pause_s):
                break
            pause_s = min(2 * pause_s, _LONGEST_RETRY_S)
        self._half_asleep &= self._closed and not over()

    def _switch_on(self, over: Callable[[], bool]) -> None:
        with self._changed:
            if over():
                return
            self._trying_s = math.inf if self._half_asleep else time.monotonic()
            self._switched_on_s = math.inf
        if self._half_asleep:
            self._half_asleep = False
            with contextlib.suppress(RanwattError, OSError):  # Switching on matters more.
                self._switch_off()
        began_s = time.monotonic()
        self.method.wake()
        with self._changed:
            if not over():
                self._trying_s, self._switched_on_s = began_s, time.monotonic()


def wake_and_leave(cell_id: str, method: SleepMethod, *, finished: bool) -> None:
    """Switch a cell on, for a process that will not stay to see it serve.

    :param finished: whether switching the cell off had finished. A stack that is still shutting down looks
        like one that runs, so an unfinished sleep is completed first.
    :raises RanwattError: if several tries fail.
    """
    if not finished and not method.held_by_stack:
        with contextlib.suppress(RanwattError, OSError):
            method.sleep()
    for tries_left in reversed(range(_LAST_TRIES)):
        try:
            method.wake()
            return method.leave_awake()
        except (RanwattError, OSError) as error:
            if not tries_left:
                advice = "fix that, then run `ranwatt-agent restore`"
                raise RanwattError(f"cell {cell_id} may be asleep ({error}): {advice}") from None
        time.sleep(FIRST_RETRY_S)
