"""How far the saving that `ranwatt-xapp report` gives for three cells on one meter is from the truth.

Each site's traits are drawn at random, and the xApp controls it. The physics is this file's own, and has what
the accounts' model lacks: amplifiers whose power follows any power law of their output, stacks whose power
depends on the clock and the load together, a supply with quadratic losses, fans that follow the heat with a
lag, a daily cycle of the room's temperature, and users whose channel differs on the covering cell.

Run from the repository's root: python -m benchmarks.site_savings
"""

import contextlib
import json
import math
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from typer.testing import CliRunner

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Processing, Report, Setup, Site
from ranwatt_common.radio.carrier import Carrier
from ranwatt_xapp.accounting.accumulator import SavingAccumulator
from ranwatt_xapp.cli import app
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import Received
from ranwatt_xapp.policy import Save, Settings

KINDS = ("sleep", "tx", "tx sleep", "clock", "clock sleep", "tx clock sleep")
CELLS, TOP_MHZ, DAY_S = ("a", "b", "c"), 3000, 86_400


class Plant:
    """Three unlike cells, of which the first covers the others. Its arrays are by cell, and then by link."""

    def __init__(self, seed, kind):
        self.rng = rng = np.random.default_rng(seed)
        self.period_s = int(rng.choice([30, 60]))
        self.start_s = rng.uniform(14, 22) * 3600
        prbs = rng.choice([25, 50, 100], 3)
        prbs[: rng.choice([1, 3])] = (
            prbs.max()
        )  # The cover is the widest, and half the sites' cells are alike.
        self.peak_bps = np.array([Carrier.lte(each).peaks_bps for each in prbs])
        self.busy_bps = self.peak_bps[:, :1] * rng.uniform(0.15, 0.5, (3, 1)) * [1, rng.uniform(0.04, 0.2)]
        self.night, self.burst = rng.uniform(0.03, 0.15), rng.uniform(0.1, 0.5)
        self.snr_db, self.guest_db = rng.uniform(18, 32, (3, 1)), rng.uniform(-3, 3, (3, 1))
        self.radio_w, self.amplifier_w = rng.uniform(15, 80, 3), rng.uniform(30, 160, 3)
        self.exponent = rng.uniform(0.5, 1)  # An ideal class B amplifier has 0.5.
        self.asleep_share, self.boot_share = rng.uniform(0, 0.3), rng.uniform(0.6, 1.3)
        self.host_w, self.stack_w = rng.uniform(40, 120), rng.uniform(10, 22, 3)
        self.fan_share, self.room_share = rng.uniform(0, 0.06), rng.uniform(0, 0.02)
        self.wake_periods = math.ceil(rng.choice([10, 60, 600]) / self.period_s)
        self.meter_noise, self.meter_periods = rng.choice([0.002, 0.01, 0.03]), int(rng.choice([1, 1, 5]))
        self.readers = (CELLS[:1], CELLS[2:], CELLS)[rng.integers(3)]
        self.setups = []
        for cell_id, width in zip(CELLS, prbs.tolist(), strict=True):
            more = {"cpu_mhz": range(1000, TOP_MHZ + 1, 400)} if "clock" in kind else {}
            more |= {"awake": (0, 1)} if "sleep" in kind and cell_id != "a" else {}
            levels_db = range(-12, 1, 2) if "tx" in kind else (0,)
            more = {knob: tuple(levels) for knob, levels in more.items()}
            actions = ActionSpace(tuple(map(float, levels_db)), (28,), (1.0,), (23,), (1.0,), more=more)
            site = Site("site", "a" if "awake" in more else None, 1000 * self.period_s * self.wake_periods)
            self.setups.append(Setup(cell_id, actions, 1000 * self.period_s, width, meter="pdu", site=site))
        self.period, self.waking, self.fading_db = 0, np.zeros(3), np.zeros((3, 1))
        self.heat_w, self.readings_w, self.reading_w = {}, [], None
        self.used_j = self.uncontrolled_j = 0.0
        self.kept_bps = self.offered_bps = 0.0

    def _links(self, own_bps, serving, tx_power_db):
        """Return each cell's SNR, load and airtime, and the speed of each cell's users."""
        host = np.where(serving, range(3), 0)
        snr_db = self.snr_db + self.fading_db - [0, 4]
        snr_db = np.where(serving[:, None], snr_db, snr_db[0] + self.guest_db) + np.outer(
            tx_power_db[host], [1, 0]
        )
        rate_bps = self.peak_bps[host] * np.minimum(np.log2(1 + 10 ** (snr_db / 10) / 2) / 6.3, 1)
        hosts = host == np.arange(3)[:, None]
        load_bps, needed = hosts @ own_bps, hosts @ (own_bps / rate_bps)
        speed_bps = rate_bps * np.maximum(1 - needed[host], 0.1)
        return hosts @ (own_bps * snr_db) / np.maximum(load_bps, 1), load_bps, needed, speed_bps

    def _power_w(self, key, needed, state, tx_power_db, mhz):
        """Return the site's power. ``state`` is the share of each cell's fixed power that it draws."""
        airtime, clock = np.minimum(needed, 1), (mhz / TOP_MHZ) ** 2.4
        output = 10 ** (tx_power_db / 10) * (0.15 + 0.85 * airtime[:, 0])
        stacks_w = self.stack_w * (0.4 + 0.6 * clock) * (1 + airtime @ [0.3, 0.6])
        cells_w = state * (self.radio_w + self.amplifier_w * output**self.exponent + stacks_w)
        inside_w = self.host_w * (0.7 + 0.3 * clock) + cells_w.sum()
        heat_w = self.heat_w.get(key, inside_w)
        heat_w = self.heat_w[key] = heat_w + (inside_w - heat_w) * self.period_s / 900
        room = self.room_share * math.cos(2 * math.pi * (self.now_s / DAY_S - 15 / 24))
        return inside_w * (1.03 + room) + 1e-4 * inside_w**2 + self.fan_share * heat_w

    def step(self, actions):
        """Run a period under an action for each cell, and return the cells' Reports."""
        rng = self.rng
        self.period += 1
        self.now_s = self.start_s + self.period * self.period_s
        busy = self.night + (1 - self.night) * math.sin(math.pi * (self.now_s / DAY_S - 4 / 24)) ** 4
        own_bps = self.busy_bps * busy * rng.lognormal(0, self.burst, (3, 2))
        self.fading_db = 0.95 * self.fading_db + rng.normal(0, 0.3, (3, 1))
        on, tx_power_db = (np.array([getattr(a, name) for a in actions]) for name in ("awake", "tx_power_db"))
        mhz = max(action.more.get("cpu_mhz", TOP_MHZ) for action in actions)
        serving = on & (self.waking == 0)
        self.waking = np.where(on, np.maximum(self.waking - 1, 0), self.wake_periods)

        snr_db, load_bps, needed, speed_bps = self._links(own_bps, serving, tx_power_db)
        state = np.where(serving, 1, np.where(on, self.boot_share, self.asleep_share))
        power_w = self._power_w("controlled", needed, state, tx_power_db * serving, mhz)
        _, _, usual, usual_bps = self._links(own_bps, np.full(3, True), np.zeros(3))
        self.uncontrolled_j += self._power_w("uncontrolled", usual, 1, np.zeros(3), TOP_MHZ) * self.period_s
        self.used_j += power_w * self.period_s
        self.kept_bps += own_bps[:, 0] @ (speed_bps / usual_bps)[:, 0]
        self.offered_bps += own_bps[:, 0].sum()

        self.readings_w.append(power_w)
        if self.period % self.meter_periods == 0:  # A slow meter repeats its last mean, and does not say so.
            self.reading_w = float(
                np.mean(self.readings_w[-self.meter_periods :]) * rng.normal(1, self.meter_noise)
            )
        reports = []
        for at, action in enumerate(actions):
            used, cqi = np.minimum(needed[at], 1), Carrier.lte().cqi_for_snr(snr_db[at])
            carried_bps = load_bps[at] / np.maximum(needed[at], 1)
            rows = np.column_stack([cqi, (0, 0), load_bps[at], carried_bps, used]).tolist()
            slot = float((0.12 + 0.2 * used.max()) * TOP_MHZ / mhz * rng.lognormal(0, 0.03))
            seen = {
                "downlink": Link(*rows[0][:4], airtime_used=rows[0][4]),
                "uplink": Link(*rows[1][:4], airtime_used=rows[1][4]),
                "processing": Processing(slot, slot / 2, int(slot > 1)),
            }
            reports.append(
                Report(
                    self.period,
                    action if serving[at] else action.with_levels({"awake": 0}),
                    power_w=self.reading_w if CELLS[at] in self.readers else None,
                    ue_count=5 * int(serving[at]),
                    end_unix_ms=round(1000 * self.now_s),
                    ruled_by="xapp",
                    **(seen if serving[at] else {}),
                )
            )
        return reports


def control(plant, periods, config, state):
    """Run a site under the xApp, with its store in ``state``. Return the joules saved by the live figures."""
    live = SavingAccumulator("site")
    with contextlib.closing(Fleet(XAppConfig(state=state, defaults=config))) as fleet:
        cells = [fleet.attach(setup) for setup in plant.setups]
        actions = [cell.first_control.action for cell in cells]
        for period in range(1, periods + 1):
            now_s = time.monotonic()
            reports = zip(cells, plant.step(actions), strict=True)
            answers = [cell.submit([Received(report, now_s)]) for cell, report in reports]
            actions = [answer.result(60)[0].action for answer in answers]
            if period % 120 == 0:
                while not all(map(fleet.store.await_written, CELLS)):
                    time.sleep(0.1)
                live.update(fleet.store.database, dict.fromkeys(CELLS, 0))
    return sum(saving.energy_j.value for saving in live.figures.savings) or math.nan


def run_site(seed, folder):
    """Return a site's traits and truth. Every six seeds cover each kind of site, in short runs or in long."""
    if not (file := folder / f"{seed}.json").exists():
        kind, periods = KINDS[seed % 6], (720, 2880)[seed // 6 % 2]
        plant = Plant(seed, kind)
        share, trial = plant.rng.choice([0.9, 0.7]), 0.1 * (periods > 1000 and plant.rng.random() < 1 / 3)
        config = CellConfig(Save(speed_share=share), Settings(seed=seed), uncontrolled_share=trial)
        live_j = control(plant, periods, config, folder / str(seed))
        traits = (
            f"{kind:14} {periods * plant.period_s / 3600:2.0f} h, noise {plant.meter_noise:.1%},"
            f" meter every {plant.meter_periods}, wake {plant.wake_periods:2}, trial {trial:.1f}"
        )
        saved_j = plant.uncontrolled_j - plant.used_j
        truth = saved_j, saved_j / plant.uncontrolled_j, plant.kept_bps / plant.offered_bps
        file.write_text(json.dumps([traits, *truth, live_j]))
    return json.loads(file.read_text())


def main(
    sites: int = 48,
    first_seed: int = 408,
    keep: Annotated[Path | None, typer.Option(help="Keep the stores here, and use those found here.")] = None,
):
    errors, speed_errors, held = {"report": [], "live": []}, [], 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = keep or Path(temporary)
        for seed in range(first_seed, first_seed + sites):
            traits, true_j, true_share, true_speed, live_j = run_site(seed, folder)
            arguments = ["report", "--json", "--state", str(folder / str(seed))]
            figures = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
            saved_j, total = figures["headline"]["saved_j"] or math.nan, figures["total"]
            intervals = [saving["energy_j"] for saving in total["savings"].values()]
            margin_j = math.hypot(*(each["high"] - each["value"] for each in intervals))
            if not true_j:  # An error as a share of the truth needs a saving.
                print(f"{seed:3} {traits}: saved nothing, and {saved_j:.0f} J were reported", flush=True)
                continue
            held += abs(saved_j - true_j) <= margin_j
            errors["report"].append(saved_j / true_j - 1)
            errors["live"].append(live_j / true_j - 1)
            speed_errors.append(total["speed_share"]["dl"] - true_speed)
            print(
                f"{seed:3} {traits}: saved {true_share:5.1%}, error {errors['report'][-1]:+6.1%}"
                f" ± {margin_j / true_j:5.1%}, live {errors['live'][-1]:+6.1%};"
                f" speed {true_speed:.0%}, error {100 * speed_errors[-1]:+.1f}",
                flush=True,
            )
    sites = len(speed_errors)
    for name, values in errors.items():
        sizes = np.abs(values)
        print(
            f"{name}: within 10 % of the truth at {np.sum(sizes <= 0.1)} of {sites} sites, unknown at"
            f" {np.isnan(sizes).sum()}; median error {np.nanmedian(sizes):.1%}, worst {np.nanmax(sizes):.1%}"
        )
    print(f"the report's interval held the truth at {held} of {sites} sites")
    print(f"error of the downlink's speed kept: worst {100 * np.abs(speed_errors).max():.1f} points")


if __name__ == "__main__":
    typer.run(main)
