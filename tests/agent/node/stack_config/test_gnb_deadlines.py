import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.local_stack.gnb_deadlines import GnbDeadlines
from ranwatt_agent.node.stack_config.files import read_file
from ranwatt_agent.node.stack_config.gnb_deadlines import Deadlines, gnb_deadlines, stated_deadlines
from ranwatt_agent.node.stack_config.gnb_yaml import config_files, gnb_settings
from ranwatt_common.errors import InputError, RanwattError
from tests.agent.node.rigs import write_config
from tests.waiting import eventually

SDR = "ru_sdr:\n  device_driver: uhd\n"
TDD = "cell_cfg:\n  dl_arfcn: 632628\n  band: 78\n  common_scs: 30\n"
FDD = "cell_cfg: {band: 3, common_scs: 15}\n"


def read(tmp_path, *texts, arguments=()):
    paths = [tmp_path / f"{index}.yml" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return gnb_deadlines(gnb_settings([*map(read_file, paths)], arguments))


@pytest.mark.parametrize(
    ("text", "downlink_us"),
    [
        (SDR + FDD, 2000),
        (SDR, 2000),
        (SDR + TDD, 2500),
        (SDR + "cell_cfg: {band: 7, common_scs: 30}", 1000),
        (SDR + "cell_cfg: {dl_arfcn: 650000, common_scs: 30kHz}", 2500),
        (SDR + "cell_cfg: {band: 257, common_scs: 120}", 625),
        (SDR + TDD + "expert_phy: {max_proc_delay: 3}", 1500),
        (SDR + TDD + "cells: [{band: 3, common_scs: 15}, {pci: 2}]", 1000),  # The first cell sets the lead.
        (SDR + "cell_cfg: {band: 78}\ncell_cfg: {common_scs: 30}", 2500),
        (TDD + "ru_ofh: {t1a_min_cp_dl: 286, t1a_min_cp_ul: 286, t1a_min_up: 80}", 2500 - 20 * 500 / 14),
        (FDD + "ru_ofh: {t1a_min_cp_dl: 250, t1a_min_cp_ul: 250}", 2000 - 9 * 1000 / 14),
        (TDD + "ru_ofh: {cells: [{vlan_tag_cp: 1}, {t1a_min_up: 700}]}", 2500 - 31 * 500 / 14),
        (TDD + "ru_dummy:\n", 2000),
        (TDD + "ru_dummy: {dl_processing_delay: 4, time_scaling: 10}", 5000),
        (b"\xef\xbb\xbf# 30 \xb5s\r\n" + (SDR + TDD).replace("\n", "\t# tab\r\n").encode(), 2500),
    ],
)
def test_the_downlink_deadline_follows_the_radio_the_duplex_mode_and_the_spacing(tmp_path, text, downlink_us):
    assert read(tmp_path, text).downlink_us == pytest.approx(downlink_us)


def test_the_uplink_has_the_rest_of_a_frame(tmp_path):
    threads = "expert_execution: {threads: {main_pool: {nof_threads: 3}}}"
    assert read(tmp_path, SDR + TDD + threads) == Deadlines(500, 2500, 6000, cores=3)
    assert stated_deadlines(2500) == Deadlines(500, 2500, 6000)


def test_a_later_file_and_then_the_command_line_overrule(tmp_path):
    texts = (SDR + TDD + "expert_phy: {max_proc_delay: 4}", "expert_phy: {max_proc_delay: 3}")
    assert read(tmp_path, *texts).downlink_us == 1500
    assert read(tmp_path, *texts, arguments=["expert_phy", "--max_proc_delay=2"]).downlink_us == 1000


def test_the_files_of_a_command_line():
    arguments = "-c gnb.yml qos.yml -c/etc/slices.yml ru_sdr --tx_gain 50 -c last.yml".split()  # noqa: SIM905
    assert config_files(arguments) == ["gnb.yml", "qos.yml", "/etc/slices.yml", "last.yml"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (TDD, "no ru_ofh or ru_dummy or ru_sdr section"),
        ("", "no ru_ofh"),
        (SDR + "cell_cfg: {common_scs: 31}", "common_scs of 31"),
        (SDR + "cell_cfg: {common_scs: [30]}", "common_scs must be one value"),
        (SDR + "expert_phy: {max_proc_delay: '${DELAY}'}", "max_proc_delay is not a number"),
        (TDD + "ru_ofh:\nexpert_phy: {max_proc_delay: 1}", "leaves no time"),
        ("cell_cfg: {", "is not YAML"),
        pytest.param("#" * (2 << 20), "over 1 MiB", id="huge"),
    ],
)
def test_a_file_that_gives_no_deadline_is_refused_with_the_cause(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, text)


def deadlines_of(tmp_path, *host):
    station = '[station]\nkind = "gnb"\nwebsocket = "127.0.0.1:1"\n[meter]\nkind = "gnb"'
    return GnbDeadlines(load_config(write_config(tmp_path, station, "[host]", *host)))


def test_the_node_reads_the_files_that_its_config_names(tmp_path):
    (tmp_path / "gnb.yml").write_text(SDR + TDD)
    assert deadlines_of(tmp_path, 'gnb_config = "gnb.yml"', 'cpus = "2-5"').get() == Deadlines(
        500, 2500, 6000, 4
    )


def test_a_stated_deadline_wins_but_keeps_the_yaml_s_slot_if_the_two_agree(tmp_path, caplog):
    (tmp_path / "gnb.yml").write_text(SDR + FDD)
    host = 'gnb_config = "gnb.yml"', 'cpus = "2-5"'
    assert deadlines_of(tmp_path, *host, "slot_deadline_us = 2000").get() == Deadlines(1000, 2000, 6000, 4)
    assert deadlines_of(tmp_path, *host, "slot_deadline_us = 2500").get() == Deadlines(500, 2500, 6000, 4)
    assert caplog.messages == [
        "host.slot_deadline_us is 2500 µs, but by the gNB's YAML a slot has only 2000 µs"
    ]


def test_the_node_reads_the_running_gnbs_files_unless_they_have_changed_since(tmp_path):
    (program := tmp_path / f"gnb-{os.getpid()}").symlink_to(sys.executable)
    (tmp_path / "wait.py").write_text("input()")
    deadlines = deadlines_of(tmp_path, f'process = "{program.name}"')
    for text, downlink_us in ((SDR + TDD, 2500), (SDR + FDD, 2000)):
        (tmp_path / "gnb.yml").write_text(text)
        with contextlib.ExitStack() as stack:
            command = [program, "wait.py", "-c", "gnb.yml"]
            gnb = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path))
            stack.callback(gnb.kill)
            eventually(Path(f"/proc/{gnb.pid}/cmdline").read_bytes)
            assert deadlines.get().downlink_us == downlink_us
            deadlines.invalidate()
            os.utime(tmp_path / "gnb.yml", (time.time() + 60,) * 2)
            with pytest.raises(RanwattError, match="was changed after the stack had started"):
                deadlines.get()
