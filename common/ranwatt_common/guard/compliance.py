"""Finds the knobs that a node is asked to move, and leaves where they are."""

from collections.abc import Sequence
from typing import Final

from ranwatt_common.actions import Action, ActionSpace

PATIENCE_PERIODS: Final = 3
"""A setting may come too late for its period, and fail once."""


class Compliance:
    """Compares what was applied with what was asked for. Give it only the periods that the asker ruled."""

    def __init__(self, space: ActionSpace) -> None:
        self._space = space
        self._missed_periods: dict[str, int] = {}

    @property
    def ignored(self) -> list[str]:
        """The knobs that have not followed for several periods."""
        return [knob for knob, periods in self._missed_periods.items() if periods >= PATIENCE_PERIODS]

    def missed(self, applied: Action, asked: Sequence[Action]) -> list[str]:
        """Return the knobs that are at none of the levels asked for, even when rounded to a declared one."""
        if applied in asked:
            return []
        seen = applied, self._space.nearest(applied)
        return [knob for knob in applied.knobs if not {a[knob] for a in seen} & {a[knob] for a in asked}]

    def count(self, missed: Sequence[str]) -> None:
        """Take in a period in which these knobs, and no others, did not follow."""
        self._missed_periods = {knob: self._missed_periods.get(knob, 0) + 1 for knob in missed}
