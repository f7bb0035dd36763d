"""Keeps a knob away from a level at which a UE, or its traffic, was lost."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.guard.departures import FLOWING_BPS, Departures, Trouble
from ranwatt_common.knobs import CLOCKS, knob_spec
from ranwatt_common.messages import ActionSource, Report, Setup
from ranwatt_xapp.policy.rules.coverage import MAX_STEP_DOWN_DB
from ranwatt_xapp.policy.rules.knob_range import KnobRange

BACK_OFF_PERIODS: Final = 500
"""A level at which a UE was lost is avoided for this long, and for twice as long after each new loss."""
SUSPECT_PERIODS: Final = 3
"""A loss may take this many periods to show, so the actions of all these periods are suspected."""
RESTORED_PERIODS: Final = 2
"""After a loss the cell runs uncontrolled for this many periods, so that the UE can attach again."""


class BackOff:
    """Blames a lost UE or lost traffic on the knobs that had just reached a new level.

    If no knob had, all the knobs that were off their baseline are blamed.
    """

    def __init__(self, setup: Setup) -> None:
        self._baseline = setup.uncontrolled
        self._extras = [knob for knob in self._baseline.more if knob not in CLOCKS]
        self.departures = Departures(setup, patient=True)
        self._recent: deque[tuple[Action, Report]] = deque(maxlen=SUSPECT_PERIODS)
        self._known_good = {knob: (level, level) for knob, level in self._baseline.items()}
        """The lowest and the highest level of each knob that has carried traffic without a loss."""
        self._back_offs: dict[str, tuple[KnobRange, int, int]] = {}
        """For each knob that caused a loss: the range that it keeps to, from which period and until which."""
        self._period = self._restored_until = 0

    def observe(self, report: Report, applied: Action) -> None:
        self._period += 1
        harmed = self.departures.review(report, applied) or self._collapsed(report, applied)
        unexplained = harmed is Trouble.UE_LOST and report.ues_lost is None
        maybe_idle = unexplained and self.departures.margin_db >= MAX_STEP_DOWN_DB
        if (
            report.ruled_by == ActionSource.GUARD and self._recent
        ):  # The node saw harm, and has already undone it.
            before, earlier = self._recent[-1]
            moved = any(level != before[knob] for knob, level in applied.items() if knob not in CLOCKS)
            harmed = harmed or (moved and earlier.ruled_by != ActionSource.GUARD)
        if (
            len(self._recent) == SUSPECT_PERIODS
            and not harmed
            and any(k.throughput_bps for k in report.links)
        ):
            for knob, level in self._recent[0][0].items():
                low, high = self._known_good[knob]
                if not low <= level <= high:
                    self._known_good[knob] = min(low, level), max(high, level)
        self._recent.append((applied, report))
        if harmed and self._period > self._restored_until:
            self._back_off(maybe_idle=maybe_idle)

    def ranges(self) -> Iterator[KnobRange]:
        if self._period < self._restored_until:
            for knob, level in self._baseline.items():
                yield KnobRange(knob, "a UE or its traffic was lost", level, level, soft=True, urgent=True)
        yield from (kept_to for kept_to, _, end in self._back_offs.values() if self._period < end)

    def _collapsed(self, report: Report, applied: Action) -> bool:
        """Return whether steady traffic halved as soon as a user's own knob reached a new level.

        Where a stack counts only the arrivals that it admits, that is the only sign of dropped traffic.
        """
        if not (self._recent and any(self._is_new(knob, applied[knob]) for knob in self._extras)):
            return False
        for index, link in enumerate(report.links):
            before_bps = min(each.links[index].throughput_bps or 0 for _, each in self._recent)
            if link.throughput_bps is not None and before_bps > max(2 * link.throughput_bps, FLOWING_BPS):
                return True
        return False

    def _is_new(self, knob: str, level: float) -> bool:
        low, high = self._known_good[knob]
        return not low <= level <= high

    def _back_off(self, *, maybe_idle: bool) -> None:
        """Limit the suspected knobs. ``maybe_idle`` is whether the UE left with signal to spare."""
        furthest = {
            knob: max((action[knob] for action, _ in self._recent), key=lambda level: abs(level - usual))
            for knob, usual in self._baseline.items()
        }
        suspects = {
            k: v for k, v in furthest.items() if v != self._baseline[k] and not knob_spec(k).is_harmless(v)
        }
        reports = [report for _, report in self._recent]
        if not any(each.ues_lost or each.processing.late_slots for each in reports):
            suspects = {k: v for k, v in suspects.items() if k not in CLOCKS}  # No slot was late.
        suspects = {knob: level for knob, level in suspects.items() if self._is_new(knob, level)} or suspects
        for knob, level in suspects.items():
            usual, step = self._baseline[knob], MAX_STEP_DOWN_DB if knob == "tx_power_db" else math.ulp(level)
            low, high = (min(level + step, usual), math.inf) if level < usual else (-math.inf, level - step)
            periods = BACK_OFF_PERIODS
            if knob in self._back_offs:
                earlier, start, end = self._back_offs[knob]
                periods = 2 * (end - start) if self._period < 2 * end - start else periods
                if self._period < end:
                    low, high = max(low, earlier.low), min(high, earlier.high)
            reason = f"a UE or its traffic was lost at {knob} = {level:g}"
            # A UE out of reach reports no CQI, so only this range still speaks for it against a power cap.
            keeps_ue = knob == "tx_power_db" and not maybe_idle
            kept_to = KnobRange(knob, reason, low, high, soft=not keeps_ue, keeps_ue=keeps_ue)
            self._back_offs[knob] = kept_to, self._period, self._period + min(periods, 64 * BACK_OFF_PERIODS)
            self._restored_until = self._period + RESTORED_PERIODS
        self._recent.clear()
