import itertools
import threading

import numpy as np
import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app as agent
from ranwatt_agent.commands.profiler import collect
from ranwatt_agent.profiler.advice.acquisition import SearchPoint, next_allocation
from ranwatt_agent.profiles import read_profile
from ranwatt_sim.commands.host import app as simulator
from ranwatt_sim.host.server import simulated_host
from tests.agent.profiler.counters.support import kernel_state

POINTS = np.array(list(itertools.product(range(2, 13), range(200, 1300, 100))), dtype=float)
TIMES_S = 1 + np.maximum(0.2, 400 / POINTS[:, 1]) * (1 + 4 / POINTS[:, 0])
CAMPAIGN = """
command = "controller"
runs = 14
baseline = false
[search]
probability = 0.8
cpus = "2"
"""


@pytest.mark.parametrize("deadline_s", [1.2, 1.62, 2.6, 9])
@pytest.mark.parametrize("timeout_s", [3, 99])
def test_a_search_ends_at_what_brute_force_finds(deadline_s, timeout_s):
    seen, meets = {}, min(deadline_s, timeout_s) >= TIMES_S
    while (row := next_allocation(POINTS, seen, min(deadline_s, timeout_s))) is not None:
        seen[row] = SearchPoint(meets[row], TIMES_S[row] if TIMES_S[row] <= timeout_s else None)
    assert sorted(row for row in seen if seen[row].meets)[:1] == np.flatnonzero(meets)[:1].tolist()
    assert len(seen) <= 20


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(collect, "stop_on_signals", threading.Event)

    def campaign(keys, command=("campaign", "c.toml", "--out", "p.csv")):
        (tmp_path / "c.toml").write_text(CAMPAIGN + keys)
        return CliRunner().invoke(simulator, ["--dir", "host", *command])

    return campaign


def test_a_campaign_finds_the_lowest_clock_and_advice_the_least_energy(campaign, tmp_path):
    simulated_host(tmp_path / "host")
    before = kernel_state(tmp_path / "host")
    keys = "deadline_s = 0.29\ncache_ways = 16\ncpu_mhz = { from = 800, to = 3000, step = 400 }\n"
    assert "so far to meet 0.29 s, after profiling 2 of 7" in campaign(keys + "max_allocations = 2").stdout
    first = read_profile(tmp_path / "p.csv").runs[0]
    assert campaign(keys).stdout.endswith("cpus=2 cache_ways=16 cpu_mhz=1200\n")
    truth = campaign(keys, ["truth", "c.toml", "--deadline", "0.29"]).stdout.splitlines()
    assert [float(line.rpartition(",")[2]) > 0.8 for line in truth[1:3]] == [False, True]
    assert read_profile(tmp_path / "p.csv").runs[0].counts.tolist() == first.counts.tolist()
    assert kernel_state(tmp_path / "host") == before

    campaign(keys.replace("0.29", "0.17"))  # It keeps what it has, and adds the faster clocks.
    CliRunner().invoke(agent, ["fit", "p.csv", "--out", "model", "--snapshots", "3", "--bridge"])
    command = ["recommend", "model", "--deadline", "0.29", "--probability", "0.8"]
    assert "cpu_mhz=1200)" in CliRunner().invoke(agent, command).stdout
    # (10 + 15 f³) / f is least at f = 0.69 of the top clock.
    assert "cpu_mhz=2000)" in CliRunner().invoke(agent, [*command, "--least-energy"]).stdout


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("deadline_s = 0.01\ncache_ways = [2, 4]", "no allocation is shown to meet 0.01 s"),
        ("deadline_s = 1\ncache_ways = { from = 4, to = 2 }", "must rise"),
        ("deadline_s = 1\ncache_ways = 4", "must span from 2"),
        ("deadline_s = 1\ncpu_mhz = [1000, 1234]", "cpu_mhz cannot be 1234"),
        ("deadline_s = 1\nconfidence = 0.999\ncache_ways = [2, 4]", "takes runs = 31"),
    ],
)
def test_a_search_that_cannot_succeed_says_why(campaign, keys, message):
    assert message in str(campaign(keys).exception)
