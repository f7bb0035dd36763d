import contextlib
import itertools
import threading
import time
from dataclasses import replace

import grpc
import pytest

from ranwatt_agent.node import Node, xapp_stream
from ranwatt_agent.node.meters.amplifier import Amplifier
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Link, Report, Setup
from tests.agent.node.rigs import BASELINE, ScriptedXApp
from tests.common.certificates import Authority
from tests.ports import free_port
from tests.waiting import eventually

SPACE = ActionSpace((-10.0, 0.0), (10, 28), (0.5, 1.0), (28,), (1.0,))
LOW, SAFE = Action(-10.0, 10, 0.5, 28, 1.0), Action(0.0, 28, 0.5, 28, 1.0)


class Toy:
    """A station and its meter, whose UE loses its CQI at low power if ``fragile``."""

    def __init__(self, period_s=0.0, excludes_radio=False, fragile=False):
        self.period_s, self.excludes_radio, self.fragile = period_s, excludes_radio, fragile
        self.history, self.periods = [BASELINE], 0

    def setup(self):
        return Setup("toy", SPACE, period_ms=20)

    def apply(self, action):
        self.history.append(action)

    def measure(self):
        time.sleep(self.period_s)
        self.periods += 1
        cqi = None if self.fragile and self.history[-1].tx_power_db < 0 else 15.0
        return Report(0, self.history[-1], Link(cqi, 0.0, 1e6, 1e6, airtime_used=0.25), ue_count=1)

    def read(self):
        return PowerReading(10.0)


@contextlib.contextmanager
def running(node):
    stop, periods = threading.Event(), []
    thread = threading.Thread(target=node.run, args=(None, stop, periods.append))
    thread.start()
    try:
        yield periods
    finally:
        stop.set()
        thread.join()


def test_lockstep_follows_each_control_and_restores_the_baseline(closing):
    xapp, toy, periods = closing(ScriptedXApp(LOW)), Toy(), []
    assert Node(toy, toy, xapp.address, lockstep=True).run(3, on_period=periods.append) == 3
    assert [(r.sequence, r.applied, r.power_w) for r in xapp.reports] == [(n, LOW, 10.0) for n in (1, 2, 3)]
    assert [period.control.sequence for period in periods] == [1, 2, 3]
    assert toy.history == [BASELINE, LOW, BASELINE]


def test_the_baseline_is_restored_when_the_loop_fails(closing):
    xapp, toy = closing(ScriptedXApp(LOW)), Toy()
    with pytest.raises(ZeroDivisionError):
        Node(toy, toy, xapp.address, lockstep=True).run(on_period=lambda _: 1 / 0)
    assert toy.history == [BASELINE, LOW, BASELINE]


def test_an_observing_node_reports_the_advice_and_sets_nothing(closing):
    xapp, toy, periods = closing(ScriptedXApp(LOW)), Toy(), []
    Node(toy, toy, xapp.address, lockstep=True, observe=True).run(2, on_period=periods.append)
    assert xapp.setups[0].observe_only
    assert (periods[-1].action, periods[-1].report.applied, toy.history) == (LOW, BASELINE, [BASELINE])


def test_the_guard_puts_the_fallback_in_force_and_the_reports_say_so(closing):
    xapp, toy, periods = closing(ScriptedXApp(BASELINE, SAFE)), Toy(fragile=True), []

    def lower(period):
        periods.append(period)
        xapp.action = LOW

    Node(toy, toy, xapp.address, lockstep=True).run(9, on_period=lower)
    assert [report.applied for report in xapp.reports] == [BASELINE] * 2 + [LOW] + [SAFE] * 5 + [LOW]
    assert [report.ruled_by for report in xapp.reports] == ["xapp"] * 3 + ["guard"] * 5 + ["xapp"]
    assert [report.control_sequence for report in xapp.reports] == list(range(9))
    assert [period.source for period in periods[2:7]] == ["guard"] * 5


def test_an_expired_control_gives_way_to_its_fallback_until_the_xapp_answers_again(closing):
    xapp, toy = closing(ScriptedXApp(LOW, SAFE, valid_for_ms=200)), Toy(0.01)
    with running(Node(toy, toy, xapp.address)) as periods:
        eventually(lambda: toy.history[-1] == LOW)
        xapp.answering.clear()
        eventually(lambda: toy.history[-1] == SAFE and periods[-1].source == "fallback")
        xapp.answering.set()
        eventually(lambda: toy.history[-1] == LOW)
    assert toy.history[-1] == BASELINE


@pytest.mark.parametrize("protect", [True, False])
def test_a_silent_stack_is_not_left_at_its_last_setting(closing, protect):
    xapp, toy = closing(ScriptedXApp(LOW, SAFE, valid_for_ms=200)), Toy(0.01)
    measure = toy.measure
    toy.measure = lambda: time.sleep(0.01) if LOW in toy.history else measure()
    with running(Node(toy, toy, xapp.address, protect=protect)):
        eventually(lambda: toy.history[-2:] == [LOW, SAFE])


def test_what_was_not_answered_is_resent_under_the_same_run_id(closing):
    xapp, toy = closing(ScriptedXApp(LOW)), Toy(0.005)
    with running(Node(toy, toy, xapp.address)):
        eventually(lambda: xapp.reports)
        xapp.close()
        later = toy.periods + 10
        eventually(lambda: toy.periods > later)
        xapp.start()
        xapp.next_report(lambda report: report.sequence > later + 5)
    sequences = {report.sequence for report in xapp.reports}
    assert sequences == set(range(1, max(sequences) + 1))
    assert len(xapp.setups) > 1
    assert len({setup.run_id for setup in xapp.setups}) == 1


def test_a_long_outage_keeps_only_the_newest_reports(closing, monkeypatch):
    monkeypatch.setattr(xapp_stream, "MAX_UNANSWERED", 5)
    address = f"127.0.0.1:{free_port()}"
    link = closing(xapp_stream.Stream(address, Toy().setup()))
    for sequence in range(1, 101):
        link.send(Report(sequence))
    xapp = closing(ScriptedXApp(LOW, address=address))
    assert link.wait(60)
    assert ([report.sequence for report in xapp.reports], link.dropped) == ([96, 97, 98, 99, 100], 95)


def test_the_reports_of_an_outage_are_sent_again_in_order(closing, monkeypatch):
    outage = 200
    monkeypatch.setattr(xapp_stream, "LONGEST_RETRY_S", 0.1)
    address = f"127.0.0.1:{free_port()}"
    link = closing(xapp_stream.Stream(address, Toy().setup()))
    for sequence in range(1, outage + 1):
        link.send(Report(sequence))
    time.sleep(0.1)  # The attempt that was under way fails.
    xapp = closing(ScriptedXApp(LOW, address=address))
    eventually(lambda: len(xapp.reports) == outage)
    assert [report.sequence for report in xapp.reports] == list(range(1, outage + 1))
    link.close()
    assert (link.answer.control.sequence, link.dropped) == (outage, 0)


def test_retries_back_off(closing, monkeypatch):
    pauses = []
    monkeypatch.setattr(xapp_stream.random, "uniform", lambda *_: 1.0)
    link = closing(xapp_stream.Stream(f"127.0.0.1:{free_port()}", Toy().setup()))
    link._retry.wait = lambda pause_s: pauses.append(pause_s) or time.sleep(0.002)
    eventually(lambda: len(pauses) > 8)
    assert all(later == min(2 * earlier, 5.0) for earlier, later in itertools.pairwise(pauses[:9]))


def test_a_final_refusal_ends_the_run_and_a_passing_one_is_retried(closing):
    xapp, toy = closing(ScriptedXApp(LOW)), Toy()
    xapp.refusal = grpc.StatusCode.ALREADY_EXISTS
    node = Node(toy, toy, xapp.address, lockstep=True)
    with running(node) as periods:
        eventually(lambda: node.stream and "ALREADY_EXISTS" in node.stream.complaint)
        xapp.refusal = None
        eventually(lambda: periods)
    xapp.refusal = grpc.StatusCode.PERMISSION_DENIED
    with pytest.raises(RanwattError, match="refused toy: not today"):
        Node(toy, toy, xapp.address, lockstep=True).run(1)


def test_lockstep_gives_up_after_its_patience():
    with pytest.raises(RanwattError, match=r"no Control from the xApp at 127\.0\.0\.1"):
        Node(Toy(), Toy(), f"127.0.0.1:{free_port()}", lockstep=True, patience_s=0).run(1)


def test_mutual_tls(closing, tmp_path):
    authority, toy = Authority(tmp_path), Toy()
    xapp = closing(ScriptedXApp(LOW, tls=authority.server()))
    assert Node(toy, toy, xapp.address, tls_dir=authority.client("toy"), lockstep=True).run(2) == 2


def test_the_first_real_period_has_no_power_since_the_meter_missed_its_start(closing):
    xapp, toy, periods = closing(ScriptedXApp(LOW)), Toy(), []
    Node(toy, toy, xapp.address).run(2, on_period=periods.append)
    assert [period.report.power_w for period in periods] == [None, 10.0]


def test_tx_power_is_never_traded_against_a_meter_that_cannot_see_it(closing):
    xapp, toy = closing(ScriptedXApp(LOW)), Toy(excludes_radio=True)
    Node(toy, toy, xapp.address, lockstep=True).run(2)
    assert (xapp.setups[0].actions, xapp.setups[0].power_excludes_radio) == (
        replace(SPACE, tx_power_db=(0.0,)),
        True,
    )
    assert toy.history == [BASELINE]  # Although this xApp asks for it all the same.


def test_an_amplifier_model_frees_tx_power_and_is_marked_as_modelled(closing):
    xapp, toy = closing(ScriptedXApp(LOW)), Toy(excludes_radio=True)
    Node(toy, toy, xapp.address, lockstep=True, amplifier=Amplifier(10, 0.5, 1.0, 0.2)).run(1)
    # 1 + (10 / 0.5) · 0.1 · (0.2 + 0.8 · 0.25) = 1.8
    assert (xapp.reports[0].modelled_power_w, xapp.reports[0].power_w) == pytest.approx((1.8, 11.8))
    assert (xapp.setups[0].actions, xapp.setups[0].power_excludes_radio) == (SPACE, False)
