import pytest

from ranwatt_agent.slack.gnb import GnbLatencies
from ranwatt_agent.slack.tally import combined
from ranwatt_common.messages import Processing

MAC = {"du": {"du_high": {"mac": {"dl": [{"average_latency_us": 20.0, "max_latency_us": 300.0}]}}}}


def scheduler(*lates):
    metrics = {"average_latency": 10, "max_latency": 100}
    return {"cells": [{"cell_metrics": metrics | {"error_indication_count": late}} for late in lates]}


def phy(dl_us, ul_us):
    links = {"dl": dl_us, "ul": ul_us}
    return {"du_low": {k: {"max_latency_us": us, "average_latency_us": us / 5} for k, us in links.items()}}


def test_the_downlink_adds_the_macs_time_and_the_slower_link_counts():
    latencies = GnbLatencies(2000)
    assert [latencies.note(message) for message in (MAC, scheduler(2, 3))] == [None, None]
    assert latencies.note(phy(500, 600)) == Processing(0.4, 0.06, 5)
    latencies.note(scheduler(0))
    assert latencies.note(phy(500, 0)) == Processing(0.3, 0.055, 0)
    assert latencies.note(phy(500, 1500)) == Processing(0.75, 0.15, None)


@pytest.mark.parametrize("dl_us", [0.0, -1.0, float("nan")])
def test_a_phy_that_timed_nothing_is_no_view_of_slack(dl_us):
    assert GnbLatencies().note(phy(dl_us, 100)).peak_share is None


def test_one_unseen_stretch_hides_the_peak():
    seen = [Processing(0.5, 0.25, 1), Processing(0.75, 0.75, 2)]
    assert combined(seen) == Processing(0.75, 0.5, 3)
    assert combined([*seen, Processing()]) == Processing(None, 0.5, 3)
    assert combined([]) == Processing()
