"""Draws a cell. Each trait is drawn independently of the others."""

import csv
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from ranwatt_common.actions import ActionSpace
from ranwatt_common.nr_setup import NrLink, NrSetup, TddPattern

KNOB_SETS = {
    "tx": ("tx_power_db",),
    "tx+airtime": ("tx_power_db", "dl_airtime"),
    "tx+shared": ("tx_power_db", "dl_airtime", "ul_airtime"),
    "shared": ("dl_airtime", "ul_airtime"),
    "five": ("tx_power_db", "dl_mcs", "dl_airtime", "ul_mcs", "ul_airtime"),
    "none": (),
}
"""In the two sets named shared, one airtime cap serves both links, as a gNB's PRB cap does."""
OPTIONAL_FIELDS = (
    "airtime_used",
    "mcs_used",
    "backlog_bits",
    "cqi_worst",
    "delay_ms",
    "ue_count",
    "ues_lost",
)
TRAFFIC = ("steady", "day", "on-off", "step")
REACH_SNR_DB = -4.0
"""A UE whose downlink SNR is below this carries no traffic."""
NR_CARRIERS = (
    (51, 30, (TddPattern(10, 6, 3, 8),)),
    (106, 30, (TddPattern(5, 3, 1, 10),)),
    (133, 30, (TddPattern(6, 3, 2, 6), TddPattern(4, 4, 0))),
    (273, 30, (TddPattern(10, 7, 2, 6),)),
    (52, 15, ()),
)
"""The PRBs, subcarrier spacing in kHz and TDD patterns of the NR cells. The last is FDD."""
LOAD_FOLDER = Path(__file__).parents[3] / "shared" / "data" / "cell-load"


@dataclass(frozen=True)
class Host:
    """A host with clocks. Times are shares of the slot deadline, at the top clocks."""

    uncore: bool = False
    empty: float = 0.08
    full: tuple[float, float] = (0.12, 0.25)
    """What a slot that is full on the downlink, and on the uplink, adds to an empty one."""
    fills_slots: bool = False
    """Whether light traffic fills a few slots, rather than a little of every slot."""
    tail: float = 0.05
    """The scale of the Gumbel distribution of the log of a period's slowest slot."""
    stalls: float = 0.0
    """The share of periods in which the host stalls, and is late at any clock."""
    clock_share: float = 0.3
    """What the clocks draw at their top, as a share of the idle power."""
    upload_at: int | None = None
    """The period in which the uplink first fills, for 20 periods."""


@dataclass(frozen=True)
class Gnb:
    """What an NR cell declares besides its width, and what it does not."""

    declared: NrSetup
    common_prbs: tuple[float, float] = (1.5, 7.5)
    """The mean PRBs of a downlink slot, and of an uplink slot, that the common channels take."""
    gap_db: float = 4.0
    """How far the receivers are from Shannon's bound."""
    leakage_db: float = 1.5
    """What each layer after the first costs every layer, besides its share of the TX power."""
    pessimism_db: float = 1.0
    """UEs report the CQI of an SNR this much lower than the one that link adaptation finds."""


@dataclass(frozen=True)
class Traits:
    """One cell. The defaults are a cabled srsenb with two UEs and a light uplink."""

    seed: int = 0
    periods: int = 2000
    knobs: str = "tx"
    prbs: int = 50
    efficiency: float = 1.0
    """The rate as a share of that of the transport block sizes."""
    snrs_db: tuple[float, ...] = (34.0, 36.0)
    """Each UE's mean downlink SNR at nominal TX power, the weakest first."""
    ul_snr_db: float = 25.0
    fading_db: float = 0.0
    fading_memory: float = 0.9
    db_per_cqi: float = 1.95
    whole_cqi: bool = False
    """Whether each UE reports one whole CQI throughout a period."""
    adaptation_cqi: float = 1.5
    """Link adaptation picks the MCS that the standard gives to a CQI this much higher."""
    traffic: str = "steady"
    load: float = 0.3
    """The downlink's usual or peak load, as a share of its capacity."""
    uplink_share: float = 0.05
    jitter: float = 0.05
    udp: bool = True
    idle_ues: int = 0
    """So many of the weakest UEs are idle for 25 periods in 40."""
    absent: frozenset[str] = frozenset()
    admitted_only: bool = False
    idle_w: float = 12.0
    link_w: tuple[float, float] = (1.5, 2.0)
    amplifier_w: float = 8.0
    amplifier_exponent: float = 1.0
    meter_noise: float = 0.007
    meter_periods: int = 1
    meter_step_w: float = 0.0
    tightness: float = 1.0
    """Where the cap lies, from the least that can always be held (0) to the uncontrolled draw (1)."""
    host: Host | None = None
    gnb: Gnb | None = None
    """An NR cell has this in place of `db_per_cqi` and `adaptation_cqi`."""

    @property
    def space(self):
        full = ActionSpace.full()
        levels = {k: v if k in KNOB_SETS[self.knobs] else v[-1:] for k, v in full.items()}
        if self.gnb:  # A node declares a gNB's MCS as uncapped.
            levels |= {"dl_mcs": (28,), "ul_mcs": (28,)}
        clocks = {"cpu_mhz": tuple(np.arange(800.0, 3001, 100).tolist())} if self.host else {}
        if self.host and self.host.uncore:
            clocks["uncore_mhz"] = tuple(np.arange(800.0, 2401, 200).tolist())
        return ActionSpace(**levels, shared_airtime=self.knobs.endswith("shared"), more=clocks)


def draw(seed, goal, periods=2000):
    """Return an LTE cell for the goal `save`, `cap` or `clocks`."""
    rng = np.random.default_rng([seed, *goal.encode()])

    def log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    fading_db, ues, traffic = one_of(0.0, *rng.uniform(0, 4, 2)), int(rng.integers(1, 6)), one_of(*TRAFFIC)
    weakest_db = rng.uniform(max(10, REACH_SNR_DB + 4.5 * fading_db), 42)
    idle_w = log_uniform(10, 150)
    meter = one_of("fresh", "fresh", "fresh", "slow", "coarse")
    host = Host(
        uncore=one_of(False, True),
        empty=rng.uniform(0.04, 0.1),
        full=(rng.uniform(0.06, 0.15), rng.uniform(0.08, 0.3)),
        fills_slots=one_of(False, True),
        tail=rng.uniform(0.03, 0.08),
        stalls=one_of(0.0, 0.0, 0.005),
        clock_share=rng.uniform(0.2, 0.7),
        upload_at=one_of(None, int(periods * rng.uniform(0.3, 0.9))),
    )
    knobs = {
        "save": ("tx", "tx", "tx+airtime", "tx+shared", "five"),
        "cap": ("tx", "tx+airtime", "tx+shared", "shared", "five"),
        "clocks": ("none", "none", "shared"),
    }
    return Traits(
        seed=seed,
        periods=periods,
        knobs=one_of(*knobs[goal]),
        prbs=one_of(25, 50, 100),
        efficiency=rng.uniform(0.75, 1.05),
        snrs_db=(weakest_db, *np.sort(weakest_db + rng.uniform(0, 14, ues - 1)).tolist()),
        ul_snr_db=rng.uniform(14, 30),
        fading_db=float(fading_db),
        fading_memory=rng.uniform(0.85, 0.99),
        db_per_cqi=rng.uniform(1.8, 2.1),
        whole_cqi=one_of(False, False, True),
        adaptation_cqi=rng.uniform(1, 3.5),
        traffic=traffic,
        load=rng.uniform(0.08, 0.6) if traffic == "steady" else rng.uniform(0.3, 0.85),
        uplink_share=log_uniform(0.02, 0.1 if goal == "clocks" else 0.5),
        jitter=rng.uniform(0.01, 0.15),
        udp=traffic == "step" or one_of(False, True),
        idle_ues=one_of(0, 0, 1, ues),
        absent=frozenset(name for name in OPTIONAL_FIELDS if rng.random() < 0.4),
        admitted_only=one_of(False, True),
        idle_w=idle_w,
        link_w=(idle_w * rng.uniform(0.05, 0.2), idle_w * rng.uniform(0.05, 0.25)),
        amplifier_w=0.0 if goal == "clocks" else idle_w * log_uniform(0.2, 1.5),
        amplifier_exponent=one_of(1.0, 1.0, 0.7),
        meter_noise=log_uniform(0.002, 0.015),
        meter_periods=one_of(5, 15) if meter == "slow" else 1,
        meter_step_w=(0.1 if idle_w < 50 else 1.0) if meter == "coarse" else 0.0,
        tightness=rng.uniform(0.4, 1.15),
        host=host if goal == "clocks" else None,
    )


def draw_nr(seed, goal, periods=2000):
    """Return the LTE cell of a seed on an NR carrier, and with only the knobs that a gNB has."""
    rng = np.random.default_rng([seed, *f"nr {goal}".encode()])

    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    prbs, scs_khz, tdd = one_of(*NR_CARRIERS)
    dl_table, ul_table = (one_of("qam256", "qam256", "qam64") for _ in range(2))
    gnb = Gnb(
        NrSetup(scs_khz, tdd, NrLink(dl_table, layers=one_of(1, 2, 4)), NrLink(ul_table)),
        common_prbs=(rng.uniform(0.5, 3), rng.uniform(4, 12)),
        gap_db=rng.uniform(2, 6),
        leakage_db=rng.uniform(0.5, 2.5),
        pessimism_db=rng.uniform(-1, 4),
    )
    knobs = {"save": ("tx", "tx+shared"), "cap": ("tx", "tx+shared", "shared"), "clocks": ("none", "shared")}
    return replace(draw(seed, goal, periods), prbs=prbs, gnb=gnb, knobs=one_of(*knobs[goal]))


def wander(rng, shape, memory):
    """Return a stationary AR(1) series of unit variance along the first axis."""
    steps = rng.normal(size=shape)
    steps[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], steps, axis=0)


def load_shares(traits, rng):
    """Return the downlink's mean load in each period, as a share of its usual capacity."""
    periods, load = traits.periods, traits.load
    if traits.traffic == "day":
        day = _day(rng)
        return load * np.interp(np.linspace(0, len(day) - 1, periods), range(len(day)), day / day.max())
    if traits.traffic == "on-off":
        lengths = 1 + rng.geometric(1 / rng.uniform(4, 40), periods)
        return load * np.resize(np.repeat(np.resize([1.0, 0.0], periods), lengths), periods)
    if traits.traffic == "step":
        start = rng.uniform(0.3, 0.6) * periods
        return np.where(np.abs(np.arange(periods) - start - periods / 8) < periods / 8, 0.95, 0.06)
    return np.full(periods, load)


def _day(rng):
    """Return 720 loads, two minutes apart: a real cell's where their files are present, or else made up."""
    which, where = rng.random(2)
    if not (series := _real_loads()):
        hours = np.arange(720) / 30
        return (1.2 - np.cos(np.pi * (hours - 4) / 12)) * np.exp(0.25 * wander(rng, 720, 0.9))
    loads = series[int(which * len(series))]
    return loads[int(where * (len(loads) - 720)) :][:720]


@cache
def _real_loads():
    files = sorted(LOAD_FOLDER.glob("*.csv"))
    return [
        np.array([float(row["dl_bps"]) for row in csv.DictReader(f.read_text().splitlines())]) for f in files
    ]
