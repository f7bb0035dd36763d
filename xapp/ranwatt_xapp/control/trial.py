"""Draws the blocks of periods that run uncontrolled."""

import random
import secrets


class Trial:
    """Cuts time into groups of 1/``share`` blocks, and leaves one block in each, at random, uncontrolled.

    A group's blocks see much the same load, so comparing within groups takes the day's swing out.
    """

    def __init__(self, share: float, block_periods: int, seed: str) -> None:
        self._blocks = round(1 / share)
        self._block_periods = block_periods
        self._random = random.Random(seed)
        self.restart()

    def restart(self) -> None:
        """Begin a new group with the next period."""
        self._period = self._blocks * self._block_periods

    def next_period(self) -> tuple[int, bool]:
        """Return the next period's group, and whether it runs uncontrolled."""
        if self._period == self._blocks * self._block_periods:
            self._period = 0
            self._drawn = self._random.randrange(self._blocks)
            self._group = secrets.randbits(48)  # Unique across restarts, and exact in a spreadsheet.
        block = self._period // self._block_periods
        self._period += 1
        return self._group, block == self._drawn
