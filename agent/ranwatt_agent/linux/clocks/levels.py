"""A choice among a clock's steps."""

from collections.abc import Sequence


def thinned(levels_mhz: Sequence[float], most: int) -> tuple[float, ...]:
    """Keep both ends, and even out the ratios between the rest, since slot time goes as 1/f."""
    kept = list(levels_mhz)
    while len(kept) > most:
        del kept[min(range(1, len(kept) - 1), key=lambda at: kept[at + 1] / kept[at - 1])]
    return tuple(kept)
