import math
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import Action
from ranwatt_common.messages import Link
from ranwatt_common.tables.report_csv import unflatten
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.control.learner import FAILED_PERIODS_BEFORE_RESTART, safe_decision
from ranwatt_xapp.policy import Cap, Estimate, Save
from ranwatt_xapp.policy.constraints import Priority, SpeedShare
from tests.xapp.toys import CHOICE, SPACE, report, setup, stored


def counters(fleet):
    return fleet.cells()[0][0].counters


def fail(*_):
    raise FloatingPointError


def test_a_row_holds_the_report_and_the_decision_that_led_to_it(open_fleet, policies, either_store):
    fleet = open_fleet(CellConfig(goal=Cap(14)), **either_store)
    cell = fleet.attach(setup(period_ms=500))
    assert (cell.first_control.sequence, cell.first_control.valid_for_ms) == (0, 2500)
    policies[0].decision = replace(policies[0].decision, action=SPACE.lowest, reason="later")
    control = cell.answer(report(1))
    assert (control.sequence, control.action, control.fallback) == (1, SPACE.lowest, SPACE.lowest)
    [row] = stored(fleet)
    assert unflatten(row) == report(1)
    expected = {
        "regime": "controlled",
        "policy": "sbp",
        "power_cap_w": 14,
        "asked_dl_mcs": 16,
        "reason": "as ever",
    }
    expected |= {"mode": "exploit", "predicted_power_w": 13, "predicted_power_std_w": 0.25, "safe_share": 0.5}
    assert {name: row[name] for name in expected} == expected


def test_repeated_and_late_reports_are_answered_and_stored_once(open_fleet, policies, either_store):
    fleet = open_fleet(**either_store)
    cell = fleet.attach(setup())
    sent = [1, 3, 2, 3, 2, 4]
    assert [cell.answer(report(sequence)).sequence for sequence in sent] == sent
    assert policies[0].observed == [report(1), report(3), report(4)]
    assert [(row["sequence"], row["mode"] is None) for row in stored(fleet)] == [
        (1, 0),
        (3, 0),
        (2, 1),
        (4, 0),
    ]
    assert (counters(fleet).reports, counters(fleet).repeated_reports, counters(fleet).late_reports) == (
        4,
        2,
        1,
    )


def test_impossible_values_are_counted_and_stored_as_unknown(open_fleet, policies, either_store):
    fleet = open_fleet(**either_store)
    cell = fleet.attach(setup())
    policies[0].decision = replace(policies[0].decision, power_w=Estimate(math.nan, math.inf))
    top = 2**64 - 1
    cell.answer(report(1, power_w=None, ue_count=np.int64(3)))
    cell.answer(report(top, power_w=math.nan, end_unix_ms=top, uplink=Link(1835.0, backlog_bits=top)))
    for _ in range(2):
        cell.answer(report(0))
    first, second, *unnumbered = stored(fleet)
    assert (first["power_w"], first["rejected"], first["ue_count"]) == (None, None, 3)
    assert unflatten(second) == report(top, power_w=None, uplink=Link())
    assert (
        second["rejected"]
        == f"power_w=nan end_unix_ms={top} uplink.cqi_mean=1835.0 uplink.backlog_bits={top}"
    )
    assert second["predicted_power_w"] is second["predicted_power_std_w"] is None
    assert len(unnumbered) == 2
    assert counters(fleet).rejected_reports == 2
    assert counters(fleet).missing_fields["power_w"] == counters(fleet).rejected_fields["power_w"] == 1


def test_a_reading_that_the_policy_rejects_is_kept_but_not_counted(open_fleet, policies):
    fleet = open_fleet(CellConfig(goal=Cap(14)))
    cell = fleet.attach(setup())
    cell.answer(report(1, power_w=15.0, modelled_power_w=5.0, duration_ms=2000))
    policies[0].observe = lambda _: ("power_w",)
    cell.answer(report(2, power_w=900.0))
    assert [(row["power_w"], row["rejected"]) for row in stored(fleet)] == [(15, None), (900, "power_w")]
    assert (
        counters(fleet).periods_over_cap,
        counters(fleet).energy_j,
        counters(fleet).modelled_energy_j,
    ) == (
        1,
        20,
        10,
    )


def test_watts_with_an_impossible_modelled_part_are_not_counted_as_metered(open_fleet):
    fleet = open_fleet()
    fleet.attach(setup()).answer(report(1, power_w=15.0, modelled_power_w=math.nan))
    assert counters(fleet).energy_j == counters(fleet).modelled_energy_j == 0


@pytest.mark.parametrize("method", ["observe", "decide"])
@pytest.mark.parametrize(("goal", "safe"), [(Save(), SPACE.highest), (Cap(12), SPACE.lowest)])
def test_a_failing_policy_gives_a_safe_action_and_spares_other_cells(
    open_fleet, policies, method, goal, safe
):
    fleet = open_fleet(CellConfig(goal=goal))
    broken, sound = fleet.attach(setup()), fleet.attach(setup("other"))
    setattr(policies[0], method, fail)
    control = broken.answer(report(1))
    assert control.action == control.fallback == safe
    assert sound.answer(report(1)).action == CHOICE
    assert counters(fleet).policy_failures == 1
    assert len(stored(fleet)) == 1


def test_a_policy_that_keeps_choosing_nonsense_is_replaced(open_fleet, policies):
    cell = open_fleet().attach(setup())
    policies[0].decision = replace(policies[0].decision, action=Action(math.nan, 16, 0.6, 16, 0.6))
    actions = [cell.answer(report(1 + index)).action for index in range(FAILED_PERIODS_BEFORE_RESTART + 1)]
    assert actions == [SPACE.highest] * FAILED_PERIODS_BEFORE_RESTART + [CHOICE]


def test_a_knob_that_is_acknowledged_and_ignored_is_flagged(open_fleet, caplog):
    fleet = open_fleet()
    cell = fleet.attach(setup())
    for sequence in range(1, 11):
        cell.answer(
            report(sequence, replace(CHOICE, dl_mcs=28, ul_airtime=0.62))
        )  # The airtime is only rounded.
    assert counters(fleet).ignored_knobs == {"dl_mcs": 9}
    assert caplog.text.count("does not apply dl_mcs") == 1


def test_a_node_one_period_behind_is_not_flagged(open_fleet, policies):
    fleet = open_fleet()
    cell = fleet.attach(setup())
    asked = [SPACE.highest, cell.first_control.action]
    for sequence, action in enumerate(list(SPACE)[::20], start=1):
        policies[0].decision = replace(policies[0].decision, action=action)
        asked.append(cell.answer(report(sequence, asked[-2])).action)
    assert not counters(fleet).ignored_knobs


def test_an_observed_cell_gets_advice_and_no_credit(open_fleet):
    fleet = open_fleet(CellConfig(uncontrolled_share=0.5, block_periods=1))
    cell = fleet.attach(setup(observe_only=True))
    assert {cell.answer(report(sequence, SPACE.highest)).action for sequence in range(1, 9)} == {CHOICE}
    assert {(row["regime"], row["trial_group"]) for row in stored(fleet)} == {("observed", None)}
    assert not counters(fleet).ignored_knobs


def test_an_unreachable_cap_is_logged_once(open_fleet, policies, caplog):
    cell = open_fleet(CellConfig(goal=Cap(5.0))).attach(setup())
    policies[0].decision = replace(policies[0].decision, cap_unreachable=True)
    for sequence in range(1, 5):
        cell.answer(report(sequence))
    assert caplog.text.count("the cap of 5.0 W is unreachable") == 1


@pytest.mark.parametrize(("goal", "share"), [(Save(), 0.25), (Cap(12), 0)])
def test_blocks_run_at_the_baseline_but_never_under_a_cap(open_fleet, goal, share):
    baseline = replace(SPACE.highest, dl_mcs=27)
    fleet = open_fleet(CellConfig(goal=goal, uncontrolled_share=0.25, block_periods=2))
    cell = fleet.attach(setup(baseline=baseline))
    control = cell.first_control
    for sequence in range(1, 41):
        control = cell.answer(report(sequence, control.action))
    rows = stored(fleet)
    assert sum(row["regime"] == "uncontrolled" for row in rows) == 40 * share
    assert all(
        unflatten(row).applied == (CHOICE if row["regime"] == "controlled" else baseline) for row in rows
    )


def test_blocks_grow_until_a_slow_meter_s_reading_fits_within_one(open_fleet):
    fleet = open_fleet(CellConfig(uncontrolled_share=0.5, block_periods=2))
    cell = fleet.attach(setup())
    control = cell.first_control
    for sequence in range(1, 65):
        control = cell.answer(report(sequence, control.action, power_span_ms=15_000))
    blocks = Counter(row["trial_group"] for row in stored(fleet) if row["regime"] == "uncontrolled")
    assert list(blocks.values()) == [2, 30]


@pytest.mark.parametrize(("goal", "held"), [(Save(), SPACE.highest), (Cap(12), SPACE.lowest)])
def test_a_paused_cell_is_held_within_any_cap_and_still_learns(open_fleet, policies, goal, held):
    fleet = open_fleet(CellConfig(goal=goal))
    cell = fleet.attach(setup())
    fleet.store.set_overrides("cell", paused=True)
    control = cell.answer(report(1))
    assert control.action == control.fallback == held
    fleet.store.set_overrides("cell", paused=False)
    assert cell.answer(report(2)).action == CHOICE
    assert len(policies[0].observed) == 2


@pytest.mark.parametrize("source", ["fallback", "guard", None])
def test_periods_that_the_xapp_did_not_rule_are_stored_so_and_blame_no_knob(open_fleet, policies, source):
    fleet = open_fleet()
    cell = fleet.attach(setup())
    for sequence in range(1, 21):
        cut_off = 5 < sequence <= 15
        cell.answer(report(sequence, SPACE.lowest, ruled_by=source) if cut_off else report(sequence))
    regimes = [row["regime"] for row in stored(fleet)]
    assert regimes == ["controlled"] * 5 + [source or "fallback"] * 10 + ["controlled"] * 5
    assert not counters(fleet).ignored_knobs
    assert policies[0].sources[4:6] == ["xapp", source or "fallback"]


def test_reports_from_before_the_first_control_blame_no_knob(open_fleet):
    fleet, waiting_since_s = open_fleet(), time.monotonic()
    cell = fleet.attach(setup())
    for sequence in range(1, 11):
        cell.answer(report(sequence, SPACE.highest), waiting_since_s)
    assert {row["regime"] for row in stored(fleet)} == {"fallback"}
    assert not counters(fleet).ignored_knobs
    for sequence in range(11, 21):
        cell.answer(report(sequence, SPACE.highest))
    assert counters(fleet).ignored_knobs["tx_power_db"] == 10


def test_a_period_is_stored_with_the_control_that_the_node_followed(open_fleet, policies):
    fleet = open_fleet()
    cell = fleet.attach(setup())
    policies[0].decision = replace(policies[0].decision, action=SPACE.lowest, reason="never arrived")
    for sequence, followed in enumerate([0, 0, 0, 77], 1):
        cell.answer(report(sequence, ruled_by="xapp", control_sequence=followed))
    assert [row["reason"] for row in stored(fleet)] == ["as ever"] * 3 + [None]
    assert not counters(fleet).ignored_knobs


def test_only_a_run_s_first_report_may_lack_power_without_a_warning(open_fleet, policies, caplog):
    cell = open_fleet().attach(setup())
    for sequence in (1, 2):
        cell.answer(report(sequence, power_w=None))
    assert [line.split(": ")[-1] for line in caplog.messages if "lacks" in line] == ["report 2 lacks power_w"]


def test_a_failed_policy_keeps_a_user_s_own_supply_limit(monkeypatch):
    monkeypatch.setattr(SpeedShare, "priority", Priority.SUPPLY)
    assert safe_decision(setup(), Save(), "").action == SPACE.lowest
