"""Types and constants that the models share."""

from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

OUTLIER_SIGMAS: Final = 3.0
"""An error of more than this many standard deviations is not taken for noise."""
