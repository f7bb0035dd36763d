"""The power model of a simulated base station's host and amplifier."""

from dataclasses import asdict, dataclass, replace
from typing import Final, Self

import numpy as np

from ranwatt_common.errors import InputError
from ranwatt_sim.world.base import Floats

MAX_TERM: Final = 20_000.0
DOWNLINK_COST: Final = 0.39
"""srsRAN's CPU time for the downlink relative to the uplink: 0.38 per subframe, and 0.40 per bit."""
PILOT_SHARE: Final = 0.15
"""The share of a full downlink's energy that reference, synchronisation and control signals always take."""


@dataclass(frozen=True, slots=True)
class Platform:
    """The coefficients of a base station's wall power, for airtimes in use a and TX power x in dB.

    CPU = idle + Σ over the links of a·(work · cost)
    P = wall_offset + wall_gain·CPU + coupling·a_dl·a_ul + amplifier·10^(x/10)·(pilot + (1 − pilot)·a_dl)

    The work is :attr:`phy.LinkTable.work`. The idle, uplink and wall terms can be fitted to measurements.
    The downlink's cost, the coupling and the amplifier are modelled.
    """

    idle_w: float
    airtime_w: float
    coded_w_per_mbps: float
    qam16_w: float
    pass_w_per_mbps: float
    wall_offset_w: float
    wall_gain: float
    meter_noise_w: float
    amplifier_w: float = 4.0
    """The amplifier's draw at nominal TX power and full airtime: by default 1 W radiated at 25 %."""
    coupling_w: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            lowest = -MAX_TERM if name in ("wall_offset_w", "coupling_w") else 0
            if not lowest <= value <= MAX_TERM:
                raise InputError(f"{name} must lie from {lowest:g} to {MAX_TERM:g}, and is {value:g}")

    @property
    def uplink_cost(self) -> Floats:
        """The CPU's watts per unit of each of the uplink's four loads in :attr:`phy.LinkTable.work`."""
        return np.array([self.airtime_w, self.coded_w_per_mbps, self.qam16_w, self.pass_w_per_mbps])

    def scaled(self, idle_w: float, factor: float) -> Self:
        """Return a platform whose CPU idles at ``idle_w`` and draws ``factor`` times as much for traffic."""
        airtime, coded, qam16, passes = (factor * self.uplink_cost).tolist()
        return replace(
            self,
            idle_w=idle_w,
            airtime_w=airtime,
            coded_w_per_mbps=coded,
            qam16_w=qam16,
            pass_w_per_mbps=passes,
        )


NUC: Final = Platform(3.302, 0.7314, 0.03658, 0.1046, 0.007835, 5.332, 1.572, 0.29)
"""Fitted to the i7-8559U measurements of Ayala-Romero, Khalid, Garcia-Saavedra, Costa-Perez and Iosifidis."""

RAPL: Final = Platform(0, 0, 0, 0, 0, wall_offset_w=0, wall_gain=1, meter_noise_w=0.15, amplifier_w=0)
"""The platform for a ``HostModel`` whose meter sees only the CPU package, so that every other term is 0."""

SERVER_WALL: Final = replace(RAPL, wall_offset_w=79.0, wall_gain=1.226, meter_noise_w=1.0, amplifier_w=4.0)
"""The platform for a server with a wall meter. RENC's drew 225 W and 160 W with 119 W and 66 W in its CPU."""

PRESETS: Final = {
    "i7-8559U": NUC,
    # Only these CPUs' ranges of RAPL power are known, so the fitted 3.3 to 5.0 W is scaled to each.
    **{
        name: NUC.scaled(low_w, (high_w - low_w) / (5.0 - 3.3))
        for name, low_w, high_w in (("i7-8650U", 7.9, 12.3), ("i7-6700", 23.0, 29.1), ("i7-9700", 20.9, 27.2))
    },
}
