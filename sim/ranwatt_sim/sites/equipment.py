"""Builds a simulated site from a load, and from the few figures that a user knows of the equipment.

The default watts are modelled, from three outside sources:

- 3GPP TR 38.864 gives a radio of category 2 the relative powers 1 in deep sleep, 5.5 in micro sleep and 32
  while it sends, and 10 s to enter and leave deep sleep. The unit is taken as 5 W, so that a sending radio
  draws 160 W: 40 W radiated at 25 %. An awake radio without traffic sends pilots for 15 % of the time.
- A gNB without a UE adds 12 to 21 W to its host, and 16 W is taken. A sleeping carrier's stack is stopped.
- A Xeon socket without a stack draws 65 W. Both are from Ravi Shankar Prasad's ocloud-telemetry-agent.
"""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import MAX_POWER_W, MAX_WAKE_MS, Setup
from ranwatt_common.sites import MAX_SITE_CELLS
from ranwatt_sim.datasets.load import MS_PER_HOUR, Load
from ranwatt_sim.sites.scenario import SiteCell, SiteScenario
from ranwatt_sim.suite import generator, only
from ranwatt_sim.world import phy
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.model import ModelledWorld
from ranwatt_sim.world.platform import PILOT_SHARE, Platform
from ranwatt_sim.world.radio import Radio

MAX_CAPACITY_MBPS: Final = 50_000.0
METER_NOISE: Final = 0.01
"""The standard deviation of the site's meter, as a share of the power of the site when awake and idle."""
QUIET_LOAD: Final = 0.10
QUIET_HOURS: Final = 0.39
"""The share of cell-hours under :data:`QUIET_LOAD` at 1,020 stations (ITU AI/ML in 5G Challenge, 2023)."""
UPLINK_CAPACITY: Final = 0.35
"""A carrier's usual uplink capacity over its downlink's: about that of LTE with two downlink layers."""

_SNR_DB: Final = np.array([22.0, 18.0])


@dataclass(frozen=True, slots=True)
class CarrierSpec:
    """One carrier's capacity and power. Its power rises in a straight line with the downlink's load.

    :raises InputError: starting with the name of the field that is unusable.
    """

    dl_mbps: float = 100.0
    """The most that the downlink carries for the carrier's usual mix of UEs."""
    ul_mbps: float = 100.0 * UPLINK_CAPACITY
    idle_w: float = 63.0
    """The power of the carrier's radio and stack while awake without traffic."""
    full_w: float = 176.0
    asleep_w: float = 5.0
    wake_s: float = 10.0

    def __post_init__(self) -> None:
        for name, low, high in (
            ("dl_mbps", 0.1, MAX_CAPACITY_MBPS),
            ("ul_mbps", 0.01, MAX_CAPACITY_MBPS),
            ("idle_w", 0.1, MAX_POWER_W),
            ("full_w", self.idle_w, MAX_POWER_W),
            ("asleep_w", 0, self.idle_w),
            ("wake_s", 0, MAX_WAKE_MS / 1000),
        ):
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"{name} must lie from {low:g} to {high:g}, and is {value:g}")

    def world(self, setup: Setup, conditions: Conditions) -> ModelledWorld:
        """Return a modelled cell that has this carrier's capacity and power at the SNR of ``conditions``."""
        amplifier_w = (self.full_w - self.idle_w) / (1 - PILOT_SHARE)
        platform = Platform(0, 0, 0, 0, 0, self.idle_w - PILOT_SHARE * amplifier_w, 1, 0, amplifier_w)
        world = ModelledWorld(setup, conditions, platform)
        dl, ul = (
            (self.dl_mbps * 1e6, self.ul_mbps * 1e6) / world.capacity_bps(conditions.snr_db[0])
        ).tolist()
        setup = replace(
            setup,
            dl_peak_bps=dl * float(phy.DOWNLINK.rate_bps[setup.uncontrolled.dl_mcs]),
            ul_peak_bps=ul * float(phy.UPLINK.rate_bps[setup.uncontrolled.ul_mcs]),
        )
        return replace(world, setup=setup, radio=Radio((dl, ul)))


@dataclass(frozen=True, slots=True)
class Equipment:
    """A site whose first carrier is always awake, and covers the others.

    :raises InputError: starting with the name of the field that is unusable.
    """

    carriers: tuple[CarrierSpec, ...] = (CarrierSpec(),) * 3
    host_w: float = 65.0
    """The power that the site draws besides that of its carriers."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.carriers) <= MAX_SITE_CELLS:
            raise InputError(f"carriers must be 1 to {MAX_SITE_CELLS}, and are {len(self.carriers)}")
        most_w = MAX_POWER_W / (1 + 10 * METER_NOISE) - sum(carrier.full_w for carrier in self.carriers)
        if most_w < 0:
            raise InputError(f"full_w is too high: a site may draw at most {MAX_POWER_W:g} W")
        if not 0 <= self.host_w <= most_w:
            raise InputError(f"host_w must lie from 0 to {most_w:.0f}, and is {self.host_w:g}")

    @property
    def dl_capacity_bps(self) -> float:
        return 1e6 * sum(carrier.dl_mbps for carrier in self.carriers)

    def usually_loaded(self, load: Load) -> Load:
        """Scale a load so that this site has as many quiet hours as commercial stations have."""
        quiet_bps = np.quantile(load.resampled(MS_PER_HOUR).bps[:, 0], QUIET_HOURS)
        return load.scaled(QUIET_LOAD * self.dl_capacity_bps / quiet_bps)

    def under(
        self, load: Load, site_id: str = "site", seed: int = 0, actions: ActionSpace | None = None
    ) -> SiteScenario:
        """Return this site under a load, which its carriers share in proportion to their downlink capacity.

        The cells are called after the site, with ``-a``, ``-b`` and so on. Their channel is steady.

        :param actions: each carrier's radio knobs. By default it has none, and can only sleep.
        """
        rng, snr_db = generator("site", seed), np.tile(_SNR_DB, (len(load), 1))
        cells: list[SiteCell] = []
        for index, carrier in enumerate(self.carriers):
            letters = "a" * (index // 26) + chr(ord("a") + index % 26)
            setup = Setup(f"{site_id}-{letters}", actions or only(), load.period_ms)
            own_bps = load.bps * (1e6 * carrier.dl_mbps / self.dl_capacity_bps)
            world = carrier.world(setup, Conditions.of(own_bps, snr_db, rng))
            cover = cells[0].world.setup.cell_id if cells else None
            cells.append(
                SiteCell(world, cover, carrier.asleep_w if cover else None, round(1000 * carrier.wake_s))
            )
        idle_w = self.host_w + sum(carrier.idle_w for carrier in self.carriers)
        return SiteScenario(site_id, tuple(cells), load.end_unix_ms, self.host_w, METER_NOISE * idle_w, seed)
