from dataclasses import replace

import pytest

from ranwatt_xapp.control import Received
from tests.xapp.toys import CHOICE, SPACE, Recorder, report, setup, stored


@pytest.fixture
def decisions(monkeypatch):
    """How many reports the policy had observed at each decision."""
    seen, decide = [], Recorder.decide
    monkeypatch.setattr(Recorder, "decide", lambda self: seen.append(len(self.observed)) or decide(self))
    return seen


def at_once(cell, reports):
    return cell.answer_all([Received(each, cell.heard_s + 1) for each in reports])


def test_a_backlog_is_learned_and_stored_in_order_with_one_decision(open_fleet, policies, decisions):
    fleet, backlog = open_fleet(), [report(sequence) for sequence in range(1, 121)]
    cell = fleet.attach(setup())
    policies[0].decision = replace(policies[0].decision, action=SPACE.lowest)
    controls = at_once(cell, backlog)
    assert [(each.sequence, each.action) for each in controls] == [(n, SPACE.lowest) for n in range(1, 121)]
    assert (decisions, policies[0].observed) == ([0, 120], backlog)
    assert [row["sequence"] for row in stored(fleet)] == list(range(1, 121))


def test_a_stream_s_backlog_is_one_batch(open_xapp, connect, decisions, monkeypatch):
    monkeypatch.setattr("ranwatt_xapp.rpc.inbox._QUIET_S", 0.25)
    node = connect(open_xapp())
    for message in (setup(), *map(report, range(1, 201)), None):
        node.post(message)
    assert [control.sequence for control in node.call] == list(range(201))
    assert len(decisions) <= 3 and decisions[-1] == 200  # The first report may be seen alone.


@pytest.mark.parametrize("names_the_source", [True, False])
def test_an_outage_is_the_fallback_s_and_blames_no_knob(open_fleet, names_the_source):
    def period(sequence, applied, source, followed):
        account = {"ruled_by": source, "control_sequence": followed} if names_the_source else {}
        return report(sequence, applied, **account)

    fleet = open_fleet()
    with fleet.attach(setup()) as cell:
        cell.answer(period(1, CHOICE, "xapp", 0))
    cell = fleet.attach(setup())
    valid = [period(sequence, CHOICE, "xapp", 1) for sequence in range(2, 6)]
    at_once(cell, [*valid, *(period(sequence, SPACE.lowest, "fallback", 1) for sequence in range(6, 61))])
    cell.answer(period(61, CHOICE, "xapp", 58))  # A node follows any Control that is nearly the latest.
    assert [row["regime"] for row in stored(fleet)] == ["controlled"] * 5 + ["fallback"] * 55 + ["controlled"]
    assert not fleet.cells()[0][0].counters.ignored_knobs


def test_a_new_process_claims_no_period_of_a_backlog(open_fleet):
    fleet, earlier_choice = open_fleet(), replace(CHOICE, dl_mcs=8)
    applied = [earlier_choice] * 3 + [SPACE.highest] * 7
    at_once(fleet.attach(setup()), [report(n, action) for n, action in enumerate(applied, 1)])
    assert [row["regime"] for row in stored(fleet)] == [None] * 3 + ["fallback"] * 7
    assert not fleet.cells()[0][0].counters.ignored_knobs


def test_the_oldest_part_sent_last_is_stored_with_its_source_and_learned_in_order(
    open_fleet, policies, decisions
):
    fleet = open_fleet()
    outage = [report(n, SPACE.lowest, ruled_by="fallback", end_unix_ms=1000 * n) for n in range(1, 51)]
    cell = fleet.attach(setup())
    at_once(cell, outage[40:])
    for late in outage[:40]:
        cell.answer(late)
    cell.answer(report(51, ruled_by="xapp", control_sequence=50))
    assert decisions == [0, 10, 11]
    assert [row["regime"] for row in stored(fleet)] == ["fallback"] * 50 + ["controlled"]
    fleet.close()
    open_fleet().attach(setup())
    assert policies[1].recalled[:50] == outage
