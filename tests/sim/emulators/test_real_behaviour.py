"""The emulators must have the oddities of the real stacks, or the node's tests against them prove nothing."""

import contextlib
import io
import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from ranwatt_common.addresses import split_address
from ranwatt_sim.emulators.gnb import SLICE, SliceRatios, WebSocketGnb
from ranwatt_sim.emulators.meter import WallMeter
from ranwatt_sim.emulators.real_time import RealTimeCell
from ranwatt_sim.emulators.srsenb import Crash, Srsenb
from ranwatt_sim.world.air import NR_20MHZ
from tests.waiting import eventually


@pytest.fixture
def run():
    stop = threading.Event()
    with ThreadPoolExecutor() as threads:
        yield lambda emulator: threads.submit(emulator.run, stop)
        stop.set()


def test_srsenb(tmp_path, run):
    live_cell, report, printed, (stdin, keyboard) = (
        RealTimeCell(0.01),
        tmp_path / "report.json",
        io.StringIO(),
        os.pipe(),
    )
    ended = run(Srsenb(live_cell, report, stdin, printed))
    assert eventually(lambda: report.exists() and report.stat().st_size) % 4096 == 0
    os.write(keyboard, b"cell_gain 1 -5\ncell_gain 1 -9\n")
    size = eventually(lambda: live_cell.action.tx_power_db == -5) and report.stat().st_size
    eventually(lambda: report.stat().st_size > size + 8192)
    assert live_cell.action.tx_power_db == -5  # The second line lies unread.
    os.write(keyboard, b"cell_gain 1 abc;cell_gain 0x01 -3\n")
    eventually(lambda: "cell ID 0 not found" in printed.getvalue())
    assert live_cell.action.tx_power_db == 0
    os.write(keyboard, b" \n")
    with pytest.raises(Crash):
        ended.result(60)


def test_gnb(run):
    live_cell = RealTimeCell(0.01, air=NR_20MHZ)
    run(gnb := WebSocketGnb(live_cell, "127.0.0.1:0", shares=SliceRatios(30, 100, 10)))
    with connect(f"ws://{gnb.address}", proxy=None) as client:

        def cap(ratio, member):
            policies = {"resourceType": "PRB", "rRMPolicyMemberList": [member], "min_prb_policy_ratio": 0}
            client.send(
                json.dumps(
                    {"cmd": "rrm_policy_ratio_set", "policies": policies | {"max_prb_policy_ratio": ratio}}
                )
            )
            return (
                "error" in json.loads(client.recv(60)),
                live_cell.action.dl_airtime,
                live_cell.action.ul_airtime,
            )

        assert cap(50.0, SLICE) == (True, 1, 1)
        assert cap(50, SLICE | {"sd": 2}) == (False, 1, 1)
        assert gnb.shares == (30, 100, 10)
        assert cap(50, SLICE) == (False, 0.5, 0.5)
        assert gnb.shares == (0, 50, 0)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="this host has no IPv6 loopback")
def test_the_emulators_listen_on_the_ipv6_loopback(run):
    run(gnb := WebSocketGnb(RealTimeCell(0.01, air=NR_20MHZ), "[::1]:0"))
    with connect(f"ws://{gnb.address}", proxy=None) as client:
        client.send('{"cmd": "metrics_unsubscribe"}')
        assert json.loads(client.recv(60))["cmd"] == "metrics_unsubscribe"
    with (
        contextlib.closing(WallMeter(lambda: 12.0, "[::1]:0")) as meter,
        socket.create_connection(split_address(meter.address), 60) as line,
    ):
        line.sendall(b"*IDN?\n")
        assert line.recv(99).startswith(b"GWInstek")
