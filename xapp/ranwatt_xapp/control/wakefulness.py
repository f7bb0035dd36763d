"""Tells from a cell's Reports whether it serves, how long it has had no UE, and whether it wakes in time."""

from typing import Final

from ranwatt_common.messages import ActionSource, Report, Setup

_USUAL_WAKE_MS: Final = 60_000
"""The time that a cell gets to wake if its node does not say: enough to relaunch a stack and its radio."""
_SPARE_PERIODS: Final = 5
"""The periods allowed, beyond twice the wake time, for the order to go out and its result to return."""
_NODE_WAKES: Final = (ActionSource.FALLBACK, ActionSource.GUARD)


def wake_ms(setup: Setup) -> int:
    """Return the time from the order to wake until the cell serves."""
    return _USUAL_WAKE_MS if setup.site is None or setup.site.wake_ms is None else setup.site.wake_ms


def is_asleep(report: Report) -> bool:
    """Tell whether a Report says that its cell did not serve, because it was asleep or still waking."""
    return report.applied is not None and not report.applied.awake


class Wakefulness:
    """One cell's state of sleep. It counts the time in the cell's Reports, and never reads a clock."""

    def __init__(self, setup: Setup) -> None:
        self._period_ms = setup.period_ms
        self._patience_ms = 2 * wake_ms(setup) + _SPARE_PERIODS * setup.period_ms
        self.serving = True
        self.idle_ms = 0
        """For how long the cell is known to have had no UE. A cell that was sent to sleep has none."""
        self.waking_ms = 0
        """For how long the cell has not served although it should."""

    @property
    def failed(self) -> bool:
        """Whether the cell should have woken long ago, and still does not serve."""
        return self.waking_ms > self._patience_ms

    def observe(self, report: Report, asked_awake: bool) -> None:
        """Take in the cell's latest screened Report, and whether the xApp has asked the cell to be awake."""
        duration_ms = report.duration_ms or self._period_ms
        if report.applied is not None:
            self.serving = report.applied.awake
        waking = not self.serving and (asked_awake or report.ruled_by in _NODE_WAKES)
        self.waking_ms = self.waking_ms + duration_ms if waking else 0
        if self.serving:
            idle = report.ue_count == 0 and not any(link.throughput_bps for link in report.links)
        else:
            idle = not waking
        self.idle_ms = self.idle_ms + duration_ms if idle else 0
