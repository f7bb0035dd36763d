import math

import pytest

from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.slack.merge import merge_processing
from ranwatt_agent.node.stack_config.gnb_deadlines import Deadlines
from ranwatt_common.messages import Processing

MAC = {"du": {"du_high": {"mac": {"dl": [{"average_latency_us": 20.0, "max_latency_us": 300.0}]}}}}


def scheduler(*lates):
    metrics = {"average_latency": 10, "max_latency": 100}
    return {"cells": [{"cell_metrics": metrics | {"error_indication_count": late}} for late in lates]}


def phy(dl_us, ul_us):
    links = {"dl": dl_us, "ul": ul_us}
    return {"du_low": {k: {"max_latency_us": us, "average_latency_us": us / 5} for k, us in links.items()}}


def tdd(cores=math.inf):
    return GnbLatencies(lambda: Deadlines(slot_us=500, downlink_us=2000, uplink_us=6000, cores=cores))


def macs(*means_us):
    cells = [{"average_latency_us": us, "max_latency_us": us + 100} for us in means_us]
    return {"du": {"du_high": {"mac": {"dl": cells}}}}


def test_the_downlink_adds_the_macs_time_and_each_link_has_its_own_deadline():
    latencies = tdd()
    assert [latencies.note(message) for message in (MAC, scheduler(2, 3))] == [None, None]
    assert latencies.note(phy(500, 1900)) == Processing(0.4, 0.06, 5)
    latencies.note(scheduler(0))
    assert latencies.note(phy(500, 0)) == Processing(0.3, 0.055, 0)
    assert latencies.note(phy(500, 4500)) == Processing(0.75, 0.05, None)


def test_a_mac_that_needs_more_than_a_slot_for_each_slot_has_no_slack():
    latencies = tdd()
    latencies.note(macs(600, 50))
    assert latencies.note(phy(400, 0)) == Processing(1.2, (600 + 80) / 2000)


def test_the_work_of_all_cells_must_fit_on_the_gnbs_cores():
    latencies, busy = tdd(cores=2), phy(400, 900)
    busy["du_low"]["dl"]["cpu_usage_percent"], busy["du_low"]["ul"]["cpu_usage_percent"] = 40, 110
    latencies.note(macs(100, 150))
    assert latencies.note(busy).peak_share == (0.2 + 0.3 + 0.4 + 1.1) / 2


def test_late_fronthaul_messages_are_late_slots():
    latencies = tdd()
    for late_messages in (28, 0):
        cell = {"dl": {"transmitter_stats": {"late_up_dl_messages": late_messages}}}
        for message in ({"ru": {"ofh": {"cells": [cell]}}}, scheduler(0)):
            latencies.note(message)
        assert latencies.note(phy(400, 0)).late_slots == bool(late_messages)


def test_a_phy_that_lists_its_cells_is_read_and_another_layout_is_named():
    latencies = tdd()
    latencies.note(MAC)
    cells = [phy(100, 0)["du_low"], phy(400, 900)["du_low"]]
    assert latencies.note({"du_low": {"upper_phy": cells}}).peak_share == 0.35
    assert latencies.note({"du_low": {"sectors": cells}}) == Processing()
    assert "hold sectors" in latencies.problem.text


@pytest.mark.parametrize("dl_us", [0.0, -1.0, float("nan")])
def test_a_phy_that_timed_nothing_is_no_view_of_slack(dl_us):
    assert tdd().note(phy(dl_us, 100)).peak_share is None


def test_one_untimed_interval_makes_the_peak_unknown():
    seen = [Processing(0.5, 0.25, 1), Processing(0.75, 0.75, 2)]
    assert merge_processing(seen) == Processing(0.75, 0.5, 3)
    assert merge_processing([*seen, Processing()]) == Processing(None, 0.5, 3)
    assert merge_processing([]) == Processing()
