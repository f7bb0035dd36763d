"""Lets an xApp that controls the radio through a RIC set the host's clocks, for a limited time each."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Setup

log = logging.getLogger(__name__)


class ClockLease:
    """Sets the host's clocks as an xApp requests, and restores them when the request expires. Thread-safe.

    :param apply: puts an action in force. Only its clocks ever differ from the baseline's.
    """

    def __init__(
        self, setup: Setup, apply: Callable[[Action], None], now_s: Callable[[], float] = time.monotonic
    ) -> None:
        self._cell_id, self._baseline = setup.cell_id, setup.uncontrolled
        self._apply, self._now_s = apply, now_s
        self._lock = threading.Lock()
        self._expires_s = math.inf
        self._closed = False
        self.levels_mhz = {
            clock: tuple(level for level in levels if level <= self._baseline[clock])
            for clock, levels in setup.actions.more.items()
            if clock in CLOCKS and levels[0] < self._baseline[clock]
        }
        """The levels in MHz that the xApp may request for each clock, up to that clock's baseline."""

    def order(self, levels_mhz: Mapping[str, float], valid_for_ms: int) -> None:
        """Set the clocks for ``valid_for_ms``. After an :class:`InputError` the last request stands."""
        if levels_mhz.keys() != self.levels_mhz.keys():
            raise InputError(f"levels_mhz needs a level for {' and '.join(self.levels_mhz)}, and no other")
        for clock, level in levels_mhz.items():
            if level not in self.levels_mhz[clock]:
                raise InputError(f"{level:g} is not among the levels of {clock}")
        if valid_for_ms <= 0:
            raise InputError("valid_for_ms is required")
        action = self._baseline.with_levels(levels_mhz)
        with self._lock:
            if self._closed:
                raise RanwattError("the agent is stopping")
            self._expires_s = self._now_s() + valid_for_ms / 1000  # First: a failure may set some clocks.
            self._apply(action)
            if action == self._baseline:
                self._expires_s = math.inf

    def expire(self) -> None:
        """Restore the clocks' baseline if the xApp's last request has expired. Call this in every period."""
        with self._lock:
            if self._now_s() <= self._expires_s:
                return
            try:
                self._apply(self._baseline)
            except (RanwattError, OSError) as error:
                log.warning("%s: the clocks could not be restored: %s", self._cell_id, error)
            else:
                self._expires_s = math.inf
                log.warning("%s: the xApp's order has expired, so the clocks are restored", self._cell_id)

    def close(self) -> None:
        """Refuse all further requests, so that none can take effect after the clocks are restored."""
        with self._lock:
            self._closed = True
