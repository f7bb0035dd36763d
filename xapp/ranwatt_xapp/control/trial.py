"""A randomised trial: some blocks of periods run at the baseline, so that the saving can be measured."""

import random
import secrets


class RandomisedTrial:
    """Cuts time into groups of 1/``share`` blocks, and draws one block in each group to run uncontrolled.

    The blocks of a group see a similar load, so comparing within groups removes the daily variation.
    """

    def __init__(self, share: float, block_periods: int, seed: str) -> None:
        self._blocks = round(1 / share)
        self._block_periods = self._least_block_periods = block_periods
        self._random = random.Random(seed)
        self.restart()

    def restart(self) -> None:
        """Abandon the present group of blocks, and begin a new one with the next period."""
        self._period = self._blocks * self._block_periods

    def next_period(self, reading_periods: int = 1, *, ready: bool = True) -> tuple[int | None, bool]:
        """Advance by one period, and return the id of its group and whether it is to run uncontrolled.

        :param reading_periods: how many periods a power reading averages. A block lasts at least twice that,
            so that a whole reading falls within it.
        :param ready: whether every cell serves. While cells wake for an uncontrolled block, the block waits,
            and the periods belong to no group.
        """
        if self._period == self._blocks * self._block_periods:
            self._period, self._block_periods = 0, max(self._least_block_periods, 2 * reading_periods)
            self._drawn = self._random.randrange(self._blocks)
            self._group = secrets.randbits(48)  # Unique across restarts, and exact in a spreadsheet.
        block = self._period // self._block_periods
        if block == self._drawn and not ready:
            return None, True
        self._period += 1
        return self._group, block == self._drawn
