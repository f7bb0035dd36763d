"""Works out what a site's cells would have carried, had no cell's users been handed over to its cover.

While a cell sleeps, nothing measures its users apart from those of its cover. Their part of the cover's
traffic, and their channel, are therefore taken from the last periods in which both cells were awake.
"""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, TypeAlias

import numpy as np

from ranwatt_common.radio.capacity import LinkCapacity
from ranwatt_common.radio.speed import NO_CELL, served_load_bps, serving_cells
from ranwatt_xapp.accounting.history import LINKS
from ranwatt_xapp.accounting.meter_windows import Indices, Mask
from ranwatt_xapp.accounting.site import Member, SiteHistory
from ranwatt_xapp.policy.numerics import Array

AWAKE_PERIODS: Final = 300
"""What a sleeping cell would have had is its mean over this many of its last periods awake."""
_LEAST_SHARE: Final = 1e-9  # Keeps the ratio to a cover's traffic finite, if the cover had none of its own.

Memory: TypeAlias = dict[Hashable, Array]
"""What was last known of each cell, by a key that begins with the cell's id and names the quantity."""


@dataclass(frozen=True, eq=False)
class Handover:
    """Says which cell served whose users in a site's periods. Its arrays are shaped ``(periods, cells)``."""

    site: SiteHistory
    memory: Memory = field(default_factory=dict)
    """This is kept up to date, for the Handover of later periods through which a cell sleeps on."""

    @cached_property
    def serving(self) -> Indices:
        """The index of the cell that served each cell's users. An absent cell has no users to serve."""
        members = self.site.members
        serving = serving_cells(
            [each.history.setup for each in members], np.column_stack([each.awake for each in members])
        )
        return np.where(np.column_stack([each.present for each in members]), serving, NO_CELL)

    def own_bps(self, link: str, serving: Indices) -> Array:
        """Return the traffic of each cell's own users on a link, whichever cell carried it.

            L_c = T_s · w_c / Σ w_j,        over the cells j that the cell s serves

        The cell s that serves the users of c carried T_s, and its own weight is 1. A sleeping cell's weight
        is its traffic over its cover's, from when the cover carried no other cell's traffic.

        :param serving: :attr:`serving`, with ``NO_CELL`` for any cell whose users are not to be told apart.
        """
        members = self.site.members
        index = {each.cell_id: position for position, each in enumerate(members)}
        carried_bps = np.column_stack([each.align(each.history.load_bps(link), 0.0) for each in members])
        guests = served_load_bps(1.0, self.serving) > 1
        weights = np.ones(serving.shape)
        for own, each in enumerate(members):
            if (cover := index.get(each.history.setup.covered_by or "")) is not None:
                both_bps = carried_bps[:, own] + carried_bps[:, cover]
                apart = members[cover].awake & ~guests[:, cover] & ~guests[:, own]
                share = self.usual(each, (link, "share"), carried_bps[:, own], np.where(apart, both_bps, 0.0))
                # A cell that was awake, but never while there was traffic, has no users to speak of.
                share = np.where(np.isnan(share), self.usual(each, "awake", np.zeros(len(share)), 1.0), share)
                weights[:, own] = np.where(each.asleep, share / np.maximum(1 - share, _LEAST_SHARE), 1.0)
        per_weight_bps = carried_bps / np.maximum(served_load_bps(weights, serving), 1.0)
        return np.where(serving == NO_CELL, 0.0, weights * np.take_along_axis(per_weight_bps, serving, 1))

    def rates_bps(self, member: Member, link: str, *, guess_peak: bool = False) -> tuple[Array, Array]:
        """Return a cell's :class:`LinkCapacity` as three rows: under the action applied, and at the baseline.

        Only a link under load shows how far its rates are from the table's. So that a cell and its cover are
        compared alike, a link without load keeps its last correction, or else takes the other cells'. While
        the cell sleeps, its rates at the baseline are those of its last periods awake.
        """
        actual, usual = member.history.capacities(link, guess_peak=guess_peak)
        fitted: Array = np.ones(3) if actual.correction is None else actual.correction
        correction = fitted
        if actual.correction is None and member.history.carrier[link].peak_is_known:
            known = self._corrections[link]
            others = np.asarray(np.mean([*known.values()] or [fitted], axis=0))
            correction = known.get(member.cell_id, others)
        # The rates are remembered without their correction, since that may become known only later.
        actual_bps, usual_bps = (_rows(member, each) / fitted[:, None] for each in (actual, usual))
        for row, rates_bps in enumerate(usual_bps):
            usual_bps[row] = self.as_awake(member, (link, guess_peak, row), rates_bps)
        return correction[:, None] * actual_bps, correction[:, None] * usual_bps

    @cached_property
    def _corrections(self) -> dict[str, dict[str, Array]]:
        """By link and cell id, the latest correction of the table's rates, where the peak rate is known."""
        known: dict[str, dict[str, Array]] = {link: {} for link in LINKS}
        for link, each in itertools.product(LINKS, self.site.members):
            key, correction = (each.cell_id, link, "correction"), each.history.capacities(link)[0].correction
            if correction is not None and each.history.carrier[link].peak_is_known:
                self.memory[key] = correction
            if key in self.memory:
                known[link][each.cell_id] = self.memory[key]
        return known

    def as_awake(self, member: Member, key: Hashable, values: Array) -> Array:
        """Return a cell's ``values`` in the site's periods. While it sleeps, they are its mean when awake."""
        if not member.history.can_sleep:
            return values
        return np.where(member.asleep, self.usual(member, key, values, 1.0), values)

    def usual(self, member: Member, key: Hashable, sums: Array, weights: Array | float) -> Array:
        """Return for each period Σ sums / Σ weights, over the cell's last periods awake that have a weight.

        Where too few such periods came before, the first later ones are used too. Without any, it is NaN.
        """
        periods, weights = self.site["period"], np.broadcast_to(weights, sums.shape)
        known: Mask = member.awake & (weights > 0) & ~np.isnan(sums)
        earlier = self.memory.get((member.cell_id, key), np.empty((3, 0)))  # Periods, sums and weights.
        earlier = earlier[:, earlier[0] < periods[0]]
        rows = np.hstack([earlier, [periods[known], sums[known], weights[known]]])
        self.memory[member.cell_id, key] = rows[:, -AWAKE_PERIODS:].copy()

        totals = np.pad(np.cumsum(rows[1:], axis=1), ((0, 0), (1, 0)))
        end = np.maximum(earlier.shape[1] + np.cumsum(known), min(AWAKE_PERIODS, rows.shape[1]))
        total, weight = totals[:, end] - totals[:, np.maximum(end - AWAKE_PERIODS, 0)]
        return np.asarray(total / np.where(weight > 0, weight, np.nan))


def _rows(member: Member, capacity: LinkCapacity) -> Array:
    return np.array(
        [member.align(each) for each in (capacity.link_bps, capacity.mean_bps, capacity.weakest_bps)]
    )
