"""The named simulated scenarios: ordinary days, hosts with clocks, stress tests, and measured rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import ArrayLike

from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_sim.datasets.trace import MeasuredGrid, TraceWorld
from ranwatt_sim.episode import Scenario
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.suite import KINDS, PERIODS, generator, only, suite_cell, with_goals
from ranwatt_sim.world.air import NR_20MHZ, NR_100MHZ
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.conditions import Conditions, ar1_process, daily_load, on_off_process, slow_sinusoid
from ranwatt_sim.world.fan import FAN
from ranwatt_sim.world.further import ExtraKnobWorld, SimulatedKnob, clock_knobs
from ranwatt_sim.world.host import DESKTOP, SERVER, TAIL_SHAPE, HostModel
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import NUC, PRESETS, RAPL, Platform
from ranwatt_sim.world.radio import Radio
from ranwatt_sim.world.slots import Interference
from ranwatt_xapp.policy import Balance, Cap

DAY_PERIODS: Final = 1440
STOCK_SRSENB: Final = only("tx_power_db")
"""The action space of an unmodified srsenb, which can change only its TX power at run time."""
STOCK: Final[dict[str, Any]] = {"actions": STOCK_SRSENB, "faults": FaultModel(stock_srsenb=True)}
"""Arguments for a cell with an unmodified srsenb's knob and reports, as in ``near(seed, **STOCK)``."""
GNB_100MHZ: Final[dict[str, Any]] = {"radio": Radio(air=NR_100MHZ), "faults": FaultModel()}
"""Arguments that give a host the 100 MHz NR cell, as in ``neighbour(seed, host=SERVER, **GNB_100MHZ)``."""
EXTRA_KNOBS: Final = {knob.name: knob for knob in (FAN,)}
"""The simulated extra knobs that ``--knobs`` can add to a cell, by name."""

_MEAN_SNR_DB: Final = np.array([22.0, 18.0])
_CAPACITY_BPS: Final = np.array([34e6, 22e6])  # Roughly, at those SNRs.
_FIVE_UES_DB: Final = (6.0, 3.0, 0.0, -3.0, -6.0)  # With a path loss of d^3.5, distances within a factor 2.2.
_UPLINK_LOAD: Final = 0.4  # As a share of the downlink's, each relative to its own capacity.


def modelled(
    name: str,
    seed: int,
    conditions: Conditions,
    platform: Platform = NUC,
    actions: ActionSpace | None = None,
    radio: Radio | None = None,
    faults: FaultModel | None = None,
    further: tuple[SimulatedKnob, ...] = (),
    host: HostModel | None = None,
    interference: Interference | None = None,
) -> Scenario:
    """Return a cell under the given conditions: by default 10 MHz of LTE, with all five radio knobs.

    :param further: any extra knobs, such as a fan.
    """
    radio = radio or Radio()
    setup = radio.air.setup(f"{name}-{seed}", actions or ActionSpace.full())
    setup = replace(setup, power_excludes_radio=platform is RAPL)
    world = ModelledWorld(setup, conditions, platform, radio, host, interference)
    scenario = with_goals(name, seed, world, faults)
    further += clock_knobs(host) if host else ()
    assert isinstance(scenario.world, ModelledWorld)
    return replace(scenario, world=ExtraKnobWorld(scenario.world, further)) if further else scenario


def day_conditions(
    seed: int, periods: int = DAY_PERIODS, capacity_bps: ArrayLike = _CAPACITY_BPS
) -> Conditions:
    """Return one day's load and channel from midnight, compressed into ``periods``, with bursts and fading.

    The hourly load peaks at 75 % of the downlink's capacity and 50 % of the uplink's.
    """
    rng = generator("day", seed)
    bursts = np.column_stack([1 + 0.8 * on_off_process(rng, periods, every=60, lasting=3) for _ in range(2)])
    load = (
        daily_load(periods)[:, None]
        * (0.75, 0.5)
        * bursts
        * np.exp(ar1_process(rng, (periods, 2), 0.05, 0.8))
    )
    return Conditions.of(load * np.asarray(capacity_bps), _shadowed_db(_MEAN_SNR_DB, rng, periods), rng)


def _shadowed_db(mean_snr_db: Floats, rng: np.random.Generator, periods: int) -> Floats:
    """Return SNRs that wander slowly by 2 dB on both links together, and quickly by 0.5 dB on each."""
    return mean_snr_db + ar1_process(rng, (periods, 1), 0.3, 0.99) + ar1_process(rng, (periods, 2), 0.3, 0.8)


def inelastic_day(
    seed: int, periods: int = DAY_PERIODS, actions: ActionSpace | None = None, **equipment: Any
) -> Scenario:
    """A real cell's hourly load as fixed-rate streams, with bursts and fading."""
    scenario = modelled("day", seed, day_conditions(seed, periods), actions=actions, **equipment)
    return replace(scenario, name="inelastic-day")


def _files(
    name: str,
    seed: int,
    load: Floats,
    mean_snr_db: ArrayLike,
    radio: Radio | None = None,
    **equipment: Any,
) -> Scenario:
    """Return a cell whose five UEs transfer files.

    :param load: each period's downlink traffic, as a share of the downlink's mean capacity. A second column
        may give the uplink's traffic in the same unit.
    """
    rng, periods, mean_snr_db = (
        generator(f"{name} files", seed),
        len(load),
        np.asarray(mean_snr_db, dtype=float),
    )
    radio = replace(radio or Radio(), ue_offsets_db=_FIVE_UES_DB)
    links = load if load.ndim == 2 else np.outer(load, (1, _UPLINK_LOAD))
    shares = Conditions.of(links, _shadowed_db(mean_snr_db, rng, periods), rng)
    plain = ModelledWorld(radio.air.setup(name, ActionSpace.full()), shares, NUC, radio)
    capacity_bps = plain.capacity_bps(mean_snr_db)
    conditions = replace(shares, offered_bps=links * (capacity_bps[0] if load.ndim == 2 else capacity_bps))
    scenario = modelled(name, seed, conditions, radio=radio, **equipment)
    # Files can fill both links in any period, and the safe action must hold the cap even then.
    world, safe = scenario.world, scenario.setup.safe_actions[0]
    full_w = max(world.play(t, safe, (np.inf, np.inf), world.ues).power_w for t in range(periods))
    return replace(scenario, elastic=True, cap=Cap(max(scenario.cap.power_cap_w, round(1.02 * full_w, 2))))


def day(seed: int, periods: int = DAY_PERIODS, **equipment: Any) -> Scenario:
    """Five UEs that download and upload files, at a real cell's hourly load, which peaks at 60 %."""
    return _files("day", seed, 0.6 * daily_load(periods), _MEAN_SNR_DB, **equipment)


def near(seed: int, periods: int = PERIODS, **equipment: Any) -> Scenario:
    """Files at 25 % load, for UEs at 32 to 44 dB of SNR: more than CQI 15 needs."""
    return _files("near", seed, np.full(periods, 0.25), (38, 28), **equipment)


def far(seed: int, periods: int = PERIODS, **equipment: Any) -> Scenario:
    """Files at 25 % load, for UEs at 6 to 18 dB of SNR: any cut in TX power slows them."""
    return _files("far", seed, np.full(periods, 0.25), (12, 10), **equipment)


def busy(seed: int, periods: int = PERIODS, **equipment: Any) -> Scenario:
    """Files at a steady 60 % load, as in the day's busiest hour, for UEs at 16 to 28 dB of SNR."""
    return _files("busy", seed, np.full(periods, 0.6), _MEAN_SNR_DB, **equipment)


def nr_20mhz(seed: int, periods: int = DAY_PERIODS, radio: Radio | None = None, **equipment: Any) -> Scenario:
    """The day of files on a 20 MHz NR cell, with TDD, 256QAM and one layer."""
    radio = replace(radio or Radio(), air=NR_20MHZ)
    return _files("nr-20mhz", seed, 0.6 * daily_load(periods), _MEAN_SNR_DB, radio, **equipment)


def _on_host(
    name: str,
    seed: int,
    load: Floats,
    host: HostModel,
    interference: dict[str, Floats] | None = None,
    **equipment: Any,
) -> Scenario:
    """Return a cell with file traffic, a stock stack and a RAPL meter, whose only knobs are the clocks."""
    undisturbed = Interference.none(len(load), generator(f"{name} slots", seed))
    equipment = {**STOCK, "actions": only(), "platform": RAPL, **equipment}
    return _files(
        name,
        seed,
        load,
        _MEAN_SNR_DB,
        host=host,
        interference=replace(undisturbed, **interference or {}),
        **equipment,
    )


def _from_half_way(periods: int, before: float, after: float) -> Floats:
    return np.where(np.arange(periods) < periods // 2, before, after)


def host_day(seed: int, periods: int = DAY_PERIODS, host: HostModel = DESKTOP, **equipment: Any) -> Scenario:
    """A day of files on a desktop whose CPU clock can be capped, with a stock stack and a RAPL meter."""
    return _on_host(f"{host.name}-day", seed, 0.6 * daily_load(periods), host, **equipment)


def server_day(seed: int, periods: int = DAY_PERIODS, **equipment: Any) -> Scenario:
    """A day of files on a server whose CPU and uncore clocks can be capped, with a RAPL meter."""
    return host_day(seed, periods, SERVER, **equipment)


def nr_100mhz(
    seed: int, periods: int = DAY_PERIODS, load: Floats | None = None, **equipment: Any
) -> Scenario:
    """A day of files on a 100 MHz NR cell with four layers, whose server's two clocks can be capped."""
    load = 0.6 * daily_load(periods) if load is None else load
    return _on_host("nr-100mhz", seed, load, SERVER, **{**GNB_100MHZ, **equipment})


def first_burst(
    seed: int, periods: int = DAY_PERIODS, host: HostModel = DESKTOP, **equipment: Any
) -> Scenario:
    """A host with clocks whose load jumps from nothing to 60 % after a fifth of the run."""
    load = np.where(np.arange(periods) < periods // 5, 0.0, 0.6)
    return _on_host("first-burst", seed, load, host, **equipment)


def later_tail(
    seed: int, periods: int = DAY_PERIODS, host: HostModel = DESKTOP, **equipment: Any
) -> Scenario:
    """A host with clocks whose slot times grow a longer tail half way through, with the same median."""
    shape = _from_half_way(periods, TAIL_SHAPE, 9.0)  # The 99.9th percentile goes from 1.7 to 2.2 medians.
    return _on_host("later-tail", seed, np.full(periods, 0.3), host, {"tail_shape": shape}, **equipment)


def neighbour(seed: int, periods: int = DAY_PERIODS, host: HostModel = DESKTOP, **equipment: Any) -> Scenario:
    """A host with clocks where, from half way, another program quadruples the stack's cache misses."""
    misses = _from_half_way(periods, 1.0, 4.0)
    return _on_host("neighbour", seed, np.full(periods, 0.3), host, {"misses": misses}, **equipment)


def own_lates(seed: int, periods: int = DAY_PERIODS, host: HostModel = DESKTOP, **equipment: Any) -> Scenario:
    """A day on a host that stalls in one period in twenty, which makes a few slots late at any clock."""
    rng = generator("stalls", seed)
    stalled = (rng.random(periods) < 0.05) * rng.geometric(0.5, periods).astype(float)
    return _on_host(
        "own-lates", seed, 0.6 * daily_load(periods), host, {"stalled_slots": stalled}, **equipment
    )


def replay(measurements: MeasuredGrid, seed: int, periods: int = PERIODS) -> Scenario:
    """Return a scenario that replays measurements, with a price δ and a power cap that suit the i7-8559U."""
    return Scenario("trace", seed, TraceWorld.of(measurements, seed, periods), Balance(0.25), Cap(12.0))


def _slow_channel(name: str, seed: int, load: Floats) -> Conditions:
    """Return a cell's conditions: a slowly varying channel, and the given load.

    ``load`` is a share of the capacity for each period, or for each period and link.
    """
    rng, periods = generator(name, seed), len(load)
    snr_db = _MEAN_SNR_DB + slow_sinusoid(rng, periods)[:, None] + ar1_process(rng, (periods, 2), 0.15)
    load = load.reshape(periods, -1) * np.exp(ar1_process(rng, (periods, 2), 0.015))
    return Conditions.of(load * _CAPACITY_BPS, snr_db, rng)


def steady(seed: int, periods: int = PERIODS) -> Scenario:
    """Heavy load and a good channel that hardly move, as in Ayala-Romero et al.'s plots of convergence."""
    return modelled("steady", seed, _slow_channel("steady", seed, np.full(periods, 0.7)))


def bursts(seed: int, periods: int = PERIODS) -> Scenario:
    """Load that triples without warning, for about three periods in thirty."""
    rng = generator("burst times", seed)
    load = np.column_stack([0.25 + 0.5 * on_off_process(rng, periods, every=30, lasting=3) for _ in range(2)])
    return modelled("bursts", seed, _slow_channel("bursts", seed, load))


def idle(seed: int, periods: int = PERIODS) -> Scenario:
    """Links that fall idle straight from overload, so that their queues drain with no arrivals."""
    rng = generator("idle times", seed)
    quiet = np.column_stack([on_off_process(rng, periods, every=25, lasting=10) for _ in range(2)])
    load = np.where(quiet, 0.0, np.where(np.roll(quiet, -1, axis=0), 1.3, 0.4))
    return modelled("idle", seed, _slow_channel("idle", seed, load))


def step(seed: int, periods: int = PERIODS, admitted_only: bool = False) -> Scenario:
    """Light load that rises tenfold half way through, to 70 % of capacity."""
    load = _from_half_way(periods, 0.07, 0.7)
    name = "admitted-only" if admitted_only else "step"
    return modelled(
        name, seed, _slow_channel("step", seed, load), faults=FaultModel(admitted_only=admitted_only)
    )


def admitted_only(seed: int, periods: int = PERIODS) -> Scenario:
    """A tenfold step in load, with a node that counts only the arrivals that its queue admitted."""
    return step(seed, periods, admitted_only=True)


def fragile(seed: int, periods: int = PERIODS) -> Scenario:
    """Light load, and a UE 16 dB below the rest that low TX power drops. The lowest airtime drops all."""
    radio = Radio(ue_offsets_db=(2.0, 0.0, -16.0), min_airtime=0.08)
    return modelled("fragile", seed, _slow_channel("fragile", seed, np.full(periods, 0.04)), radio=radio)


def bad_readings(seed: int, periods: int = PERIODS) -> Scenario:
    """One report in ten has a missing or impossible value, and one power reading in twenty is late."""
    conditions = _slow_channel(
        "bad-readings", seed, 0.4 + 0.3 * slow_sinusoid(generator("load", seed), periods)
    )
    return modelled("bad-readings", seed, conditions, faults=FaultModel(corrupted_share=0.1, late_share=0.05))


def ignored_knobs(seed: int, periods: int = PERIODS) -> Scenario:
    """A stack that acknowledges all five radio knobs, and obeys only TX power."""
    conditions = _slow_channel(
        "ignored-knobs", seed, 0.4 + 0.3 * slow_sinusoid(generator("load", seed), periods)
    )
    faults = FaultModel(ignored_knobs=("dl_mcs", "dl_airtime", "ul_mcs", "ul_airtime"))
    return modelled("ignored-knobs", seed, conditions, actions=STOCK_SRSENB, faults=faults)


def drift(seed: int, periods: int = PERIODS) -> Scenario:
    """A busy cell whose power rises by 15 % half way through, under a cap that can still be met."""
    conditions = _slow_channel("drift", seed, np.full(periods, 0.8))
    shifted = replace(conditions, power_scale=_from_half_way(periods, 1.0, 1.15))
    return modelled("drift", seed, shifted, PRESETS["i7-8650U"])


def own_knob(seed: int, periods: int = PERIODS, actions: ActionSpace = STOCK_SRSENB) -> Scenario:
    """TX power and a user's own knob: a fan at 80 % speed, which draws least at 50 % and costs rate below."""
    conditions = _slow_channel("own-knob", seed, 0.5 + 0.25 * slow_sinusoid(generator("load", seed), periods))
    return modelled("own-knob", seed, conditions, actions=actions, further=(FAN,))


STRESS_TESTS: Final[dict[str, Callable[[int, int], Scenario]]] = {
    "bursts": bursts,
    "idle": idle,
    "step": step,
    "admitted-only": admitted_only,
    "fragile": fragile,
    "bad-readings": bad_readings,
    "ignored-knobs": ignored_knobs,
    "drift": drift,
}
CONFIGURABLE: Final[dict[str, Callable[..., Scenario]]] = {
    "day": day,
    "near": near,
    "far": far,
    "busy": busy,
    "inelastic-day": inelastic_day,
    "nr-20mhz": nr_20mhz,
}
"""The scenarios that also take the optional arguments of :func:`modelled`, such as ``platform``."""
HOSTED: Final[dict[str, Callable[..., Scenario]]] = {
    "desktop-day": host_day,
    "server-day": server_day,
    "nr-100mhz": nr_100mhz,
    "first-burst": first_burst,
    "later-tail": later_tail,
    "neighbour": neighbour,
    "own-lates": own_lates,
}
"""The scenarios whose host has clock knobs. All take ``actions``, and the last four a ``host``."""
_OTHERS: Final[dict[str, Callable[..., Scenario]]] = {
    **CONFIGURABLE,
    "steady": steady,
    **STRESS_TESTS,
    "own-knob": own_knob,
    **HOSTED,
}


def descriptions() -> dict[str, str]:
    """Return a one-line description of each scenario, by name."""
    suite = {name: f"In the suite: {kind.summary}." for name, kind in KINDS.items()}
    return {name: make.__doc__ or "" for name, make in _OTHERS.items()} | suite


def maker(name: str, periods: int | None = None, **equipment: Any) -> Callable[[int], Scenario]:
    """Return a function that builds the named scenario from a seed."""
    if name in KINDS:
        return lambda seed: suite_cell(name, seed, periods or PERIODS)
    if name in _OTHERS:
        return lambda seed: _OTHERS[name](seed, *([periods] if periods else []), **equipment)
    raise InputError(f"there is no scenario {name!r}; choose from {', '.join(descriptions())}")


def named(name: str, seed: int, periods: int | None = None) -> Scenario:
    """Return the named scenario for one seed."""
    return maker(name, periods)(seed)
