"""Feeds each report to all the rules, and collects their knob ranges in order of precedence."""

import math
from collections.abc import Iterator

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report
from ranwatt_xapp.policy.forecast import BURST_ALLOWANCE
from ranwatt_xapp.policy.goals import Goal
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.models.queue import COUNTER_SCATTER
from ranwatt_xapp.policy.models.site import SiteModel
from ranwatt_xapp.policy.objectives import LeastPower
from ranwatt_xapp.policy.readings.stuck_knobs import StuckKnobs
from ranwatt_xapp.policy.rules.back_off import BackOff
from ranwatt_xapp.policy.rules.coverage import RadioCoverage
from ranwatt_xapp.policy.rules.extrapolation import extrapolation_ranges
from ranwatt_xapp.policy.rules.knob_range import KnobRange
from ranwatt_xapp.policy.rules.probes import BaselineProbes, baseline_reading_is_due


class Rules:
    """All the safety rules of one cell."""

    def __init__(self, site: SiteModel, cell: CellModel, *, newcomer_probes: bool) -> None:
        self._site, self._cell, setup = site, cell, cell.setup
        self.covering = False
        """Whether the cell serves the users of another cell, which is asleep or about to be."""
        self.stuck, self.probes = StuckKnobs(setup), BaselineProbes(setup, newcomers=newcomer_probes)
        self._back_off, self._coverage = BackOff(setup), RadioCoverage(setup)

    def observe(self, report: Report, goal: Goal, *, baseline_is_safe: bool) -> None:
        """Update the rules with the latest period, after :attr:`stuck` and the models have observed it."""
        self._follow_ues(report, self.stuck.applied)
        relieve = goal.serve_share > 1 - COUNTER_SCATTER and (baseline_is_safe or not goal.supply_limited)
        self.probes.observe(report, self.stuck.applied, self._cell.links, relieve=relieve)
        if goal.name == LeastPower.policy and not goal.supply_limited and baseline_reading_is_due(self._site):
            self.probes.measure_baseline(self._cell.power_knobs)

    def recall(self, report: Report, applied: Action) -> None:
        """Update the safety rules with one of this cell's stored periods, as after a restart."""
        self._follow_ues(report, applied)
        self.probes.postpone()
        self.stuck.applied = applied

    def ranges(self, goal: Goal, *, baseline_is_safe: bool, cap_unreachable: bool) -> list[KnobRange]:
        """Return the ranges for the next period. Where two ranges of a knob clash, the earlier one holds."""
        # A downlink that a cap holds back may need much less TX power, in one step, to afford more airtime.
        downlink = self._cell.links[0]
        starved = goal.supply_limited and downlink.starved
        site, cap_w = self._site, goal.power_cap_w
        room = cap_w / site.latest_power_w - 1 if cap_w and site.latest_power_w > 0 else 0.0
        # A full downlink draws the most that its TX power can, so a low reading is no lull in the traffic.
        # Only a meter that reads every period would show at once that one level more is too much.
        has_room = room > BURST_ALLOWANCE and downlink.congested_periods > 0 and site.meter.window == range(1)
        # A far UE's link cannot wait for a slow meter, so TX power may take a larger step between readings.
        unread_room = 0.0 if site.meter.window else room
        return [
            *self._fixed_knobs(),
            *extrapolation_ranges(self._cell, goal, unread_room, baseline_is_safe=baseline_is_safe),
            *self._back_off.ranges(),
            *self._coverage.ranges(downlink.channel, stepwise=not starved, cap_has_room=has_room),
            *(() if cap_unreachable else self.probes.ranges()),
        ]

    def _follow_ues(self, report: Report, applied: Action) -> None:
        self._back_off.observe(report, applied)
        self._coverage.observe(
            applied, report.ue_count or 0, self._back_off.departures, probed=self.probes.active
        )

    def _fixed_knobs(self) -> Iterator[KnobRange]:
        """Hold each knob that the node does not set, or whose effect cannot be seen."""
        site, applied, baseline = self._site, self.stuck.applied, self._cell.setup.uncontrolled
        cannot_rise = {knob for knob, asked in self.stuck.ignored_levels.items() if asked > applied[knob]}
        for knob in sorted(self.stuck.cannot_fall | cannot_rise):  # It may still move in the other direction.
            low = applied[knob] if knob in self.stuck.cannot_fall else -math.inf
            high = applied[knob] if knob in cannot_rise else math.inf
            yield KnobRange(knob, f"{knob} is not at the level asked for", low, high)
        nominal_db = baseline.tx_power_db
        if not self._cell.sees_amplifier:
            yield KnobRange("tx_power_db", "the meter cannot see the amplifier", nominal_db, nominal_db)
        if self.covering:  # The other cell's idle UEs camp here now, and nothing shows how far away they are.
            yield KnobRange("tx_power_db", "the cell covers a sleeping cell", nominal_db, soft=True)
        if self._cell.slot_time and not site.slots_are_timed:
            for clock in (each for each in site.clocks if each in baseline.more):
                yield KnobRange(clock, "the clocks stay up while slot times are unknown", baseline[clock])
