"""The xApp controls the emulated gNB through the termination's process."""

import os
import queue
import signal
import subprocess
import sys
import threading

import pytest
from pycrate_asn1dir import E2AP

from ranwatt_sim.closed_loop.ric_demo import run_ric_demo
from ranwatt_sim.ric.e2_agent import E2Agent
from ranwatt_sim.ric.gnb import E2Gnb
from ranwatt_sim.ric.prb_day import prb_day
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.e2.client import E2Client
from ranwatt_xapp.e2.codec import e2ap
from ranwatt_xapp.e2.config import E2Config, load_e2
from ranwatt_xapp.e2.termination import process
from tests.waiting import eventually
from tests.xapp.e2.conftest import LOAD_BPS, NODE, PERIOD_MS, Rig, both_methods, cell
from tests.xapp.e2.termination import unix_sctp
from tests.xapp.e2.test_watchdog import SERVE_A_POLICY_THAT_CAPS, uncapped
from tests.xapp.servers import XAPP, Served


class DirectRig(Rig):
    def start(self, node=(), **changes):
        nodes = {NODE: self.gnb.xapp_settings() | dict(node)}
        settings = {"period_ms": PERIOD_MS, "poll_s": 0.02, "reply_s": 60, "silence_s": 120, "nodes": nodes}
        config = E2Config(**settings | changes)
        self.client = E2Client(self.xapp, config, lambda _, report: self._answered.put(report))
        return self


@pytest.fixture
def direct(start, address, closing, open_xapp, wish, monkeypatch):
    """Return a function that makes a rig whose gNB keeps trying to connect to ``address``."""
    monkeypatch.setattr("ranwatt_sim.ric.e2_agent.REDIAL_S", 0.02)

    def direct(*, xapp=True):
        gnb = closing(E2Gnb(cell()))
        return closing(DirectRig(open_xapp() if xapp else None, gnb, closing(E2Agent(gnb, address))))

    return direct


@pytest.fixture
def traffic(monkeypatch):
    """Return the list of the messages that the emulated gNB sends and receives."""
    messages, send, recv = [], unix_sctp.Socket.send, unix_sctp.Socket.recv
    monkeypatch.setattr(
        unix_sctp.Socket, "send", lambda s, data, *a: (messages.append(data), send(s, data, *a))
    )
    monkeypatch.setattr(unix_sctp.Socket, "recv", lambda s, n: (messages.append(d := recv(s, n)), d)[1])
    return messages


@both_methods
def test_the_loop_closes_and_pycrate_gives_every_message_back(start, direct, traffic, method):
    start()
    rig = direct().start(method)
    free, capped = rig.run(2)
    assert (free.applied.dl_airtime, capped.applied.dl_airtime, rig.gnb.share) == (1, 0.3, 0.3)
    assert free.downlink.throughput_bps == pytest.approx(LOAD_BPS[0], rel=0.01)
    rig.client.close()
    assert uncapped(rig.gnb) and not rig.gnb.subscriptions

    pdu = E2AP.E2AP_PDU_Descriptions.E2AP_PDU
    for message in traffic:
        pdu.from_aper(message)
        assert "_unk" not in str(pdu.get_val())
        assert pdu.to_aper(pdu.get_val()) == message
    pairs = {(kind, procedure) for procedure in (1, 4, 8, 9) for kind in (e2ap.REQUEST, e2ap.SUCCESS)}
    assert {(message[0], message[1]) for message in traffic} == pairs | {(e2ap.REQUEST, 5)}


def test_a_node_that_the_settings_do_not_name_is_observed_only(start, direct):
    start()
    rig = direct().start(nodes={"another": {}})
    assert rig.run(2)[-1].downlink.throughput_bps == pytest.approx(LOAD_BPS[0], rel=0.01)
    assert (rig.observing("no_power"), list(rig.gnb.controls)) == (1, [])


def test_a_node_that_restarts_is_capped_again(start, direct):
    start()
    rig = direct().start()
    rig.run(2)
    rig.gnb.restart()
    rig.run_until(lambda: rig.gnb.share == 0.3)
    assert rig.metric("ric_subscriptions_total", outcome="made") == 4


def test_stopping_the_termination_lifts_the_cap_and_the_xapp_uses_the_next_one(start, direct, config):
    start()
    rig = direct().start()
    rig.run(2)
    assert process.stop(config.state)
    assert uncapped(rig.gnb)
    eventually(lambda: "the E2 termination is not running" in (rig.client.why_not_ready() or ""))
    assert rig.metric("ric_connected") == 0
    start()
    rig.run_until(lambda: rig.gnb.share == 0.3)


def test_the_termination_lifts_the_cap_of_a_suspended_or_killed_xapp_and_serves_the_next(
    direct, address, config, closing, traffic, tmp_path, open_xapp
):
    rig = direct(xapp=False)
    settings = f"period_ms = {PERIOD_MS}\npoll_s = 0.02\nreply_s = 60\nsilence_s = 120\n"
    (tmp_path / "e2.toml").write_text(
        f'{settings}[nodes.{NODE}]\nagent = "{rig.gnb.agent.address}"\nprbs = 100\n'
    )
    options = "--e2", address, "--e2-settings", tmp_path / "e2.toml", "--state", config.state
    served = closing(Served(*options, program=(sys.executable, "-c", SERVE_A_POLICY_THAT_CAPS))).wait()
    assert f"ranwatt-xapp termination --stop --state {config.state}" in served.log
    rig.run_until(lambda: rig.gnb.share == 0.3)

    served.process.send_signal(signal.SIGSTOP)
    eventually(lambda: uncapped(rig.gnb))
    served.process.send_signal(signal.SIGCONT)
    rig.run_until(lambda: rig.gnb.share == 0.3)

    rig.gnb.reattach_ues()
    rig.run_until(lambda: rig.gnb.share == 0.3)
    served.kill()
    eventually(lambda: uncapped(rig.gnb) and not rig.gnb.subscriptions)

    rig.xapp = open_xapp()
    rig.start().run_until(lambda: rig.gnb.share == 0.3)
    assert [message[:2] for message in traffic].count(b"\x00\x01") == 1  # The gNB set itself up only once.
    rig.client.close()
    stopped = subprocess.run([XAPP, "termination", "--stop", "--state", config.state], capture_output=True)
    assert stopped.stdout == b"The E2 termination has stopped.\n"


def test_a_day_ends_within_five_percent_of_the_same_day_over_grpc(address):
    e2 = run_ric_demo(CellConfig(prb_day(0, 60).balance), 60, 0, threading.Event(), e2=address).summary()
    assert e2["controls"]["acknowledged"] == sum(e2["controls"].values()) > 0
    assert e2["regret"] == pytest.approx(e2["grpc"]["regret"], rel=0.05)
    assert 0 < e2["regret"] < 0.2 * e2["uncontrolled_regret"]


def test_the_simulators_command_writes_settings_with_which_its_gnbs_are_controlled(
    start, address, tmp_path, open_xapp, wish, closing
):
    start()
    settings, reports = tmp_path / "e2.toml", queue.SimpleQueue()
    options = "--e2", address, "--out", settings, "--cells", "2", "--period-ms", "200"
    simulator = subprocess.Popen(["ranwatt-sim", "e2-node", *options], env=os.environ)
    try:
        eventually(settings.exists, timeout_s=150)
        config = load_e2(settings).model_copy(update={"poll_s": 0.02})
        client = closing(E2Client(open_xapp(), config, lambda _, report: reports.put(report)))
        eventually(lambda: all(node.sender.outcomes["acknowledged"] for node in client.nodes.values()))
        assert list(client.nodes) == [NODE, "gnbd_001_001_00019c_0"]
        assert reports.get().power_w > 0
        client.close()
    finally:
        simulator.terminate()
    assert simulator.wait(60) == 0
