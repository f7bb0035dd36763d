"""Makes a Report of what srsRAN's KPM says about a period, and of what the host agent adds."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Final, TypeAlias

from ranwatt_common.lte import MAX_CQI
from ranwatt_common.messages import MAX_RATE_BPS, Link, Report

log = logging.getLogger(__name__)

THROUGHPUTS: Final = ("DRB.UEThpDl", "DRB.UEThpUl")
"""In kbit/s. They are all that is asked of each UE: srsRAN gives every UE but the first a false CQI."""
VOLUMES: Final = ("DRB.RlcSduTransmittedVolumeDL", "DRB.RlcSduTransmittedVolumeUL")
"""The kbit that entered the downlink's queues, and that the uplink delivered."""
PRB_USE: Final = ("RRU.PrbTotDl", "RRU.PrbTotUl")
"""The mean PRBs of a slot, rounded down, and then as a percentage, rounded down again."""
NODE_NAMES: Final = (*THROUGHPUTS, *PRB_USE, *VOLUMES)
CQI: Final = "CQI"
"""The first UE's, or 0 without one. srsRAN gives it without advertising it."""

Values: TypeAlias = Mapping[str, float | None]
Ues: TypeAlias = Mapping[int, tuple[float, float]]
"""Each UE's downlink and uplink throughput in kbit/s, by its F1AP id."""

_BUSY_PERCENT: Final = 5
_BLANK_PERIODS: Final = 3
_LIST_LASTS_PERIODS: Final = 2
_MAX_VOTES: Final = 5


class Reporter:
    """One subscription's memory from period to period."""

    def __init__(self, cell_id: str, period_ms: int, prbs: int | None = None) -> None:
        self._cell_id, self._period_ms, self._prbs = cell_id, period_ms, prbs
        self._listed: Ues | None = None
        self._blank_periods = self._mean_votes = 0
        self.unlisted_periods = 0
        self.ues: Ues | None = None
        """As of the latest Report, or ``None`` if unknown."""

    @property
    def rlc_is_off(self) -> bool:
        return self._blank_periods >= _BLANK_PERIODS

    def list_ues(self, ues: Mapping[int, Values]) -> None:
        self.unlisted_periods = 0
        self._listed = {
            ue: (_number(values, THROUGHPUTS[0]) or 0.0, _number(values, THROUGHPUTS[1]) or 0.0)
            for ue, values in ues.items()
        }

    def report(self, values: Values, agent: Report | None) -> Report:
        """Return the period without its sequence number or the action in force."""
        agent = agent or Report(0)
        flowing = any(_number(values, name) for name in (*THROUGHPUTS, *VOLUMES))
        busy = any((_number(values, name, 100) or 0) >= _BUSY_PERCENT for name in PRB_USE)
        self._note_ues(idle=not (flowing or busy))
        if self._blank(flowing, busy):
            values = {name: values.get(name) for name in (*PRB_USE, CQI)}
        downlink, uplink = (self._link(index, values, agent.links[index]) for index in (0, 1))
        if agent.ue_count is None and (cqi := _number(values, CQI, MAX_CQI)):
            downlink = replace(downlink, cqi_mean=cqi)
        listed = None if self.ues is None or self._listed is None else len(self.ues)
        return Report(
            0,
            None,
            downlink,
            uplink,
            agent.power_w,
            agent.modelled_power_w,
            listed if agent.ue_count is None else agent.ue_count,
            duration_ms=self._period_ms,
        )

    def _note_ues(self, *, idle: bool) -> None:
        """A node without UEs sends no list at all."""
        if self.unlisted_periods < _LIST_LASTS_PERIODS:
            self.ues = self._listed
        else:
            self.ues = {} if idle else None
        self.unlisted_periods += 1

    def _blank(self, flowing: bool, busy: bool) -> bool:
        """Without its RLC metrics srsRAN sends zeros, which busy PRBs give away."""
        if flowing or self.ues:  # UEs are listed from the RLC metrics, so these zeros are real.
            self._blank_periods = 0
        elif busy:
            self._blank_periods += 1
            if self._blank_periods == _BLANK_PERIODS:
                log.warning(
                    "%s: PRBs are busy but throughput reads 0: set metrics.layers.enable_rlc in the gNB",
                    self._cell_id,
                )
        return self.rlc_is_off or (busy and self._blank_periods > 0)

    def _link(self, index: int, values: Values, seen: Link) -> Link:
        """:param seen: the agent's view of the link, which is empty unless it reads the gNB's metrics."""
        if airtime := airtime_used(_number(values, PRB_USE[index], 100) or 0, self._prbs):
            seen = replace(seen, airtime_used=airtime)
        if (kbps := _number(values, THROUGHPUTS[index])) is None:
            return seen
        throughput_bps = 1000 * self._summed(index, kbps)
        if seen.arrivals_bps is not None and seen.throughput_bps is not None:
            # The agent also sees the queues and what they drop: d = R + (d − R) as the agent has it.
            arrivals_bps = max(throughput_bps + seen.arrivals_bps - seen.throughput_bps, 0.0)
            arrivals_bps = arrivals_bps if seen.arrivals_bps else 0.0
            return replace(seen, arrivals_bps=arrivals_bps, throughput_bps=throughput_bps)
        kbits = _number(values, VOLUMES[index])
        arrivals_bps = throughput_bps if kbits is None else 1e6 * kbits / self._period_ms
        return replace(
            seen, arrivals_bps=arrivals_bps, throughput_bps=throughput_bps, arrivals_admitted_only=True
        )

    def _summed(self, index: int, kbps: float) -> float:
        """srsRAN 24.04 gives the mean over UEs where later releases give the sum. The UEs' own tell which."""
        count, total = len(self.ues or ()), sum(rates[index] for rates in (self.ues or {}).values())
        if count > 1 and kbps and total:
            vote = 1 if abs(count * kbps - total) < abs(kbps - total) else -1
            self._mean_votes = min(max(self._mean_votes + vote, -_MAX_VOTES), _MAX_VOTES)
        return kbps * max(count, 1) if self._mean_votes > 0 else kbps


def airtime_used(percent: float, prbs: int | None) -> float | None:
    """Return the middle of the shares u of N PRBs that srsRAN reports as p = ⌊100·⌊N·u⌋ / N⌋ percent.

    They are ⌈N·p / 100⌉ ≤ N·u < ⌈N·(p + 1) / 100⌉. For a small p that is too coarse to use.
    """
    if percent < _BUSY_PERCENT:
        return None
    prbs = prbs or 100
    low, high = (math.ceil(prbs * p / 100) for p in (percent, percent + 1))
    return min((low + high) / (2 * prbs), 1.0)


def _number(values: Values, name: str, most: float = MAX_RATE_BPS / 1000) -> float | None:
    """A value that is out of range, or NaN, is unknown."""
    value = values.get(name)
    return float(value) if value is not None and 0 <= value <= most else None
