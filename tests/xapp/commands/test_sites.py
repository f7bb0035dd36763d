"""The operator's commands and the metrics, on a site whose cells can sleep."""

import json
import re
import time
from dataclasses import replace

import pytest

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.accounting.live import LiveAccounting, LiveFigures
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Cap, Save
from tests.waiting import eventually
from tests.xapp.commands.test_commands import run
from tests.xapp.control.sites import Nodes, member
from tests.xapp.servers import scrape
from tests.xapp.toys import stored

HOUR = {"period_ms": 3_600_000}
SETUPS = member("a", **HOUR), member("b", "a", 0, **HOUR), member("c", "a", 0, **HOUR)


@pytest.fixture
def site(open_xapp, site_policies, monkeypatch):
    """Return the nodes of a site that saves 7 W, and a function that runs a command on its xApp."""

    def open_site(*setups, cell=None, **changes):
        monkeypatch.setattr(
            LiveAccounting,
            "figures",
            lambda _, cells, refresh: dict.fromkeys(cells, LiveFigures(saved_w={"estimate": 7})),
        )
        xapp = open_xapp(cell, **changes)
        nodes = Nodes(xapp.fleet, *(setups or SETUPS))
        nodes.xapp = xapp
        nodes.run()
        return nodes, lambda line: run(*line.split(), "--xapp", xapp.address)

    return open_site


def test_a_goal_and_a_pause_hold_for_the_site_by_its_id_or_a_cell_s(site, site_policies):
    nodes, command = site(sites={"roof": CellConfig(Save(speed_share=0.7))})
    site_policies[-1].tired.add("b")
    assert command("goal c --serve-share 0.9").startswith(
        "c (site roof: a, b, c): save, serving 90 %, keeping 70 %"
    )
    command("goal roof --unset speed_share --power-cap-w 40 --force")
    assert (nodes.run(), site_policies[-1].goal) == ("b", Cap(40, serve_share=0.9))
    command("pause a")
    assert nodes.run() == "" and {cell.plan.regime for cell, _ in nodes.fleet.cells()} == {"paused"}
    with pytest.raises(RanwattError, match="site 'roof' is paused, which keeps it awake"):
        command("sleep b")
    command("resume roof")
    assert nodes.run() == "b"


def test_sleep_lasts_until_wake_and_resume_returns_to_automatic(site, site_policies):
    nodes, command = site()
    assert command("sleep b") == "b: to sleep until `wake` or `resume`\n"
    assert nodes.run(3) == "b"
    site_policies[-1].tired.update("bc")
    assert command("wake roof").startswith("roof (site roof: b, c): to stay awake until ")
    assert nodes.run(2) == ""
    command("resume a")
    assert nodes.run() == "bc"
    command("wake --all --for 0s")
    assert nodes.run() == "bc"


@pytest.mark.parametrize(
    ("hours", "option", "expected_s"),
    [
        ((), "", 3600),
        (("08:00-18:00",), "", 6 * 3600),
        (("11:00-12:10",), "", 3600),
        ((), "--for 1.5d", 36 * 3600),
    ],
)
def test_how_long_a_cell_stays_awake(site, monkeypatch, hours, option, expected_s):
    nodes, command = site(cell=CellConfig(sleep_hours=hours, time_zone="UTC"))
    noon_s = 20_000 * 86_400 + 12 * 3600
    monkeypatch.setattr(time, "time_ns", lambda: noon_s * 10**9)
    command(f"wake b {option}")
    assert nodes.fleet.store.overrides("b").sleep_order.until_unix_ms == 1000 * (noon_s + expected_s)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("sleep a", "cell 'a' is always awake, because its node declares no way to sleep"),
        ("wake watched", "its node runs with --observe"),
        ("sleep planned", "cell 'planned' has never attached"),
        (
            "sleep B",
            "no cell 'B' has attached, nor such a site; these have: .* 'planned', 'roof'",
        ),
        ("sleep b --for 8", "--for takes a number and a unit"),
        ("sleep b --for 400d", "from 0 s to a year"),
    ],
)
def test_an_order_that_cannot_be_obeyed_is_refused(site, line, problem):
    watched = member("watched", wake_ms=0, observe_only=True, **HOUR)
    nodes, command = site(*SETUPS[:2], watched, cells={"planned": CellConfig()})
    with pytest.raises(RanwattError, match=problem):
        command(line)
    assert nodes.run() == ""


def test_orders_reach_the_site_through_another_replica_and_outlast_it(site, open_xapp, postgres):
    url = postgres.emptied()
    (nodes, _), other = site(database=url), open_xapp(database=url)
    stored(nodes.fleet, "c")
    for line in ("sleep c", "goal roof --speed-share 0.8"):
        run(*line.split(), "--xapp", other.address)
    eventually(lambda: nodes.run() == "c" and nodes.cell("a").plan.goal.speed_share == 0.8)
    nodes.run()
    stored(nodes.fleet, "c")
    assert "  sleep    asleep, by the rule `order`" in run("status", "roof", "--xapp", other.address)
    nodes.xapp.close()
    moved = Nodes(other.fleet, *(replace(each, run_id="next") for each in SETUPS))
    assert (moved.run(), moved.cell("b").plan.goal.speed_share) == ("c", 0.8)


def test_status_shows_the_site_once_and_who_is_awake_and_why(site):
    nodes, command = site(*SETUPS, member("d", "typo", **HOUR), sites={"yard": CellConfig(Cap(9))})
    command("sleep b")
    nodes.broken.add("c")
    nodes.run(6, power_w=100.0)
    head, a, b, c, d, yard = re.sub(r", last report .*", "", command("status")).strip().split("\n\n")
    assert head.splitlines() == [
        "site roof: a, d awake; b asleep; c failing to wake",
        "  goal     save, serving 99.5 %, keeping 90 % of users' speed",
        "  power    100.00 W",
        "  saving   7.00 W (estimate)",
        "  speed    unknown",
    ]
    assert b.splitlines() == [
        "b: controlled",
        "  sleep    asleep: an operator sent it to sleep; it has slept once, for 5.00 h in all",
        "  order    to sleep until `wake` or `resume`",
    ]
    assert "sleep" not in a and "saving" not in a + c + d
    assert c.endswith("warning  the cell has failed to wake for 21,600 s: see its node's log")
    assert "  sleep    awake: its cover 'typo' is no cell of this site" in d
    assert yard == "site yard: no cell has attached yet\n  goal     sbp, cap 9 W"
    reply = json.loads(command("status b --json"))
    assert [each.get("saved_power_w") for each in (*reply["sites"], *reply["cells"])] == [7, *[None] * 4]
    assert (
        reply["cells"][1]["sleep"].items() >= {"state": "asleep", "rule": "order", "covered_by": "a"}.items()
    )


def test_the_metrics_count_a_site_once(site):
    nodes, command = site(metrics="127.0.0.1:0")
    command("sleep b")
    nodes.broken.add("c")
    nodes.run(6, power_w=100.0)
    samples = scrape(nodes.xapp.metrics_address)

    def of(name):
        return {key[-1]: value for key, value in samples.items() if key[0] == f"ranwatt_{name}"}

    assert (of("power_watts"), of("saved_watts")) == ({"a": 100}, {"a": 7})
    assert (of("awake"), of("wake_failed")) == ({"b": 0, "c": 0}, {"b": 0, "c": 1})
    assert (of("asleep_seconds_total")["b"], of("sleeps_total")) == (5 * 3600, {"b": 1, "c": 0})
