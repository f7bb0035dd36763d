"""Slack from a gNB's own latency metrics. It needs ``metrics.layers.enable_du_low``."""

import math
from collections.abc import Mapping
from typing import Any, Final

from ranwatt_common.messages import Processing

DEADLINE_US: Final = 2000.0
"""By default the gNB works 2 slots of 1 ms ahead in FDD, and 5 of 0.5 ms in TDD."""


class GnbLatencies:
    """In each period the MAC's message comes first, then the scheduler's, and the PHY's last.

    share = max(MAC + downlink PHY, uplink PHY) / deadline

    The slowest slots of the MAC and of the PHY need not be the same one, so the peak is an upper bound.
    All cells count, since they share the clock.
    """

    def __init__(self, deadline_us: float | None = None) -> None:
        self._deadline_us = deadline_us or DEADLINE_US
        self._mac_peak_us = self._mac_mean_us = 0.0
        self._late: int | None = None

    def note(self, message: Mapping[str, Any]) -> Processing | None:
        """Take any metrics message, and return the period's slack if this one completes it."""
        for cell in message.get("du", {}).get("du_high", {}).get("mac", {}).get("dl") or ():
            self._note_mac(cell.get("max_latency_us"), cell.get("average_latency_us"))
        if cells := [cell["cell_metrics"] for cell in message.get("cells") or ()]:
            for cell in cells:  # The scheduler runs within the MAC's time, and stands in for it if need be.
                self._note_mac(cell.get("max_latency"), cell.get("average_latency"))
            counts = [cell.get("error_indication_count") for cell in cells]
            self._late = sum(counts) if all(isinstance(count, int) for count in counts) else None
        if (phy := message.get("du_low")) is None:
            return None
        slack = Processing(
            self._share(phy, "max_latency_us", self._mac_peak_us),
            self._share(phy, "average_latency_us", self._mac_mean_us),
            self._late,
        )
        self._mac_peak_us, self._mac_mean_us, self._late = 0.0, 0.0, None
        return slack

    def _note_mac(self, peak_us: object, mean_us: object) -> None:
        self._mac_peak_us = max(self._mac_peak_us, _time_us(peak_us))
        self._mac_mean_us = max(self._mac_mean_us, _time_us(mean_us))

    def _share(self, phy: Mapping[str, Any], key: str, mac_us: float) -> float | None:
        """An uplink with no PUSCH has no time. The downlink always has slots, so there none is unknown."""
        dl_us, ul_us = (_time_us(phy.get(link, {}).get(key)) for link in ("dl", "ul"))
        return max(mac_us + dl_us, ul_us) / self._deadline_us if dl_us else None


def _time_us(value: object) -> float:
    """The gNB writes 0 where it has timed nothing."""
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else 0.0
