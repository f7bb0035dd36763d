"""The suite of simulated cells on which policies are compared: twelve kinds, each drawn from a seed."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Final

import numpy as np

from ranwatt_common.actions import KNOBS, ActionSpace
from ranwatt_sim.episode import Scenario
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.world import oracle, phy
from ranwatt_sim.world.air import LTE_10MHZ, NR_100MHZ, AirInterface
from ranwatt_sim.world.base import Pair
from ranwatt_sim.world.conditions import Conditions, ar1_process, slow_sinusoid
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import NUC, PRESETS, Platform
from ranwatt_sim.world.radio import REACH_SNR_DB, Radio
from ranwatt_xapp.policy import Balance, Cap

PERIODS: Final = 300
JUDGING_SEEDS: Final = range(5)


def only(*knobs: str) -> ActionSpace:
    """Return the full action space with every knob but ``knobs`` fixed at its highest level."""
    full = ActionSpace.full()
    fixed = set(KNOBS) - set(knobs)
    return replace(full, **{knob: getattr(full, knob)[-1:] for knob in fixed})


def _server(rng: np.random.Generator) -> Platform:
    """Return a 300 W server and radio, with a wall meter whose noise is about 1 %.

    A bit costs the server as much as it costs the i7-8559U, and a full slot about 20 times as much.
    """
    cpu = replace(NUC.scaled(90.0, rng.uniform(16, 24)), coded_w_per_mbps=NUC.coded_w_per_mbps)
    return replace(cpu, wall_offset_w=50.0, wall_gain=1.15, meter_noise_w=3.0)


def _coupled(rng: np.random.Generator) -> Platform:
    """Return a CPU on which 16QAM and decoding at a low SNR margin cost more than the airtime they save."""
    passes, qam16 = rng.uniform((5, 4), (8, 7))
    return replace(
        NUC,
        pass_w_per_mbps=passes * NUC.pass_w_per_mbps,
        qam16_w=qam16 * NUC.qam16_w,
        coupling_w=rng.choice((-1.2, 3.0)) * rng.uniform(0.7, 1.0),
    )


@dataclass(frozen=True, slots=True)
class CellKind:
    """One kind of cell in the suite. Each pair is a range from which that parameter is drawn uniformly."""

    summary: str
    snr_db: tuple[Pair, Pair] = ((16, 22), (12, 20))
    swing_db: float = 10.0
    """The peak-to-peak amplitude of the SNR's slow variation."""
    rate_scale: Pair = (0.92, 1.08)
    adaptation_db: Pair = (0.0, phy.OUTER_LOOP_DB)
    amplifier_w: Pair = (3.0, 6.0)
    platform: Callable[[np.random.Generator], Platform] = lambda _: NUC
    actions: ActionSpace = field(default_factory=ActionSpace.full)
    air: AirInterface = LTE_10MHZ
    faults: FaultModel = field(default_factory=FaultModel)


KINDS: Final = {
    "fast": CellKind("rates 30 % above srsRAN's tables", rate_scale=(1.27, 1.33)),
    "slow": CellKind("rates 30 % below srsRAN's tables", rate_scale=(0.67, 0.73), adaptation_db=(-2, 1)),
    "weak": CellKind(
        "CQI of 3 to 6, and UEs that drop out at low TX power", snr_db=((8, 12), (5, 9)), swing_db=6.0
    ),
    "saturated": CellKind("CQI stuck at 15", snr_db=((38, 44), (37, 40))),
    "swinging": CellKind("channels that swing by 20 dB", snr_db=((17, 21), (15, 18)), swing_db=20.0),
    "cheap-amplifier": CellKind("an amplifier of under half a watt", amplifier_w=(0.1, 0.5)),
    "costly-amplifier": CellKind("an amplifier that draws more than the host", amplifier_w=(20, 40)),
    "coupled": CellKind(
        "power that couples the links and is not monotonic in MCS",
        snr_db=((16, 22), (11, 16)),
        adaptation_db=(4, 5),
        platform=_coupled,
    ),
    "nr-300w": CellKind(
        "100 MHz of NR on a 300 W platform", amplifier_w=(70, 110), platform=_server, air=NR_100MHZ
    ),
    "few-knobs": CellKind(
        "a desktop CPU with fixed TX power and downlink MCS",
        platform=lambda _: PRESETS["i7-6700"],
        actions=only("dl_airtime", "ul_mcs", "ul_airtime"),
    ),
    "shared-airtime": CellKind(
        "TX power, and one airtime cap for both links",
        platform=lambda _: PRESETS["i7-8650U"],
        actions=replace(only("tx_power_db", "dl_airtime", "ul_airtime"), shared_airtime=True),
    ),
    "bare": CellKind(
        "minimal reports, and no declared width or peak rates",
        rate_scale=(0.7, 1.3),
        faults=FaultModel(minimal_reports=True),
    ),
}


def generator(name: str, seed: int) -> np.random.Generator:
    """Return a random number generator that depends on both the name and the seed."""
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def suite_cell(name: str, seed: int, periods: int = PERIODS) -> Scenario:
    """Return a cell of the named kind in :data:`KINDS`, whose load and channel vary smoothly."""
    kind, rng = KINDS[name], generator(name, seed)
    setup = kind.air.setup(f"{name}-{seed}", kind.actions)
    if kind.faults.minimal_reports:
        setup = replace(setup, prbs=None)
    rate_scale = rng.uniform(*kind.rate_scale, size=2)
    spread_db = rng.uniform(1, 3)
    radio = Radio(
        (float(rate_scale[0]), float(rate_scale[1])),
        rng.uniform(*kind.adaptation_db),
        rng.uniform(0.7, 1.5),
        (spread_db, 0.0, -spread_db),
        air=kind.air,
    )
    platform = replace(kind.platform(rng), amplifier_w=rng.uniform(*kind.amplifier_w))
    mean_snr_db = np.array([rng.uniform(*snr_db) for snr_db in kind.snr_db])
    snr_db = (
        mean_snr_db
        + kind.swing_db / 2 * slow_sinusoid(rng, periods)[:, None]
        + ar1_process(rng, (periods, 2), 0.15)
    )
    # Each link's load swings by a factor of 6 to 15, about as a day's does, and peaks at or above what the
    # cell can usually carry. Over a narrower range one constant action would be nearly the best throughout.
    load = np.column_stack(
        [
            rng.uniform(1.0, 1.5) * rng.uniform(6, 15) ** ((slow_sinusoid(rng, periods) - 1) / 2)
            for _ in range(2)
        ]
    )
    shares = Conditions.of(load * np.exp(ar1_process(rng, (periods, 2), 0.015)), snr_db, rng)
    world = ModelledWorld(setup, shares, platform, radio)
    conditions = replace(shares, offered_bps=shares.offered_bps * world.capacity_bps(mean_snr_db))
    return with_goals(name, seed, replace(world, conditions=conditions), kind.faults)


def with_goals(name: str, seed: int, world: ModelledWorld, faults: FaultModel | None = None) -> Scenario:
    """Return a scenario for a modelled cell, with goals that make a difference on that cell.

    The scenario has a safe action that keeps its UEs, a price δ of a watt, and a power cap.

    Three mean powers set the scale: P₀ of the safe action, the least P₁ that serves what the uncontrolled
    cell serves, and P₂ of the uncontrolled cell. The cap lies between P₀ and P₁, and above the safe action's
    peak. δ is about 1 / √((P₁ − P₀)·(P₂ − P₀)), so that power and reward are of like size.
    """
    rng, space = generator(f"{name} goals", seed), world.setup.actions
    floor_db = REACH_SNR_DB + 2 - min(world.radio.ue_offsets_db) - world.conditions.snr_db[:, 0].min()
    safe = replace(
        space.lowest,
        tx_power_db=min(
            (level for level in space.tx_power_db if level >= floor_db), default=space.tx_power_db[-1]
        ),
        dl_airtime=min(level for level in space.dl_airtime if level >= world.radio.min_airtime),
        ul_airtime=min(level for level in space.ul_airtime if level >= world.radio.min_airtime),
    )
    offered_bps = [(dl_bps, ul_bps) for dl_bps, ul_bps in world.offered_bps.tolist()]
    safe_w = np.array([world.play(t, safe, bps, world.ues).power_w for t, bps in enumerate(offered_bps)])
    steps_w = []
    for period in range(0, len(offered_bps), max(len(offered_bps) // 30, 1)):
        baseline = world.play(period, world.setup.uncontrolled, offered_bps[period], world.ues)
        steps_w.append(
            (oracle.least_power(world, period, offered_bps[period], baseline.served_bps)[1], baseline.power_w)
        )
    needed_w, baseline_w = np.maximum(np.mean(steps_w, axis=0) - safe_w.mean(), 0.01)
    delta = rng.uniform(0.8, 1.3) / np.sqrt(needed_w * baseline_w)
    cap_w = max(safe_w.mean() + rng.uniform(0.6, 0.85) * needed_w, 1.01 * safe_w.max())
    world = replace(world, setup=replace(world.setup, initial_safe=(safe,)))
    return Scenario(
        name, seed, world, Balance(float(f"{delta:.3g}")), Cap(round(float(cap_w), 2)), faults or FaultModel()
    )
