"""Types and constants that the models share."""

from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

OUTLIER_SIGMAS: Final = 3.0
"""A prediction error of more than this many standard deviations is not taken for noise."""
RECALL_PERIODS: Final = 1000
"""A policy can resume from this many of a cell's latest reports, since no model holds more readings."""
