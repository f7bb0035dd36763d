import re
from pathlib import Path

import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.knobs import Knobs, adjustable
from ranwatt_agent.node.site_config import load_cells
from ranwatt_common.actions import KNOBS
from ranwatt_common.errors import InputError
from tests.agent.node.rigs import PosedSrsenb, write_config

ROOT = Path(__file__).parents[3]
ENB, RAPL = PosedSrsenb.TABLE, '[meter]\nkind = "rapl"'
GNB = '[station]\nkind = "gnb"\nwebsocket = "127.0.0.1:8001"'
SLICE = 'slice = { plmn = "00101", sst = 1 }'
FAN = '[knobs.fan]\nprogram = ["fan", "{value}"]\nlevels = [2]'
EXAMPLES = {
    "srsenb": ["tx_power_db"],
    "srsenb-tc": ["tx_power_db", "dl_airtime"],
    "srsenb-five-knobs": list(KNOBS),
    "gnb": ["dl_airtime", "ul_airtime"],
    "gnb-sleep": ["awake"],
    "srsenb-two-cells": ["tx_power_db", "awake"],
    "gnb-udp": ["tx_power_db"],
    "simulated": ["tx_power_db", "dl_airtime", "ul_mcs"],
}


def declared(path):
    config = load_cells(path)[-1]
    return Knobs(Connections(config)).declare(config.initial_safe)


def test_each_example_declares_its_knobs():
    found = {path.stem: declared(path) for path in (ROOT / "examples/testbed").glob("*.toml")}
    assert {name: adjustable(setup.actions) for name, setup in found.items()} == EXAMPLES


def test_a_gnbs_amplifier_needs_only_the_width(tmp_path):
    setup = declared(write_config(tmp_path, GNB, "prbs = 51", RAPL, "[amplifier]\noutput_w = 1"))
    assert (setup.prbs, setup.dl_peak_bps) == (51, None)  # The xApp is not told a guess.


def test_paths_start_from_the_file_and_a_bom_is_no_obstacle(tmp_path):
    path = write_config(tmp_path, ENB, RAPL)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_config(path).station.console == tmp_path / "enb.console"


def test_a_start_time_cap_is_declared_as_a_fixed_knob(tmp_path):
    setup = declared(write_config(tmp_path, ENB, "prbs = 25", "[knobs.dl_mcs]\nbaseline = 10", RAPL))
    assert (setup.actions.dl_mcs, setup.baseline.dl_mcs, setup.dl_peak_bps) == ((10,), 10, 7.992e6 / 2)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ((ENB,), "meter: required"),
        ((ENB, "nominal_gain_db = 80", RAPL), "digital tx_gain in rr.conf, usually 0"),
        ((ENB, "nominal_gain_db = 20", RAPL), "digital tx_gain in rr.conf, usually 0"),
        ((ENB, "prb = 50", RAPL), "station.prb is not a setting (these are: pci,"),
        ((ENB, "[meter]"), "meter: kind is required"),
        (
            (ENB, RAPL, "[amplifier]\noutput_w = 1\ngain = 2"),
            "amplifier.gain is not a setting (these are: output_w,",
        ),
        ((ENB, RAPL, "[amplifier]\noutput_w = 1\nefficiency = 30"), "efficiency must be"),
        ((ENB, RAPL, "[knobs.mcs]"), "knobs.mcs: this stack has no such knob"),
        (
            (ENB, RAPL, "[knobs.dl_mcs]\nlevel = [4]"),
            "knobs.dl_mcs.level is not a setting (these are: levels,",
        ),
        ((ENB, RAPL, FAN), "knobs.fan: baseline is required"),
        ((ENB, RAPL, FAN.replace("fan]", "Fan]")), "knobs.Fan: 'Fan' must be 1 to 40 lower-case"),
        ((ENB, RAPL, *(FAN.replace("n]", f"n{n}]") + "\nbaseline = 1" for n in range(9))), "at most 8"),
        (("initial_safe = [{ fan = 3 }]", ENB, RAPL, FAN, "baseline = 1"), "not among the levels"),
        ((GNB, SLICE, RAPL, "[knobs.ul_airtime]\nlevels = [0.5]"), "sets both airtimes at once"),
        ((ENB, RAPL, "[knobs.dl_mcs]\nlevels = [4]"), "this stack has no such knob"),
        ((ENB, RAPL, '[knobs.dl_mcs]\nconsole = "cap"\nlevels = [4]'), "write {value}"),
        ((ENB, RAPL, '[knobs.dl_mcs]\nconsole = "a {value}\\n "\nlevels = [4]'), "one line"),
        ((ENB, RAPL, '[knobs.dl_mcs]\nconsole = "a {value}"\nlevels = [4.5]'), "whole number"),
        ((ENB, RAPL, '[knobs.dl_airtime]\nconsole = "a {value}"\nlevels = [0]'), "share above 0"),
        ((ENB, RAPL, '[knobs.ul_airtime]\nshape = "sgi"\nlevels = [0.5]'), "only for dl_airtime"),
        ((ENB, RAPL, "[knobs.tx_power_db]\nlevels = [3]"), "may not exceed the baseline"),
        ((ENB, RAPL, "[knobs.tx_power_db]\nlevels = [nan]"), "finite"),
        ((ENB, '[meter]\nkind = "gnb"'), 'needs a station of kind "gnb"'),
        ((ENB, '[meter]\nkind = "prometheus"\nurl = "file:///x"\nquery = "x"'), "meter.url"),
        (
            (
                ENB,
                '[meter]\nkind = "gpm8213"\ndevice = "d"\nincludes_radio = true\n[amplifier]\noutput_w = 1',
            ),
            "twice",
        ),
        ((GNB, SLICE, RAPL, "[knobs.dl_airtime]\nlevels = [0.01]"), "fewer than 2 of"),
        ((GNB, SLICE, RAPL, "[knobs.dl_airtime]\nlevels = [0.255]"), "whole percentages"),
        (
            (GNB, SLICE.replace("}", ", min_percent = 70, max_percent = 60 }"), RAPL),
            "must be below max_percent",
        ),
        (
            (GNB, SLICE.replace("}", ", min_percent = 9, dedicated_percent = 9 }"), RAPL),
            "could not be restored",
        ),
        (
            (GNB, SLICE.replace("}", ", min_percent = 30 }"), RAPL, "[knobs.dl_airtime]\nlevels = [0.2]"),
            "0.2 is below station.slice.min_percent",
        ),
        ((GNB.replace("websocket", "udp"), SLICE, RAPL), "read-only"),
        ((GNB, RAPL, "[amplifier]\noutput_w = 1"), "or else station.dl_peak_bps"),
        (("= 3",), "is not TOML"),
    ],
)
def test_a_mistake_is_named(tmp_path, parts, message):
    with pytest.raises(InputError, match=re.escape(message)):
        declared(write_config(tmp_path, *parts))


def test_a_positive_gain_is_taken_once_it_is_confirmed(tmp_path):
    path = write_config(tmp_path, ENB, "nominal_gain_db = 20", "gain_from_rr_conf = true", RAPL)
    assert load_config(path).station.nominal_gain_db == 20
