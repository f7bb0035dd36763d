"""Cells that share nothing with the simulator, and lie far from the prior."""

import math
from dataclasses import dataclass

import numpy as np

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_xapp.policy import Cap, make_policy

PEAKS_BPS = np.array([33e6, 24e6])


@dataclass
class Cell:
    """One UE and no queues, with rates and CQI that are linear in the SNR, and only four fields a link."""

    idle_w: float = 10.0
    cpu_w: float = 2.0
    amplifier_w: float = 3.0
    snr_db: float = 24.0
    admitted_only: bool = False
    meter_freezes_at: float = math.inf
    decoder_w: float = 0.0
    """What a full uplink adds at the waterfall. It falls to a third for each 1.5 dB of margin."""
    ul_snr_db: float = 18.0
    swing_db: float = 0.0
    fading_db: float = 0.3
    seed: int = 0
    jammed_from: float = math.inf
    """The period in which the downlink's rate falls to 30 %, with no change in its CQI."""

    def run(self, goal, loads):
        """Return the true power by period, and the traffic served as a share of the peak."""
        rng = np.random.default_rng(self.seed)
        policy = make_policy(Setup("far", ActionSpace.full(), 1000, prbs=50), goal)
        powers_w, shares = [], []
        for period, load in enumerate(loads):
            action = policy.decide().action
            snr_db = np.array([self.snr_db + action.tx_power_db, self.ul_snr_db]) + rng.normal(
                0, self.fading_db, 2
            )
            snr_db += self.swing_db * math.sin(period / 20)
            mcs = np.minimum([action.dl_mcs, action.ul_mcs], np.clip(snr_db + 5, 0, 28))
            rate = 0.04 + 0.96 * (mcs / 28) ** 1.35
            rate[0] *= 0.3 if period >= self.jammed_from else 1
            heard = snr_db[0] > -6
            offered = load * rng.lognormal(0, 0.03, 2)
            served = heard * np.minimum(offered, rate * [action.dl_airtime, action.ul_airtime])
            airtime = served / rate
            radiated = 10 ** (action.tx_power_db / 10) * (0.1 + 0.9 * airtime[0])
            power_w = self.idle_w + self.cpu_w * (airtime + served).mean() / 2 + self.amplifier_w * radiated
            power_w += self.decoder_w * airtime[1] * math.exp((mcs[1] - snr_db[1] - 5) / 1.5)
            if period < self.meter_freezes_at:
                reading_w = power_w * rng.normal(1, 0.01)
            arrivals = served if self.admitted_only else offered
            links = (
                Link(float(cqi) if heard else None, 0.0, float(d), float(r), None, self.admitted_only)
                for cqi, d, r in zip(
                    np.clip(snr_db / 2 + 3, 0, 15), *(PEAKS_BPS * [arrivals, served]), strict=True
                )
            )
            policy.observe(Report(period + 1, action, *links, reading_w))
            powers_w.append(power_w)
            shares.append(served)
        return np.array(powers_w), np.array(shares)


def steep_decoder(seed, periods=300):
    """Return the shares of periods over the cap and of the traffic served, with both links loaded."""
    rng = np.random.default_rng(seed)
    decoder_w, ul_snr_db, swing_db, cap_w = rng.uniform((2, 8, 2, 11.5), (6, 16, 5, 13))
    cell = Cell(decoder_w=decoder_w, ul_snr_db=ul_snr_db, swing_db=swing_db, seed=seed)
    powers_w, shares = cell.run(Cap(cap_w), [0.8] * periods)
    return np.mean(powers_w > cap_w), shares[periods // 2 :].mean() / 0.8
