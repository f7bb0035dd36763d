"""Fits the simulated server and gNB to part of the outside measurements, and scores them on the rest.

Run from the repository's root: python -m benchmarks.host_fit FOLDER

docs/benchmarks.md says where the measurements in FOLDER come from.
"""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from scipy.optimize import curve_fit

from ranwatt_common.actions import ActionSpace
from ranwatt_sim.world.air import NR_20MHZ, NR_100MHZ
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.host import HALTED_SHARE, SERVER
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import RAPL
from ranwatt_sim.world.radio import Radio

# The split. Of the load sweep, only these rates are fitted.
FITTED_MBPS = (0, 300, 600, 900)
# RENC (Kalia et al., NSDI 2025) gives an idle cell's package watts. The first pair is fitted.
RENC_BOTH_CLOCKS_W = (119, 66)
RENC_STEPS_W = (117, 80, 67)  # At the top clocks, with the lowest uncore clock, and then with slow cores too.
# Of a real gNB's slot times, those at 100 MHz are fitted, and those at 20 MHz only scored.
GNB_SLOTS = Path(__file__).parent / "data/ocudu-26.04-slots.csv"

SWEEP_TARGET_W, RENC_TARGET_SHARE = 2.0, 0.25
DECODER_MHZ = 2400.0


def columns(path, names, **where):
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if where.items() <= row.items()]
    return np.array([[float(row[name]) for name in names.split()] for row in rows]).T


def load_sweep(folder):
    return columns(folder / "gnb-load-sweep.csv", "dl_mbps package_w", stack="OCUDU")


def fit_server(folder):
    """Return the server's coefficients, by their names in ``HostModel``."""

    def xeon_w(at, floor_w, uncore_cores, linear, cubic):
        """The Xeon E5-2690's 16 cores, whose uncore runs at the cores' clock."""
        ghz, busy = at
        return floor_w + (uncore_cores + busy + HALTED_SHARE * (16 - busy)) * (linear * ghz + cubic * ghz**3)

    path = folder / "xeon-dvfs-equal-work.csv"
    mhz, busy, watts = columns(path, "set_mhz busy_cpus package_w", workload="memcached", governor="fixed")
    *_, linear, cubic = curve_fit(xeon_w, (mhz / 1000, busy), watts, (30, 8, 1, 0.1))[0]
    top = replace(SERVER, w_per_ghz=linear, w_per_ghz3=cubic, floor_w=0.0, uncore_cores=0.0)

    [[empty_w]] = columns(folder / "gnb-socket-power.csv", "package_w", stack="OCUDU", state="no gNB")
    mbps, watts = load_sweep(folder)
    [idle_w] = watts[mbps == 0]
    top = replace(top, idle_cores=(idle_w - empty_w) / top.work_w)

    # The uncore takes whatever the cores leave of RENC's saving, as a share of the idle power.
    saved_w = idle_w * (1 - RENC_BOTH_CLOCKS_W[1] / RENC_BOTH_CLOCKS_W[0])
    cores_w = top.idle_w - replace(top, cpu_mhz=top.cpu_levels_mhz[0]).idle_w
    uncore_step_w = top.core_w(top.uncore_levels_mhz[-1]) - top.core_w(top.uncore_levels_mhz[0])
    top = replace(top, uncore_cores=(saved_w - cores_w) / uncore_step_w)
    top = replace(top, floor_w=empty_w - top.package_w(0.0))
    return {k: getattr(top, k) for k in ("w_per_ghz", "w_per_ghz3", "idle_cores", "uncore_cores", "floor_w")}


def fit_gnb_load(folder):
    """Return the coefficients of the gNB's downlink load and of its decoder, by their names in ``Gnb``."""
    mbps, watts = load_sweep(folder)
    loaded = np.isin(mbps, FITTED_MBPS) & (mbps > 0)
    cores = (watts[loaded] - watts[mbps == 0]) / SERVER.work_w
    exponent, log_cores = np.polyfit(np.log(mbps[loaded] / 1000), np.log(cores), 1)
    bits, us = columns(folder / "ldpc-decode-time.csv", "tbs_bits latency_us")
    per_kbit, fixed = np.polyfit(bits / 1000, us / replace(SERVER, cpu_mhz=DECODER_MHZ).slowdown(1.0), 1)
    return {
        "cores_at_gbps": np.exp(log_cores),
        "load_exponent": exponent,
        "decode_us": fixed,
        "decode_us_per_kbit": per_kbit,
    }


def gnb_slots(width_mhz):
    """Return a downlink slot's median kbit, and µs in the MAC and in the PHY, at each cap on the PRBs."""
    caps, *values = columns(
        GNB_SLOTS, "prb_cap_percent slot_kbit mac_mean_us phy_mean_us", width_mhz=width_mhz
    )
    return np.array([[np.median(each[caps == cap]) for cap in np.unique(caps)] for each in values])


def fit_gnb_slots():
    """Return the coefficients of the gNB's downlink slot time on one thread, by their names in ``Gnb``."""
    kbit, mac_us, phy_us = gnb_slots("100")
    per_kbit, fixed = np.polyfit(kbit, phy_us, 1)
    return {"mac_us": np.median(mac_us), "encode_us": fixed, "encode_us_per_kbit": per_kbit}


def slot_errors():
    """Return the simulated over the measured time of a downlink slot at 20 MHz, less 1, by its kbit."""
    (kbit, mac_us, phy_us), gnb = gnb_slots("20"), NR_20MHZ.stack
    simulated_us = gnb.mac_us + gnb.encode_us + gnb.encode_us_per_kbit * kbit
    return dict(zip(kbit, simulated_us / (mac_us + phy_us) - 1, strict=True))


def simulated_w(dl_mbps, host=SERVER):
    """Return the package power of the simulated 100 MHz cell, with one UE that has a perfect channel."""
    setup, rng = NR_100MHZ.setup("sweep", ActionSpace.full()), np.random.default_rng(0)
    conditions = Conditions.of(np.zeros((1, 2)), np.full((1, 2), 40.0), rng)
    world = ModelledWorld(setup, conditions, RAPL, Radio(ue_offsets_db=(0.0,), air=NR_100MHZ), host)
    return world.play(0, setup.uncontrolled, (1e6 * dl_mbps, 0.0), 1).power_w


def sweep_errors_w(folder):
    """Return the simulated less the measured watts, by each rate in Mbit/s that was left out of the fit."""
    return {
        mbps: simulated_w(mbps) - watts for mbps, watts in load_sweep(folder).T if mbps not in FITTED_MBPS
    }


def clock_steps(host=SERVER):
    """Return the watts that the uncore's and then the cores' lowest clock save, and the idle watts."""
    slow_uncore = replace(host, uncore_mhz=host.uncore_levels_mhz[0])
    slow = replace(slow_uncore, cpu_mhz=host.cpu_levels_mhz[0])
    watts = [simulated_w(0, each) for each in (host, slow_uncore, slow)]
    return -np.diff(watts), watts[0]


def main(folder: Path):
    """Print each fitted coefficient and each score. The exit status is 1 if a target is missed."""
    print(f"{'Coefficient':22}{'fitted':>9}{'in use':>9}")
    gnb = fit_gnb_load(folder) | fit_gnb_slots()
    for owner, fitted in ((SERVER, fit_server(folder)), (NR_100MHZ.stack, gnb)):
        for name, value in fitted.items():
            print(f"{name:22}{value:9.4g}{getattr(owner, name):9.4g}")

    print("\nThe real gNB's downlink slots at 20 MHz, which were left out")
    for kbit, error in slot_errors().items():
        print(f"{kbit:5.0f} kbit, error {error:+.0%}")

    errors_w = sweep_errors_w(folder)
    print(f"\nThe load sweep's rates that were left out (target: within {SWEEP_TARGET_W:g} W)")
    for mbps, error_w in errors_w.items():
        print(f"{mbps:5.0f} Mbit/s{simulated_w(mbps):8.2f} W, error {error_w:+.2f} W")

    print(f"\nRENC's two steps, as shares of the idle power (target: within {RENC_TARGET_SHARE:.0%})")
    (steps_w, idle_w), renc_w = clock_steps(), -np.diff(RENC_STEPS_W)
    errors = steps_w / idle_w / (renc_w / RENC_STEPS_W[0]) - 1
    for name, ours_w, theirs_w, error in zip(("uncore", "cores"), steps_w, renc_w, errors, strict=True):
        print(
            f"{name:7}{ours_w / idle_w:6.1%} for {theirs_w / RENC_STEPS_W[0]:5.1%} ({error:+.0%});"
            f" {ours_w:4.1f} W for {theirs_w} W ({ours_w / theirs_w - 1:+.0%})"
        )
    missed = max(map(abs, errors_w.values())) > SWEEP_TARGET_W or max(abs(errors)) > RENC_TARGET_SHARE
    raise typer.Exit(int(missed))


if __name__ == "__main__":
    typer.run(main)
