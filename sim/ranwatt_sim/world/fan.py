"""A simulated fan, as an example of a user's own knob. The curve is typical, and its numbers are made up."""

from dataclasses import replace
from typing import Final

from ranwatt_sim.world.further import SimulatedKnob
from ranwatt_sim.world.model import ModelledWorld

_BASELINE_PERCENT: Final = 80.0
_THROTTLING_PERCENT: Final = 45.0


def _power_w(percent: float) -> float:
    """Return P = 8·s³ + 1.5/s at fan speed s: the fan's draw plus a hotter chip's leakage. Least at s = ½."""
    speed = percent / 100
    return 8 * speed**3 + 1.5 / speed


def _physics(world: ModelledWorld, percent: float) -> ModelledWorld:
    """Return the cell at a fan speed. Below 45 % the chip throttles, and both rates fall in proportion."""
    offset_w = world.platform.wall_offset_w + (_power_w(percent) - _power_w(_BASELINE_PERCENT))
    share, (dl_scale, ul_scale) = min(percent / _THROTTLING_PERCENT, 1.0), world.radio.rate_scale
    return replace(
        world,
        platform=replace(world.platform, wall_offset_w=offset_w),
        radio=replace(world.radio, rate_scale=(share * dl_scale, share * ul_scale)),
    )


FAN: Final = SimulatedKnob("fan_percent", (20.0, 35.0, 50.0, 65.0, 80.0, 95.0), _BASELINE_PERCENT, _physics)
