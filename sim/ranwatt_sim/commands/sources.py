"""Turns the options that describe a cell into scenarios."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

import numpy as np

from ranwatt_common.actions import KNOBS
from ranwatt_common.errors import InputError
from ranwatt_common.sites import MAX_SITE_CELLS
from ranwatt_sim import scenarios
from ranwatt_sim.datasets.contexts import read_contexts
from ranwatt_sim.datasets.fit_file import read_fit
from ranwatt_sim.datasets.load import MS_PER_DAY
from ranwatt_sim.datasets.rows import read_rows
from ranwatt_sim.datasets.trace import MeasuredGrid
from ranwatt_sim.episode import Scenario
from ranwatt_sim.sites.day import day_load
from ranwatt_sim.sites.equipment import CarrierSpec, Equipment
from ranwatt_sim.sites.scenario import SiteScenario
from ranwatt_sim.suite import PERIODS, generator, only
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.platform import NUC, PRESETS, Platform
from ranwatt_sim.world.radio import Radio

_QUIET_HOUR: Final = 4
"""A site that runs in real time starts at this hour of its day, so that its carriers soon sleep."""


@dataclass(frozen=True, slots=True)
class ScenarioSource:
    """The source of simulated cells: a named scenario, measured power, or a recorded load and channel.

    The default is the scenario ``day``.
    """

    scenario: str | None = None
    trace: Path | None = None
    contexts: Path | None = None
    context_cell: str | None = None
    platform: str | None = None
    """The name of a preset power model, or the path of a file that ``ranwatt-sim fit`` wrote."""
    knobs: str | None = None
    """The names of the cell's knobs, joined by commas."""

    def load(self, periods: int | None) -> Callable[[int], Scenario]:
        """Read any files once, and return a function that builds the scenario from a seed."""
        if sum(option is not None for option in (self.scenario, self.trace, self.contexts)) > 1:
            raise InputError("give only one of --scenario, --trace and --contexts")
        if self.context_cell and not self.contexts:
            raise InputError("--context-cell needs --contexts")
        name = self.scenario or "day"
        if (self.trace or name not in scenarios.CONFIGURABLE) and (self.platform or self.knobs):
            raise InputError(
                f"--platform and --knobs apply only to {', '.join(scenarios.CONFIGURABLE)} and --contexts"
            )
        if self.trace:
            measurements = MeasuredGrid.of(read_rows(self.trace))
            return lambda seed: scenarios.replay(measurements, seed, periods or PERIODS)
        if name not in scenarios.CONFIGURABLE:
            return scenarios.maker(name, periods)

        platform, radio = self._platform()
        knobs = self._knobs((*KNOBS, *scenarios.EXTRA_KNOBS)) or KNOBS
        extra = tuple(knob for name, knob in scenarios.EXTRA_KNOBS.items() if name in knobs)
        if not self.contexts:
            return scenarios.maker(
                name, periods, platform=platform, actions=only(*knobs), radio=radio, further=extra
            )
        recorded = read_contexts(self.contexts, self.context_cell)

        def make(seed: int) -> Scenario:
            offered_bps, snr_db = (np.resize(values, (periods or len(values), 2)) for values in recorded)
            conditions = Conditions.of(offered_bps, snr_db, generator("contexts", seed))
            one_ue = replace(radio, ue_offsets_db=(0.0,))
            return scenarios.modelled(
                "contexts", seed, conditions, platform, only(*knobs), one_ue, further=extra
            )

        return make

    def site(self, site_id: str, carriers: int, seed: int, periods: int | None, paced: bool) -> SiteScenario:
        """Return a site's day: squeezed into ``periods``, or if ``paced`` in seconds from a quiet hour."""
        if replace(self, knobs=None) != ScenarioSource():
            raise InputError(
                "--site has a load and watts of its own, and of a cell's options takes only --knobs"
            )
        if carriers > MAX_SITE_CELLS:
            raise InputError(f"a site may have at most {MAX_SITE_CELLS} cells")
        equipment = Equipment((CarrierSpec(),) * carriers)
        if paced:
            load = day_load(equipment, seed, MS_PER_DAY // 1000, _QUIET_HOUR)
        else:
            load = day_load(equipment, seed, periods or scenarios.DAY_PERIODS)
        return equipment.under(load, site_id, seed, only(*self._knobs(KNOBS)))

    def _knobs(self, known: Sequence[str]) -> Sequence[str]:
        knobs = [knob.strip().lower() for knob in self.knobs.split(",")] if self.knobs else []
        if unknown := set(knobs) - set(known):
            raise InputError(f"there is no knob {min(unknown)!r}; choose from {', '.join(known)}")
        return knobs

    def _platform(self) -> tuple[Platform, Radio]:
        if self.platform is None:
            return NUC, Radio()
        if preset := {name.lower(): preset for name, preset in PRESETS.items()}.get(self.platform.lower()):
            return preset, Radio()
        if not Path(self.platform).is_file():
            raise InputError(f"--platform {self.platform} is neither a file nor one of {', '.join(PRESETS)}")
        fit = read_fit(Path(self.platform))
        return fit.platform, Radio(adaptation_db=fit.uplink.adaptation_db, fading_db=fit.uplink.fading_db)
