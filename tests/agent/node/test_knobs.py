"""Knobs that no code of the node names: a user's own, and one that a single module builds in."""

import contextlib
import runpy
import threading
from collections import Counter
from dataclasses import replace

import pytest

from ranwatt_agent.node import Node, recovery
from ranwatt_agent.node.actuators.actuator import BUILT_IN
from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.equipment import open_equipment
from ranwatt_agent.node.knobs import Knobs
from ranwatt_common.knobs import _specs, knob_spec
from ranwatt_sim import scenarios
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import XAppConfig
from tests.agent.node.rigs import BASELINE, PosedGnb, PosedSrsenb, ScriptedXApp, write_config
from tests.waiting import eventually

METER = '[meter]\nkind = "gnb"'
FAN = """
    [knobs.fan_percent]
    program = ["sh", "-c", "echo $0 >> set", "{value}"]
    levels = [20, 35, 50, 65, 95]
    baseline = 80
"""
MODULE = """
from pathlib import Path

from ranwatt_agent.node.actuators import RecordedActuator, built_in
from ranwatt_agent.node.findings import Finding
from ranwatt_common.knobs import KnobSpec, Scope, register

register(KnobSpec("antennas", "", 1, 8, whole=True, scope=Scope.DOWNLINK))


@built_in("antennas")
class Antennas(RecordedActuator):
    keys = ("file",)

    def __init__(self, knob, table, file):
        self.file = file
        super().__init__(knob, table, (1, 2, 4), self.read())

    @classmethod
    def offer(cls, knob, connections):
        table, folder = connections.config.table(knob), connections.config.folder
        return cls(knob, table, folder / table.file) if table.model_extra else None

    def read(self):
        return int(self.file.read_text())

    def set(self, level):
        self.file.write_text(str(level))

    def check(self):
        yield Finding(self.knob, True, f"{self.read()} in use")

    def take(self, keep):
        keep({"file": str(self.file), "found": self.baseline})

    def release(self):
        self.set(self.baseline)

    @staticmethod
    def undo(record):
        Path(record["file"]).write_text(str(record["found"]))
"""


@pytest.fixture
def antennas(tmp_path, closing):
    """A config that uses the new module's knob, and the file that stands for its device."""
    (tmp_path / "antennas.py").write_text(MODULE)
    runpy.run_path(tmp_path / "antennas.py")
    (tmp_path / "ports").write_text("2")
    yield (
        write_config(tmp_path, closing(PosedGnb()).table(), METER, '[knobs.antennas]\nfile = "ports"'),
        tmp_path / "ports",
    )
    del BUILT_IN["antennas"], _specs["antennas"]


def test_one_new_module_gives_a_node_a_new_knob(antennas, journal, closing):
    config, device = antennas
    found = {finding.subject: finding.detail for finding in check_config(config)}
    assert (found["antennas"], found["knobs"]) == ("2 in use", "dl_airtime, ul_airtime, antennas")

    usual, wanted = (BASELINE.with_levels({"antennas": count}) for count in (2, 4))
    xapp, stop, seen = closing(ScriptedXApp(wanted, usual)), threading.Event(), []

    def on_period(period):
        if period.report.applied == wanted:
            seen.append(device.read_text())
            stop.set()

    with open_equipment(load_config(config), journal, stop, control=True) as equipment:
        Node(equipment.station, equipment.meter, xapp.address, before_change=equipment.before_change).run(
            500, stop, on_period
        )
    assert (xapp.setups[0].actions.more, xapp.setups[0].baseline) == ({"antennas": (1, 2, 4)}, usual)
    assert (knob_spec("antennas").high, seen, device.read_text()) == (8, ["4"], "2")
    assert recovery.describe_stale_cells(journal) == []


@pytest.mark.parametrize("by", ["restore", "the next node"])
def test_an_actuator_s_own_record_outlives_a_crash(antennas, journal, closing, by):
    connections, device = closing(Connections(load_config(antennas[0]))), antennas[1]
    with recovery.in_charge(journal, connections) as (_, before_change):
        before_change()
        files = {path: path.read_bytes() for path in journal.rglob("*.*")}
    for path, content in (files | {device: b"1"}).items():
        path.write_bytes(content)
    if by == "restore":
        recovery.restore(journal)
    else:
        with recovery.in_charge(journal, connections) as (knobs, _):
            assert knobs.baseline["antennas"] == 2
    assert (device.read_text(), recovery.describe_stale_cells(journal)) == ("2", [])


def test_a_level_that_something_else_changed_is_not_credited(antennas, closing):
    knobs = Knobs(closing(Connections(load_config(antennas[0]))))
    antennas[1].write_text("1")
    knobs.read_back()
    assert knobs.in_force is None


def test_a_user_s_knob_is_shown_and_put_back_after_a_kill(tmp_path, closing, start_node):
    config = write_config(tmp_path, closing(PosedGnb()).table(), METER, FAN.replace("95]", "1234567]"))
    usual, wanted = (BASELINE.with_levels({"fan_percent": level}) for level in (80, 1234567))
    node = start_node(config, closing(ScriptedXApp(wanted, usual)), "--verbose")
    node.said("fan_percent=1234567")
    eventually(lambda: node.metric("applied", knob="fan_percent") == 1234567)
    node.process.kill()
    eventually(lambda: (tmp_path / "set").read_text().split() == ["1234567", "80"])


def test_the_host_leaves_its_baseline_after_the_radio_and_returns_before_it(tmp_path):
    mcs = FAN.replace("fan_percent", "dl_mcs").replace("20, 35, 50, 65, 95", "8").replace("80", "28")
    gnb = '[station]\nkind = "gnb"\nudp = "127.0.0.1:1"'  # Never opened.
    knobs = Knobs(Connections(load_config(write_config(tmp_path, gnb, METER, FAN, mcs))))
    knobs.apply(knobs.baseline.with_levels({"fan_percent": 95, "dl_mcs": 8}))
    knobs.apply(knobs.baseline)
    assert (tmp_path / "set").read_text().split() == ["8", "95", "80", "28"]


def test_the_default_goal_finds_the_mid_range_level_at_which_a_user_s_knob_draws_least(tmp_path):
    """The fan is declared by a config file and set by its program. The simulated cell is its physics."""
    cell = scenarios.own_knob(seed=7, periods=150).cell()
    config = load_config(write_config(tmp_path, PosedSrsenb.TABLE, '[meter]\nkind = "rapl"', FAN))
    fan = Knobs(Connections(config.model_copy(update={"station": None})))

    class Station:
        measure = cell.measure

        def setup(self):
            own = cell.setup()
            baseline = own.uncontrolled.with_levels(fan.baseline.more)
            return replace(own, actions=replace(own.actions, more=fan.space.more), baseline=baseline)

        def apply(self, action):
            fan.apply(action)
            percent = float((tmp_path / "set").read_text().split()[-1])
            cell.apply(action.with_levels({"fan_percent": percent}))

    (tmp_path / "set").write_text("80\n")
    levels = []
    with contextlib.closing(
        XApp(XAppConfig(state=tmp_path / "state", listen="127.0.0.1:0", metrics=None))
    ) as xapp:
        node = Node(Station(), cell, xapp.address, lockstep=True, patience_s=60)
        node.run(150, on_period=lambda period: levels.append(period.report.applied["fan_percent"]))
    assert Counter(levels[-30:])[50] >= 24, levels
    assert (tmp_path / "set").read_text().split()[-1] == "80"
