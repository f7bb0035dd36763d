"""The node's ``[station]`` table against the files of a running process that is called srsenb."""

import os
import shutil
import subprocess
import time
from pathlib import Path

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
