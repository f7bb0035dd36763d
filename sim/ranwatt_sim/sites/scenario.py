"""What a simulated site is made of: its carriers, their users' traffic, and its host and meter."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import Setup, Site
from ranwatt_common.sites import check_site
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.model import ModelledWorld


@dataclass(frozen=True, slots=True)
class SiteCell:
    """One carrier of a simulated site."""

    world: ModelledWorld
    """The carrier while it is awake. Its load is that of its own users, and its power leaves out the host."""
    covered_by: str | None = None
    asleep_w: float | None = None
    """The carrier's power while it sleeps, or ``None`` if it cannot sleep."""
    wake_ms: int = 0
    """The time from the order to wake until the carrier serves. Meanwhile it draws its idle power."""
    faults: FaultModel = field(default_factory=lambda: FaultModel(reports_ues_lost=True))

    def setup(self, site_id: str) -> Setup:
        """Return what this carrier's node declares: the world's knobs, and ``awake`` if it can sleep."""
        setup = replace(self.world.setup, simulated=True, site=Site(site_id, self.covered_by))
        if self.asleep_w is None:
            return setup
        return replace(
            setup,
            site=Site(site_id, self.covered_by, self.wake_ms),
            actions=replace(setup.actions, more={AWAKE: (0, 1)}),
            baseline=setup.uncontrolled.with_levels({AWAKE: 1}),
            initial_safe=tuple(action.with_levels({AWAKE: 1}) for action in setup.initial_safe),
        )


@dataclass(frozen=True, eq=False)
class SiteScenario:
    """A simulated site over a series of periods, whose load is drawn beforehand whatever the actions.

    P = host + Σ over the carriers of (its sleeping power while asleep, and else its world's power)

    :raises InputError: if the cells cannot form a site.
    """

    site_id: str
    cells: tuple[SiteCell, ...]
    end_unix_ms: NDArray[np.int64]
    """The time at which each period ends."""
    host_w: float = 0.0
    """The power that the site draws besides that of its carriers."""
    meter_noise_w: float = 0.0
    """The standard deviation of the site's one meter."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_site(self.setups)

    @cached_property
    def setups(self) -> tuple[Setup, ...]:
        return tuple(cell.setup(self.site_id) for cell in self.cells)

    @property
    def periods(self) -> int:
        return len(self.end_unix_ms)

    @property
    def period_ms(self) -> int:
        return self.setups[0].period_ms

    @cached_property
    def own_bps(self) -> Floats:
        """The traffic of each cell's own users, by period, link and cell."""
        return np.stack([cell.world.offered_bps for cell in self.cells], axis=-1)
