import contextlib
import logging
import queue
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.errors import RanwattError
from ranwatt_sim.ric.gnb import E2Gnb
from ranwatt_sim.ric.osc import EmulatedRic
from ranwatt_sim.ric.prb_day import prb_cell
from ranwatt_sim.world.air import nr_interface
from ranwatt_sim.world.conditions import Conditions
from ranwatt_xapp.control import learner
from ranwatt_xapp.e2.client import E2Client
from ranwatt_xapp.e2.codec import kpm
from ranwatt_xapp.e2.osc.config import RicConfig
from tests.xapp.toys import Recorder, alone, eventually

NODE = "gnbd_001_001_00019b_0"
PERIOD_MS = 200
LOAD_BPS = (20e6, 4e6)
"""About 60 % of the downlink's PRBs, and 20 % of the uplink's."""
CCC = {"control": "ccc"}

both_methods = pytest.mark.parametrize("method", [CCC, {}], ids=["ccc", "rc"])


def cell(offered_bps=(LOAD_BPS,) * 4, prbs=100):
    """By default it has enough PRBs for RC to hold its three UEs to 0.3."""
    offered_bps = np.array(offered_bps, dtype=float)
    snr_db = {50: (17.0, 23.0), 100: (9.3, 12.4)}[prbs]  # Either width then carries about 34 and 22 Mbit/s.
    conditions = Conditions.of(offered_bps, np.full(offered_bps.shape, snr_db), np.random.default_rng(0))
    return prb_cell("test", 0, conditions, PERIOD_MS, nr_interface(prbs, dl_layers=1, threads=1))


class Rig:
    """An xApp, an emulated RIC and one gNB, whose periods pass only when a test says so."""

    def __init__(self, xapp, gnb, ric):
        self.xapp, self.gnb, self.ric = xapp, gnb, ric
        self.client = None
        self._answered = queue.SimpleQueue()

    def start(self, node=(), **changes):
        """Start the xApp's side, which by default never loses patience."""
        settings = self.ric.settings() | {"poll_s": 0.02, "reply_s": 60, "silence_s": 120}
        settings["nodes"][NODE] |= dict(node)
        config = RicConfig(**settings | changes)
        self.client = E2Client(self.xapp, config, lambda _, report: self._answered.put(report))
        return self

    def subscribed(self):
        return self.gnb.connected and kpm.NODE_STYLE in dict(list(self.gnb.subscriptions.values()))

    def run(self, periods=1):
        """Return the Reports of so many answered periods."""
        reports = []
        for _ in range(periods):
            eventually(self.subscribed)
            self.ric.tick()
            reports.append(self._answered.get(timeout=60))
        return reports

    def run_until(self, condition):
        """Let periods pass, answered or not."""
        return eventually(lambda: self.ric.tick() or condition())

    def metric(self, name, **labels):
        return self.xapp.registry.get_sample_value(f"ranwatt_{name}", {"cell": NODE, **labels})

    def controls(self, outcome):
        return self.metric("ric_controls_total", outcome=outcome)

    def observing(self, reason):
        return self.metric("ric_observing", reason=reason)

    def close(self):
        if self.client:
            with contextlib.suppress(RanwattError):
                self.client.close()


@pytest.fixture
def wish(policies, monkeypatch):
    """Make every policy ask for ``wish.share`` of the PRBs. A ``wish.fallback`` below 1 is a cap's."""

    class Wishful(Recorder):
        share, fallback = 0.3, 1.0

        def decide(self):
            action, fallback = (
                self.setup.actions.nearest(replace(self.setup.uncontrolled, dl_airtime=a, ul_airtime=a))
                for a in (self.share, self.fallback)
            )
            return replace(self.decision, action=action, fallback=fallback)

    monkeypatch.setattr(learner, "make_site_policy", alone(Wishful))
    return Wishful


@pytest.fixture
def open_rig(closing, caplog):
    caplog.set_level(logging.INFO)

    def open_rig(xapp, *faults, scenario=None, **options):
        gnb = E2Gnb(scenario or cell(), 0, faults, **options)
        return closing(Rig(xapp, gnb, closing(EmulatedRic([gnb]))))

    yield open_rig
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def rig(open_rig, open_xapp, wish):
    """Return a function of faults that makes a rig with a wishful policy."""
    return lambda *faults, **options: open_rig(open_xapp(), *faults, **options)
