"""Turns the options that describe a cell into scenarios."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ranwatt_common.actions import KNOBS
from ranwatt_common.errors import InputError
from ranwatt_sim import scenarios
from ranwatt_sim.datasets.contexts import read_contexts
from ranwatt_sim.datasets.fit_file import read_fit
from ranwatt_sim.datasets.rows import read_rows
from ranwatt_sim.datasets.trace import MeasuredGrid
from ranwatt_sim.episode import Scenario
from ranwatt_sim.suite import PERIODS, generator, only
from ranwatt_sim.world.conditions import Conditions
from ranwatt_sim.world.platform import NUC, PRESETS, Platform
from ranwatt_sim.world.radio import Radio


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
        knobs = [knob.strip().lower() for knob in self.knobs.split(",")] if self.knobs else KNOBS
        known = (*KNOBS, *scenarios.EXTRA_KNOBS)
        if unknown := set(knobs) - set(known):
            raise InputError(f"there is no knob {min(unknown)!r}; choose from {', '.join(known)}")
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

    def _platform(self) -> tuple[Platform, Radio]:
        if self.platform is None:
            return NUC, Radio()
        if preset := {name.lower(): preset for name, preset in PRESETS.items()}.get(self.platform.lower()):
            return preset, Radio()
        if not Path(self.platform).is_file():
            raise InputError(f"--platform {self.platform} is neither a file nor one of {', '.join(PRESETS)}")
        fit = read_fit(Path(self.platform))
        return fit.platform, Radio(adaptation_db=fit.uplink.adaptation_db, fading_db=fit.uplink.fading_db)
