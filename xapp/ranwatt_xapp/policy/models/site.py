"""Everything that has been learned about one cell, its power meter and its host, whatever the goal."""

import math
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.extra_knobs import ExtraKnobs
from ranwatt_xapp.policy.models.link import LinkUsage
from ranwatt_xapp.policy.models.power import PowerModel
from ranwatt_xapp.policy.models.slot_time import SlotTimeModel
from ranwatt_xapp.policy.readings.metering import Metering

REFIT_PERIODS: Final = 750
"""The most periods between two estimates of the link-adaptation offset. A young model refits more often."""
FIRST_FIT_READINGS: Final = 64
"""The GP kernels' scales are first fitted at this many power readings.

The scales are fitted again when the count has quadrupled, or has grown by 8 × ``REFIT_PERIODS``.
"""


class SiteModel:
    """The models of a site: the cell, with the meter that reads its power and the host that runs its slots.

    :param fitter: runs GPyTorch's fits of the kernels.
    """

    def __init__(self, setup: Setup, fitter: Executor) -> None:
        self.cell, self._fitter = CellModel(setup), fitter
        self.power = PowerModel(self.cell.links, ExtraKnobs(setup.actions, clocks=True), setup.uncontrolled)
        self.learning = True
        """Whether the latest update gave the power model a new reading."""
        self.periods = self._learned_at = 0
        self.latest_power_w, self._next_refit = math.nan, 2
        self._next_fit: float = FIRST_FIT_READINGS
        self._reset_host()

    def _reset_host(self) -> None:
        """Forget what is known of the meter and of slot times, which another cell's reports cannot teach."""
        setup = self.cell.setup
        clocked = any(len(setup.actions.more.get(clock, ())) > 1 for clock in CLOCKS)
        self.slot_time = SlotTimeModel(self.cell.links, setup.uncontrolled) if clocked else None
        self.meter, self.sees_amplifier = Metering(setup.period_ms), not setup.power_excludes_radio
        self.measured: dict[str, tuple[float, float]] = {}
        """The lowest and highest level of each knob at which power was read. For airtime, the share used."""

    def observe(self, report: Report, applied: Action, expected_w: float | None = None) -> list[str]:
        """Record a checked report for the next :meth:`learn`. Return the fields rejected as outliers."""
        self.periods += 1
        levels = dict(applied.items())
        rejected = self.cell.observe(report, levels)
        if self.slot_time:
            self.slot_time.observe(report, levels, self.cell.usages[0])
        self.meter.observe(report)
        if report.power_w is not None:
            self.sees_amplifier = (
                not self.cell.setup.power_excludes_radio or report.modelled_power_w is not None
            )
            self.latest_power_w = report.power_w
            self._observe_power(report.power_w, levels, expected_w)
        return rejected

    def learn(self) -> list[str]:
        """Update the GPs with the newly observed reports. Return the fields rejected as outliers."""
        if self._learned_at == self.periods:
            return []
        rates, power = [link.rate for link in self.cell.links], self.power
        readings, self._learned_at = power.gp.window.count, self.periods
        accepted = [rate.gp.learn() for rate in rates]
        if self.periods >= self._next_refit:
            self._next_refit = self.periods + min(self.periods // 2 + 1, REFIT_PERIODS)
            for rate in rates:
                rate.refit_offset()
            power.recompute_features()
        accepted.append(power.gp.learn())
        self.learning = power.gp.window.count > readings
        if power.gp.window.count >= self._next_fit:
            self._schedule_fit()
            for gp in (*(rate.gp for rate in rates), power.gp):
                gp.fit(self._fitter)
        fields = "downlink.throughput_bps", "uplink.throughput_bps", "power_w"
        return [field for field, each in zip(fields, accepted, strict=True) if not each]

    def recall(self, reports: Iterable[tuple[Report, Action]], *, similar: bool) -> None:
        """Learn from stored reports whose impossible values have been removed.

        :param similar: whether the reports are another cell's. The GPs then keep slopes but not intercepts.
        """
        self._next_fit = math.inf  # Cells that resume together must not all fit their kernels at once.
        for report, applied in reports:
            self.observe(report, applied)
            if self.periods == FIRST_FIT_READINGS:  # Telling whether a link was full needs a rough rate.
                self.learn()
        self._next_refit = min(self._next_refit, max(self.periods, 2))
        self.learn()
        self._schedule_fit()
        if similar:
            self._reset_host()
            self.power.gp.reset_intercept()
            for link in self.cell.links:
                link.rate.gp.reset_intercept()
                link.reset_traffic()

    def _schedule_fit(self) -> None:
        count = self.power.gp.window.count
        self._next_fit = max(count + min(3 * count, 8 * REFIT_PERIODS), FIRST_FIT_READINGS)

    def _observe_power(self, power_w: float, levels: dict[str, float], expected_w: float | None) -> None:
        meter, links = self.meter, self.cell.links
        # A coarse meter that repeats itself teaches nothing, but it confirms a prediction within its step.
        confirms = expected_w is not None and meter.step_w and abs(expected_w - power_w) <= meter.step_w
        periods = [both for ago in meter.window or range(bool(confirms)) if (both := self.cell.usages[ago])]
        if not periods:
            return
        usages = (
            periods[0] if len(periods) == 1 else [LinkUsage(*k) for k in np.mean(periods, axis=0).tolist()]
        )
        if meter.window:
            self.power.gp.least_noise = meter.step_w / 2  # A flicker to the next step is no outlier.
            self.power.observe(levels, usages, power_w)
        used = {k.airtime_knob: k.airtime_used(levels, usage) for k, usage in zip(links, usages, strict=True)}
        for knob, level in (levels | used).items():
            low, high = self.measured.setdefault(knob, (level, level))
            if not low <= level <= high:
                self.measured[knob] = min(low, level), max(high, level)
