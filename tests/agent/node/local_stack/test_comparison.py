"""The node's ``[station]`` table against the config of the running stack."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from unittest.mock import patch

import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.local_stack.comparison import compare_with_stack
from tests.agent.node.rigs import write_config
from tests.waiting import eventually

RR_CONF = """
cell_list = (
  { cell_id = 0x01; pci = 1;  // tx_gain = 20.0;
    meas_cell_list = ( { pci = 2; cell_id = 9 } ); },
  { cell_id = 0x0B; scell_list = ( { cell_id = 1 } ); /* pci = 1; */ pci = 2; tx_gain = -10.0; }
);
nr_cell_list = ( { cell_id = 3; pci = 2; } );
"""


@pytest.fixture
def corrections(tmp_path):
    """Start a shell as ``srsenb enb.conf OPTIONS``, and return what the node would tell the user to set."""
    shutil.copy("/bin/sh", tmp_path / "srsenb")
    (tmp_path / "enb.conf").write_text("read line\n[enb]\n# n_prb = 6\nn_prb = 50  # 10 MHz\n")
    (tmp_path / ".config/srsran").mkdir(parents=True)
    (tmp_path / ".config/srsran/rr.conf").write_text(RR_CONF)
    os.mkfifo(tmp_path / "enb.console")

    def corrections(keys, *options):
        tables = f'[station]\nkind = "srsenb"\nconsole = "enb.console"\n{keys}', '[meter]\nkind = "rapl"'
        config = load_config(write_config(tmp_path, *tables))
        with (tmp_path / "enb.console").open("r+b", buffering=0) as console:
            command, home = ["./srsenb", "enb.conf", *options], {"HOME": str(tmp_path)}
            with subprocess.Popen(command, stdin=console, cwd=tmp_path, env=home) as srsenb:
                try:
                    eventually(Path(f"/proc/{srsenb.pid}/environ").read_bytes)
                    return compare_with_stack(config).detail.partition(", or set ")[2]
                finally:
                    srsenb.kill()

    return corrections


@pytest.mark.parametrize(
    ("keys", "options", "expected"),
    [
        ("pci = 1", (), ""),
        ("pci = 1", ("--enb.n_prb=25",), "prbs = 25"),
        ("pci = 1\nprbs = 25", ("--enb.n_prb", "100"), "prbs = 100"),
        ("pci = 2", (), "rr_cell_id = 11, nominal_gain_db = -10"),
        ("pci = 2\nrr_cell_id = 11\nnominal_gain_db = -10", (), ""),
    ],
)
def test_a_setting_that_contradicts_srsenb_s_files_is_named(corrections, keys, options, expected):
    assert corrections(keys, *options) == expected


def test_a_file_that_was_edited_after_srsenb_started_is_not_used(corrections, tmp_path):
    os.utime(tmp_path / ".config/srsran/rr.conf", (time.time() + 60,) * 2)
    assert corrections("pci = 2\nprbs = 25") == "prbs = 50"


GNB_YAML = """
ru_sdr: {tx_gain: 70}
cell_cfg: {band: 78, common_scs: 30, nof_antennas_dl: 2, pusch: {mcs_table: qam64}}
cells: [{pci: 1}, {pci: 2, channel_bandwidth_MHz: 40}]
"""
TDD = "tdd = [{ period_slots = 10, dl_slots = 6, ul_slots = 3, dl_symbols = 8 }]"
NR = f'nr.scs_khz = 30\nnr.{TDD}\nnr.uplink.mcs_table = "qam64"'


def compare_gnb(tmp_path, keys):
    (tmp_path / "gnb.yml").write_text(GNB_YAML)
    tables = f'[station]\nkind = "gnb"\nwebsocket = "127.0.0.1:1"\n{keys}', '[meter]\nkind = "gnb"'
    return compare_with_stack(load_config(write_config(tmp_path, *tables, '[host]\ngnb_config = "gnb.yml"')))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("pci = 1\nprbs = 51\ndl_peak_bps = 58e6", []),  # A config from before `nr` existed.
        (f"pci = 1\nprbs = 51\n{NR}", []),  # The UEs have one antenna.
        ("pci = 2\nprbs = 51", ["prbs = 106"]),
        ('pci = 1\nconsole = "c"\nnominal_gain_db = 60', ["nominal_gain_db = 70"]),
        ("pci = 1\nprbs = 51\nnr = { scs_khz = 30, tdd = [] }", [f"nr.{TDD}", '{ mcs_table = "qam64"']),
        (f"pci = 1\nprbs = 51\n{NR}\nnr.downlink.layers = 4", ["layers = 2"]),
        (f"pci = 1\nprbs = 51\n{NR}\ndl_peak_bps = 118e6", ["dl_peak_bps = 5"]),  # It was for two layers.
        (f"pci = 2\nprbs = 51\n{NR}\ndl_peak_bps = 59e6", ["prbs = 106", "dl_peak_bps = 12"]),
    ],
)
def test_a_setting_that_contradicts_the_gnb_s_yaml_is_named(tmp_path, keys, expected):
    finding = compare_gnb(tmp_path, keys)
    assert finding.ok == (not expected)
    assert [each for each in expected if each not in finding.detail] == []


def test_a_gnb_on_another_port_is_not_taken_for_ours(tmp_path):
    (tmp_path / "gnb.yml").write_text(f"{GNB_YAML}remote_control: {{port: 2}}")
    (program := tmp_path / "odu").write_text("#!/bin/sh\nread line\n")
    program.chmod(0o700)

    def compare(port):
        station = f'[station]\nkind = "gnb"\nwebsocket = "127.0.0.1:{port}"\npci = 1\nprbs = 52'
        return compare_with_stack(load_config(write_config(tmp_path, station, '[meter]\nkind = "gnb"')))

    with (
        subprocess.Popen([program, "-c", "gnb.yml"], cwd=tmp_path, stdin=subprocess.PIPE) as du,
        patch(
            "ranwatt_agent.node.local_stack.files.stack_pid", return_value=du.pid
        ),  # The host may run more.
    ):
        eventually(Path(f"/proc/{du.pid}/cmdline").read_bytes)
        assert compare(1) is None
        assert compare(2).detail.endswith("set prbs = 51")
