"""The node's systemd files must work whenever a driver happens to load."""

import re
from pathlib import Path

import pytest

SYSTEMD = Path(__file__).parents[2] / "deploy/systemd"
DRIVER_OF = {"char-ttyACM": "cdc_acm", "char-ttyUSB": "usbserial"}


def values(name, key):
    return " ".join(re.findall(rf"^{key}=(.*)$", (SYSTEMD / name).read_text(), re.M)).split()


@pytest.mark.parametrize("key", ["Wants", "After"])
def test_the_driver_of_each_allowed_group_of_devices_is_loaded_first(key):
    groups = values("ranwatt-node.service", "DeviceAllow")[::2]
    assert {f"modprobe@{DRIVER_OF[group]}.service" for group in groups} <= set(
        values("ranwatt-node.service", key)
    )


def test_the_clocks_files_are_opened_to_the_node_after_their_driver_has_loaded():
    for key in ("Wants", "After"):
        assert "modprobe@intel_uncore_frequency.service" in values("clocks.conf", key)
    program, option, rule = values("clocks.conf", "ExecStartPre")
    assert (program, option) == ("+systemd-tmpfiles", "--create")
    assert "/package_id 0440 root ranwatt" in (SYSTEMD / rule).read_text()
