"""One site for each meter."""

import pytest

from ranwatt_xapp.errors import AlreadyAttached
from tests.waiting import eventually
from tests.xapp.store.test_replicas import attach_or_none
from tests.xapp.toys import refusal, report, setup


def test_a_second_cell_on_a_meter_is_refused_until_the_first_has_gone(open_xapp, connect):
    xapp = open_xapp()
    first = connect(xapp)
    first.send(setup("a", meter_id="outlet-1"))
    connect(xapp).send(setup("c", meter_id="outlet-2"))
    code, message = refusal(lambda: connect(xapp).send(setup("b", meter_id="outlet-1")))
    assert code == "ALREADY_EXISTS" and message.startswith("cell 'b' reads the same meter as cell 'a'.")
    assert first.send(report(1)).sequence == 1
    first.close()
    eventually(lambda: attach_or_none(xapp.fleet, setup("b", meter_id="outlet-1")))


def test_a_cell_may_attach_again_and_frees_a_meter_that_it_no_longer_reads(open_fleet):
    fleet = open_fleet()
    for meter_id in ("outlet-1", "outlet-1", "outlet-2"):
        fleet.attach(setup("a", meter_id=meter_id))
    assert fleet.attach(setup("b", meter_id="outlet-1")).answer(report(1)).sequence == 1
    with pytest.raises(AlreadyAttached, match="same meter as cell 'a'"):
        fleet.attach(setup("c", meter_id="outlet-2"))


def test_replicas_do_not_share_a_meter(postgres, open_fleet):
    url = postgres.emptied()
    here, there = open_fleet(database=url), open_fleet(database=url)
    with (
        here.attach(setup("a", meter_id="outlet-1")),
        pytest.raises(AlreadyAttached, match="same meter as a cell on"),
    ):
        there.attach(setup("b", meter_id="outlet-1"))
    eventually(lambda: attach_or_none(there, setup("b", meter_id="outlet-1")))


def test_meters_that_share_one_source_are_one_meter(open_fleet):
    fleet = open_fleet()
    fleet.attach(setup("a", meter_id="outlet-1+outlet-2"))
    with pytest.raises(AlreadyAttached, match="same meter as cell 'a'"):
        fleet.attach(setup("b", meter_id="outlet-3+outlet-2"))
    assert fleet.attach(setup("c", meter_id="outlet-3")).answer(report(1)).sequence == 1
