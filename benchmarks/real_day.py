"""What four ways of setting a server's clocks save on the 100 MHz NR cell, under a day of a real cell's load.

Run from the repository's root: python -m benchmarks.real_day LOAD.csv
"""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from benchmarks.clocks import run_ranwatt
from ranwatt_sim import scenarios
from ranwatt_sim.datasets.load_csv import read_load
from ranwatt_sim.evaluation.clock_score import ClockBaselines, package_w
from ranwatt_sim.station.flows import FILE_BITS
from ranwatt_sim.world.air import NR_100MHZ
from ranwatt_sim.world.radio import Radio
from ranwatt_sim.world.slots import SAFE_LATE_SHARE, chance_made_late

DAY_MS = 86_400_000
RENC_WAIT_S = 0.05


def day_of(path, day, periods, peak_share):
    """Return one day of both links' load, scaled so that the downlink's peak is ``peak_share``."""
    load = read_load(path)
    per_day = DAY_MS // load.period_ms
    bps = load.bps[day * per_day : (day + 1) * per_day]
    if len(bps) < per_day:
        raise typer.BadParameter(f"{path} holds {len(load) // per_day} whole days", param_hint="--day")
    return peak_share / bps[:, 0].max() * bps[np.arange(periods) * per_day // periods]


def idle_mode(scenario, tuned, wait_s):
    """Return the per cent saved and of periods made late by an idle mode like RENC's, and its share of time.

    The clocks are at their top while a file is under way and for ``wait_s`` after it, and otherwise as low as
    empty slots allow. The mode is ideal: a change takes no time, and no UE attaches. Files arrive as a
    Poisson process of rate λ, so in a period whose links use the airtimes a the clocks are low for the share

        (1 − a_dl) · (1 − a_ul) · exp(−λ · wait)
    """
    world, top = scenario.world, scenario.setup.uncontrolled
    files_per_s = world.offered_bps.sum(axis=1) / FILE_BITS
    busy = np.array([truth.airtime_used for truth in tuned]) / world.plain.radio.air.data_share
    low_share = np.prod(1 - busy, axis=1) * np.exp(-files_per_s * wait_s)
    idle = world.play(0, top, (0.0, 0.0), world.ues)
    work = np.array([world.plain.slot_work(0, top, idle.links)] * len(tuned))
    work[..., 0] *= low_share[:, None]
    low = world.under(top.with_levels(world.best_clocks(work)))
    saved_w = (idle.power_w - low.host.idle_w) * low_share.mean()
    late = chance_made_late(low.host, low.interference, work).mean()
    return 100 * saved_w / package_w(tuned), 100 * late, low_share.mean()


def main(
    load_csv: Path,
    day: int = typer.Option(0, min=0, help="Which 24 hours of the file to take, from 0."),
    peak_share: float = typer.Option(0.6, min=0.001, max=1, help="The downlink's peak over its capacity."),
    periods: int = typer.Option(4320, min=10, help="The periods of one second that stand for the day."),
    threads: int = typer.Option(NR_100MHZ.stack.threads, min=1, help="The threads that share a slot's work."),
    seed: int = typer.Option(500, min=0, help="Take a seed that the policy was not developed on."),
):
    """Print each way's saving and late periods. The exit status is 1 if ranwatt is late too often."""
    logging.disable(logging.WARNING)
    radio = Radio(air=replace(NR_100MHZ, stack=replace(NR_100MHZ.stack, threads=threads)))
    scenario = scenarios.nr_100mhz(seed, periods, day_of(load_csv, day, periods, peak_share), radio=radio)
    others, ours = ClockBaselines(scenario, periods), run_ranwatt(scenario)
    late_at_top = np.mean([truth.slots.processing.late_slots > 0 for truth in others.tuned])
    dl_mbps, ul_mbps = scenario.world.offered_bps.mean(axis=0) / 1e6
    print(f"The mean load is {dl_mbps:.0f} Mbit/s down and {ul_mbps:.1f} up.")
    print(
        f"The top clocks draw {package_w(others.tuned):.1f} W, and are late in {late_at_top:.2%} of periods."
    )
    print(f"{'In per cent':32}{'saved':>7}{'late':>8}{'speed':>7}")
    for name, run in (
        ("ranwatt", ours),
        ("best constant", others.best_constant),
        ("governor", others.governor),
    ):
        score = others.judge(run)
        clocks = ", ".join(f"{knob} {level:g}" for knob, level in run[-1].action.more.items())
        print(
            f"{name:32}{score.saved_percent:7.1f}{score.made_late_percent:8.3f}"
            f"{score.speed_kept_percent:7.1f}  ends at {clocks}"
        )
    for wait_s in (RENC_WAIT_S, 0.0):
        saved, late, low_share = idle_mode(scenario, others.tuned, wait_s)
        name = f"idle mode that waits {1000 * wait_s:g} ms"
        print(f"{name:32}{saved:7.1f}{late:8.3f}{'':7}  low {low_share:.0%} of the time")
    raise typer.Exit(int(others.judge(ours).made_late_percent > 100 * SAFE_LATE_SHARE))


if __name__ == "__main__":
    typer.run(main)
