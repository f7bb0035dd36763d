"""Who chose the action of a period, and what trouble does to a cell under a cap on power."""

import pytest

from ranwatt_sim.ric.faults import Fault
from tests.xapp.e2.conftest import both_methods
from tests.xapp.toys import eventually


@pytest.fixture
def capped(wish):
    wish.fallback = 0.6


def test_the_guards_hold_is_the_guards_and_keeps_to_the_fallback(rig, capped):
    reports = rig(Fault.COLLAPSE).start().run(8)
    assert [report.ruled_by for report in reports] == ["xapp"] * 2 + ["guard"] * 5 + ["xapp"]
    assert [report.applied.dl_airtime for report in reports] == [1, 0.3, *[0.6] * 5, 0.3]
    assert {report.control_sequence for report in reports} == {None}


def test_a_back_off_after_failures_is_the_guards(rig):
    reports = rig(Fault.REFUSE_CONTROLS).start().run(8)
    assert [report.ruled_by for report in reports] == ["xapp"] * 4 + ["guard"] * 3 + ["xapp"]


def test_control_goes_on_without_a_meter(rig, capped):
    rig = rig().start()
    rig.run()
    rig.gnb.faults.add(Fault.NO_POWER)
    assert {report.applied.dl_airtime for report in rig.run(12)} == {0.3}


@both_methods
def test_the_fallback_outlasts_a_silence_and_a_new_subscription(rig, capped, method):
    rig = rig().start(method, silence_s=0.5)
    rig.run_until(lambda: rig.gnb.share == 0.3)
    rig.gnb.faults.add(Fault.SILENT)
    rig.run_until(lambda: rig.gnb.share == 0.6)
    rig.gnb.faults.clear()
    rig.run_until(lambda: rig.gnb.share == 0.3)
    assert 100 not in {percent for _, percent in rig.gnb.controls}
    rig.client.close()
    assert rig.gnb.share == 1


@both_methods
def test_a_fallback_that_was_kept_is_lifted_when_the_xapp_stops(rig, capped, method):
    rig = rig().start(method, silence_s=0.5)
    rig.run_until(lambda: rig.gnb.share == 0.3)
    rig.gnb.faults |= {Fault.SILENT, Fault.UNAVAILABLE}
    eventually(lambda: "503" in (rig.client.why_not_ready() or ""))
    assert rig.gnb.share == 0.6
    rig.client.close()
    assert rig.gnb.share == 1


@both_methods
def test_a_node_that_restarts_is_capped_again(rig, capped, method):
    rig = rig().start(method)
    rig.run(2)
    rig.gnb.restart()
    eventually(lambda: not rig.ric.subscriptions)
    rig.run_until(lambda: rig.gnb.share == 0.3)
