"""Measures what a cell's sleep saves and how long the cell takes to wake, for ``calibrate --sleep``."""

import logging
import time
from collections.abc import Callable, Sequence
from statistics import fmean

from ranwatt_agent.node.calibration.effects import estimate
from ranwatt_agent.node.calibration.trials import LONGEST_WAIT_PERIODS, measured_w
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.meters.refresh import RefreshTracker
from ranwatt_agent.node.sleep.sleeper import Sleeper
from ranwatt_common.errors import RanwattError
from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import Report
from ranwatt_common.sites import site_reading

log = logging.getLogger(__name__)


class SleepCalibration:
    """Lets one cell sleep and wake in turn, and compares the power of all the node's ``cells``.

    :param dwell: the periods measured in each state, once the meter has caught up with that state.
    """

    def __init__(self, cells: Sequence[GuardedCell], cell: GuardedCell, sleeper: Sleeper, dwell: int) -> None:
        self._cells, self._cell, self._sleeper, self._dwell = cells, cell, sleeper, dwell
        self._refresh = RefreshTracker()
        self._savings_w: list[float] = []
        self._awake_w: list[float] = []
        self._wakes_s: list[float] = []
        self._modelled = False

    def run(self, blocks: int) -> None:
        """Sleep ``blocks`` times.

        :raises RanwattError: if the cell fails to sleep or to wake.
        """
        guard, sleeper = self._cell.guard, self._sleeper
        try:
            for block in range(blocks):
                log.info("block %d of %d", block + 1, blocks)
                awake_w = self._mean_power_w()
                guard.set(guard.baseline.with_levels({AWAKE: 0}))
                self._step_until(lambda: sleeper.switched_off)
                asleep_w = self._mean_power_w()
                ordered_s = time.monotonic()
                guard.restore()
                self._step_until(lambda: sleeper.serving)
                self._wakes_s.append(time.monotonic() - ordered_s)
                if awake_w is not None and asleep_w is not None:
                    self._awake_w.append(awake_w)
                    self._savings_w.append(awake_w - asleep_w)
        finally:
            guard.restore()

    def describe(self) -> str:
        """Return the saving with its 95 % confidence interval, and the times that waking took."""
        lines = ["Sleep's saving is unknown: the meter gave too few readings."]
        if saving := estimate(self._savings_w, 1):
            power = f"{fmean(self._awake_w):.2f} W" + ", which is partly or wholly modelled" * self._modelled
            lines = [f"Sleep saves {saving.change:.2f} ± {saving.margin:.2f} W of {power}."]
        shortest_s, longest_s = min(self._wakes_s), max(self._wakes_s)
        advice = f"set sleep.wake_ms = {round(1000 * longest_s, -2):.0f}"
        if not self._sleeper.method.metrics_prove_service:
            advice = "without a UE, that is sleep.wake_ms itself"
        return "\n".join([*lines, f"Waking took {shortest_s:.1f} to {longest_s:.1f} s: {advice}."])

    def _step(self) -> Report | None:
        """Wait for a period, and return the Report with the site's power, if there is one."""
        first, *others = self._cells
        reading = site_reading(filter(None, first.measure_with(others)))
        self._refresh.note(measured_w(reading) if reading else None)
        return reading

    def _step_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._step()
            if self._sleeper.sleep_failures or self._sleeper.wake_failures or self._cell.guard.failures:
                raise RanwattError(f"cell {self._cell.setup.cell_id} failed to sleep or to wake")

    def _mean_power_w(self) -> float | None:
        """Return the mean of the next readings that lie wholly in the present state."""
        self._step()
        refresh, powers_w = self._refresh, []
        since, since_s = refresh.periods, time.monotonic() - self._cell.setup.period_ms / 1000
        for _ in range(self._dwell + LONGEST_WAIT_PERIODS):
            if (reading := self._step()) and reading.power_w is not None:
                reach_s = ((reading.power_age_ms or 0) + (reading.power_span_ms or 0)) / 1000
                if reach_s <= time.monotonic() - since_s and (
                    refresh.latest_w is None or refresh.measured_after(since)
                ):
                    powers_w.append(reading.power_w)
                    self._modelled |= bool(reading.modelled_power_w)
            if len(powers_w) == self._dwell:
                break
        return fmean(powers_w) if powers_w else None
