"""Makes a Report of what the host agent says about a period, and of what srsRAN's KPM adds.

KPM's PRBs come from the scheduler, and cover everything. Its traffic comes from the RLC, and does not: it is
that of one bearer of each UE, or 0 with the RLC's metrics off, and before 25.10 the node's figure goes on
counting the UEs that have left. So the agent's traffic wins, and KPM's must agree with the PRBs.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Final, TypeAlias

from ranwatt_common.messages import MAX_CQI, MAX_RATE_BPS, Link, Report

log = logging.getLogger(__name__)

THROUGHPUTS: Final = ("DRB.UEThpDl", "DRB.UEThpUl")
"""In kbit/s."""
VOLUMES: Final = ("DRB.RlcSduTransmittedVolumeDL", "DRB.RlcSduTransmittedVolumeUL")
"""The kbit that entered the downlink's queues, and that the uplink delivered."""
PRB_USE: Final = ("RRU.PrbTotDl", "RRU.PrbTotUl")
"""The mean PRBs of a slot, rounded down, and then as a percentage, rounded down again."""
UE_NAMES: Final = (*THROUGHPUTS, *PRB_USE)
"""All that is asked of each UE: srsRAN gives every UE but the first a false CQI."""
NODE_NAMES: Final = (*UE_NAMES, *VOLUMES)
CQI: Final = "CQI"
"""The first UE's, or 0 without one. srsRAN gives it without advertising it."""

Values: TypeAlias = Mapping[str, float | None]
Ues: TypeAlias = Mapping[int, tuple[float, float]]
"""The percentage of the downlink's and of the uplink's PRBs that each UE uses, by its F1AP id."""

_BUSY_PERCENT: Final = 5
"""Signalling and rounding account for less."""
_LEAST_KBPS_PER_PRB: Final = 10
"""MCS 0 carries 13 in a TDD uplink with a fifth of the slots."""
_MOST_KBPS_PER_PRB: Final = 12_000
"""Four layers of 256QAM carry 10,000 at 30 kHz."""
_PRBS_RANGE: Final = (24, 275)
"""Of a cell whose width is not given: from 10 MHz at 30 kHz to the most that NR has."""
_DOUBTED_PERIODS: Final = 3
"""The RLC and the scheduler count on separate clocks, so a step in the load can set them apart for two."""
_LIST_LASTS_PERIODS: Final = 2


class Reporter:
    """One subscription's memory from period to period."""

    def __init__(self, cell_id: str, period_ms: int, prbs: int | None = None) -> None:
        self._cell_id, self._period_ms, self._prbs = cell_id, period_ms, prbs
        self._listed: Mapping[int, Values] | None = None
        self._contradictions = 0
        self._warned = False
        self.unlisted_periods = 0
        self.ues: Ues | None = None
        """As of the latest Report, or ``None`` if unknown."""

    @property
    def traffic_is_hidden(self) -> bool:
        """Whether KPM has kept missing traffic. A quiet spell cannot show that it has stopped doing so."""
        return self._contradictions >= _DOUBTED_PERIODS

    def list_ues(self, ues: Mapping[int, Values]) -> None:
        self._listed, self.unlisted_periods = ues, 0

    def report(self, values: Values, agent: Report | None) -> Report:
        """Return the period without its sequence number, its time or the action in force."""
        agent = agent or Report(0)
        # A node without UEs sends no list at all.
        fresh = self._listed if self.unlisted_periods == 0 else {} if _empty(values) else None
        listed = self._listed if self.unlisted_periods < _LIST_LASTS_PERIODS else fresh
        self.unlisted_periods += 1
        self.ues = None if listed is None else _prb_use(listed, values)
        kpm = self._checked([self._traffic(index, values, fresh) for index in (0, 1)], values, fresh or {})
        if self.traffic_is_hidden and agent.downlink.throughput_bps is None:
            self._warn()
        downlink, uplink = (
            replace(
                seen if seen.throughput_bps is not None else _with_traffic(seen, own),
                airtime_used=airtime_used(_number(values, name, 100) or 0, self._prbs) or seen.airtime_used,
            )
            for seen, own, name in zip(agent.links, kpm, PRB_USE, strict=True)
        )
        if agent.ue_count is None and (cqi := _number(values, CQI, MAX_CQI)):
            downlink = replace(downlink, cqi_mean=cqi)
        if agent.ue_count is None and listed is not None and self._listed is not None:
            agent = replace(agent, ue_count=len(listed))
        return replace(
            agent,
            sequence=0,
            applied=None,
            downlink=downlink,
            uplink=uplink,
            end_unix_ms=None,
            duration_ms=self._period_ms,
            ruled_by=None,
            control_sequence=None,
        )

    def _traffic(self, index: int, values: Values, listed: Mapping[int, Values] | None) -> Link:
        """Sum over the listed UEs. The node's own figure may count others, and in 24.04 is a mean."""
        if (node_kbps := _number(values, THROUGHPUTS[index])) is None:
            return Link()
        own = [_number(ue, THROUGHPUTS[index]) for ue in (listed or {}).values()]
        kbps = node_kbps if listed is None or None in own else sum(filter(None, own))
        kbits = _number(values, VOLUMES[index])
        departed_kbps = max(node_kbps - kbps, 0)
        if kbits is None or listed == {}:
            arrivals_kbps = kbps
        else:
            arrivals_kbps = max(1000 * kbits / self._period_ms - departed_kbps, 0)
        return Link(arrivals_bps=1000.0 * arrivals_kbps, throughput_bps=1000.0 * kbps)

    def _checked(self, links: list[Link], values: Values, ues: Mapping[int, Values]) -> list[Link]:
        """Return the links' traffic if the PRBs in use bear it out, and else none."""
        fewest, most = (self._prbs, self._prbs) if self._prbs else _PRBS_RANGE
        busy = short = excess = False
        for link, rate_name, prb_name in zip(links, THROUGHPUTS, PRB_USE, strict=True):
            if link.throughput_bps is None or (percent := _number(values, prb_name, 100)) is None:
                continue
            # Once a UE has left, srsRAN gives some UEs the PRBs of others. So pair them by rank, not by id.
            percents = sorted((_number(ue, prb_name, 100) or 0 for ue in ues.values()), reverse=True)
            rates = sorted((_number(ue, rate_name) or 0 for ue in ues.values()), reverse=True)
            for used, kbps in ((percent, link.throughput_bps / 1000), *zip(percents, rates, strict=True)):
                short |= used >= _BUSY_PERCENT and kbps < _LEAST_KBPS_PER_PRB * fewest * used / 100
            excess |= link.throughput_bps / 1000 > _MOST_KBPS_PER_PRB * math.ceil(most * (percent + 1) / 100)
            busy |= percent >= _BUSY_PERCENT
        if short:
            self._contradictions += 1
        elif busy or not self.traffic_is_hidden:
            self._contradictions = 0
        return [Link(), Link()] if short or excess or self.traffic_is_hidden else links

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s: PRBs are busy with traffic that KPM does not report: %s",
                self._cell_id,
                "it covers one bearer of each UE, so give the agent a [station]"
                if self.ues
                else "set metrics.layers.enable_rlc in the gNB",
            )


def airtime_used(percent: float, prbs: int | None) -> float | None:
    """Return the middle of the shares u of N PRBs that srsRAN reports as p = ⌊100·⌊N·u⌋ / N⌋ percent.

    They are ⌈N·p / 100⌉ ≤ N·u < ⌈N·(p + 1) / 100⌉. For a small p that is too coarse to use.
    """
    if percent < _BUSY_PERCENT:
        return None
    prbs = prbs or 100
    low, high = (math.ceil(prbs * p / 100) for p in (percent, percent + 1))
    return min((low + high) / (2 * prbs), 1.0)


def _with_traffic(seen: Link, kpm: Link) -> Link:
    if kpm.throughput_bps is None:
        return seen
    return replace(
        seen, arrivals_bps=kpm.arrivals_bps, throughput_bps=kpm.throughput_bps, arrivals_admitted_only=True
    )


def _empty(values: Values) -> bool:
    """Whether a node that lists no UEs may have none. If its scheduler has none, any traffic is stale."""
    if all(values.get(name) == 0 for name in (*PRB_USE, CQI)):
        return True
    flowing = any(_number(values, name) for name in (*THROUGHPUTS, *VOLUMES))
    return not flowing and all((_number(values, name, 100) or 0) < _BUSY_PERCENT for name in PRB_USE)


def _prb_use(ues: Mapping[int, Values], node: Values) -> Ues:
    """What the UEs' own figures leave of the node's goes to those that have none, or else to all."""
    links = []
    for name in PRB_USE:
        own = {ue: _number(values, name, 100) for ue, values in ues.items()}
        rest = max((_number(node, name, 100) or 0) - sum(filter(None, own.values())), 0)
        takers = {ue for ue, percent in own.items() if percent is None} or own.keys()
        links.append({ue: (own[ue] or 0) + (rest / len(takers) if ue in takers else 0) for ue in own})
    return {ue: (links[0][ue], links[1][ue]) for ue in ues}


def _number(values: Values, name: str, most: float = MAX_RATE_BPS / 1000) -> float | None:
    """A value that is out of range, or NaN, is unknown."""
    value = values.get(name)
    return float(value) if value is not None and 0 <= value <= most else None
