"""Who sleeps, and when: by the clock, by order, and with a cover."""

import itertools
from datetime import datetime

import pytest

from ranwatt_common.errors import InputError
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.hours import Hours
from ranwatt_xapp.store.records import site_key
from tests.xapp.control.sites import Nodes, member
from tests.xapp.toys import stored

pytestmark = pytest.mark.usefixtures("site_policies")
NIGHTS = CellConfig(sleep_hours=("22:00-06:00",), time_zone="Europe/Dublin")
MINUTES = {"period_ms": 60_000, "simulated": True}


def at(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def order(nodes, cell_id, awake, until_unix_ms=None):
    nodes.fleet.store.set_overrides(cell_id, sleep_order={"awake": awake, "until_unix_ms": until_unix_ms})


@pytest.fixture
def covered(open_fleet, site_policies):
    """A site whose cell b sleeps by load, covered by a."""
    nodes = Nodes(open_fleet(), member("a", wake_ms=0), member("b", "a", 3000))
    site_policies[-1].tired.add("b")
    assert nodes.run() == "b"
    return nodes


@pytest.mark.parametrize(
    ("spans", "start", "end"),
    [
        (["22:00-06:00"], "2026-01-10T22:00Z", "2026-01-11T06:00Z"),
        (["22:00-06:00"], "2026-03-28T22:00Z", "2026-03-29T05:00Z"),  # The clocks go forward: seven hours.
        (["22:00-06:00"], "2026-10-24T21:00Z", "2026-10-25T06:00Z"),  # The clocks go back: nine hours.
        (["0:00 – 1:30"], "2026-03-29T00:00Z", "2026-03-29T01:00Z"),  # There is no 01:30 that night.
        (
            ["Fri 19:00-24:00", "sat-Sun 00:00-24:00", "Sun-Mon 23:00-07:00"],
            "2026-01-09T19:00Z",
            "2026-01-12T07:00Z",
        ),
    ],
)
def test_hours_follow_the_local_clock(spans, start, end):
    hours = Hours(spans, "Europe/Dublin")
    assert at(start) - 1 not in hours and hours.end_unix_ms(at(start)) == at(end)


@pytest.mark.parametrize(
    "bad", ["22-06", "25:00-06:00", "06:00-06:00", "Funday 01:00-02:00", "", "1:00-2:00,3:00-4:00"]
)
def test_hours_that_cannot_be_read_are_refused(bad):
    with pytest.raises(InputError, match=r"^sleep_hours"):
        CellConfig(sleep_hours=(bad,))


@pytest.mark.parametrize("zone", ["Dublin", "", "../x", "Europe"])
def test_an_unknown_time_zone_is_refused(zone):
    with pytest.raises(InputError, match=r"^time_zone"):
        CellConfig(time_zone=zone)


def test_an_empty_cell_sleeps_through_its_hours_and_serves_again_by_their_end(open_fleet, caplog):
    nodes = Nodes(
        open_fleet(NIGHTS), member("a", wake_ms=600_000, **MINUTES), start_ms=at("2026-07-01T20:00Z")
    )
    nodes.run(10 * 60, ues_lost=None)
    asleep = [row["end_unix_ms"] for row in stored(nodes.fleet, "a") if not row["more"]["awake"]]
    assert (asleep[0], asleep[-1]) == (at("2026-07-01T22:01+01:00"), at("2026-07-02T05:57+01:00"))
    counters = nodes.cell("a").counters
    assert (counters.asleep_s, counters.sleeps) == (60 * (8 * 60 - 3), 1)
    assert not (counters.missing_fields or counters.ignored_knobs or caplog.messages)


def test_a_ue_or_an_unknown_count_starts_the_wait_again(open_fleet):
    nodes = Nodes(open_fleet(NIGHTS), member("a", wake_ms=0, **MINUTES), start_ms=at("2026-01-01T23:00Z"))
    for ue_count in (None, 1):
        assert (nodes.run(4), nodes.run(6, ue_count=ue_count)) == ("", "")
    assert (nodes.run(4), nodes.run()) == ("", "a")


def test_a_real_node_s_clock_does_not_decide(open_fleet, monkeypatch):
    nodes = Nodes(
        open_fleet(NIGHTS), member("a", wake_ms=0, period_ms=60_000), start_ms=at("2026-01-01T23:00Z")
    )
    for now, asleep in (("12:00", ""), ("03:00", "a")):
        monkeypatch.setattr("time.time_ns", lambda now=now: at(f"2026-01-02T{now}Z") * 10**6)
        assert nodes.run(6) == asleep


def test_a_whole_site_sleeps_by_the_clock_only_while_it_has_no_ue(open_fleet):
    setups = member("a", wake_ms=0, **MINUTES), member("b", "a", 0, **MINUTES)
    nodes = Nodes(open_fleet(NIGHTS), *setups, start_ms=at("2026-01-01T23:00Z"))
    assert (nodes.run(4), nodes.run(), nodes.run(20)) == ("", "ab", "ab")


def test_users_on_its_cover_return_a_cell_from_the_clock_to_the_policy(open_fleet):
    nodes = Nodes(
        open_fleet(NIGHTS),
        member("a", **MINUTES),
        member("b", "a", **MINUTES),
        start_ms=at("2026-01-01T23:00Z"),
    )
    assert nodes.run(6) == "b"
    nodes.ues = 1
    assert (nodes.run(), nodes.cell("b").plan.sleep_rule) == ("", "load")


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("going", "periods", "reason"), [("close", 1, "not attached"), ("mute", 3, "not reporting")]
)
def test_a_cell_wakes_when_its_cover_goes(covered, ordered, going, periods, reason):
    if ordered:
        order(covered, "b", awake=False)
    covered.attached.pop("a").close() if going == "close" else covered.mute.add("a")
    assert covered.run(periods) == "" and covered.cell("b").verdict.reason == f"its cover 'a' is {reason}"


def test_a_cover_that_is_sent_to_sleep_waits_until_the_cell_that_it_covers_serves(covered):
    order(covered, "a", awake=False)
    assert [covered.run() for _ in range(6)] == ["", "", "", "", "a", "a"]
    order(covered, "b", awake=False)
    assert covered.run() == "ab"


def test_a_cover_that_never_attached_keeps_a_cell_awake(open_fleet, site_policies, caplog):
    nodes = Nodes(open_fleet(), member("b", "typo"))
    site_policies[-1].tired.add("b")
    assert nodes.run(5) == ""
    assert caplog.text.count("cell 'b': it stays awake, as its cover 'typo' is no cell of this site") == 1


def test_an_order_holds_until_its_end_and_a_pause_wakes_everything(covered):
    order(covered, "b", awake=True, until_unix_ms=2**50)
    assert covered.run(5) == ""
    order(covered, "b", awake=True, until_unix_ms=1)
    assert covered.run() == "b"
    order(covered, "a", awake=False)
    covered.fleet.store.set_overrides(site_key(member("a")), paused=True)
    assert covered.run(5) == "" and covered.cell("a").plan.sleep_rule == "pause"


def test_ues_that_leave_a_sleeping_cell_are_not_lost(covered):
    covered.run(2, ues_lost=1)
    assert [covered.cell(name).counters.ues_lost for name in "ab"] == [2, 0]


def test_a_cell_that_fails_to_wake_is_flagged_once_and_kept_awake(covered, site_policies, caplog):
    covered.broken.add("b")
    site_policies[-1].tired.clear()
    covered.run(1 + 2 * 3 + 5)
    cell = covered.cell("b")
    assert not cell.wakefulness.failed
    covered.run()
    site_policies[-1].tired.add("b")
    assert covered.run(3) == "" and cell.wakefulness.failed and not cell.ignored_knobs
    assert caplog.text.count("cell 'b' has failed to wake") == 1
    covered.broken.clear()
    assert covered.run() == "b" and not cell.wakefulness.failed


def test_an_uncontrolled_block_begins_once_every_cell_has_woken(open_fleet, site_policies):
    nodes = Nodes(
        open_fleet(CellConfig(uncontrolled_share=0.25, block_periods=6)), member("a"), member("b", "a", 3000)
    )
    site_policies[-1].tired.add("b")
    nodes.run(100)
    a, b = (stored(nodes.fleet, name)[1:] for name in "ab")
    assert [(row["regime"], row["trial_group"]) for row in a] == [
        (row["regime"], row["trial_group"]) for row in b
    ]
    compared = [row for row in b if row["regime"] == "uncontrolled" and row["trial_group"]]
    blocks = [
        [row["more"]["awake"] for row in rows]
        for _, rows in itertools.groupby(compared, lambda row: row["trial_group"])
    ]
    assert blocks[1:3] == [[1] * 6] * 2
    assert any(row["regime"] == "controlled" and not row["more"]["awake"] for row in b)


def test_the_trial_wakes_a_sleeper_seldom_and_never_against_an_order(open_fleet):
    nodes = Nodes(
        open_fleet(CellConfig(uncontrolled_share=0.5)), member("a", **MINUTES), member("b", "a", 0, **MINUTES)
    )
    nodes.run(60)
    assert sum(row["regime"] == "uncontrolled" for row in stored(nodes.fleet, "b")) == 30
    order(nodes, "b", awake=False)
    assert {nodes.run() for _ in range(70)} == {"b"}
