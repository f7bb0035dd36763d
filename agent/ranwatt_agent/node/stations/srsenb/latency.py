"""Derives a recent downlink delay from srsenb's ``dl_latency``, the mean over a bearer's whole life.

That latency runs from PDCP to the RLC's acknowledgement, so only an AM bearer has it. With m the mean and B
the bytes acknowledged, now and at an earlier report 0:

    delay = (m·B − m₀·B₀) / (B − B₀)

srsenb truncates m to whole milliseconds, so the error is up to B / (B − B₀) ms.
"""

from collections import deque
from typing import Final

_LEAST_SHARE: Final = 0.1
"""The delay is averaged over at least this share of the bearer's bytes, to keep its error under 10 ms."""
_KEPT_STEP: Final = 1.005
"""A report is remembered each time the bearer's bytes have grown by this factor. About twenty are kept."""


class BearerLatency:
    def __init__(self) -> None:
        self._earlier = deque([(0.0, 0.0)])
        self.acked_bytes = 0.0

    def recent_s(self, acked_bytes: float, mean_s: float) -> float | None:
        """Return the mean delay of the last period's bytes, or of the last tenth of all bytes if more."""
        earlier, self.acked_bytes = self._earlier, acked_bytes
        while len(earlier) > 1 and earlier[1][0] <= (1 - _LEAST_SHARE) * acked_bytes:
            earlier.popleft()
        then_bytes, then_s = earlier[0]
        if acked_bytes > _KEPT_STEP * earlier[-1][0]:
            earlier.append((acked_bytes, mean_s))
        added_byte_s = mean_s * acked_bytes - then_s * then_bytes
        return (
            added_byte_s / (acked_bytes - then_bytes)
            if added_byte_s > 0 and acked_bytes > then_bytes
            else None
        )
