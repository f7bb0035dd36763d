"""How the Reports of a site's cells become the site's periods."""

import itertools
import random
import time

import pytest

from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Cap, Decision, Mode
from tests.xapp.control.sites import ending, member, submit
from tests.xapp.toys import SPACE, report, stored


@pytest.fixture
def site(open_fleet, site_policies):
    fleet = open_fleet()
    return lambda names="ab", **changes: (fleet, *(fleet.attach(member(name, **changes)) for name in names))


def send(attachment, *reports, at_s=None):
    """Submit Reports, and give up waiting at once if their Controls are not ready."""
    future = submit(attachment, *reports, at_s=at_s)
    if not (ready := future.done()):
        attachment.stop_waiting()
    assert [control.sequence for control in future.result(0)] == [each.sequence for each in reports]
    return ready


@pytest.mark.parametrize("make", [ending, report])
def test_a_period_is_learned_once_all_its_reports_have_come(site, site_policies, make):
    fleet, *cells = site("abc")
    for sequence, order in enumerate(itertools.permutations(cells), 1):
        futures = [submit(cell, make(sequence)) for cell in order[:2]]
        assert not any(future.done() for future in futures)
        futures.append(submit(order[2], make(sequence)))
        assert [future.result(0)[0].sequence for future in futures] == [sequence] * 3
    assert site_policies[-1].observed == [dict.fromkeys("abc", sequence) for sequence in range(1, 7)]
    first, *others = ([row["site_period"] for row in stored(fleet, name)] for name in "abc")
    assert others == [first, first] and first == sorted(set(first))


@pytest.mark.parametrize("seed", range(12))
def test_nodes_out_of_phase_settle_on_the_periods_that_overlap_most(site, site_policies, seed):
    draw, start_s = random.Random(seed), time.monotonic()
    _, *cells = site("abc")
    phases_ms = [0, 333, 667] if seed == 0 else [draw.randrange(1000) for _ in cells]
    ends_ms = {
        (name, n): 1000 * n + phase_ms + draw.randrange(-8, 9)
        for name, phase_ms in zip("abc", phases_ms, strict=True)
        for n in range(1, 21)
    }
    for (name, n), end_ms in sorted(ends_ms.items(), key=lambda item: item[1]):
        send(cells["abc".index(name)], ending(n, end_ms - 1000 * n), at_s=start_s + end_ms / 1000)
    least_span_ms = min(max((other - first) % 1000 for other in phases_ms) for first in phases_ms)
    settled = site_policies[-1].observed[3:]
    assert len(settled) >= 16
    for period in settled:
        ends = [ends_ms[name, period[name]] for name in "abc"]
        assert max(ends) - min(ends) <= least_span_ms + 150


def test_a_cell_that_is_always_half_a_period_early_stops_waiting(site):
    (_, early, late), start_s = site(), time.monotonic()
    ready = []
    for n in range(1, 9):
        ready.append(send(early, ending(n), at_s=start_s + n))
        assert send(late, ending(n, 450), at_s=start_s + n + 0.45)
    assert ready == [False] * 4 + [True] * 4


def test_a_node_that_awaits_each_control_before_its_next_cells_report_seldom_waits(site, site_policies):
    _, *cells = site("abcd")
    waits = [sum(not send(cell, ending(n)) for cell in cells) for n in range(1, 201)]
    assert max(waits) == 1 and sum(waits[100:]) == 0 and sum(waits) <= 18
    assert site_policies[-1].observed == [dict.fromkeys("abcd", n) for n in range(1, 201)]


def test_a_cell_that_is_no_longer_early_waits_again(site):
    _, a, b = site()
    for n in range(1, 5):
        assert (send(a, ending(n)), send(b, ending(n))) == (False, True)
    ready = []
    for n in range(5, 25):
        ready.append(submit(a, ending(n)).done())
        submit(b, ending(n))
    assert ready == [True] * 16 + [False] * 4


@pytest.mark.parametrize("in_turn", [False, True])
def test_watts_of_a_cap_that_pass_between_cells_are_never_drawn_by_both(open_fleet, site_policies, in_turn):
    fleet = open_fleet(cells={"a": CellConfig(goal=Cap(100.0))})
    a, b = (fleet.attach(member(name)) for name in "ab")
    low, high = SPACE.lowest, SPACE.lowest.with_levels({"dl_airtime": 1.0})
    given = []
    for n, actions in enumerate([(high, low)] * 3 + [(low, high)] * 2, 1):
        decisions = {
            k: Decision(action, low, Mode.EXPLOIT, "") for k, action in zip("ab", actions, strict=True)
        }
        site_policies[-1].decide = lambda awake, decisions=decisions: decisions
        first = submit(a, ending(n))
        if in_turn and not first.done():
            a.stop_waiting()
        second = submit(b, ending(n))
        given.append((first.result(0)[0].action, second.result(0)[0].action))
    assert given[3:] == [(high, low) if in_turn else (low, high), (low, high)]


def test_a_lost_report_does_not_shift_the_later_ones(site, site_policies):
    _, a, b = site()
    for n in range(1, 5):
        submit(a, ending(n))
        if n != 2:
            submit(b, ending(n, -3))
    assert site_policies[-1].observed == [{"a": 1, "b": 1}, {"a": 2}, {"a": 3, "b": 3}, {"a": 4, "b": 4}]


def test_a_silent_cell_is_waited_for_three_times_and_is_matched_again_when_it_returns(site, site_policies):
    _, a, b = site()
    assert [send(a, ending(n)) for n in range(1, 6)] == [False, False, False, True, True]
    assert send(b, ending(5))
    assert (send(a, ending(6)), send(b, ending(6))) == (False, True)
    assert site_policies[-1].observed == [*({"a": n} for n in range(1, 6)), {"a": 6, "b": 6}]


def test_backlogs_are_matched_by_time_and_repeats_are_answered(site, site_policies):
    _, a, b = site()
    waiting = submit(a, *map(ending, range(1, 6)))
    assert send(b, *map(ending, range(3, 6))) and len(waiting.result(0)) == 5
    assert send(a, ending(4), ending(5))
    assert site_policies[-1].observed == [{"a": 1}, {"a": 2}, *({"a": n, "b": n} for n in (3, 4, 5))]


def test_a_backlog_that_comes_late_is_stored_in_its_periods_and_adds_no_energy(site, site_policies):
    fleet, a, b = site()
    b.close()
    for n in range(1, 5):
        assert send(a, ending(n, power_w=None if n == 2 else 100.0))
    send(fleet.attach(member("b")), *(ending(n, 40, power_w=100.0) for n in range(1, 5)))
    assert [row["site_period"] for row in stored(fleet, "b")] == [
        row["site_period"] for row in stored(fleet, "a")
    ]
    assert [cell.counters.energy_j for cell, _ in fleet.cells()] == [300, 100]
    assert len(site_policies[-1].observed) == 4


@pytest.mark.parametrize("error_ms", [-86_400_000, -7000, -1400, 1400, 7000, 86_400_000])
def test_a_node_with_a_wrong_clock_is_matched_by_arrival(site, site_policies, caplog, error_ms):
    (_, a, b), start_s = site(), time.monotonic()
    for n in range(1, 21):
        send(a, ending(n), at_s=start_s + n)
        send(b, ending(n, error_ms), at_s=start_s + n)
    assert [sorted(period) for period in site_policies[-1].observed[-10:]] == [["a", "b"]] * 10
    assert site_policies[-1].observed[-1]["a"] >= 19


def test_a_report_that_waits_is_stored_when_the_site_goes(site):
    fleet, a, b = site()
    send(a, ending(1))
    a.close()
    b.close()
    assert len(stored(fleet, "a")) == 1


def test_a_wait_over_grpc_ends_in_time_and_holds_up_no_other_site(open_xapp, site_policies, connect):
    xapp = open_xapp()
    a, b, c, d, lone = (connect(xapp) for _ in range(5))
    for stream, name in ((a, "a"), (b, "b")):
        stream.send(member(name, period_ms=3_600_000))
    for stream, name in ((c, "c"), (d, "d")):
        stream.send(member(name, site_id="yard", period_ms=40))
    lone.send(member("lone", site_id="lone"))
    a.post(ending(1))
    assert c.send(ending(1)).sequence == lone.send(ending(1)).sequence == 1
    assert b.send(ending(1)).sequence == a.receive().sequence == 1
    assert {"a": 1, "b": 1} in itertools.chain(*(policy.observed for policy in site_policies))


def test_the_backlogs_of_cells_that_first_attach_one_by_one_share_their_periods(site):
    fleet, first = site("a")
    send(first, *map(ending, range(1, 6)))
    for name in "bc":
        send(fleet.attach(member(name)), *map(ending, range(1, 6)))
    first, *others = ([row["site_period"] for row in stored(fleet, name)] for name in "abc")
    assert others == [first, first] and len(set(first)) == 5
