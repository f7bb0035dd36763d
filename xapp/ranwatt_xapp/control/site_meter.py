"""A site's one power meter: whether its readings can be trusted, and the energy that they add up to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

from ranwatt_common.messages import Report
from ranwatt_common.sites import site_reading
from ranwatt_xapp.control.cell import Admitted, Cell
from ranwatt_xapp.control.matching import ClosedPeriod, Matched
from ranwatt_xapp.control.wakefulness import is_asleep
from ranwatt_xapp.policy.readings.metering import MAX_WINDOW_PERIODS, Metering
from ranwatt_xapp.policy.screening import without

_SLOW_METER_PERIODS: Final = 3
_POWER: Final = ("power_w", "modelled_power_w")


class SiteMeter:
    """Stores each period's Reports with what is known of their power reading, and counts that reading once.

    The site's power, energy and warnings are shown on the first cell, by id, whose Report carries a reading.
    """

    def __init__(self, cells: Mapping[str, Cell]) -> None:
        self._cells = cells
        self._carrier = cells[min(cells)]
        """The cell whose Report last carried the reading."""
        self._period_ms = self._carrier.setup.period_ms
        self._metering = Metering(self._period_ms)
        self._span_ms = 0

    @property
    def reading_periods(self) -> int:
        """The number of periods that one reading of the meter averages."""
        return min(max(self._metering.update_periods, self._span_ms // self._period_ms), MAX_WINDOW_PERIODS)

    def take_in(self, matched: Matched, outliers: Mapping[str, tuple[str, ...]]) -> None:
        """Store and count a period's Reports. ``outliers`` has the fields that the policy rejected."""
        meter, (period, reports) = self._metering, matched
        meter.observe(*(each.screened for each in reports.values()))
        carriers = [cell_id for cell_id, each in reports.items() if each.screened.power_w is not None]
        if carriers and self._carrier is not self._cells[carriers[0]]:
            earlier, self._carrier = self._carrier, self._cells[carriers[0]]
            earlier.meter_stale, earlier.meter_warning = False, None
            earlier.accepted = earlier.accepted and without(earlier.accepted, _POWER)
        self._check([each.screened for each in reports.values()])
        # A slow meter's repeated reading is still the best value for now. A frozen meter's is unusable.
        unusable = self._carrier.meter_stale or any("power_w" in outliers.get(each, ()) for each in carriers)
        accepted, split_known = {}, True
        for cell_id, each in reports.items():
            cell, carries = self._cells[cell_id], cell_id in carriers
            power = ("power_w",) if carries and unusable else ()
            rejected = tuple(dict.fromkeys((*each.impossible, *outliers.get(cell_id, ()), *power)))
            if carries and not meter.stale and meter.span > 1 and not each.screened.power_span_ms:
                each = each._replace(
                    screened=replace(each.screened, power_span_ms=meter.span * self._period_ms)
                )
            if cell is self._carrier:
                self._span_ms = each.screened.power_span_ms or 0
            owes_power = cell is self._carrier and not carriers
            cell.record(
                each, period.number, rejected, owes_power=owes_power, repeated=carries and meter.stale
            )
            accepted[cell] = without(each.screened, rejected)
            split_known &= "modelled_power_w" not in rejected
        reading = site_reading(accepted.values())
        for cell, report in accepted.items():
            cell.accepted = (reading or report) if cell is self._carrier else without(report, _POWER)
        self._count_energy(self._carrier, reading, period, split_known)

    def take_in_late(self, admitted: Admitted, period: ClosedPeriod) -> None:
        """Store and count a Report whose period the policy has already learned from, or has skipped."""
        cell = self._cells[admitted.setup.cell_id]
        cell.record(admitted, period.number, admitted.impossible, owes_power=len(self._cells) == 1)
        self._count_energy(cell, admitted.screened, period, "modelled_power_w" not in admitted.impossible)

    def _count_energy(
        self, cell: Cell, reading: Report | None, period: ClosedPeriod, split_known: bool
    ) -> None:
        """Add a period's energy to a cell's counters. ``split_known`` tells if its modelled part is known."""
        if reading is None or reading.power_w is None or period.metered:
            return
        period.metered = True
        cap_w = cell.plan.goal.power_cap_w
        cell.counters.periods_over_cap += cap_w is not None and reading.power_w > cap_w
        if split_known:
            duration_s = (reading.duration_ms or self._period_ms) / 1000
            modelled_w = reading.modelled_power_w or 0.0
            cell.counters.energy_j += (reading.power_w - modelled_w) * duration_s
            cell.counters.modelled_energy_j += modelled_w * duration_s

    def _check(self, reports: list[Report]) -> None:
        meter, cell = self._metering, self._carrier
        cell.meter_stale, cell.meter_warning = False, None
        if meter.frozen and not self._explains_repeats(reports):
            cell.meter_stale = True
            cell.meter_warning = f"the meter is stale: {meter.reading_w:.2f} W for {meter.run_length} periods"
            cell.warn("stale", f"{cell.meter_warning}; nothing is learned about power until it moves")
        elif (periods := meter.update_periods) >= _SLOW_METER_PERIODS:
            cell.meter_warning = (
                f"the meter is slow: it updates every {periods} periods, so settings change no faster"
            )
            cell.warn("slow", cell.meter_warning)

    def _explains_repeats(self, reports: list[Report]) -> bool:
        """Tell whether the power has good reason to stand still: the site sleeps, or the meter is coarse."""
        if all(map(is_asleep, reports)):
            return True
        reading, expected_w = site_reading(reports), self._carrier.plan.decision.power_w
        power_w = reading and reading.power_w
        return bool(expected_w and power_w and abs(expected_w.mean - power_w) <= self._metering.step_w)
