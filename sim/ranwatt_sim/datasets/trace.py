"""Replays a table of measurements: each action is answered by an experiment on a real base station."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Setup
from ranwatt_common.radio.carrier import Carrier
from ranwatt_sim.datasets.rows import Rows
from ranwatt_sim.world.base import Choices, Floats, Pair, PeriodOutcome, link_reward
from ranwatt_sim.world.conditions import ar1_process
from ranwatt_sim.world.phy import PRBS

MAX_ENTRIES: Final = 4_000_000
"""The most combinations of UE gain and action that a table of measured rows may span."""

_MCS_AXES, _AIRTIME_AXES = (2, 4), (3, 5)  # Of MeasuredGrid.values.


@dataclass(frozen=True, eq=False)
class MeasuredGrid:
    """One measured experiment for every UE gain and action, all at the table's most common load."""

    gains: Floats
    actions: ActionSpace
    offered_bps: Pair
    values: Floats
    """Measurements indexed by the UE's TX gain and the radio knobs' levels.

    The last axis has both throughputs, the true power, the meter's reading, the downlink's CQI and the
    uplink's SNR.
    """

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Arrange measured rows in a grid.

        True power is the wall meter's reading regressed on RAPL, which removes the wall meter's noise.
        """
        offset_w, gain = rows.wall_line()
        kinds = np.column_stack([rows.dl_load_mbps, rows.ul_load_mbps, rows.forced])
        distinct, counts = np.unique(kinds, axis=0, return_counts=True)
        commonest = distinct[counts.argmax()]
        rows = rows[(kinds == commonest).all(axis=1)]
        tx_power_db = rows.dl_gain - rows.dl_gain.max()
        settings = rows.ul_gain, tx_power_db, rows.dl_mcs, rows.dl_airtime, rows.ul_mcs, rows.ul_airtime
        levels, indices = zip(*(np.unique(column, return_inverse=True) for column in settings), strict=True)
        _, powers, dl_mcs, dl_airtimes, ul_mcs, ul_airtimes = (tuple(level.tolist()) for level in levels)
        actions = ActionSpace(
            powers, tuple(map(int, dl_mcs)), dl_airtimes, tuple(map(int, ul_mcs)), ul_airtimes
        )
        if len(levels[0]) * actions.size > MAX_ENTRIES:
            raise InputError(f"the rows span more than {MAX_ENTRIES:,} combinations of gain and settings")
        values = np.full((*map(len, levels), 6), np.nan)
        true_w = offset_w + gain * rows.rapl_w
        values[indices] = np.column_stack(
            [1e6 * rows.dl_mbps, 1e6 * rows.ul_mbps, true_w, rows.wall_w, rows.dl_cqi, rows.ul_snr_db]
        )
        return cls(levels[0], actions, (1e6 * commonest[0], 1e6 * commonest[1]), _fill(values, levels))


@dataclass(frozen=True, eq=False)
class TraceWorld:
    """A :class:`World` that replays measured rows for one UE. Rows are steady states, so nothing queues."""

    setup: Setup
    measurements: MeasuredGrid
    gain_index: NDArray[np.intp]
    offered_bps: Floats
    ues: int = 1
    queue_bits: None = None

    @classmethod
    def of(cls, measurements: MeasuredGrid, seed: int, periods: int) -> Self:
        """Return a replay whose UE gain is an AR(1) process about 36, kept within 26 to 60."""
        gains = np.clip(36 + ar1_process(np.random.default_rng(seed), (periods,), 1.5), 26, 60)
        midpoints = (measurements.gains[1:] + measurements.gains[:-1]) / 2
        setup = Setup(f"trace-{seed}", measurements.actions, 1000, prbs=PRBS)
        offered_bps = np.tile(measurements.offered_bps, (periods, 1))
        return cls(setup, measurements, np.searchsorted(midpoints, gains), offered_bps)

    def reach(self, period: int, action: Action) -> int:
        return 1

    def play(self, period: int, action: Action, demand_bps: Pair, ues: int) -> PeriodOutcome:
        space = self.setup.actions
        at = tuple(levels.index(level) for levels, level in zip(space.levels(), action.levels(), strict=True))
        row = self.measurements.values[self.gain_index[period]][at]
        dl_bps, ul_bps, power_w, reading_w, dl_cqi, ul_snr_db = row.tolist()
        links = (
            Link(throughput_bps=dl_bps) if np.isnan(dl_cqi) else Link(dl_cqi, 0.0, throughput_bps=dl_bps),
            Link(float(Carrier.lte().reported_cqi(ul_snr_db)), 0.0, throughput_bps=ul_bps),
        )
        return PeriodOutcome(
            (min(dl_bps, demand_bps[0]), min(ul_bps, demand_bps[1])), power_w, 0.0, reading_w, links
        )

    def choices(self, period: int, demand_bps: Pair) -> Choices:
        rows = self.measurements.values[self.gain_index[period]].reshape(-1, 6)
        dl_bps, ul_bps = np.minimum(rows[:, :2], demand_bps).T
        reward = link_reward(dl_bps, demand_bps[0]) + link_reward(ul_bps, demand_bps[1])
        return Choices(dl_bps, ul_bps, reward, rows[:, 2], self._action)

    def constants(self) -> tuple[Choices, Callable[[int], Floats]]:
        def at(period: int) -> Choices:
            return self.choices(period, self.measurements.offered_bps)

        means = np.zeros((4, self.setup.actions.size))
        _, firsts, counts = np.unique(self.gain_index, return_index=True, return_counts=True)
        for each, share in zip(map(at, firsts), counts / counts.sum(), strict=True):
            means += share * np.array([each.dl_bps, each.ul_bps, each.reward, each.power_w])
        dl_bps, ul_bps, reward, power_w = means
        return Choices(dl_bps, ul_bps, reward, power_w, self._action), lambda period: at(period).power_w

    def _action(self, index: int) -> Action:
        space = self.setup.actions
        at = np.unravel_index(index, tuple(map(len, space.levels())))
        return Action.of({knob: levels[i] for (knob, levels), i in zip(space.items(), at, strict=True)})


def _fill(values: Floats, levels: tuple[Floats, ...]) -> Floats:
    """Fill the gaps in a grid of measurements, where an experiment failed or was never run.

    A gap takes the values of the highest lower MCS that has some. Failing that, the values are interpolated
    between the adjacent airtimes, or copied from the nearest measured point.
    """
    for axis in _MCS_AXES:
        by_mcs = np.moveaxis(values, axis, 0)
        for lower, higher in itertools.pairwise(by_mcs):
            absent = np.isnan(higher[..., 0])
            higher[absent] = lower[absent]
    for axis in _AIRTIME_AXES:
        by_airtime, airtimes = np.moveaxis(values, axis, 0), levels[axis]
        for level in range(1, len(airtimes) - 1):
            below, here, above = by_airtime[level - 1 : level + 2]
            weight = (airtimes[level] - airtimes[level - 1]) / (airtimes[level + 1] - airtimes[level - 1])
            absent = np.isnan(here[..., 0])
            here[absent] = (1 - weight) * below[absent] + weight * above[absent]
    # What is left takes the same setting at the nearest gain before it takes another setting.
    spacing = (0.01, 1, 1, 1, 1, 1)
    nearest = distance_transform_edt(
        np.isnan(values[..., 0]), spacing, return_distances=False, return_indices=True
    )
    return np.asarray(values[tuple(nearest)])
