"""Which periods each power reading covers."""

from dataclasses import dataclass
from typing import Final, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_xapp.policy.numerics import Array

Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

_JITTER: Final = 0.1
"""A meter's clock is not the cell's, so a reading may reach this share into a period without covering it."""


@dataclass(frozen=True, slots=True)
class MeterWindows:
    """For each period, the reading that counts for it: the first that covers it."""

    source: Indices
    """The period that brought the reading, or −1 if there is none."""
    first: Indices
    last: Indices
    """The first and last of the periods that the reading covers."""
    whole: Mask
    """Whether the reading covers nothing else, such as time for which no Report is stored."""

    @classmethod
    def of(
        cls, duration_ms: Array, follows: Mask, read: Mask, held: Mask, span_ms: Array, age_ms: Array
    ) -> Self:
        """Place each reading at [t − age − span, t − age], where t is the end of the period that brought it.

        :param follows: whether a period began as the one before it ended.
        :param read: whether it brought a believable reading.
        :param held: whether it brought the same again, because the meter had not refreshed.
        """
        index = np.arange(len(read))
        end_ms = np.cumsum(duration_ms)
        start_ms = end_ms - duration_ms
        stretch = np.maximum.accumulate(np.where(follows, 0, index))

        # A reading without a span covers the time since the last new one, if that is the meter's pace. The
        # first after a freeze does not, and nobody knows what it covers.
        waited_ms = (end_ms - np.r_[0, np.maximum.accumulate(np.where(held, 0, end_ms))[:-1]])[read]
        paced_ms = np.minimum(waited_ms, np.r_[0, waited_ms[:-1]])
        source = index[read]
        stated = ~np.isnan(span_ms[read])
        span_ms = np.where(~stated, np.maximum(paced_ms, duration_ms[read]), span_ms[read])
        until_ms = end_ms[read] - np.nan_to_num(age_ms[read])
        margin_ms = np.minimum(_JITTER * duration_ms[read], span_ms / 2)
        since_ms = until_ms - span_ms + margin_ms
        last = np.searchsorted(end_ms, until_ms - margin_ms)
        first = np.clip(np.searchsorted(end_ms, since_ms, "right"), stretch[read], last)
        whole = (since_ms >= start_ms[stretch[read]]) & (stated | (waited_ms <= span_ms + duration_ms[read]))

        reading = np.full(len(read), -1)
        for at in np.flatnonzero(until_ms - margin_ms > start_ms[stretch[read]])[::-1]:
            reading[first[at] : last[at] + 1] = at
        return cls(
            np.r_[source, -1][reading],
            np.r_[first, 0][reading],
            np.r_[last, 0][reading],
            np.r_[whole, False][reading],
        )

    def spread(self, values: Array) -> Array:
        """Return for each period the value that came with its reading."""
        return np.where(self.source >= 0, values[self.source], np.nan)

    def unchanged(self, values: Array) -> Mask:
        """Tell for each period whether the values were the same all through its reading."""
        changes = np.cumsum(np.r_[False, values[1:] != values[:-1]])
        return np.asarray(self.whole & (changes[self.first] == changes[self.last]))

    @property
    def distinct(self) -> Mask:
        """One period for each whole reading."""
        return np.asarray(self.whole & (self.source != np.r_[-1, self.source[:-1]]))

    def mean(self, rows: Array, weights: Array) -> Array:
        """Return for each period the weighted mean of the rows that its reading covers. A NaN spoils it."""

        def total(values: Array) -> Array:
            sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, 0)])
            return np.asarray(sums[self.last + 1] - sums[self.first])

        mean = total(np.nan_to_num(rows) * weights[:, None]) / total(weights[:, None])
        return np.where(total(np.isnan(rows).astype(np.float64)) > 0, np.nan, mean)
