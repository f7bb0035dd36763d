"""Counters for one cell, since it first attached to this process. The metrics export them."""

import bisect
from collections import Counter
from dataclasses import dataclass, field
from typing import Final

DECISION_BUCKETS_S: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0)


@dataclass(slots=True)
class CellCounters:
    """A cell's running totals of reports, errors and energy. One thread writes them, and any may read."""

    after_id: int = 0
    """The id of the cell's last row from before it attached here. Only later rows add to the live saving."""
    reports: int = 0
    rejected_reports: int = 0
    repeated_reports: int = 0
    late_reports: int = 0
    periods_over_cap: int = 0
    policy_failures: int = 0
    ues_lost: int | None = None
    """The UEs lost through link failure, or ``None`` if the node has never reported that count."""
    asleep_s: float = 0.0
    """The time for which the cell has not served, because it was asleep or waking."""
    sleeps: int = 0
    energy_j: float = 0.0
    """The site's metered energy in the periods in which this cell's Report carried the site's reading."""
    modelled_energy_j: float = 0.0
    rejected_fields: Counter[str] = field(default_factory=Counter)
    missing_fields: Counter[str] = field(default_factory=Counter)
    ignored_knobs: Counter[str] = field(default_factory=Counter)
    modes: Counter[str] = field(default_factory=Counter)
    decision_counts: list[int] = field(default_factory=lambda: [0] * (len(DECISION_BUCKETS_S) + 1))
    decision_total_s: float = 0.0

    def count_decision_time(self, elapsed_s: float) -> None:
        self.decision_counts[bisect.bisect_left(DECISION_BUCKETS_S, elapsed_s)] += 1
        self.decision_total_s += elapsed_s
