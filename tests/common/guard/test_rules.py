import math
import random
from dataclasses import replace

import pytest

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import RanwattError
from ranwatt_common.guard import Guard, Trouble
from ranwatt_common.guard.effects import VERIFIERS
from ranwatt_common.messages import Link, Processing, Report, Setup

SETUP = Setup("cell", ActionSpace.full(), 1000, dl_peak_bps=30e6)
BASELINE, LOW = SETUP.uncontrolled, Action(-10.0, 10, 0.2, 10, 0.2)
FLOWING = Link(15.0, 0.0, 1e6, 1e6, cqi_worst=12.0)


class Cell:
    def __init__(self, setup=SETUP, **options):
        self.sent, self.broken = [], False
        self.guard = Guard(setup, self._apply, **options)
        self.period()

    def _apply(self, action):
        if self.broken:
            raise RanwattError("no reply")
        self.sent.append(action)

    def period(self, wanted=None, downlink=FLOWING, ue_count=2, **fields):
        if wanted:
            self.guard.set(wanted)
        return self.guard.review(Report(0, self.guard.in_force, downlink, ue_count=ue_count, **fields))

    def held_periods(self):
        return next(count for count in range(9999) if self.period(LOW).applied == LOW)


@pytest.mark.parametrize(
    ("change", "trouble"),
    [
        ({"ue_count": 1}, Trouble.UE_LOST),
        ({"ue_count": 0, "downlink": Link()}, Trouble.UE_LOST),
        ({"downlink": replace(FLOWING, cqi_worst=None)}, Trouble.CQI_LOST),
        ({"downlink": replace(FLOWING, cqi_worst=0.57)}, Trouble.CQI_LOST),
        ({"ue_count": None, "downlink": Link()}, Trouble.UE_LOST),
        ({"downlink": replace(FLOWING, throughput_bps=0.0)}, Trouble.TRAFFIC_STALLED),
    ],
)
def test_trouble_after_a_change_restores_the_baseline_at_once_and_holds_it(change, trouble):
    cell = Cell()
    assert cell.period(LOW, **change).applied == LOW
    assert (cell.sent, cell.guard.troubles) == ([LOW, BASELINE], {trouble: 1})
    assert cell.held_periods() == 5


def test_what_is_no_trouble():
    cell = Cell()
    cell.period(ue_count=1)  # At the baseline.
    cell.period(LOW, replace(FLOWING, arrivals_bps=0.0, throughput_bps=0.0))  # The traffic just ended.
    for _ in range(10):
        cell.period(LOW)
    cell.period(LOW, Link(), ue_count=0)  # With a sound link, at levels that it had borne.
    assert (cell.sent, cell.guard.troubles) == ([LOW], {})


@pytest.mark.parametrize(
    ("before", "after", "troubles"),
    [
        (Link(4.0, 0.0), Link(0.5, 0.0), {Trouble.CQI_LOST: 1}),
        (Link(4.0, 0.0), Link(1.0, 0.0), {}),
        (Link(15.0, 0.0), Link(9.0, 36.0), {}),  # Two UEs, at 15 and at 3.
        (Link(0.5, 0.0), Link(0.5, 0.0), {}),  # It was out of range at the baseline too.
    ],
)
def test_a_reported_cqi_that_falls_below_1_off_the_baseline_is_trouble(before, after, troubles):
    guard = Guard(SETUP, lambda action: None)
    for downlink in (Link(9.0, 0.0), before):
        guard.review(Report(0, BASELINE, downlink, ue_count=2))
    guard.set(LOW)
    guard.review(Report(0, LOW, after, ue_count=2))
    assert guard.troubles == troubles


def test_the_stack_s_word_on_a_ue_that_has_gone_outweighs_its_link():
    cell = Cell()
    cell.period(LOW, ue_count=1, ues_lost=0)
    for _ in range(20):
        cell.period(LOW, ue_count=1, ues_lost=0)
    assert not cell.guard.troubles
    cell.period(LOW, ue_count=1, ues_lost=1)  # Another took its place.
    assert cell.guard.troubles == {Trouble.UE_LOST: 1}


@pytest.mark.parametrize(("cqi", "troubles"), [(6.0, {}), (1.0, {Trouble.UE_LOST: 1})])
def test_without_it_the_link_before_tells_leaving_from_loss(cqi, troubles):
    cell = Cell()
    for _ in range(3):
        cell.period(LOW, replace(FLOWING, cqi_worst=cqi))
    cell.period(LOW, Link(), ue_count=0)
    cell.period(LOW, Link(), ue_count=1)  # It is back, and has yet to report.
    assert cell.guard.troubles == troubles


@pytest.mark.parametrize(("ues", "left", "troubles"), [(2, 1, {}), (5, 1, {Trouble.UE_LOST: 1}), (5, 5, {})])
def test_a_ue_that_leaves_is_judged_by_the_least_cqi_that_it_can_have_had(ues, left, troubles):
    guard = Guard(SETUP, lambda action: None)
    guard.set(LOW)
    for _ in range(3):  # The CQIs are 4 and 10, or else 1 and four times 8.5.
        guard.review(Report(0, LOW, Link(7.0, 9.0), ue_count=ues))
    guard.review(Report(0, LOW, Link(9.0, 0.0) if left < ues else Link(), ue_count=ues - left))
    assert guard.troubles == troubles


def test_trouble_goes_to_the_fallback_and_the_end_to_the_baseline():
    cell, within_cap = Cell(), replace(LOW, tx_power_db=-4.0)
    cell.guard.fallback = within_cap
    cell.period(LOW, replace(FLOWING, cqi_worst=None))
    cell.period(LOW)
    assert cell.guard.restore()
    assert cell.sent == [LOW, within_cap, BASELINE]


@pytest.mark.parametrize(("next_bps", "troubles"), [(1e6, {}), (0.0, {Trouble.TRAFFIC_STALLED: 1})])
def test_a_burst_that_comes_as_the_period_ends_is_a_stall_only_if_it_is_never_sent(next_bps, troubles):
    cell = Cell()
    for arrivals_bps, throughput_bps in ((0.0, 0.0), (3.8e6, 3.8e6), (2.1e6, 0.0), (0.0, next_bps)):
        cell.period(LOW, replace(FLOWING, arrivals_bps=arrivals_bps, throughput_bps=throughput_bps))
    assert cell.guard.troubles == troubles


def test_a_control_that_keeps_stalling_the_traffic_is_tried_ever_more_rarely():
    cell, holds = Cell(), []
    for _ in range(4):
        cell.period(LOW, replace(FLOWING, throughput_bps=0.0))
        holds.append(cell.held_periods())
    for _ in range(40):
        cell.period(LOW)
    cell.period(LOW, Link())
    assert [*holds, cell.held_periods()] == [5, 10, 20, 40, 5]


def test_a_control_is_not_resent_blindly_after_the_stack_died():
    cell = Cell()
    cell.guard.set(LOW)
    cell.broken = True
    cell.guard.review_silence()
    assert (cell.guard.in_force, cell.guard.failures, cell.guard.restore()) == (None, 1, False)
    cell.broken = False
    assert (cell.held_periods(), cell.sent) == (5, [LOW, BASELINE, LOW])


def test_protection_can_be_turned_off():
    cell = Cell(protect=False)
    cell.period(LOW, Link(), ue_count=0)
    assert cell.sent == [LOW]


@pytest.mark.parametrize("power_db", [-50.0, 3.0, math.nan])
def test_a_level_that_was_never_declared_gives_the_baseline(power_db):
    cell = Cell()
    cell.period(replace(LOW, dl_airtime=0.1 + 0.1 + 1e-12))
    cell.period(replace(LOW, tx_power_db=power_db))
    assert (cell.sent, cell.guard.failures) == ([LOW, BASELINE], 1)


def test_the_journal_is_written_once_before_the_first_change():
    cell = Cell(before_change=lambda: cell.sent.append("journal"))
    for action in (BASELINE, LOW, BASELINE, LOW):
        cell.period(action)
    assert cell.sent == ["journal", LOW, BASELINE, LOW]


@pytest.mark.parametrize(
    ("knob", "ignored", "obeyed"),
    [
        ("dl_mcs", {"mcs_used": 27.0}, {"mcs_used": 10.0}),
        ("dl_airtime", {"throughput_bps": 25e6}, {"throughput_bps": 5.9e6}),
        ("dl_airtime", {"airtime_used": 0.5}, {"airtime_used": 0.2}),
    ],
)
def test_a_cap_without_effect_is_flagged_and_not_credited_until_it_works(knob, ignored, obeyed):
    cell = Cell()
    reports = [cell.period(LOW, replace(FLOWING, **ignored)) for _ in range(3)]
    assert cell.guard.ineffective == {knob}
    assert reports[-1].applied == cell.period(LOW).applied == replace(LOW, **{knob: getattr(BASELINE, knob)})
    assert [cell.period(LOW, replace(FLOWING, **obeyed)).applied for _ in range(3)] == [LOW] * 3
    assert not cell.guard.ineffective


@pytest.mark.parametrize(
    ("uncapped_mbps", "cap", "capped_mbps", "flagged"),
    [
        ([17, 17, 10, 10], 0.2, [3.5] * 9, False),
        ([10] * 4, 0.2, [3.5] * 9, False),  # Only the slow spell was seen.
        ([10] * 4, 0.2, [2] + [11] * 9, False),  # It ends under the cap.
        ([10] * 4, 0.7, [7] + [12] * 9, False),
        ([10] * 4, 0.5, [28] * 9, False),
        ([57, 57, 10, 10], 0.2, [11] * 9, False),
        ([10] * 4, 0.2, [10, 8, 12], True),
        ([57, 57, 40, 40], 0.2, [45, 35, 50], True),
        ([10, 10, 57, 57], 0.5, [57] * 3, True),
    ],
)
def test_an_undeclared_peak_convicts_only_a_cap_that_left_the_rate_alone(
    uncapped_mbps, cap, capped_mbps, flagged
):
    cell = Cell(replace(SETUP, dl_peak_bps=None))
    for airtime, rates_mbps in ((1.0, uncapped_mbps), (cap, capped_mbps)):
        for mbps in rates_mbps:
            saturated = replace(FLOWING, throughput_bps=mbps * 1e6, backlog_bits=9_000_000)
            cell.period(replace(BASELINE, dl_airtime=airtime), saturated)
    assert cell.guard.ineffective == ({"dl_airtime"} if flagged else set())


def test_retransmission_codes_in_the_uplink_s_mean_are_no_evidence():
    cell = Cell()
    for _ in range(9):
        cell.period(LOW, uplink=Link(mcs_used=0.9 * 10 + 0.1 * 30))
    assert not cell.guard.ineffective


@pytest.mark.parametrize(
    ("top_cqi", "cqi_per_db", "flagged"), [(12, 0.0, True), (12, 0.5, False), (15, 0.0, False)]
)
def test_tx_power_is_judged_by_cqi_where_the_scale_allows(top_cqi, cqi_per_db, flagged):
    cell, noise, ever = Cell(), random.Random(1), False
    for _ in range(500):
        power_db = float(noise.randint(-15, 0))
        cqi = min(top_cqi + cqi_per_db * power_db + noise.gauss(0, 0.4 if top_cqi < 15 else 0), 15)
        cell.period(replace(BASELINE, tx_power_db=power_db), replace(FLOWING, cqi_mean=cqi))
        ever |= "tx_power_db" in cell.guard.ineffective
    assert ever == flagged


def test_a_knob_that_its_station_saw_at_work_is_credited():
    guard = Cell().guard
    report = Report(0, LOW, replace(FLOWING, throughput_bps=25e6))
    assert {guard.review(report, seen_at_work=["dl_airtime"]).applied for _ in range(9)} == {LOW}


def with_knob(name):
    space = replace(SETUP.actions, more={name: (1.0, 2.0, 3.0)})
    return replace(SETUP, actions=space, baseline=BASELINE.with_levels({name: 2}))


@pytest.mark.parametrize("level", [1, 3])
def test_a_step_to_either_side_of_the_baseline_is_blamed_for_a_stall(level):
    cell = Cell(with_knob("bias"))
    cell.period(BASELINE.with_levels({"bias": level}), replace(FLOWING, throughput_bps=0.0))
    assert (cell.guard.troubles, cell.sent[-1]["bias"]) == ({Trouble.TRAFFIC_STALLED: 1}, 2)


def test_an_action_that_lacks_a_declared_knob_is_neither_set_nor_believed():
    cell = Cell(with_knob("bias"))
    cell.guard.set(LOW)
    assert (cell.sent, cell.guard.failures) == ([], 1)
    assert cell.guard.review(Report(0, LOW, FLOWING, ue_count=2)).applied is None


def test_a_new_knob_can_be_given_a_verifier(monkeypatch):
    class NeverLate:
        def took_effect(self, report, applied):
            return report.processing.late_slots == 0

    monkeypatch.setitem(VERIFIERS, "verified_clock", lambda setup, spec: NeverLate())
    cell = Cell(with_knob("verified_clock"))
    wanted = BASELINE.with_levels({"verified_clock": 3})
    reports = [cell.period(wanted, processing=Processing(late_slots=5)) for _ in range(3)]
    assert cell.guard.ineffective == {"verified_clock"}
    assert [each.applied["verified_clock"] for each in reports] == [3, 2, 2]


@pytest.mark.parametrize("processing", [Processing(peak_share=1.2), Processing(0.55, 0.3, 1), Processing()])
def test_the_clock_rises_at_once_when_slack_is_short_or_unseen_or_a_slot_is_late(processing):
    actions = replace(SETUP.actions, more={"cpu_mhz": (1000.0, 2000.0, 3000.0)})
    baseline = BASELINE.with_levels({"cpu_mhz": 3000.0})
    cell = Cell(replace(SETUP, actions=actions, baseline=baseline))
    slow, ample = baseline.with_levels({"cpu_mhz": 1000.0}), Processing(peak_share=0.5)
    cell.period(processing=ample)
    assert cell.period(slow, processing=ample).applied == cell.guard.in_force == slow
    cell.period(processing=processing)
    assert cell.sent[-1] == baseline
    assert cell.guard.troubles[Trouble.SLACK_SHORT] == 1
    cell.period(slow, processing=ample)
    assert cell.period(slow, processing=ample).applied == slow


@pytest.mark.parametrize(
    ("at_baseline", "lowered", "stays_low"),
    [
        ([100] * 10, [100, 125, 90], [True, True, True]),  # The host is as late at any clock.
        ([100] * 10, [100, 140], [True, False]),
        ([2000] + [0] * 9, [1], [False]),  # A burst at start-up is not the host's own rate.
        ([100] * 10, [0] * 10 + [50], [True] * 10 + [False]),  # The host has since become quiet.
    ],
)
def test_late_slots_raise_the_clock_only_above_the_hosts_own_rate(at_baseline, lowered, stays_low):
    actions = replace(SETUP.actions, more={"cpu_mhz": (1000.0, 3000.0)})
    baseline = BASELINE.with_levels({"cpu_mhz": 3000.0})
    cell, slow = (
        Cell(replace(SETUP, actions=actions, baseline=baseline)),
        BASELINE.with_levels({"cpu_mhz": 1000.0}),
    )
    for late in at_baseline:
        cell.period(baseline, processing=Processing(0.5, 0.2, late))
    in_force = []
    for late in lowered:
        assert cell.period(slow, processing=Processing(0.5, 0.2, late)).applied == slow
        in_force.append(cell.guard.in_force == slow)
    assert in_force == stays_low
