"""Finds the periods over which each power reading was averaged, since a meter may be slower than a period."""

from dataclasses import dataclass
from typing import Final, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_xapp.policy.numerics import Array

Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]

_JITTER: Final = 0.1
"""A reading's window may overlap a period by this share without including it, as the two clocks differ."""


@dataclass(frozen=True, slots=True)
class MeterWindows:
    """For each period, the first power reading whose averaging window includes that period."""

    source: Indices
    """The index of the period whose Report brought the reading, or −1 if there is no reading."""
    first: Indices
    last: Indices
    """The indices of the first and the last period in the reading's window."""
    whole: Mask
    """Whether the window lies wholly within consecutive stored periods, so that its mean can be trusted."""

    @classmethod
    def of(
        cls, duration_ms: Array, follows: Mask, read: Mask, repeated: Mask, span_ms: Array, age_ms: Array
    ) -> Self:
        """Place each reading's window at [t − age − span, t − age], where its Report's period ends at t.

        :param follows: whether each period began as the previous one ended.
        :param read: whether each period brought a reading that was accepted.
        :param repeated: whether each period repeated the last reading, as the meter had not updated.
        """
        index = np.arange(len(read))
        end_ms = np.cumsum(duration_ms)
        start_ms = end_ms - duration_ms
        run_start = np.maximum.accumulate(np.where(follows, 0, index))

        # A reading with no stated span is the mean since the last new reading, if that gap is the meter's
        # usual update interval. The window of the first reading after a freeze is unknown. A run's first
        # reading has no gap before it, and is often the only one at the baseline, so it takes the next gap.
        source = index[read]
        waited_ms = (end_ms - np.r_[0, np.maximum.accumulate(np.where(repeated, 0, end_ms))[:-1]])[read]
        opens_run = np.diff(run_start[read], prepend=-1) > 0
        next_ms = np.r_[np.where(opens_run, 0, waited_ms)[1:], 0][: len(source)]
        waited_ms = np.where(opens_run, next_ms, waited_ms)
        usual_ms = np.maximum(np.r_[0, np.where(opens_run, 0, waited_ms)[:-1]], next_ms)
        interval_ms = np.minimum(waited_ms, usual_ms)
        stated = ~np.isnan(span_ms[read])
        span_ms = np.where(~stated, np.maximum(interval_ms, duration_ms[read]), span_ms[read])
        until_ms = end_ms[read] - np.nan_to_num(age_ms[read])
        margin_ms = np.minimum(_JITTER * duration_ms[read], span_ms / 2)
        since_ms = until_ms - span_ms + margin_ms
        last = np.searchsorted(end_ms, until_ms - margin_ms)
        first = np.clip(np.searchsorted(end_ms, since_ms, "right"), run_start[read], last)
        whole = (since_ms >= start_ms[run_start[read]]) & (
            stated | (waited_ms <= span_ms + duration_ms[read])
        )

        reading = np.full(len(read), -1)
        for at in np.flatnonzero(until_ms - margin_ms > start_ms[run_start[read]])[::-1]:
            reading[first[at] : last[at] + 1] = at
        # A period with no reading has the index −1, which picks the value appended here.
        source, first, last, whole = np.r_[source, -1], np.r_[first, 0], np.r_[last, 0], np.r_[whole, False]
        return cls(source[reading], first[reading], last[reading], whole[reading])

    def spread(self, values: Array) -> Array:
        """Return, for each period, the element of ``values`` from the Report that brought its reading."""
        return np.where(self.source >= 0, values[self.source], np.nan)

    def unchanged(self, values: Array) -> Mask:
        """Tell for each period whether ``values`` stayed constant throughout its reading's window."""
        changes = np.cumsum(np.r_[False, values[1:] != values[:-1]])
        return np.asarray(self.whole & (changes[self.first] == changes[self.last]))

    @property
    def distinct(self) -> Mask:
        """A mask that selects one period for each reading with a whole window."""
        return np.asarray(self.whole & (self.source != np.r_[-1, self.source[:-1]]))

    def mean(self, values: Array, weights: Array, periods: Mask) -> Array:
        """Return the weighted mean of ``values`` over the window of the reading of each of ``periods``.

        ``values`` is shaped ``(quantities, all periods)``. Any NaN in a window makes all its means NaN.
        """
        first, end = self.first[periods], self.last[periods] + 1

        def total(series: Array) -> Array:
            sums = np.zeros((*series.shape[:-1], series.shape[-1] + 1))
            np.cumsum(series, -1, out=sums[..., 1:])
            return np.asarray(sums[..., end] - sums[..., first])

        mean = total(np.nan_to_num(values) * weights) / total(weights)
        return np.where(total(np.isnan(values.sum(0)) * 1.0) > 0, np.nan, mean)
