import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ranwatt_agent.node.actuators import shaper as module
from ranwatt_agent.node.actuators.shaper import Shaper
from ranwatt_agent.node.config import KnobConfig
from ranwatt_agent.node.errors import Refused
from ranwatt_common.messages import Link

SGI = KnobConfig(shape="sgi", levels=[0.1])


@pytest.fixture
def inside():
    """The prefix that runs a command in a network namespace of this test's own."""
    name = f"ranwatt-test-{os.getpid()}"
    if subprocess.run(["sh", "-c", f"command -v tc && ip netns add {name}"], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make a network namespace")
    subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)
    yield ["ip", "netns", "exec", name]
    subprocess.run(["ip", "netns", "del", name], check=True)


def test_real_tc_drops_count_as_arrivals_and_the_device_is_left_as_found(inside):
    def qdiscs():
        return subprocess.run([*inside, "tc", "qdisc", "show"], capture_output=True, text=True).stdout

    found, shaper = qdiscs(), Shaper(KnobConfig(shape="lo", tc=[*inside, "tc"], levels=[0.5]), 80_000, Path())
    shaper.set(0.5)
    assert "rate 40Kbit" in qdiscs()
    burst = "import socket; s = socket.socket(type=2); s.bind(('127.0.0.1', 9))\n"
    burst += "for _ in range(1000): s.sendto(bytes(958), ('127.0.0.1', 9))"  # 1000 bytes on the wire.
    subprocess.run([*inside, sys.executable, "-S", "-c", burst], check=True)
    assert shaper.add_to(Link(arrivals_bps=0.0), 2.0).arrivals_bps == pytest.approx(8e6 / 2, rel=0.03)
    shaper.set(1.0)
    shaper.set(1.0)
    assert qdiscs() == found

    subprocess.run([*inside, "tc", "qdisc", "add", "dev", "lo", "root", "pfifo"], check=True)
    with pytest.raises(Refused, match="pfifo qdisc of its own"):
        shaper.set(0.5)
    shaper.set(1.0)
    assert "pfifo" in qdiscs()


def test_arrivals_by_hand(monkeypatch):
    qdisc = {
        "dev": "sgi",
        "root": True,
        "handle": "7277:",
        "bytes": 0,
        "packets": 0,
        "drops": 0,
        "backlog": 0,
    }
    monkeypatch.setattr(module, "run_program", lambda *_: json.dumps([qdisc]))
    shaper = Shaper(SGI, 1e7, Path())
    assert shaper.add_to(Link(arrivals_bps=1e6), 1.0) == Link(arrivals_bps=1e6)
    shaper.set(0.1)
    qdisc.update(bytes=125_000, packets=100, drops=200, backlog=5000)
    assert shaper.add_to(Link(arrivals_bps=1e6), 1.0) == Link(
        arrivals_bps=1e6 + 8 * 255_000, backlog_bits=40_000
    )
    qdisc.update(bytes=250_000, packets=200, backlog=0)
    assert shaper.add_to(Link(arrivals_bps=1e6), 1.0) == Link(arrivals_bps=1e6 - 40_000)


def test_the_bucket_is_seen_at_work_only_if_the_traffic_goes_through_it(monkeypatch):
    qdisc = {"dev": "sgi", "root": True, "handle": "7277:", "bytes": 125_000, "packets": 100}
    monkeypatch.setattr(module, "run_program", lambda *_: json.dumps([qdisc]))
    shaper, slow_radio = Shaper(SGI, 1e7, Path()), Link(arrivals_bps=4e6, throughput_bps=4e6)
    shaper.set(0.1)
    shaper.add_to(slow_radio, 1.0)
    assert shaper.seen_at_work
    shaper.add_to(slow_radio, 1.0)  # Nothing more has passed, so this is some other device.
    assert not shaper.seen_at_work
