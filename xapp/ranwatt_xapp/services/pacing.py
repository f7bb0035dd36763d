"""Lets a fleet's reports gather, so that several share one wake-up and find the caches warm."""

import math
import selectors
import time
from typing import Final

_IDLE_S: Final = 0.001
"""A loop that has heard nothing for this long is not in the middle of a backlog or a handshake."""
_ALERT_S: Final = 0.25
"""Longer than an operator's call takes, with its wait for the store."""


class Pacer(selectors.DefaultSelector):
    """An event loop's selector. Once the loop is idle, it hears nothing until ``deaf_until_s``."""

    deaf_until_s = 0.0
    """By :func:`time.monotonic`. The loop's own timers still fire."""
    _alert_until_s = 0.0
    deaf_for_s = 0.0
    """How long what the loop is now handling may have waited to be heard."""

    def stay_alert(self) -> None:
        """Hear at once for a while. An order for a whole fleet is one call after another."""
        self._alert_until_s = time.monotonic() + _ALERT_S

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0:
            self.deaf_for_s = 0.0
        sleep_s = (
            min(self.deaf_until_s - time.monotonic(), math.inf if timeout is None else timeout) - _IDLE_S
        )
        if sleep_s <= 0 or time.monotonic() < self._alert_until_s:
            return super().select(timeout)
        if events := super().select(_IDLE_S):
            return events
        time.sleep(sleep_s)
        self.deaf_for_s = sleep_s
        return super().select(0)
