import os
import subprocess
import threading

import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.equipment import open_equipment
from ranwatt_agent.node.local_stack.gnb_slice import check_slice_shares
from ranwatt_common.errors import InputError
from tests.agent.node.rigs import PosedGnb, write_config

METER = '[meter]\nkind = "gnb"'
HOST = '[host]\nroot = "host"\ncpus = "1"\ngnb_config = "gnb.yml"'
SHARED = "[{sst: 1}, {sst: 1, sd: 0x000001, sched_cfg: {min_prb_policy_ratio: 10, max_prb_policy_ratio: 60}}]"


def station(more=""):
    member = f'{{ plmn = "00101", sst = 1, sd = 1{more} }}'
    return f'[station]\nkind = "gnb"\nwebsocket = "127.0.0.1:1"\nslice = {member}'


@pytest.mark.parametrize(
    ("yaml", "more", "found"),
    [
        (f"cell_cfg: {{slicing: {SHARED}}}", ", min_percent = 10, max_percent = 60", True),
        (f"cell_cfg: {{slicing: {SHARED}}}\ncells: [{{slicing: [{{sst: 1, sd: 000001}}]}}]", "", True),
        ("cell_cfg: {slicing: [{sst: 2, sd: 1, sched_cfg: {max_prb_policy_ratio: 60}}]}", "", False),
        ("cell_cfg: {slicing: [{sst: [1]}, 7]}", "", False),
        ("{", "", False),
    ],
)
def test_shares_that_agree_or_cannot_be_read_are_accepted(tmp_path, yaml, more, found):
    (tmp_path / "gnb.yml").write_text(yaml)
    assert check_slice_shares(load_config(write_config(tmp_path, station(more), METER, HOST))) is found


def test_a_dedicated_share_is_refused(tmp_path):
    (tmp_path / "gnb.yml").write_text(
        "cell_cfg: {slicing: [{sst: 1, sd: 1, sched_cfg: {ded_prb_policy_ratio: 5}}]}"
    )
    with pytest.raises(InputError, match="dedicated share"):
        check_slice_shares(load_config(write_config(tmp_path, station(), METER, HOST)))


def test_a_node_that_would_restore_other_shares_than_the_running_gnb_s_does_not_start(
    tmp_path, journal, closing
):
    (tmp_path / "gnb.yml").write_text(f"cell_cfg: {{slicing: {SHARED}}}")
    (program := tmp_path / f"gnb-{os.getpid()}").write_text("#!/bin/sh\nread line\n")
    program.chmod(0o700)
    gnb, remedy = closing(PosedGnb()), "set min_percent = 10 and max_percent = 60"
    path = write_config(tmp_path, gnb.table(), METER, f'[host]\nroot = "host"\nprocess = "{program.name}"')
    with subprocess.Popen([program, "-c", "gnb.yml"], cwd=tmp_path, stdin=subprocess.PIPE):
        [finding] = (each for each in check_config(path) if each.subject == "slice")
        with (
            pytest.raises(InputError, match=remedy),
            open_equipment(load_config(path), journal, threading.Event(), control=True) as equipment,
        ):
            equipment.await_station()
    assert (finding.ok, remedy in finding.detail) == (False, True)
