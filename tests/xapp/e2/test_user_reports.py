"""What users of other xApps have reported, each with the thread that it comes from."""

from dataclasses import replace

import pytest

from ranwatt_sim.ric.faults import Fault
from ranwatt_xapp.app import XApp
from ranwatt_xapp.e2.codec import kpm
from ranwatt_xapp.e2.kpm_report import CQI
from ranwatt_xapp.e2.steering import Steering
from tests.xapp.e2.conftest import CCC, LOAD_BPS, NODE, both_methods, cell
from tests.xapp.toys import eventually, stored


@both_methods
def test_a_cap_that_is_acknowledged_and_ignored_is_flagged_and_not_credited(rig, method, caplog):
    """srsran/oran-sc-ric#21"""
    rig = rig(Fault.IGNORE_CONTROLS).start(method)
    last = rig.run(6)[-1]
    assert rig.controls("acknowledged") > 0
    assert rig.metric("ric_control_ineffective") == 1
    assert (last.applied.dl_airtime, last.applied.ul_airtime) == (1, 1)
    assert "acknowledged but has no effect" in caplog.text


@both_methods
def test_when_a_cap_stops_the_traffic_the_baseline_is_restored_and_held(rig, method):
    """srsran/oran-sc-ric#63"""
    rig = rig(Fault.COLLAPSE).start(method)
    stalled = [period for period, report in enumerate(rig.run(30)) if report.downlink.throughput_bps == 0]
    assert stalled == [1, 7, 18]  # The hold doubles from five periods.
    assert rig.metric("ric_guard_troubles_total", trouble="traffic_stalled") == 3
    assert rig.gnb.share == rig.metric("ric_guard_holding") == 1


def test_observing_sends_nothing(rig):
    """srsran/oran-sc-ric#72"""
    rig = rig(Fault.ABORT).start({"control": "off"})
    rig.run(3)
    assert rig.observing("off") == 1
    rig.client.close()
    assert not rig.gnb.controls
    assert len(stored(rig.xapp.fleet, NODE)) == 3


@both_methods
def test_a_node_that_dies_of_a_control_gets_no_other(rig, method):
    """srsran/oran-sc-ric#72"""
    rig = rig(Fault.ABORT).start(method, reply_s=0.2)
    eventually(rig.subscribed)
    rig.ric.tick()
    eventually(lambda: rig.client.nodes[NODE].steering.quarantined)
    rig.run_until(lambda: rig.observing("node_died"))
    used = rig.metric("ric_indications_total", outcome="used")
    rig.run_until(lambda: rig.metric("ric_indications_total", outcome="used") > used + 5)
    rig.close()
    assert len(rig.gnb.controls) == 1


def test_failures_and_timeouts_are_counted_and_not_credited(rig):
    """srsran/srsRAN_Project#1464"""
    rig = rig(Fault.REFUSE_CONTROLS).start()
    assert {report.applied.dl_airtime for report in rig.run(6)} == {1}
    assert rig.controls("failed") == 3 * 3  # Three UEs three times, and then a rest.
    rig.client.close()

    rig.gnb.faults = {Fault.DROP_REPLIES}
    rig.start(reply_s=0.1)
    rig.run()
    assert (rig.controls("timed_out"), rig.controls("acknowledged")) == (1, 0)
    assert rig.run()[0].applied is None


def test_ues_that_attach_again_are_capped_under_their_new_ids(rig):
    """srsran/srsRAN_Project#1464"""
    rig = rig().start()
    rig.run(2)
    assert rig.gnb.ue_percents == {0: 10, 1: 10, 2: 10}
    rig.gnb.reattach_ues()
    uncapped, capped = rig.run(2)
    assert (uncapped.applied.dl_airtime, capped.applied.dl_airtime) == (1, 0.3)
    assert rig.gnb.ue_percents == {3: 10, 4: 10, 5: 10}
    assert rig.controls("failed") == 0


def test_only_the_maximum_ratio_is_searched(rig):
    """srsran/oran-sc-ric#82"""
    rig = rig().start()
    rig.run()
    ((attached, _),) = rig.xapp.fleet.cells()
    actions = attached.setup.actions
    assert (actions.tx_power_db, actions.dl_mcs, actions.ul_mcs) == ((0,), (28,), (28,))
    assert actions.shared_airtime
    assert actions.size == 9


def test_an_impossible_cqi_is_rejected_and_no_ue_is_asked_for_one(rig):
    """srsran/srsRAN_Project#1071"""
    rig = rig(Fault.METER_ONLY).start()
    assert 1 <= rig.run()[0].downlink.cqi_mean <= 15
    rig.gnb.faults.add(Fault.BAD_CQI)
    assert rig.run()[0].downlink.cqi_mean is None
    assert CQI not in dict(rig.gnb.subscriptions.values())[kpm.UE_STYLE]


def test_busy_prbs_with_no_throughput_name_the_key_and_are_not_zero(rig, caplog):
    """srsran/srsRAN_Project#1228"""
    rig = rig(Fault.NO_RLC, Fault.METER_ONLY).start(CCC)
    assert {report.downlink.throughput_bps for report in rig.run(4)} == {None}
    assert "set metrics.layers.enable_rlc" in caplog.text
    assert rig.observing("no_throughput") == 1
    assert not rig.gnb.controls


def test_silence_makes_us_unready_restores_the_baseline_and_subscribes_again(rig):
    """srsran/srsRAN_Project#1421"""
    rig = rig().start(silence_s=0.5)
    rig.run_until(lambda: rig.gnb.share < 1 and rig.client.why_not_ready() is None)
    before = set(rig.ric.subscriptions)
    rig.gnb.faults.add(Fault.SILENT)
    rig.run_until(lambda: "no usable report for 0.5 s" in (rig.client.why_not_ready() or ""))
    assert rig.gnb.share == 1
    rig.gnb.faults.clear()
    rig.run_until(lambda: rig.client.why_not_ready() is None)
    assert not before & set(rig.ric.subscriptions)


def test_starting_before_the_node_and_short_timestamps(rig):
    """srsran/oran-sc-ric#49"""
    rig = rig(Fault.DOWN, Fault.UNAVAILABLE, Fault.KPM_V2).start()
    eventually(lambda: "is not connected" in rig.client.why_not_ready())
    rig.gnb.faults.remove(Fault.DOWN)
    eventually(lambda: "503" in rig.client.why_not_ready())
    rig.gnb.faults.remove(Fault.UNAVAILABLE)
    assert rig.run()[0].downlink.throughput_bps == pytest.approx(LOAD_BPS[0], rel=0.01)
    assert rig.client.why_not_ready() is None


def test_a_wrong_node_id_lists_the_real_ones(rig, caplog):
    """srsran/oran-sc-ric#35"""
    rig = rig().start(nodes={"gnb_001_001_00019b": {}})
    message = f"gnb_001_001_00019b is not connected; the connected E2 nodes are: {NODE}"
    eventually(lambda: rig.client.why_not_ready() == message and message in caplog.text)
    assert not rig.ric.subscriptions


def test_truncated_and_foreign_payloads_are_counted_and_never_fatal(rig):
    """usnistgov/O-RAN-Testbed-Automation#13"""
    rig = rig(Fault.GARBAGE).start()
    assert [report.sequence for report in rig.run(3)] == [1, 2, 3]
    counts = [rig.metric("ric_indications_total", outcome=key) for key in ("used", "undecodable", "foreign")]
    assert counts == [3, 6, 6]


def test_a_node_without_kpm_is_never_subscribed_to(rig):
    """srsran/srsRAN_Project#525"""
    rig = rig(Fault.NO_KPM).start()
    eventually(lambda: "e2.e2sm_kpm_enabled" in rig.client.why_not_ready())
    assert rig.metric("ric_subscriptions_total", outcome="failed") == 0
    assert not rig.ric.subscriptions


@pytest.mark.parametrize("agent", [(), (Fault.METER_ONLY,)], ids=["full agent", "meter only"])
def test_capacity_is_back_within_five_periods_of_a_load_step(open_rig, closing, config, agent, monkeypatch):
    """Orange-OpenSource/ns-O-RAN-flexric#42. The default policy takes over at the lowest cap."""
    steer = Steering.steer

    def steer_low(steering, control):
        quiet_start = rig.metric("ric_indications_total", outcome="used") <= 30
        steer(steering, replace(control, action=rig.gnb.setup.actions.lowest) if quiet_start else control)

    monkeypatch.setattr(Steering, "steer", steer_low)
    quiet, busy = (1e6, 0.5e6), (24e6, 12e6)
    rig = open_rig(closing(XApp(config)), *agent, scenario=cell([quiet] * 30 + [busy] * 15, prbs=50)).start(
        CCC
    )
    reports = rig.run(45)
    assert reports[30].downlink.throughput_bps < 0.5 * busy[0]
    assert all(report.downlink.throughput_bps > 0.98 * busy[0] for report in reports[35:])
    assert all(report.uplink.throughput_bps > 0.98 * busy[1] for report in reports[35:])
