"""Small cells and tables, made up for the tests."""

import csv
import itertools

import numpy as np

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Setup
from ranwatt_common.radio.lte import UL_RATE_BPS
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import NUC
from ranwatt_sim.world.radio import Radio

ONE_STEADY_UE = Radio(fading_db=0.0, ue_offsets_db=(0.0,))


def world(offered_mbps, snr_db=(40, 40), actions=None, platform=NUC, radio=ONE_STEADY_UE):
    """Return a world without noise, with a row of ``offered_mbps`` for each period."""
    offered_bps = 1e6 * np.array(offered_mbps, dtype=float)
    periods = len(offered_bps)
    snr_db = np.broadcast_to(np.array(snr_db, dtype=float), offered_bps.shape)
    conditions = Conditions(offered_bps, snr_db, np.ones(periods), np.zeros(periods), np.zeros((periods, 2)))
    return ModelledWorld(Setup("test", actions or ActionSpace.full(), 1000), conditions, platform, radio)


def uplink_rows():
    """Rows far above every waterfall, whose RAPL power is 4 + 0.5·airtime + 0.04·Mbit/s."""
    rows = []
    for gain, mcs, airtime in itertools.product((30, 34, 38, 42), (0, 6, 9, 15), (0.2, 0.5, 0.8, 1.0)):
        mbps = airtime * UL_RATE_BPS[mcs] / 1e6
        rapl_w = 4 + 0.5 * airtime + 0.04 * mbps
        rows.append(
            {
                "txgain": gain,
                "selected_mcs": mcs,
                "selected_airtime": airtime,
                "traffic_load": 24,
                "gput": round(mbps, 6),
                "mean_snr": gain - 8,
                "pm_power": round(2 + 1.5 * rapl_w, 6),
                "rapl_power": round(rapl_w, 6),
                "fixed_mcs_flag": 1,
                "failed_experiment": 0,
            }
        )
    return rows


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path
