"""Each link's rate, power and CQI for a modelled cell's UEs, tabulated by SNR and MCS cap."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Final, NamedTuple

import numpy as np

from ranwatt_sim.world import phy
from ranwatt_sim.world.air import LTE_10MHZ, AirInterface
from ranwatt_sim.world.base import Floats, Pair
from ranwatt_sim.world.platform import DOWNLINK_COST, Platform

REACH_SNR_DB: Final = -4.0
"""The downlink SNR below which a UE loses the cell: about where MCS 0 starts to fail."""


@dataclass(frozen=True, slots=True)
class Radio:
    """A modelled cell's UEs, its air interface, and how its links differ from that interface's tables."""

    rate_scale: Pair = (1.0, 1.0)
    """A factor on each link's rates and queue size. The CPU work of a full subframe stays the same."""
    adaptation_db: float = phy.OUTER_LOOP_DB
    fading_db: float = 1.0
    ue_offsets_db: tuple[float, ...] = (2.0, 0.0, -2.0)
    """Each UE's SNR relative to the SNR in the cell's ``Conditions``."""
    min_airtime: float = 0.01
    """With either link's airtime cap below this share, signalling starves and every UE is lost."""
    air: AirInterface = LTE_10MHZ


class UeLink(NamedTuple):
    """What one UE gets, and what it costs in watts, when it has all of a link's airtime."""

    rate_bps: float
    busy_w: float
    mcs: float
    cqi_mean: float
    cqi_variance: float


@dataclass(frozen=True, slots=True)
class LinkCurves:
    """A link that the n strongest UEs share at full airtime. Arrays are indexed by n − 1, SNR and MCS cap."""

    rate_bps: Floats
    busy_w: Floats
    """The wall power that processing the link's traffic adds."""
    mcs: Floats
    cqi: Floats
    """The CQI's mean, its variance and the weakest UE's mean, on a last axis that replaces the MCS cap."""


@lru_cache(maxsize=4)  # Cells that differ only in their conditions share these 2.5 MB.
def link_curves(radio: Radio, platform: Platform) -> tuple[LinkCurves, LinkCurves]:
    """Return the curves of the downlink and the uplink."""
    cost_w = platform.wall_gain * platform.uplink_cost
    return (
        _combine_ues(radio.air.downlink, radio, radio.rate_scale[0], DOWNLINK_COST * cost_w),
        _combine_ues(radio.air.uplink, radio, radio.rate_scale[1], cost_w),
    )


@lru_cache(maxsize=4)
def ue_tables(one_ue: Radio, platform: Platform) -> tuple[Floats, ...]:
    """Return an array for each link, indexed by SNR, MCS cap and the fields of :class:`UeLink`."""
    return tuple(
        np.stack(
            np.broadcast_arrays(c.rate_bps[0], c.busy_w[0], c.mcs[0], c.cqi[0, :, :1], c.cqi[0, :, 1:2]),
            axis=-1,
        )
        for c in link_curves(one_ue, platform)
    )


def _combine_ues(link: phy.Phy, radio: Radio, rate_scale: float, cost_w: Floats) -> LinkCurves:
    """Return a link's curves for UEs with equal traffic, whose airtimes are inverse to their rates r_k.

        rate = n / Σ 1/r_k

    Power and MCS are means weighted by 1/r_k. ``cost_w`` is the watts for each kind of ``LinkTable.work``.
    """
    table = phy.tabulate(link, radio.fading_db, radio.adaptation_db)
    offsets_db = np.array(sorted(radio.ue_offsets_db, reverse=True))
    rows = phy.snr_index(np.maximum(offsets_db[:, None] + phy.SNR_GRID_DB, REACH_SNR_DB))
    counts = np.arange(1, len(offsets_db) + 1)[:, None]
    seconds_per_bit = 1 / (rate_scale * table.goodput_bps[rows])
    total = seconds_per_bit.cumsum(axis=0)
    mean, square = (values[rows].cumsum(axis=0) / counts for values in (table.cqi_mean, table.cqi_square))
    cqi = np.stack([mean, np.maximum(square - mean**2, 0), table.cqi_mean[rows]], axis=-1)
    return LinkCurves(
        counts[..., None] / total,
        (seconds_per_bit * (table.work @ cost_w)[rows]).cumsum(axis=0) / total,
        (seconds_per_bit * table.mcs[rows]).cumsum(axis=0) / total,
        cqi.round(6),
    )
