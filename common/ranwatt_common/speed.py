"""How fast a download runs on a link that it shares with others: the user-perceived throughput."""

from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_DOWNLOADS: Final = 10
"""At once. Users are few, so an overloaded link still gives each a share, where an endless queue gives none."""
LOAD_PERIODS: Final = 25
"""The load is a mean over about so many periods, because within one a single download can fill the link."""

_FULL: Final = 1e6  # Beyond this utilisation the speed no longer changes, and uⁿ would overflow.


def download_speed_bps(capacity_bps: ArrayLike, load_bps: ArrayLike) -> NDArray[np.float64]:
    """Return a download's size over its mean duration, under processor sharing (M/G/1/N-PS).

        speed = C · Σ uⁿ / Σ n·uⁿ,    n = 1 … N,    u = load / C

    That is about C − load until the link fills, and C / N beyond. The arguments broadcast, and NaN stays NaN.
    """
    capacity = np.asarray(capacity_bps, np.float64)
    u = np.minimum(np.divide(load_bps, np.where(capacity == 0, 1.0, capacity)), _FULL)
    busy, downloads = np.zeros_like(u), np.zeros_like(u)
    for n in range(MAX_DOWNLOADS, 0, -1):  # Horner's rule, with both sums divided by u.
        busy, downloads = busy * u + 1, downloads * u + n
    return np.asarray(capacity * busy / downloads)
