"""How long a cell slept, how often, and why."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np

from ranwatt_xapp.accounting.history import SLEEP_RULE_CODES, History

_DAY_S: Final = 86_400


@dataclass(frozen=True, slots=True)
class Sleep:
    """The sleep of a cell that has declared a way to sleep."""

    asleep_s: float
    asleep_by_rule_s: dict[str, float]
    """The time asleep by the rule that decided it, such as ``load``. An unknown rule's time is left out."""
    waking_s: float
    """The time from each order to wake until the cell served. It is not part of ``asleep_s``."""
    awake_s: float
    sleeps: int
    sleeps_per_day: float | None
    """The mean number of sleeps in 24 hours, or ``None`` if the cell's periods last under a day."""

    @classmethod
    def of(cls, history: History) -> Self | None:
        """Return a cell's sleep, or ``None`` if it cannot sleep."""
        if not history.can_sleep:
            return None
        duration_s, asleep = history.duration_s, history.asleep & ~history.waking
        by_rule_s = {
            str(rule): float(duration_s[asleep & (history["sleep_rule"] == code)].sum())
            for rule, code in SLEEP_RULE_CODES.items()
        }
        sleeps, days = int(np.sum(np.diff(asleep.astype(int), prepend=0) > 0)), duration_s.sum() / _DAY_S
        return cls(
            float(duration_s[asleep].sum()),
            {rule: time_s for rule, time_s in by_rule_s.items() if time_s},
            float(duration_s[history.waking].sum()),
            float(duration_s[~history.asleep].sum()),
            sleeps,
            float(sleeps / days) if days >= 1 else None,
        )
