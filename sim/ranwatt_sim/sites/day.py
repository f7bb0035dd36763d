"""A site's ordinary day, for the demo and for ``ranwatt-sim run --site``."""

from typing import Final

import numpy as np

from ranwatt_common.messages import MAX_PERIOD_MS
from ranwatt_sim.datasets.load import MS_PER_DAY, Load
from ranwatt_sim.sites.equipment import Equipment
from ranwatt_sim.suite import generator
from ranwatt_sim.world.conditions import ar1_process, daily_load

_MINUTES: Final = 1440
_UPLINK_SHARE: Final = 0.07  # Of the downlink's traffic. Two commercial cells in Barcelona have 4 and 9 %.


def day_load(equipment: Equipment, seed: int, periods: int, from_hour: int = 0) -> Load:
    """Return a day of a real cell's hourly load, which also scatters by a quarter from minute to minute.

    :param periods: how many periods the day has. A period lasts at least a second and at most an hour.
    """
    period_ms = min(max(MS_PER_DAY // periods, 1000), MAX_PERIOD_MS)
    scatter = np.exp(ar1_process(generator("site day", seed), (_MINUTES, 2), 0.15, 0.8))
    shares = np.roll(daily_load(_MINUTES), -60 * from_hour)[:, None] * (1, _UPLINK_SHARE) * scatter
    return equipment.usually_loaded(Load.of(shares, MS_PER_DAY // _MINUTES)).resampled(period_ms)
