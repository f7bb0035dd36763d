"""One row of a calibration's tables."""

from dataclasses import dataclass, field
from typing import Self

from ranwatt_agent.node.calibration.effects import Effect
from ranwatt_agent.node.calibration.speeds import LinkEstimate
from ranwatt_agent.node.calibration.trials import Setting
from ranwatt_common.actions import Action, ActionSpace


@dataclass(slots=True)
class Treatment(Setting):
    """One knob at one level, with the others at their baseline. The baseline itself has no knob."""

    knob: str = ""
    level: float = 0
    effects: dict[str, Effect] = field(default_factory=dict)
    """By quantity. One that too few blocks measured is absent."""
    links: dict[str, LinkEstimate] = field(default_factory=dict)

    @classmethod
    def of(cls, space: ActionSpace, start: Action, knob: str, level: float) -> Self:
        """Return ``start`` with one knob moved, together with any knob that is tied to it."""
        return cls(space.complete({**dict(start.items()), knob: level}), knob=knob, level=level)
