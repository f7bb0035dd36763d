"""Recognises from their readings two sites on one power meter, if a node does not send ``Setup.meter_id``.

Each of the two sites would be credited with the other's saving too, so neither saving can be stated.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.policy.numerics import Array

_BLOCK_READINGS: Final = 10
"""Means of this many readings are compared, because two nodes do not read a meter at the same moments."""
_LEAST_BLOCKS: Final = 6
_MOST_BLOCKS: Final = 60
_SHARE_OF_VARIATION: Final = 0.3
"""Two sites count as sharing a meter only if their mean readings differ by under this many of their stds."""
_SHARE_OF_POWER: Final = 0.005
"""Two sites count as sharing a meter only if their mean readings differ by under this share of the power."""


@dataclass(frozen=True, slots=True)
class MeterTrace:
    """One site's metered watts, in the order in which the readings reached the xApp."""

    unix_ms: Array
    power_w: NDArray[np.float32]
    has_id: bool
    """Whether a node names the site's meter. The xApp refuses a second site with the same name."""

    @classmethod
    def of(cls, site: SiteHistory) -> Self | None:
        """Return a site's readings, or ``None`` if the site is simulated or names no kind of meter."""
        if site.origin.simulated or not site.origin.meter:
            return None
        power_w, unix_ms = site["sent_w"], site["received_unix_ms"]
        known = np.flatnonzero(power_w > 0)
        known = known[np.argsort(unix_ms[known], kind="stable")]
        has_id = site.metered.setup.meter_id is not None
        return cls(unix_ms[known], power_w[known].astype(np.float32), has_id) if len(known) else None

    def matches(self, other: "MeterTrace | None") -> bool:
        """Tell whether two sites' readings moved together so closely that they come from one meter."""
        if other is None or (self.has_id and other.has_id):
            return False
        first, end = np.searchsorted(self.unix_ms, other.unix_ms[[0, -1]])
        if (blocks := min((end - first) // _BLOCK_READINGS, _MOST_BLOCKS)) < _LEAST_BLOCKS:
            return False
        at = np.linspace(first, end - _BLOCK_READINGS, blocks).astype(int)[:, None] + range(_BLOCK_READINGS)
        after = np.searchsorted(other.unix_ms, self.unix_ms[at]).clip(1, len(other.unix_ms) - 1)
        # The other site's readings of the same time came just before these, just after, or in either order.
        nearest = after - (self.unix_ms[at] < (other.unix_ms[after - 1] + other.unix_ms[after]) / 2)
        low_w, _, high_w = np.sort(
            [other.power_w[each].mean(1) for each in (after - 1, after, nearest)], axis=0
        )
        own_w = self.power_w[at].mean(1)
        difference_w = np.sqrt(np.mean((own_w - own_w.clip(low_w, high_w)) ** 2))
        return bool(difference_w < min(_SHARE_OF_VARIATION * own_w.std(), _SHARE_OF_POWER * own_w.mean()))
