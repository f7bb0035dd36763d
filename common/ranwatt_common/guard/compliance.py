"""Detects the knobs that a node is asked to change, but reports as unchanged."""

from collections.abc import Sequence
from typing import Final

from ranwatt_common.actions import Action, ActionSpace

PATIENCE_PERIODS: Final = 3
"""A knob counts as ignored by the node once it misses its requested level this many periods in a row."""


class Compliance:
    """Compares applied actions with requested ones. Give it only periods whose action the requester chose."""

    def __init__(self, space: ActionSpace) -> None:
        self._space = space
        self._missed_periods: dict[str, int] = {}

    @property
    def ignored(self) -> list[str]:
        """The knobs that have missed their requested level in several periods in a row."""
        return [knob for knob, periods in self._missed_periods.items() if periods >= PATIENCE_PERIODS]

    def missed(self, applied: Action, asked: Sequence[Action]) -> list[str]:
        """Return the knobs whose applied level is in none of the ``asked`` actions, even after rounding.

        A cell that is asleep or still waking has no knob to set, and so misses none.
        """
        if applied in asked or not applied.awake:
            return []
        seen = applied, self._space.nearest(applied)
        return [knob for knob in applied.knobs if not {a[knob] for a in seen} & {a[knob] for a in asked}]

    def count(self, missed: Sequence[str]) -> None:
        """Record a period in which the ``missed`` knobs, and no others, were not at their requested level."""
        self._missed_periods = {knob: self._missed_periods.get(knob, 0) + 1 for knob in missed}
