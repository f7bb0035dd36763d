"""A simulated host's CPU and uncore clock caps, as extra knobs of its cell."""

from dataclasses import replace
from functools import partial

from ranwatt_sim.world.further import SimulatedKnob
from ranwatt_sim.world.host import HostModel
from ranwatt_sim.world.model import ModelledWorld


def clock_knobs(host: HostModel) -> tuple[SimulatedKnob, ...]:
    """Return a knob for each of a host's clocks. Baselines are the top levels, as srsRAN's tuning sets."""
    return tuple(
        SimulatedKnob(name, tuple(map(float, levels)), float(levels[-1]), partial(_physics, name))
        for name, levels in (("cpu_mhz", host.cpu_levels_mhz), ("uncore_mhz", host.uncore_levels_mhz))
        if levels
    )


def _physics(name: str, world: ModelledWorld, mhz: float) -> ModelledWorld:
    assert world.host is not None
    host = replace(world.host, cpu_mhz=mhz) if name == "cpu_mhz" else replace(world.host, uncore_mhz=mhz)
    return replace(world, host=host)
