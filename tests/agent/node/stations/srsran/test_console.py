import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_agent.node.errors import NotRunning, Refused, Unreached
from ranwatt_agent.node.stations import console
from ranwatt_agent.node.stations.console import Console, clean
from ranwatt_agent.node.stations.gnb import feed as gnb
from ranwatt_agent.node.stations.srsenb.feed import Tail, send_setting
from tests.agent.node.rigs import PosedSrsenb
from tests.waiting import eventually


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "console")
    return tmp_path / "console"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(console, "_ANSWER_TIMEOUT_S", 60)


@given(st.text(" ;\t\r\nq1é"))
def test_no_line_holds_an_empty_command(text):
    line = clean(text)
    assert line == "" or all(command and command == command.strip() for command in line.split(";"))
    assert line.isascii()
    assert line.isprintable()


def test_settings_in_quick_succession_all_arrive(tmp_path, closing):
    enb = closing(PosedSrsenb(tmp_path))
    line = closing(Console(enb.fifo))
    for gain_db in range(-9, -2):
        line.set(f"cell_gain 1 {gain_db}")
    eventually(lambda: enb.stage.action.tx_power_db == -3)


@pytest.mark.parametrize(
    ("line", "answer"), [("cell_gain 2 -5", "cell ID 2 not found"), ("sched_cap dl_mcs 4", "Avail")]
)
def test_srsenb_s_complaints_are_refusals(tmp_path, closing, line, answer):
    enb = closing(PosedSrsenb(tmp_path))
    with pytest.raises(Refused, match=answer):
        send_setting(closing(Console(enb.fifo, tmp_path / "enb.out")), line)


def test_a_radio_without_gain_control_refuses(fifo, tmp_path, closing):
    script = 'read -r line; echo "Setting TX gain ($line) was not successful."'
    with fifo.open("r+b", buffering=0) as stdin, (tmp_path / "out").open("w") as stdout:
        stack = subprocess.Popen(["sh", "-c", script], stdin=stdin, stdout=stdout)
    with stack, pytest.raises(Refused, match=r"\(tx_gain 0 62.5\) was not successful"):
        gnb.set_gain(closing(Console(fifo, tmp_path / "out")), (0,), 62.5)


def test_a_line_that_is_not_read_is_taken_back(fifo, closing, monkeypatch):
    monkeypatch.setattr(console, "READ_TIMEOUT_S", 0.01)
    with os.fdopen(os.open(fifo, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as stalled:
        with pytest.raises(Unreached, match="not reading"):
            closing(Console(fifo)).set("cell_gain 1 -10")
        assert stalled.read() is None


def test_a_stack_whose_console_would_die_with_the_node_is_not_set(fifo, closing):
    stdin = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    with subprocess.Popen(["sleep", "60"], stdin=stdin) as stack:
        try:
            with pytest.raises(Refused, match="use `<> "):
                closing(Console(fifo)).set("cell_gain 1 -10")
        finally:
            stack.kill()
            os.close(stdin)


def test_no_reader_and_no_fifo(fifo, tmp_path):
    with pytest.raises(NotRunning):
        Console(fifo).send("flush")
    (tmp_path / "plain").write_text("keep")
    with pytest.raises(Refused, match="not a FIFO"):
        Console(tmp_path / "plain").send("flush")
    assert (tmp_path / "plain").read_text() == "keep"


def test_the_tail_sees_a_restart_even_if_the_new_file_is_longer(tmp_path):
    path = tmp_path / "report"
    path.write_bytes(b"started at 1")
    tail = Tail(path)
    path.write_bytes(b"started at 1, more")
    assert tail.read() == (b", more", False)
    path.write_bytes(b"started at 2, and much more")
    assert tail.read() == (b"started at 2, and much more", True)
    path.unlink()
    assert tail.read() == (b"", False)
