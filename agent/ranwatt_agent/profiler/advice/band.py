"""The band of counts predicted over a whole run, for comparison with a process whose phase is unknown."""

from typing import Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.models import Model

LEVELS: Final = (0.05, 0.5, 0.95)
_TIMES, _DRAWS = 37, 500  # A prime, so that the times do not fall in step with the control cycles.


def band(model: Model, context: str | None) -> NDArray[np.float64]:
    """Return the 5, 50 and 95 % quantiles of each counter at a random time in a run, as 3 × counters."""
    forecast, rng = model.forecast(context), np.random.default_rng(0)
    first_s, last_s = forecast.span_s
    times_s = first_s + (np.arange(_TIMES) + 0.5) / _TIMES * (last_s - first_s)
    draws = np.concatenate([forecast.predict(time_s).sample(_DRAWS, rng) for time_s in times_s])
    return np.asarray(np.quantile(draws, LEVELS, axis=0))
