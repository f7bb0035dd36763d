"""Derives the downlink's arrival rate and queueing delay from a gNB's RLC metrics, which come per bearer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from ranwatt_agent.node.stations.cadence import Cadence
from ranwatt_agent.node.stations.records import Record, number

_FRESH_PERIODS: Final = 1.5
"""A bearer whose last RLC message is older than this many RLC periods is taken to be released."""
_MAX_BEARERS: Final = 4096
_FULL_SDU_BYTES: Final = 1500
_STEADY_SHARE: Final = 0.2
"""A delay is estimated only if the queue changed by less than this share of the bytes that entered it."""
_LATENCY_WRAPS_S: Final = 2**32 / 1e6


@dataclass(slots=True)
class _Counts:
    admitted_bytes: float = 0.0
    admitted: float = 0.0
    dropped: float = 0.0
    discarded: float = 0.0
    """The SDUs that were admitted, and then removed from the queue because they had waited too long."""
    latency_s: float = 0.0
    """The sum of the queueing times of the SDUs that left the queue. The gNB does not give their number."""
    timed_s: float = 0.0
    untimed: int = 0
    """The number of messages that cover an unknown length of time, as a bearer's first message does."""

    def arrivals_bps(self, usual_s: float) -> float:
        """Return the offered bit rate. Dropped SDUs have no size, and get the admitted SDUs' mean size."""
        sdu_bytes = self.admitted_bytes / self.admitted if self.admitted else _FULL_SDU_BYTES
        return 8 * (self.admitted_bytes + sdu_bytes * self.dropped) / (self.timed_s + self.untimed * usual_s)


@dataclass(slots=True)
class _Bearer:
    end_s: float
    counts: _Counts
    read: bool = False


class Bearers:
    """Accumulates the RLC counters of each downlink bearer between two scheduler messages.

    :param nominal_s: the interval of RLC messages to assume until two of one bearer have arrived.
    """

    def __init__(self, nominal_s: float) -> None:
        self._cadence = Cadence(nominal_s)
        self._bearers: dict[tuple[int, int], _Bearer] = {}
        self._queued_bytes: Mapping[Any, float | None] = {}

    def note(self, record: Record, end_s: float) -> None:
        key, sent = (record["ue_id"], record["drb_id"]), record["tx"]
        admitted_bytes, earlier = number(sent, "num_sdu_bytes"), self._bearers.get(key)
        if admitted_bytes is None or (earlier is None and len(self._bearers) >= _MAX_BEARERS):
            return
        interval_s = self._cadence.period_s(earlier.end_s if earlier else None, end_s)
        counts = earlier.counts if earlier and not earlier.read else _Counts()
        counts.admitted_bytes += admitted_bytes
        counts.admitted += number(sent, "num_sdus") or 0
        counts.dropped += number(sent, "num_dropped_sdus") or 0
        counts.discarded += number(sent, "num_discarded_sdus") or 0
        counts.latency_s += (number(sent, "sum_sdu_latency_us") or 0) / 1e6
        counts.timed_s += interval_s or 0
        counts.untimed += interval_s is None
        self._bearers[key] = _Bearer(end_s, counts)

    def delays(self, queued_bytes: Mapping[Any, float | None]) -> tuple[tuple[float, float], ...]:
        """Return each bearer's (mean queueing delay in s, bytes). Call it before :meth:`arrivals_bps`.

        :param queued_bytes: the downlink backlog of each UE of the cell, by the UE's index.
        """
        before, self._queued_bytes, delays = self._queued_bytes, queued_bytes, []
        for (index, _), bearer in self._bearers.items():
            counts, now, then = bearer.counts, queued_bytes.get(index), before.get(index)
            if bearer.read or now is None or then is None or not (counts.latency_s and counts.admitted):
                continue
            steady = abs(now - then) < _STEADY_SHARE * counts.admitted_bytes
            # By Little's law a message's sum is the queue's length in SDUs times its period.
            wrapped = now * counts.admitted * self._cadence.usual_s > _LATENCY_WRAPS_S * counts.admitted_bytes
            if steady and not wrapped:
                delays.append((counts.latency_s / counts.admitted, counts.admitted_bytes))
        return tuple(delays)

    @property
    def lost_nothing(self) -> bool:
        """Whether no bearer's latest messages count a dropped or discarded SDU."""
        return not any(each.counts.dropped or each.counts.discarded for each in self._bearers.values())

    def arrivals_bps(self, end_s: float, ours: Callable[[int], bool]) -> float | None:
        """Return the cell's offered bit rate since the last call. A bearer with no news keeps its rate.

        :param ours: tells whether the UE with a given index is in our cell.
        """
        usual_s, rates_bps = self._cadence.usual_s, []
        self._bearers = {key: bearer for key, bearer in self._bearers.items() if ours(key[0])}
        for bearer in self._bearers.values():
            if abs(end_s - bearer.end_s) <= _FRESH_PERIODS * usual_s:
                rates_bps.append(bearer.counts.arrivals_bps(usual_s))
            bearer.read = True
        return sum(rates_bps) if rates_bps else None
