"""The host's clocks, which go by the agent."""

from dataclasses import replace

import pytest

from ranwatt_common.messages import Processing, Report
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.prb_day import hosted_day
from ranwatt_xapp.control import learner
from ranwatt_xapp.e2.clocks import HostClocks
from ranwatt_xapp.e2.config import E2NodeConfig
from ranwatt_xapp.e2.host_agent import HostAgentClient, HostSample
from tests.xapp.e2.conftest import CCC, both_methods
from tests.xapp.toys import Recorder, alone

TOP_MHZ, LOW_MHZ = 2200, 1500


@pytest.fixture
def hosted(open_rig, open_xapp, policies, monkeypatch):
    """Return a rig whose policy asks for ``rig.wish``, of those knobs that the cell has."""

    class Wishful(Recorder):
        def decide(self):
            baseline = self.setup.uncontrolled
            action = baseline.with_levels({k: level for k, level in rig.wish.items() if k in baseline.knobs})
            return replace(self.decision, action=action, fallback=baseline)

    monkeypatch.setattr(learner, "make_site_policy", alone(Wishful))
    rig = open_rig(open_xapp(), scenario=hosted_day(0, 20))
    rig.wish = {"cpu_mhz": LOW_MHZ}
    return rig


def mhz(rig):
    return rig.gnb.host_action["cpu_mhz"]


@both_methods
def test_a_clock_is_kept_low_without_any_e2_control_and_restored_on_exit(hosted, method):
    reports = hosted.start(method).run(12)
    assert [report.applied["cpu_mhz"] for report in reports] == [TOP_MHZ] + 11 * [LOW_MHZ]
    assert all(0 < report.processing.peak_share < 1 for report in reports)
    hosted.client.close()
    assert (mhz(hosted), list(hosted.gnb.controls)) == (TOP_MHZ, [])


def test_the_clock_returns_when_a_control_would_have_expired(hosted):
    hosted.start().run(2)
    hosted.gnb.faults.add(Fault.SILENT)
    clocks = []
    for _ in range(7):
        hosted.ric.tick()
        clocks.append(hosted.gnb.cell.truth.action["cpu_mhz"])
    assert clocks[:4] == 4 * [LOW_MHZ]  # Three periods and a second.
    assert clocks[5:] == 2 * [TOP_MHZ]


def test_the_cap_comes_before_the_clock_going_down_and_after_it_going_up(hosted, monkeypatch):
    orders, set_clocks = [], HostAgentClient.set_clocks

    def note(agent, levels_mhz, valid_for_ms):
        orders.append((levels_mhz["cpu_mhz"], hosted.gnb.share))
        set_clocks(agent, levels_mhz, valid_for_ms)

    monkeypatch.setattr(HostAgentClient, "set_clocks", note)
    hosted.wish |= {"dl_airtime": 0.5, "ul_airtime": 0.5}
    hosted.start(CCC).run()
    hosted.wish = {}
    hosted.run(3)
    assert (orders, hosted.gnb.share) == ([(LOW_MHZ, 0.5), (TOP_MHZ, 0.5)], 1)


def test_a_refused_cap_keeps_the_clock_up(hosted):
    hosted.gnb.faults.add(Fault.REFUSE_CONTROLS)
    hosted.wish |= {"dl_airtime": 0.5, "ul_airtime": 0.5}
    assert {report.applied["cpu_mhz"] for report in hosted.start(CCC).run(4)} == {TOP_MHZ}
    assert hosted.controls("failed") > 0


def test_a_refused_order_is_told_once_is_not_credited_and_holds_up_no_cap(hosted, caplog):
    hosted.gnb.agent._lease.close()
    hosted.wish |= {"dl_airtime": 0.5, "ul_airtime": 0.5}
    applied = hosted.start(CCC).run(4)[-1].applied
    assert (applied["cpu_mhz"], applied.dl_airtime, caplog.text.count("set no clock")) == (TOP_MHZ, 0.5, 1)


def test_without_a_view_of_slack_the_clock_is_raised(hosted, monkeypatch):
    hosted.start().run(2)
    assert mhz(hosted) == LOW_MHZ
    measure = hosted.gnb.cell.measure
    monkeypatch.setattr(hosted.gnb.cell, "measure", lambda: replace(measure(), processing=Processing()))
    assert (hosted.run(2)[-1].ruled_by, mhz(hosted)) == ("guard", TOP_MHZ)


def test_with_control_off_no_clock_is_declared_or_set(hosted):
    assert (hosted.start({"control": "off"}).run(3)[-1].applied.more, mhz(hosted)) == ({}, TOP_MHZ)


def test_the_cell_follows_an_agent_that_stops_offering_its_clocks(hosted):
    hosted.wish |= {"dl_airtime": 0.5, "ul_airtime": 0.5}
    hosted.start(CCC).run(2)
    hosted.gnb.agent._clocks, hosted.wish = [], {}
    applied = hosted.run(2)[-1].applied
    assert (applied.more, hosted.gnb.share) == ({}, 1)


def test_unusable_levels_leave_the_cell_its_cap(caplog):
    setup = E2NodeConfig().setup("du", 1000)
    clocks = HostClocks(setup, agent=object())
    clocks.see(HostSample(Report(1), False, clocks_mhz={"cpu_mhz": (3000, 800)}))
    assert (clocks.setup, clocks.in_force) == (setup, {})
    assert "must ascend" in caplog.text
