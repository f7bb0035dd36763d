"""What the mathematics shares."""

from typing import Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]

OUTLIER_SIGMAS: Final = 3.0
"""An error past this is more than noise."""
