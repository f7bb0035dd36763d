"""Two cells whose nodes do not name their meter, on one meter or on two."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.messages import Report
from ranwatt_xapp.accounting import live
from ranwatt_xapp.accounting.shared_meters import MeterTrace
from tests.xapp.accounting.test_baselines import CLOCKS_MHZ, declared, links
from tests.xapp.commands.test_commands import run
from tests.xapp.servers import scrape
from tests.xapp.toys import stored


@pytest.mark.parametrize("shared", [True, False])
def test_a_shared_meter_s_energy_counts_once_and_its_saving_not_at_all(
    open_xapp, config, monkeypatch, shared
):
    monkeypatch.setattr(live, "_LONGEST_WAIT_S", 60)
    monkeypatch.setattr("ranwatt_xapp.accounting.page.plot", lambda *_: None)
    xapp, rng, used_j = open_xapp(metrics="127.0.0.1:0"), np.random.default_rng(0), 0.0
    cells = [xapp.fleet.attach(declared(cell_id=name, meter="gnb")) for name in "ab"]
    for sequence in range(1, 101):
        clocks_mhz = rng.choice(CLOCKS_MHZ, 2)
        cores_w = 15 * (clocks_mhz / 3000) ** 2
        metered_w = 40 + (cores_w + cores_w[::-1] if shared else cores_w)
        used_j += metered_w[0] if shared else metered_w.sum()
        with monkeypatch.context() as clock:
            clock.setattr(time, "time_ns", lambda now=(1_700_000_000 + sequence) * 10**9: now)
            for cell, mhz, watts in zip(cells, clocks_mhz, metered_w + rng.normal(0, 0.2, 2), strict=True):
                action = cell.setup.uncontrolled.with_levels({"cpu_mhz": mhz})
                cell.answer(Report(sequence, action, *links(action), float(watts), ruled_by="xapp"))
    for name in "ab":
        stored(xapp.fleet, name)
    total = json.loads(run("report", "--json", "--state", config.state))["total"]
    assert total["used_j"]["metered"] == pytest.approx(used_j, rel=0.01)
    assert bool(total["savings"]) != shared
    assert sum(key[0] == "ranwatt_saved_joules" for key in scrape(xapp.metrics_address)) == (
        0 if shared else 2
    )
    text = run("report", "--state", config.state, "--out", config.state / "page.html")
    for shown in (run("status", "--xapp", xapp.address), text):
        assert ("match those of cell 'b', so the two cells share a meter" in shown) == shared


def trace(half_seconds_w, phase=0, has_id=False):
    """Return a meter's means over whole seconds, as a node reads them that is ``phase`` half seconds late."""
    means_w = half_seconds_w[phase : phase + 1200].reshape(-1, 2).mean(1)
    return MeterTrace(1000.0 * np.arange(600) + 500 * phase, means_w.astype(np.float32), has_id)


@pytest.mark.parametrize("seed", range(5))
def test_readings_match_at_any_phase_but_not_those_of_a_like_host(seed):
    load_w, other_load_w = np.random.default_rng(seed).normal(50, 1, (2, 1201))
    day_w = 5 * np.sin(np.arange(1201) / 200)
    assert trace(load_w).matches(trace(load_w))
    jitter_ms = np.random.default_rng(seed).integers(-2, 3, 600)
    assert trace(load_w).matches(replace(trace(load_w), unix_ms=trace(load_w).unix_ms + jitter_ms))
    step_w = 25.0 * (np.arange(1201) < 9)
    for power_w in (load_w, load_w + day_w, load_w + step_w):
        assert trace(power_w).matches(trace(power_w, phase=1))
    assert not trace(load_w).matches(trace(other_load_w))
    assert not trace(load_w + day_w).matches(trace(load_w + day_w + 0.5))
    assert not trace(load_w, has_id=True).matches(trace(load_w, has_id=True))
