"""A recent downlink delay from srsenb's ``dl_latency``, which is the mean over a bearer's whole life.

It runs from PDCP to the RLC's acknowledgement, so only an AM bearer has one. With m that mean and B the bytes
acknowledged, now and at an earlier report 0:

    delay = (m·B − m₀·B₀) / (B − B₀)

m is cut to whole milliseconds, so this errs by up to B / (B − B₀) ms.
"""

from collections import deque
from typing import Final

_LEAST_SHARE: Final = 0.1
"""Of B that B − B₀ spans, which keeps the error under 10 ms."""
_KEPT_STEP: Final = 1.005
"""An earlier report is kept when B has grown by this factor, so that about twenty are."""


class BearerLatency:
    def __init__(self) -> None:
        self._earlier = deque([(0.0, 0.0)])
        self.acked_bytes = 0.0

    def recent_s(self, acked_bytes: float, mean_s: float) -> float | None:
        """Return the mean over the last period, or over the last tenth of the bytes if that is more."""
        earlier, self.acked_bytes = self._earlier, acked_bytes
        while len(earlier) > 1 and earlier[1][0] <= (1 - _LEAST_SHARE) * acked_bytes:
            earlier.popleft()
        then_bytes, then_s = earlier[0]
        if acked_bytes > _KEPT_STEP * earlier[-1][0]:
            earlier.append((acked_bytes, mean_s))
        excess = mean_s * acked_bytes - then_s * then_bytes
        return excess / (acked_bytes - then_bytes) if excess > 0 and acked_bytes > then_bytes else None
