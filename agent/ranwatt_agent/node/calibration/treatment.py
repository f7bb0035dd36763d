"""A treatment of the calibration experiment: one knob at one level, with its measured effects."""

from dataclasses import dataclass, field
from typing import Self

from ranwatt_agent.node.calibration.effects import Effect
from ranwatt_agent.node.calibration.speeds import LinkEstimate
from ranwatt_agent.node.calibration.trials import Setting
from ranwatt_common.actions import Action, ActionSpace


@dataclass(slots=True)
class Treatment(Setting):
    """One knob at one level, with the others at their baseline. For the baseline, ``knob`` is empty."""

    knob: str = ""
    level: float = 0
    effects: dict[str, Effect] = field(default_factory=dict)
    """The change from the baseline in each quantity, such as ``power_w``, that was measured often enough."""
    links: dict[str, LinkEstimate] = field(default_factory=dict)

    @classmethod
    def of(cls, space: ActionSpace, start: Action, knob: str, level: float) -> Self:
        """Return the treatment that moves one knob of ``start``, and any knob tied to it, to ``level``."""
        return cls(space.complete({**dict(start.items()), knob: level}), knob=knob, level=level)
