"""What ``status``, ``report`` and the metrics say of a cell that misses its goal."""

import json
import re
from dataclasses import replace
from statistics import fmean, pvariance

import pytest

from ranwatt_common.messages import Link, Processing, Report
from ranwatt_common.radio.lte import DL_RATE_BPS
from ranwatt_xapp.accounting import live
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Cap, Save
from tests.xapp.commands.test_commands import run
from tests.xapp.servers import scrape
from tests.xapp.toys import SPACE, report, setup, stored

CAPPED = SPACE.highest.with_levels({"dl_airtime": 0.6})
PEAK_BPS, IDLE = DL_RATE_BPS[28], Link(15.0, 0.0, 0.0, 0.0)


def period(action=SPACE.highest, offered_bps=1e6, carried_bps=None, link=None, **changes):
    """A cell with one UE at the top CQI, whose uplink is idle."""
    carried_bps = offered_bps if carried_bps is None else carried_bps
    downlink = Link(15.0, 0.0, offered_bps, carried_bps, airtime_used=carried_bps / PEAK_BPS, **link or {})
    return replace(Report(0, action, downlink, IDLE, 13.0, ruled_by="xapp"), **changes)


@pytest.fixture
def told(open_xapp, policies, config, tmp_path, monkeypatch):
    """Run a cell, and return its status, its report and its samples of ``ranwatt_goal_missed_ratio``."""
    monkeypatch.setattr(live, "_LONGEST_WAIT_S", 60)

    def told(periods, goal=None, **declared):
        xapp = told.xapp = open_xapp(CellConfig(goal=goal or Save()), metrics="127.0.0.1:0")
        cell = told.cell = xapp.fleet.attach(setup(prbs=50, **declared))
        for sequence, each in enumerate(periods, 1):
            if sequence < len(periods):  # The policy asks for what the next period applies.
                policies[0].decision = replace(policies[0].decision, action=periods[sequence].applied)
            noise_w = 0.01 * (-1) ** sequence
            cell.answer(replace(each, sequence=sequence, power_w=each.power_w + noise_w))
        stored(xapp.fleet)
        samples = scrape(xapp.metrics_address)
        missed = {key[2]: value for key, value in samples.items() if key[0] == "ranwatt_goal_missed_ratio"}
        with monkeypatch.context() as without_plots:
            without_plots.setattr("ranwatt_xapp.accounting.page.plot", lambda *_: None)
            text = run("report", "--state", config.state, "--out", tmp_path / "page.html")
        return run("status", "--xapp", xapp.address), text, missed

    return told


def test_slowed_users_are_named_with_the_share_that_they_keep(told):
    """A download gets the capacity less the load: (0.6 · 36.7 − 1) / (36.7 − 1) = 59 %."""
    status, text, missed = told([period(CAPPED)] * 20)
    sentence = "users kept an estimated 59 % of their DL speed, and the goal is 90 %"
    assert f"  warning  the goal is missed: {sentence}\n" in status
    assert f"GOAL MISSED        in 20 of 20 periods; at worst, {sentence}\n" in text
    assert missed == {"speed_share": pytest.approx(1 - 0.589 / 0.9, abs=0.01), "serve_share": 0}


def test_the_weakest_ue_is_judged_although_the_mean_keeps_its_speed(told):
    """One UE of sixteen is far, and loses three CQIs to the lower TX power. The others stay at CQI 15."""

    def far(weakest_cqi, tx_power_db):
        cqis = [15.0] * 15 + [weakest_cqi]
        link = Link(fmean(cqis), pvariance(cqis), 1e6, 1e6, cqi_worst=weakest_cqi)
        return period(SPACE.highest.with_levels({"tx_power_db": tx_power_db}), downlink=link, ue_count=16)

    status, text, missed = told([far(10.0, 0.0)] * 2 + [far(7.0, -6.0)] * 28)
    for shown in (status, text):
        [kept] = re.findall(
            r"the weakest UE kept an estimated (\d+) % of its DL speed, and the goal is 80 %", shown
        )
        assert f"weakest UE {kept} %" in shown and int(kept) < 70 and "users kept an" not in shown
    assert missed["speed_share"] == pytest.approx(1 - int(kept) / 80, abs=0.01)


@pytest.mark.parametrize(("goal", "missed_by"), [(Save(slot_share=0.5), 0.62), (Save(), 0)])
def test_slow_slots_are_judged_while_a_clock_is_lowered(told, goal, missed_by):
    space = replace(SPACE, more={"cpu_mhz": (1000.0, 3000.0)})
    full = period(space.highest, processing=Processing(0.95, 0.2, 7))
    lowered = period(space.highest.with_levels({"cpu_mhz": 1000}), processing=Processing(0.81, 0.6, 2))
    status, text, missed = told([full] * 8 + [lowered] * 20, goal, actions=space, baseline=space.highest)
    for shown in (status, text):
        assert ("the slowest slots took 81 % of their deadline, and the goal is 50 %" in shown) == bool(
            missed_by
        )
    assert missed["slot_share"] == pytest.approx(missed_by)
    assert "  warning  40 slot(s) recently missed their deadline" in status


def test_dropped_traffic_is_named(told):
    status, text, missed = told(
        [period(CAPPED, 0.6 * PEAK_BPS / 0.95, 0.6 * PEAK_BPS)] * 20, Save(speed_share=0)
    )
    for shown in (status, text):
        assert "the DL served 95.0 % of its traffic, and the goal is 99.5 %" in shown
    assert missed == {"serve_share": pytest.approx(1 - 0.95 / 0.995)}


def test_a_mean_over_the_cap_is_named(told):
    status, text, missed = told([period()] * 20, Cap(12.5))
    for shown in (status, text):
        assert "the mean power was 13.00 W, and the cap is 12.5 W" in shown
    assert missed == {"power_cap_w": pytest.approx(0.04)}


@pytest.mark.parametrize(
    "periods",
    [
        [period()] * 20,
        [period(offered_bps=2 * PEAK_BPS, carried_bps=PEAK_BPS)] * 20,
        [period(link={"backlog_bits": 0})] * 19
        + [period(offered_bps=9e6, carried_bps=1e6, link={"backlog_bits": 8_000_000})],
    ],
    ids=["served", "overloaded without control", "a download that is still queued"],
)
def test_a_goal_that_is_kept_gives_no_warning(told, periods):
    status, text, missed = told(periods)
    assert "missed" not in status
    assert "Goal               kept: serve_share, speed_share\n" in text
    assert missed == {"speed_share": 0, "serve_share": 0}


def test_a_bad_hour_stays_in_the_report_once_the_status_has_recovered(told):
    status, text, missed = told([period(CAPPED)] * 300 + [period()] * 300)
    assert "missed" not in status and missed["speed_share"] == 0
    assert "in 300 of 600 periods; at worst, users kept an estimated 59 %" in text


def test_a_limit_that_was_lifted_is_no_longer_missed(told):
    told([period(CAPPED)] * 20)
    run("goal", "cell", "--speed-share", 0.5, "--xapp", told.xapp.address)
    for sequence in (21, 22):
        told.cell.answer(replace(period(CAPPED), sequence=sequence))
    assert "missed" not in run("status", "--xapp", told.xapp.address)


def test_lost_ues_are_counted(told):
    status, text, _ = told([period(ues_lost=count) for count in (0, 1, 0, 1, 0)])
    assert "  warning  2 UEs were lost recently\n" in status
    assert "UEs lost           2 under control; 0 in other periods\n" in text
    assert scrape(told.xapp.metrics_address)["ranwatt_ues_lost_total", "cell"] == 2


def test_a_full_link_that_hides_its_drops_shows_its_queue(told):
    hidden = {"arrivals_admitted_only": True, "backlog_bits": 2_784_000}
    full = period(CAPPED, 8e6, link=hidden, uplink=replace(IDLE, arrivals_admitted_only=True))
    status, text, missed = told([full] * 29)
    assert "the DL queue has not drained for 29 periods, and holds 348 ms of traffic" in status
    assert "the share served is unknown" in status and "serve_share" not in missed
    assert "DL queueing delay  348 ms [348 to 348] under control\n" in text
    assert "did not drain in 29 controlled periods" in text


def test_what_is_unknown_is_called_unknown(told, config):
    """The knobs never moved, so nothing shows what they save."""
    status, text, _ = told([report(sequence) for sequence in range(1, 61)])
    assert "  saving   unknown\n" in status
    for label in ("Saving, estimate", "Delay", "UEs lost"):
        assert f"  {label:18} unknown: " in text
    assert not json.loads(run("report", "--state", config.state, "--json"))["total"]["savings"]["estimate"][
        "determined"
    ]
    assert ("ranwatt_ues_lost_total", "cell") not in scrape(told.xapp.metrics_address)
