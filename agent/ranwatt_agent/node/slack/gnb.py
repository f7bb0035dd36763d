"""Derives a gNB's slot processing times from its latency metrics (``metrics.layers.enable_du_low``)."""

import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, Final

from ranwatt_agent.node.stack_config.gnb_deadlines import Deadlines
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Processing
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

_LATE_FRONTHAUL_KEYS: Final = ("late_cp_dl_messages", "late_up_dl_messages", "late_cp_ul_messages")


class GnbLatencies:
    """Turns a gNB's MAC and PHY latencies into the share of its slot deadline that it used in each period.

    A gNB is late if a slot misses its deadline, and also if work arrives faster than it gets done. So the
    slowest slot's share is the largest of four ratios:

        (MAC + downlink PHY) / downlink deadline
        uplink PHY / uplink deadline
        mean MAC / slot                                   a cell's MAC handles one slot after another
        (Σ mean MAC / slot + PHY's busy cores) / cores    all the work shares one pool of threads

    The slowest slots of the MAC and of the PHY need not be the same one, so their sum is an upper bound. All
    the gNB's cells count, since they share the CPU clock.

    The mean slot's share is the first ratio alone. The gNB averages the uplink only over slots with data, so
    that mean jumps with the first upload, which the xApp would take for a host that has become slower.

    :param deadlines: returns the gNB's deadlines, or raises :class:`RanwattError` with why they are unknown.
        Without deadlines the shares are unknown, and only late slots are counted.
    """

    def __init__(self, deadlines: Callable[[], Deadlines] | None = None) -> None:
        self._deadlines = deadlines
        self._mac_peak_us = self._mac_mean_us = self._mac_total_us = 0.0
        self._late: int | None = None
        self._late_on_fronthaul = 0
        self.problem = ProblemLog(log, "the gNB's slots cannot be timed, so no clock is lowered: ")
        """Why the latest PHY message gave no slot times: an unsupported layout, or an unknown deadline."""

    def note(self, message: Mapping[str, Any]) -> Processing | None:
        """Take any metrics message. Return the period's slot times on its last message, the PHY's."""
        if macs := message.get("du", {}).get("du_high", {}).get("mac", {}).get("dl"):
            self._note_macs(macs, "max_latency_us", "average_latency_us")
        if cells := [cell["cell_metrics"] for cell in message.get("cells") or ()]:
            # The scheduler runs within the MAC's time, and stands in for it if the MAC sends no metrics.
            self._note_macs(cells, "max_latency", "average_latency")
            counts = [cell.get("error_indication_count") for cell in cells]
            self._late = sum(counts) if all(isinstance(count, int) for count in counts) else None
        for cell in message.get("ru", {}).get("ofh", {}).get("cells") or ():
            # The scheduler does not count late fronthaul messages. Any of them means at least one late slot.
            sent = cell.get("dl", {}).get("transmitter_stats", {})
            self._late_on_fronthaul += any(_positive(sent.get(key)) for key in _LATE_FRONTHAUL_KEYS)
        if (phy := message.get("du_low")) is None:
            return None
        late = (self._late or 0) + self._late_on_fronthaul or self._late
        try:
            slack = Processing(*self._shares(phy), late)
            self.problem.note(None)
        except RanwattError as error:
            slack = Processing(late_slots=late)
            self.problem.note(str(error))
        self._mac_peak_us = self._mac_mean_us = self._mac_total_us = 0.0
        self._late, self._late_on_fronthaul = None, 0
        return slack

    def _note_macs(self, cells: list[Mapping[str, Any]], peak_key: str, mean_key: str) -> None:
        means_us = [_positive(cell.get(mean_key)) for cell in cells]
        self._mac_peak_us = max(self._mac_peak_us, *(_positive(cell.get(peak_key)) for cell in cells))
        self._mac_mean_us = max(self._mac_mean_us, *means_us)
        self._mac_total_us = max(self._mac_total_us, sum(means_us))

    def _shares(self, phy: Mapping[str, Any]) -> tuple[float | None, float | None]:
        """Return the processing times of the slowest and of the mean slot, as shares of the deadline."""
        cells = phy.get("upper_phy") or [phy]  # Builds from the autumn of 2025 list each cell's PHY.
        if not all("max_latency_us" in cell.get("dl", {}) for cell in cells):
            keys = ", ".join(cells[0])[:200] or "nothing"
            raise InputError(f"the gNB's du_low metrics have no dl.max_latency_us, but hold {keys}")
        if self._deadlines is None:
            return None, None
        allowed = self._deadlines()

        def values(link: str, key: str) -> list[float]:
            return [_positive(cell.get(link, {}).get(key)) for cell in cells]

        phy_cores = sum(values("dl", "cpu_usage_percent") + values("ul", "cpu_usage_percent")) / 100
        busy_cores = self._mac_total_us / allowed.slot_us + phy_cores
        load = max(self._mac_mean_us / allowed.slot_us, busy_cores / allowed.cores)

        def downlink_share(key: str, mac_us: float) -> float | None:
            """Return one statistic's share of the deadline. A downlink time of 0 means unmeasured."""
            dl_us = max(values("dl", key))
            return (mac_us + dl_us) / allowed.downlink_us if dl_us else None

        peak = downlink_share("max_latency_us", self._mac_peak_us)
        uplink = max(values("ul", "max_latency_us")) / allowed.uplink_us
        return peak and max(peak, uplink, load), downlink_share("average_latency_us", self._mac_mean_us)


def _positive(value: object) -> float:
    """Return ``value`` if it is a positive number, and else 0, which the gNB also writes for unmeasured."""
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else 0.0
