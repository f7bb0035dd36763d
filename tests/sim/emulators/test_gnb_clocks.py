"""The emulated gNB's latencies and watts follow its server's clock files."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from websockets.sync.client import connect

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.stack_config.gnb_deadlines import stated_deadlines
from ranwatt_common.errors import InputError
from ranwatt_sim.emulators.gnb import WebSocketGnb
from ranwatt_sim.emulators.real_time import RealTimeCell
from ranwatt_sim.emulators.server import EmulatedServer
from ranwatt_sim.host.cpufreq import POLICIES, UNCORE
from ranwatt_sim.world.air import nr_interface

REAL = Path(__file__).parents[2] / "agent/node/data/ocudu-26.04-latencies.jsonl"


def paths(value, prefix=""):
    """Return the path to each number in a JSON message."""
    if isinstance(value, dict):
        return {path for key, each in value.items() for path in paths(each, f"{prefix}/{key}")}
    return paths(value[0], prefix) if isinstance(value, list) and value else {prefix}


@pytest.fixture
def gnb(tmp_path):
    """Return a function that gives the messages of the next periods, from the first whole one."""
    air = nr_interface(273, dl_layers=4, threads=2)  # With four threads, hardly any slot is late.
    cell = RealTimeCell(0.02, 200, 20, air=air, server=EmulatedServer(tmp_path))
    emulator, stop = WebSocketGnb(cell, "127.0.0.1:0", power_period_s=0.02), threading.Event()

    def listen(periods):
        with connect(f"ws://{emulator.address}", proxy=None, close_timeout=0.1) as client:
            client.send('{"cmd": "metrics_subscribe"}')
            ends, messages = [], []
            while len(ends) < periods + 2:
                messages.append(json.loads(client.recv(30)))
                ends += [len(messages)] * ("du_low" in messages[-1])
            return messages[ends[1] :]

    with ThreadPoolExecutor() as threads:
        threads.submit(emulator.run, stop)
        yield listen
        stop.set()


def test_the_latencies_have_the_real_gnbs_order_and_names(gnb):
    def slot_messages(messages):
        return [(kind, each) for each in messages for kind in ("du", "cells", "du_low") if kind in each][-3:]

    real = slot_messages(map(json.loads, REAL.read_text().splitlines()))
    for (kind, ours), (real_kind, theirs) in zip(slot_messages(gnb(1)), real, strict=True):
        assert kind == real_kind
        assert paths(ours) <= paths(theirs)


def test_lower_clocks_save_watts_and_make_the_slots_that_the_node_reads_late(gnb, tmp_path):
    def seen():
        messages, reader = gnb(12), GnbLatencies(lambda: stated_deadlines(2500))
        slots = list(filter(None, map(reader.note, messages)))
        usage = [each["app_resource_usage"] for each in messages if "app_resource_usage" in each]
        assert all((each.peak_share > 1) == (each.late_slots > 0) for each in slots)
        return (
            np.median([each["power_consumption_watts"] for each in usage]),
            np.mean([each.mean_share for each in slots]),
            sum(each.late_slots for each in slots),
        )

    top_w, top_share, top_late = seen()
    for cpu in (0, 4):  # The two threads of one core.
        Machine(tmp_path).write(f"{POLICIES}/policy{cpu}/scaling_max_freq", "800000")
    Machine(tmp_path).write(f"{UNCORE}/package_00_die_00/max_freq_khz", "800000")
    low_w, low_share, low_late = seen()
    assert 90 < top_w < 97 and low_w < 0.6 * top_w
    assert low_share / top_share == pytest.approx((0.85 * 2.6 / 0.8 + 0.45) / (0.85 * 2.6 / 2.2 + 0.15), 0.1)
    assert top_late == 0 < low_late


def test_the_servers_files_go_only_into_an_empty_folder_or_an_earlier_runs(tmp_path):
    EmulatedServer(tmp_path / "host")
    assert EmulatedServer(tmp_path / "host").now().cpu_mhz == 2200
    with pytest.raises(InputError, match="already holds other files"):
        EmulatedServer(tmp_path)
    with pytest.raises(InputError, match="Not a directory"):
        EmulatedServer(tmp_path / "host/proc/cpuinfo")
