import json
import shutil
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError
from ranwatt_common.http import MAX_REQUEST_BYTES
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.gnb import PrbPercents
from ranwatt_xapp.e2.client import JOURNAL_FOLDER
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.rest import request
from tests.ports import free_port
from tests.xapp.e2.conftest import CCC, LOAD_BPS, NODE, PERIOD_MS, both_methods
from tests.xapp.toys import eventually, stored


@both_methods
def test_the_loop_closes_and_leaves_nothing_behind(rig, method):
    rig = rig().start(method)
    free, capped = rig.run(2)
    assert (free.applied.dl_airtime, capped.applied.dl_airtime, rig.gnb.share) == (1, 0.3, 0.3)
    assert free.downlink.throughput_bps == pytest.approx(LOAD_BPS[0], rel=0.01)
    assert capped.downlink.throughput_bps == pytest.approx(rig.gnb.cell.truth.served_bps[0], rel=0.03)
    assert capped.downlink.arrivals_bps == pytest.approx(LOAD_BPS[0], rel=0.001)
    assert capped.downlink.airtime_used == pytest.approx(0.305)
    assert capped.downlink.cqi_variance > 0
    assert capped.power_w == rig.gnb.cell.read().power_w == rig.metric("power_watts")
    assert list(rig.gnb.controls) == ([(None, 30)] if method else [(0, 10), (1, 10), (2, 10)])
    eventually(lambda: rig.client.transport.registered)
    assert "RIC_INDICATION" in rig.ric.registered["ranwatt"]["rmr"]["rxMessages"]

    rig.client.close()
    assert rig.gnb.share == 1
    assert not (rig.ric.subscriptions or rig.gnb.subscriptions or rig.ric.registered)
    assert not list((rig.xapp.fleet.config.state / JOURNAL_FOLDER).rglob("*.json"))
    assert [row["sequence"] for row in stored(rig.xapp.fleet, NODE)] == [1, 2]


def test_with_no_settings_every_du_is_observed_and_the_reason_given(rig, caplog):
    rig = rig().start(nodes={})
    report = rig.run(2)[-1]
    assert (report.power_w, report.ue_count, report.downlink.cqi_variance) == (None, 3, None)
    assert report.downlink.arrivals_bps == pytest.approx(LOAD_BPS[0], rel=0.001)
    assert report.downlink.arrivals_admitted_only
    assert rig.observing("no_power") == 1
    assert "is only observed: E2 carries no power" in caplog.text
    assert not rig.gnb.controls


def test_control_stops_while_the_meter_is_away(rig, caplog):
    rig = rig().start()
    rig.run()
    rig.gnb.faults.add(Fault.NO_POWER)
    rig.run(9)
    assert rig.gnb.share == 0.3
    rig.run()
    assert rig.gnb.share == rig.observing("no_power") == 1
    assert "the agent's meter gives no power reading" in caplog.text
    rig.gnb.faults.clear()
    rig.run()
    assert rig.gnb.share == 0.3
    assert len(stored(rig.xapp.fleet, NODE)) == 12


def test_an_agent_that_is_down_or_stuck_gives_no_power(rig, caplog, monkeypatch):
    rig = rig().start()
    assert rig.run()[0].power_w
    monkeypatch.setattr(rig.gnb.agent, "publish", lambda _: None)
    assert rig.run()[0].power_w is None
    rig.client.close()
    rig.gnb.agent.close()
    assert rig.start().run()[0].power_w is None
    assert f"the agent at {rig.gnb.agent.address} gives no report" in caplog.text


@pytest.mark.parametrize("fault", [Fault.METER_ONLY, Fault.OUT_OF_STEP])
def test_out_of_step_with_the_gnb_a_setting_gets_one_whole_period(rig, wish, fault):
    rig = rig(fault).start(CCC)
    rig.run()
    wish.share = 0.2
    shares = [report.applied and report.applied.dl_airtime for report in rig.run(4)]
    assert shares == [None, 0.3, None, 0.2]


def test_a_node_without_controls_is_observed(rig):
    rig = rig(Fault.NO_CCC, Fault.NO_RC).start()
    rig.run(2)
    assert rig.observing("no_control") == 1


def test_a_node_that_rejects_cqi_is_asked_without_it(rig):
    rig = rig(Fault.STRICT_NAMES).start()
    assert rig.run()[0].downlink.throughput_bps > 0
    assert rig.metric("ric_subscriptions_total", outcome="failed") == 1
    assert len(rig.ric.subscriptions) == 2


def test_a_throughput_that_is_the_mean_over_ues_is_summed(rig):
    report = rig(Fault.MEAN_THROUGHPUT, Fault.METER_ONLY).start().run()[0]
    assert [link.throughput_bps for link in report.links] == pytest.approx(LOAD_BPS, rel=0.01)


def test_a_wrong_slice_is_found_out_and_a_wrong_cell_refused(rig, caplog):
    rig = rig().start(CCC | {"slice": {"sst": 2}})
    rig.run(5)
    assert "in cell_cfg.slicing" in caplog.text
    rig.client.close()
    rig.start(CCC | {"nci": 1}).run()
    assert rig.controls("failed") == 1


def test_a_node_that_restarts_is_subscribed_to_and_capped_again(rig):
    rig = rig().start()
    rig.run(2)
    rig.gnb.restart()
    eventually(lambda: not rig.ric.subscriptions)
    assert rig.client.why_not_ready()
    rig.run_until(lambda: rig.gnb.share == 0.3)
    assert rig.metric("ric_subscriptions_total", outcome="made") == 4


@both_methods
@pytest.mark.parametrize("nodes", [{NODE: {}}, {"another": {}}], ids=["named", "no longer named"])
def test_a_cap_that_could_not_be_lifted_is_lifted_at_the_next_start(rig, method, nodes):
    rig = rig().start(method)
    rig.run()
    rig.gnb.faults.add(Fault.DOWN)
    eventually(lambda: rig.metric("ric_restore_pending"))
    with pytest.raises(RanwattError, match=f"{NODE} may still have a cap"):
        rig.client.close()
    rig.gnb.faults.remove(Fault.DOWN)
    assert rig.gnb.share == 0.3
    rig.start(nodes=nodes).run_until(lambda: rig.gnb.share == 1)
    rig.client.close()


def test_a_journal_of_version_1_is_honoured_with_its_own_slice(rig, config):
    shutil.copytree(Path(__file__).with_name("journal-v1"), config.state / JOURNAL_FOLDER / "cells")
    rig = rig()
    rig.gnb.shares = PrbPercents(0, 20)
    rig.start({"control": "off"}).run(2)
    assert (rig.gnb.share, rig.metric("ric_restore_pending")) == (0.2, 1)
    rig.close()
    rig.start(CCC | {"slice": {"sst": 2}}).run()
    assert (rig.gnb.share, rig.metric("ric_restore_pending")) == (1, 0)


def test_a_cap_whose_reply_was_lost_with_the_node_is_lifted_once_it_binds(rig):
    rig = rig(Fault.DROP_REPLIES).start(CCC, reply_s=0.1)
    rig.run()
    eventually(lambda: rig.gnb.share == 0.3)
    rig.gnb.faults = {Fault.DOWN}
    eventually(lambda: rig.client.nodes[NODE].steering.quarantined and not rig.ric.subscriptions)
    rig.gnb.faults.clear()
    rig.run(2)
    assert rig.gnb.share == 0.3
    rig.run()
    eventually(lambda: rig.gnb.share == 1)


def test_with_no_ric_the_xapp_waits_and_says_so(rig):
    rig = rig().start(e2mgr=f"127.0.0.1:{free_port()}")
    eventually(lambda: "cannot list the E2 nodes" in rig.client.why_not_ready())
    assert rig.xapp.registry.get_sample_value("ranwatt_ric_up") == 0
    assert request(rig.client.transport.http_address, "GET", "/ric/v1/health/alive").status == 200


def test_the_platforms_paths(rig):
    rig = rig().start()

    def get(path):
        return request(rig.client.transport.http_address, "GET", f"/ric/v1/{path}")

    assert (get("health/alive").status, get("health/ready").status, get("other").status) == (200, 503, 404)
    rig.run()
    eventually(lambda: get("health/ready").status == 200)
    assert f'ranwatt_ric_reporting{{cell="{NODE}"}} 1.0' in get("metrics").body.decode()
    assert json.loads(json.loads(get("config").body)[0]["config"])["controls"]["period_ms"] == PERIOD_MS
    for body in ([], {"SubscriptionId": 7}, {"SubscriptionId": "x" * 300}):
        assert (
            request(rig.client.transport.http_address, "POST", "/ric/v1/subscriptions/response", body).status
            == 400
        )
    with socket.create_connection(split_address(rig.client.transport.http_address)) as peer:
        peer.sendall(b"POST / HTTP/1.0\r\nContent-Length: %d\r\n\r\n" % (MAX_REQUEST_BYTES + 1))
        assert b" 400 " in peer.makefile("rb").readline()


def test_rmr_answers_health_checks_and_route_tables_and_drops_other_protocols(rig):
    rig = rig().start()
    with (
        socket.create_connection(split_address(rig.client.transport.rmr_address)) as peer,
        peer.makefile("rb") as replies,
    ):
        for byte in rmr.encode(rmr.Frame(100, b"", transaction=b"42", call=9)):
            peer.sendall(bytes([byte]))
        assert rmr.read(replies) == rmr.Frame(101, b"OK\n", transaction=b"42", call=9)
        peer.sendall(rmr.encode(rmr.Frame(20, b"newrt|start|7\nnewrt|end\n")))
        assert rmr.read(replies) == rmr.Frame(22, b"OK 7 \n\0")
        peer.sendall(rmr.encode(rmr.Frame(12050, b"?", "unknown")) + b"GET ")
        assert replies.read() == b""
    assert rig.xapp.registry.get_sample_value("ranwatt_ric_stray_messages_total") == 2
    assert rig.run()


def test_an_agent_with_another_period_gives_no_power_and_says_why(rig, caplog, monkeypatch):
    rig = rig()
    publish = rig.gnb.agent.publish
    monkeypatch.setattr(rig.gnb.agent, "publish", lambda report: publish(replace(report, duration_ms=1000)))
    assert rig.start().run()[0].power_w is None
    assert rig.observing("no_power") == 1
    assert f"lasted 1000 ms, and period_ms is {PERIOD_MS}" in caplog.text
