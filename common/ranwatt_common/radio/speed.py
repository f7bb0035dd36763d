"""How fast a download runs on a link that it shares with others: the user-perceived throughput."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ranwatt_common.messages import Setup

MAX_DOWNLOADS: Final = 10
"""The most downloads that share a link at once. Users are few, so even under overload each gets a share."""
LOAD_PERIODS: Final = 25
"""Load is averaged over about this many periods, because a single download can fill the link for one."""

NO_CELL: Final = -1
"""Stands for a cell's index where no cell serves the users of a sleeping cell."""

_FULL: Final = 1e6  # Beyond this utilisation the speed no longer changes, and uⁿ would overflow.
_SUMS: Final = np.arange(1.0, MAX_DOWNLOADS + 1) ** np.array([[0], [1]])


def download_speed_bps(capacity_bps: ArrayLike, load_bps: ArrayLike) -> NDArray[np.float64]:
    """Return a download's size over its mean duration, under processor sharing (M/G/1/N-PS).

        speed = C · Σ uⁿ / Σ n·uⁿ,    n = 1 … N,    u = load / C

    That is about C − load until the link fills, and C / N beyond. The arguments broadcast, and NaN stays NaN.
    """
    capacity = np.asarray(capacity_bps, np.float64)
    u = np.minimum(np.divide(load_bps, np.where(capacity == 0, 1.0, capacity)), _FULL)
    powers = np.vander(np.ravel(u), MAX_DOWNLOADS, increasing=True)  # Both sums are divided by u.
    busy, downloads = _SUMS @ powers.T
    return np.asarray(capacity * (busy / downloads).reshape(np.shape(u)))


def serving_cells(setups: Sequence[Setup], awake: ArrayLike) -> NDArray[np.intp]:
    """Return the index of the cell that serves each cell's users: itself while awake, and else its cover.

    A sleeping cell whose cover is asleep too, or is not among ``setups``, gets :data:`NO_CELL`.

    :param awake: whether each cell of the site is awake, shaped ``(..., cells)``.
    """
    index = {setup.cell_id: position for position, setup in enumerate(setups)}
    covers = np.array([index.get(setup.covered_by or "", NO_CELL) for setup in setups])
    awake = np.asarray(awake, bool)
    return np.where(awake, np.arange(len(setups)), np.where(awake[..., covers], covers, NO_CELL))


def served_load_bps(own_load_bps: ArrayLike, serving: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return each cell's load: that of its own users, and of the users of the sleeping cells that it covers.

    :param own_load_bps: the traffic of each cell's own users, shaped ``(..., cells)``.
    :param serving: the result of :func:`serving_cells`. The two arguments broadcast.
    """
    own_load_bps, serving = np.broadcast_arrays(own_load_bps, serving)
    cells = serving.shape[-1]
    # Each row gets a bin for each cell, after one for the users whom no cell serves.
    bins = serving.reshape(-1, cells) - NO_CELL + (cells + 1) * np.arange(serving.size // cells)[:, None]
    sums = np.bincount(bins.ravel(), own_load_bps.ravel(), len(bins) * (cells + 1))
    return sums.reshape(*serving.shape[:-1], cells + 1)[..., 1:].astype(np.float64)


def site_speed_share(
    own_load_bps: ArrayLike, speed_bps: ArrayLike, uncontrolled_bps: ArrayLike, serving: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return the share of their download speed that a site's users keep on one link, weighted by traffic.

        share = Σ L_c · v_s(c) / v⁰_c  /  Σ L_c        over the cells c

    The arguments are shaped ``(..., cells)`` and broadcast, and the result is shaped ``(...)``. Users whom
    no cell serves keep none of their speed. A site without traffic keeps all of it. The result is NaN if a
    load is NaN, or the speed of users who have traffic.

    :param own_load_bps: L, the traffic of each cell's own users, whichever cell serves them.
    :param speed_bps: v, the :func:`download_speed_bps` in each cell at its :func:`served_load_bps`.
    :param uncontrolled_bps: v⁰, the speed in each cell with all cells awake and uncontrolled.
    :param serving: s, the result of :func:`serving_cells`.
    """
    load, speed, uncontrolled, serving = np.broadcast_arrays(
        own_load_bps, speed_bps, uncontrolled_bps, serving
    )
    speed = np.where(serving == NO_CELL, 0.0, np.take_along_axis(speed, serving, axis=-1))
    lost = np.where(load == 0, 0.0, load * (1 - speed / np.maximum(uncontrolled, 1.0))).sum(axis=-1)
    total = load.sum(axis=-1)
    return np.asarray(1 - lost / np.where(total == 0, 1.0, total))
