"""Everything that has been learned about a site's cells, power meter and host, whatever the goal."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Final, TypeAlias

from ranwatt_common.actions import Action
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report, Setup
from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_common.sites import site_reading
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.power import PowerModel
from ranwatt_xapp.policy.readings.metering import Metering

SitePeriod: TypeAlias = Sequence[tuple[Report | None, Action]]
"""For each cell of a site, its screened report of one period if that came, and the action in force."""

REFIT_PERIODS: Final = 750
"""The most periods between two estimates of the link-adaptation offset. A young model refits more often."""
FIRST_FIT_READINGS: Final = 64
"""The GP kernels' scales are first fitted at this many power readings.

The scales are fitted again when the count has quadrupled, or has grown by 8 × ``REFIT_PERIODS``.
"""


class SiteModel:
    """The models of a site: its cells, with the meter that reads their power and the host that runs them.

    :param setups: the cells. The first has the host's clocks among its knobs, and the others do not.
    :param fitter: runs GPyTorch's fits of the kernels.
    """

    def __init__(self, setups: Sequence[Setup], fitter: Executor) -> None:
        first, self._fitter = setups[0], fitter
        self.clocks = {clock: first.actions[clock] for clock in CLOCKS if clock in first.actions.more}
        """The levels of each of the host's clocks."""
        clocked = any(len(levels) > 1 for levels in self.clocks.values())
        top_clocks = {clock: first.uncontrolled[clock] for clock in self.clocks if clocked}
        self.cells = [CellModel(setup, top_clocks) for setup in setups]
        self.power, self.meter = PowerModel(self.cells, self.clocks), Metering(first.period_ms)
        self.learning = True
        """Whether the latest update gave the power model a new reading."""
        self.periods = self._learned_at = 0
        self.readings = self.baseline_readings = 0
        """The number of power readings, and of those taken with each cell's power knobs at the baseline."""
        self.latest_power_w, self._next_refit = math.nan, 2
        self._next_fit: float = FIRST_FIT_READINGS

    @property
    def timed_cells(self) -> list[CellModel]:
        """The cells whose slots the host's clocks answer to. That includes a sleeping cell once timed."""
        return [cell for cell in self.cells if cell.slot_time and (cell.awake or cell.slot_time.timed)]

    @property
    def slots_are_timed(self) -> bool:
        """Whether slot times are known for every cell that runs on the host."""
        return bool(cells := self.timed_cells) and all(k.slot_time and k.slot_time.timed for k in cells)

    def observe(self, period: SitePeriod, expected_w: float | None = None) -> list[list[str]]:
        """Record a period for the next :meth:`learn`. Return each cell's fields rejected as outliers."""
        self.periods, self.latest_power_w = self.periods + 1, math.nan
        clocks = {clock: period[0][1][clock] for clock in self.clocks}
        rejected = [
            cell.observe(report, clocks | dict(applied.items()))
            for cell, (report, applied) in zip(self.cells, period, strict=True)
        ]
        reports = [report for report, _ in period if report]
        self.meter.observe(*reports)
        if (reading := site_reading(reports)) and reading.power_w is not None:
            for cell, (report, _) in zip(self.cells, period, strict=True):
                if report and cell.awake:
                    modelled = report.modelled_power_w is not None
                    cell.sees_amplifier = modelled or not cell.setup.power_excludes_radio
            self.latest_power_w = reading.power_w
            # A site that is wholly asleep has nothing to decide, and may draw too little for the priors.
            # A cell that is starting up draws neither its sleeping nor its working power.
            if any(k.awake for k in self.cells) and not any(k.is_waking for k in self.cells):
                self._observe_power(reading.power_w, expected_w)
        return rejected

    def learn(self) -> list[list[str]]:
        """Update the GPs with the newly observed reports. Return each cell's fields rejected as outliers."""
        if self._learned_at == self.periods:
            return [[] for _ in self.cells]
        rates, power = [link.rate for cell in self.cells for link in cell.links], self.power
        readings, self._learned_at = power.gp.window.count, self.periods
        fields = "downlink.throughput_bps", "uplink.throughput_bps"
        rejected = [
            [field for field, link in zip(fields, cell.links, strict=True) if not link.rate.gp.learn()]
            for cell in self.cells
        ]
        if self.periods >= self._next_refit:
            self._next_refit = self.periods + min(self.periods // 2 + 1, REFIT_PERIODS)
            for rate in rates:
                rate.refit_offset()
            power.recompute_features()
        if not power.gp.learn():
            rejected = [[*each, "power_w"] for each in rejected]
        self.learning = power.gp.window.count > readings
        if power.gp.window.count >= self._next_fit:
            self._schedule_fit()
            for gp in (*(rate.gp for rate in rates), power.gp):
                gp.fit(self._fitter)
        return rejected

    def recall(self, periods: Iterable[SitePeriod], *, similar: bool) -> None:
        """Learn from stored periods.

        :param similar: whether the periods are another site's. The GPs then keep slopes but not intercepts.
        """
        self._next_fit = math.inf  # Cells that resume together must not all fit their kernels at once.
        for period in periods:
            self.observe(period)
            if self.periods == FIRST_FIT_READINGS:  # Telling whether a link was full needs a rough rate.
                self.learn()
        self._next_refit = min(self._next_refit, max(self.periods, 2))
        self.learn()
        self._schedule_fit()
        if similar:
            self.meter = Metering(self.cells[0].setup.period_ms)
            self.readings = self.baseline_readings = 0
            self.power.gp.reset_intercept()
            for cell in self.cells:
                cell.reset_host()
                for link in cell.links:
                    link.rate.gp.reset_intercept()
                    link.reset_traffic()

    def _schedule_fit(self) -> None:
        count = self.power.gp.window.count
        self._next_fit = max(count + min(3 * count, 8 * REFIT_PERIODS), FIRST_FIT_READINGS)

    def _observe_power(self, power_w: float, expected_w: float | None) -> None:
        meter = self.meter
        # A coarse meter that repeats itself teaches nothing, but it confirms a prediction within its step.
        confirms = expected_w is not None and meter.step_w and abs(expected_w - power_w) <= meter.step_w
        ages = meter.window or range(bool(confirms))
        means = [(cell.mean_levels(ages), cell.mean_usages(ages)) for cell in self.cells]
        if not all(usages for _, usages in means):
            return
        if meter.window:
            self.power.gp.least_noise = meter.step_w / 2  # A flicker to the next step is no outlier.
            # A silent cell may only be in a lull. A lower reading must not give its watts to the other cells.
            unseen = any(not k.reporting and k.reported_readings >= LOAD_PERIODS for k in self.cells)
            self.power.observe(means, power_w, at_least=unseen)
            self.readings += 1
            self.baseline_readings += all(
                levels[knob] == cell.setup.uncontrolled[knob]
                for cell, (levels, _) in zip(self.cells, means, strict=True)
                for knob in (cell.power_knobs if cell.awake else ())
            )
        for cell, (levels, usages) in zip(self.cells, means, strict=True):
            cell.note_power_reading(levels, usages)
