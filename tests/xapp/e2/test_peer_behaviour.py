"""What the sources of the gNB and of the subscription manager do, against the emulator's copy of it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ranwatt_common.errors import RanwattError
from ranwatt_common.http import HttpResponse
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.gnb import PrbPercents
from ranwatt_xapp.e2.client import JOURNAL_FOLDER
from ranwatt_xapp.e2.codec import kpm
from ranwatt_xapp.e2.kpm_report import CQI
from ranwatt_xapp.e2.osc import rest
from ranwatt_xapp.e2.transport import RequestRefused
from tests.xapp.e2.conftest import CCC, LOAD_BPS, NODE, PERIOD_MS, both_methods, cell
from tests.xapp.toys import eventually

OWN = PrbPercents(30, 60)
OWN_SLICE = {"slice": {"min_percent": 30, "max_percent": 60}}


def throughputs(report):
    return [link.throughput_bps for link in report.links]


@pytest.mark.parametrize("fault", [Fault.IDLE_BEARERS, Fault.ONE_IDLE_BEARER, Fault.DEPARTED_UE])
def test_the_agents_traffic_wins_over_kpms(rig, fault):
    rig = rig(fault).start()
    free, capped = rig.run(2)
    assert throughputs(free) == pytest.approx(LOAD_BPS, rel=0.01)
    assert capped.downlink.arrivals_bps == pytest.approx(LOAD_BPS[0])
    assert rig.gnb.ue_percents == {0: 10, 1: 10, 2: 10}


@pytest.mark.parametrize("fault", [Fault.IDLE_BEARERS, Fault.ONE_IDLE_BEARER])
def test_without_the_agents_traffic_a_hidden_bearer_makes_it_unknown(rig, fault, caplog):
    rig = rig(fault, Fault.METER_ONLY).start()
    assert [throughputs(report) for report in rig.run(4)] == [[None, None]] * 4
    assert rig.observing("no_throughput") == 1
    assert "one bearer of each UE" in caplog.text
    assert not rig.gnb.controls


def test_a_ue_that_has_left_carries_no_traffic(rig):
    report = rig(Fault.DEPARTED_UE, Fault.METER_ONLY).start().run()[0]
    assert throughputs(report) == pytest.approx(LOAD_BPS, rel=0.01)
    assert [link.arrivals_bps for link in report.links] == pytest.approx(LOAD_BPS, rel=0.01)


def test_a_reading_keeps_its_span_its_age_and_its_kind_of_meter(rig):
    rig = rig(Fault.POWER_CLOCK).start()
    report = rig.run(2)[-1]
    assert (report.power_span_ms, report.power_age_ms) == (PERIOD_MS, PERIOD_MS / 2)
    ((attached, _),) = rig.xapp.fleet.cells()
    assert (attached.setup.meter, attached.setup.simulated) == ("gnb", True)


def test_a_slow_meter_is_not_missed_between_its_readings_and_lost_ues_are_passed_on(rig, monkeypatch):
    rig = rig()
    publish = rig.gnb.agent.publish

    def slowly(report):
        power_w = report.power_w if report.sequence == 1 else None
        publish(replace(report, power_w=power_w, power_span_ms=15 * PERIOD_MS, ues_lost=0))

    monkeypatch.setattr(rig.gnb.agent, "publish", slowly)
    assert rig.start().run(16)[-1].ues_lost == 0
    assert (rig.observing("no_power"), rig.gnb.share) == (0, 0.3)
    rig.run(9)
    assert rig.observing("no_power") == 1


def test_by_default_a_gnb_with_one_worker_is_controlled_and_not_frozen(rig):
    rig = rig(Fault.ONE_WORKER).start(reply_s=2)
    rig.run()
    assert (rig.gnb.frozen, rig.gnb.share) == (False, 0.3)


def test_ccc_is_not_used_unasked_even_without_rc(rig):
    rig = rig(Fault.NO_RC).start()
    rig.run(2)
    assert (rig.observing("no_control"), list(rig.gnb.controls)) == (1, [])


def test_rc_without_a_list_of_ues_is_not_called_control(rig):
    rig = rig(Fault.NO_RLC).start()
    rig.run(3)
    assert rig.observing("no_ues") == 1


def test_rc_leaves_each_ue_an_uplink_and_reports_the_share_that_this_allows(rig, caplog):
    rig = rig(scenario=cell(prbs=50)).start()
    capped = rig.run(2)[-1]
    assert capped.uplink.throughput_bps == pytest.approx(LOAD_BPS[1], rel=0.01)
    assert (rig.gnb.ue_percents, capped.applied.dl_airtime) == ({0: 16, 1: 16, 2: 16}, 0.48)
    assert "the cell has 48 % for the 30 % asked" in caplog.text


def test_a_gnb_that_ccc_has_frozen_is_not_frozen_again_by_the_restore(rig):
    rig = rig(Fault.ONE_WORKER).start(CCC, reply_s=0.1, silence_s=0.5)
    rig.run_until(lambda: rig.client.nodes[NODE].steering.quarantined)
    rig.close()
    rig.gnb.restart()
    rig.start().run_until(lambda: rig.gnb.frozen or rig.gnb.share == 0.3)
    assert not rig.gnb.frozen


@both_methods
def test_a_slices_own_shares_are_kept_and_restored(rig, wish, method):
    wish.share = 0.2
    rig = rig(shares=OWN).start(method | OWN_SLICE)
    assert [report.applied.dl_airtime for report in rig.run(2)] == [0.6, 0.3]
    assert (rig.gnb.share, rig.gnb.shares.least) == (0.3, 30)
    ((attached, _),) = rig.xapp.fleet.cells()
    assert attached.setup.actions.dl_airtime == (0.3, 0.4, 0.5, 0.6)
    rig.client.close()
    assert (rig.gnb.shares, set(rig.gnb.ue_percents.values())) == (OWN, {100})


def test_by_default_a_slice_whose_shares_are_not_stated_is_left_as_found(rig):
    rig = rig(shares=PrbPercents(30, 60, 10)).start()
    rig.run(2)
    assert rig.gnb.share == 0.3
    rig.client.close()
    assert (rig.gnb.shares, rig.gnb.share) == (PrbPercents(30, 60, 10), 0.6)


@pytest.mark.parametrize(
    ("sample", "node"),
    [("journal-v1", OWN_SLICE), ("journal-v1-shares", {}), *((f"journal-v{n}", {}) for n in (2, 3, 4, 5))],
    ids=["settings", "journal", "version 2", "version 3", "version 4", "version 5"],
)
def test_after_a_crash_the_slice_gets_its_own_shares_back(rig, config, sample, node):
    shutil.copytree(Path(__file__).with_name(sample), config.state / JOURNAL_FOLDER / "cells")
    rig = rig(shares=PrbPercents(30, 40)).start(node)
    rig.run()
    assert rig.gnb.shares == OWN


def test_the_journal_is_written_as_its_sample(rig, config):
    rig(shares=OWN).start(CCC | OWN_SLICE).run()
    (sample,) = Path(__file__).with_name("journal-v5").iterdir()
    written = config.state / JOURNAL_FOLDER / "cells" / sample.name
    assert json.loads(written.read_text()) == json.loads(sample.read_text())


@pytest.mark.parametrize("failures", [1, 2], ids=["of the UEs", "and of the node"])
@pytest.mark.parametrize("fault", [Fault.NO_ROUTE, Fault.E2_TIMEOUT])
def test_a_subscription_that_the_ric_failed_is_asked_for_again_in_full(rig, fault, failures, monkeypatch):
    rig = rig(fault)
    subscribe, asked = rig.ric._subscribe, []

    def recover(body):
        asked.append(body)
        if len(asked) > failures:
            rig.gnb.faults.clear()
        return subscribe(body)

    monkeypatch.setattr(rig.ric, "_subscribe", recover)
    rig.start(CCC).run()
    styles = dict(rig.gnb.subscriptions.values())
    assert kpm.UE_STYLE in styles
    assert CQI in styles[kpm.NODE_STYLE]


@pytest.mark.parametrize(
    ("cause", "refused"), [("RICSubscriptionFailure", True), ("E2 interface down", False)]
)
def test_a_lost_link_is_no_refusal_though_the_node_is_named_for_it(rig, monkeypatch, cause, refused):
    manager = rig().start(nodes={"absent": {}}).client.transport._rest
    failure = {"E2EventInstanceId": 0, "ErrorSource": "E2Node", "ErrorCause": cause}
    manager.notify(json.dumps({"SubscriptionId": "a", "SubscriptionInstances": [failure]}).encode())
    monkeypatch.setattr(rest, "request", lambda *_: HttpResponse.of_json(201, {"SubscriptionId": "a"}))
    with pytest.raises(RanwattError, match=cause) as raised:
        manager.subscribe(NODE, 2, b"", b"")
    assert isinstance(raised.value, RequestRefused) == refused


def test_nothing_is_subscribed_to_before_the_xapp_is_registered(rig):
    rig = rig(Fault.NO_APPMGR).start()
    eventually(lambda: rig.client.problem is None)
    assert "not registered" in rig.client.why_not_ready()
    assert rig.metric("ric_connected") == rig.metric("ric_subscriptions_total", outcome="failed") == 0
    rig.gnb.faults.clear()
    assert rig.run()[0].ue_count == 3
