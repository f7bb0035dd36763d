"""Reduces a clock's many frequency steps to a few levels that are worth trying."""

from collections.abc import Sequence


def thinned(levels_mhz: Sequence[float], most: int) -> tuple[float, ...]:
    """Return at most ``most`` of the frequencies, with both ends, spaced in about equal ratios."""
    kept = list(levels_mhz)
    while len(kept) > most:
        del kept[min(range(1, len(kept) - 1), key=lambda at: kept[at + 1] / kept[at - 1])]
    return tuple(kept)
