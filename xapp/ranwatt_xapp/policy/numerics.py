"""The array type and the kernel that both models share."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]


def matern32(distance: Array) -> Array:
    """Return k = (1 + √3·d)·exp(−√3·d), for distances d in length scales."""
    scaled = math.sqrt(3) * distance
    decay = np.exp(-scaled)
    scaled += 1
    scaled *= decay
    return scaled
