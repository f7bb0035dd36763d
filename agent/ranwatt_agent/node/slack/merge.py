"""Merges the slot processing times of consecutive reporting intervals into one ``Report.processing``."""

from collections.abc import Sequence
from statistics import fmean

from ranwatt_common.messages import Processing


def merge_processing(parts: Sequence[Processing]) -> Processing:
    """Merge the slot times of equally long intervals. One unknown peak makes the merged peak unknown."""
    peaks = [part.peak_share for part in parts if part.peak_share is not None]
    means = [part.mean_share for part in parts if part.mean_share is not None]
    lates = [part.late_slots for part in parts if part.late_slots is not None]
    return Processing(
        max(peaks) if peaks and len(peaks) == len(parts) else None,
        fmean(means) if means else None,
        sum(lates) if lates else None,
    )
