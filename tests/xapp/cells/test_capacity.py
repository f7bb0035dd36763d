import itertools

import pytest

from ranwatt_xapp.cells.capacity import Capacity
from ranwatt_xapp.errors import LimitReached
from tests.xapp.toys import report, setup


def filled(answer_s, period_ms, around_s=0.0004):
    spent_s = 0.0
    capacity, cells = Capacity(lambda: spent_s), 0
    for _ in range(80_000):
        spent_s += answer_s + around_s
        capacity.count_answer(answer_s)
    while capacity.has_room(period_ms):
        capacity.add(period_ms)
        cells += 1
    return cells, capacity.cells


# With the 0.4 ms around it, a report costs 1.3 ms: 0.7 s holds 538 of those, and 0.1 s holds 76.
@pytest.mark.parametrize(("period_ms", "cells"), [(1000, 538), (2000, 1076), (500, 269), (1, 76)])
def test_cells_are_taken_up_to_a_share_of_the_core_or_while_all_at_once_would_not_wait_long(period_ms, cells):
    assert filled(0.0009, period_ms) == (cells, cells)


def test_the_work_around_the_answers_counts_as_it_is_measured():
    assert filled(0.0009, 1000, around_s=0.0021) == (233, 233)


def test_a_new_process_takes_no_more_cells_than_it_has_been_seen_to_hold():
    assert 500 <= Capacity().cells <= 550


@pytest.mark.parametrize(
    ("periods_ms", "gathering_s"),
    [
        ([1000] * 10, 0),
        ([1000] * 100, 0.05),
        ([1000] * 600, 0.02),
        ([1000] * 600 + [100], 0.005),
        ([60_000] * 600, 0),
    ],
)
def test_reports_gather_only_where_several_come_in_a_small_share_of_the_shortest_period(
    periods_ms, gathering_s
):
    capacity = Capacity()
    for period_ms in (1, *periods_ms):
        capacity.add(period_ms)
    capacity.remove(1)
    assert capacity.gathering_s == pytest.approx(gathering_s)


def test_a_full_process_refuses_the_next_cell_and_not_a_reconnection(open_fleet):
    fleet, cells = open_fleet(), []
    with pytest.raises(LimitReached, match="another replica"):
        for index in itertools.count():
            cells.append(fleet.attach(setup(f"cell-{index}", period_ms=10)))
    fleet.attach(setup("cell-0", period_ms=10))
    cells[0].close()  # Its stream was taken over, so this frees nothing.
    with pytest.raises(LimitReached):
        fleet.attach(setup("next", period_ms=10))
    cells[1].close()
    assert fleet.attach(setup("next", period_ms=10)).answer(report(1)).sequence == 1


def test_the_last_cells_to_come_are_sent_away_when_answers_turn_out_dear(open_fleet):
    fleet, ended = open_fleet(), []
    cells = [
        fleet.attach(setup(f"cell-{index}", period_ms=100), lambda _, index=index: ended.append(index))
        for index in range(10)
    ]
    for _ in range(20_000):
        fleet.capacity.count_answer(0.03)
    cells[0].answer(report(1))
    assert ended == list(range(9, 2, -1))  # Three answers of 30 ms fit in 100 ms.
    with pytest.raises(LimitReached):
        cells[3].answer(report(1))
