"""Builds a period's Report from an E2 node's KPM measurements and its host agent's report.

In srsRAN, KPM's use of PRBs comes from the scheduler and is complete. KPM's traffic comes from the RLC and is
not: it covers one bearer of each UE, reads 0 if the RLC's metrics are off, and before 25.10 still counts UEs
that have left. So the host agent's traffic is preferred, and KPM's is used only if the PRBs agree with it.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Final, TypeAlias

from ranwatt_common.messages import MAX_CQI, MAX_RATE_BPS, Link, Report
from ranwatt_common.nr_setup import NrSetup
from ranwatt_common.radio.carrier import LINKS, Carrier, McsTable
from ranwatt_common.slices import NARROWEST_PRBS

log = logging.getLogger(__name__)

THROUGHPUTS: Final = ("DRB.UEThpDl", "DRB.UEThpUl")
"""KPM's names for the downlink's and the uplink's throughput, in kbit/s."""
VOLUMES: Final = ("DRB.RlcSduTransmittedVolumeDL", "DRB.RlcSduTransmittedVolumeUL")
"""KPM's names for the kbit that entered the downlink's queues, and that the uplink delivered, in a period."""
PRB_USE: Final = ("RRU.PrbTotDl", "RRU.PrbTotUl")
"""KPM's names for the percentage of each link's PRBs in use. srsRAN rounds it down twice."""
UE_NAMES: Final = (*THROUGHPUTS, *PRB_USE)
"""The measurements that are asked for each UE. CQI is not, since srsRAN's is right for the first UE only."""
NODE_NAMES: Final = (*UE_NAMES, *VOLUMES)
CQI: Final = "CQI"
"""KPM's name for the first UE's CQI, or 0 without a UE. srsRAN reports it but does not advertise it."""

Values: TypeAlias = Mapping[str, float | None]
Ues: TypeAlias = Mapping[int, tuple[float, float]]
"""The percentage of the downlink's and of the uplink's PRBs that each UE uses, by its F1AP id."""

_BUSY_PERCENT: Final = 5
"""A link that uses this percentage of its PRBs carries user data, and not only signalling."""
_LEAST_KBPS_PER_PRB: Final = 10
"""The lowest plausible rate of a PRB. MCS 0 gives 13 kbit/s in a TDD uplink with a fifth of the slots."""
_MOST_KBPS_PER_PRB: Final = 12_000
"""The highest plausible rate of a PRB. Four layers of 256QAM give 10,000 kbit/s at 30 kHz spacing."""
_RATE_TOLERANCE: Final = 1.25  # For headers, retransmissions and rounding.
_PRBS_RANGE: Final = (NARROWEST_PRBS, 275)
"""The fewest and the most PRBs that a cell is assumed to have if its width is not given."""
_CONTRADICTED_PERIODS: Final = 3
"""KPM's traffic is distrusted once the PRBs contradict it this many periods in a row.

The RLC and the scheduler count on separate clocks, so a step in the load can make them disagree twice.
"""
_LIST_LASTS_PERIODS: Final = 2


class KpmReporter:
    """Turns one subscription's KPM values into Reports. It keeps the latest list of UEs between periods."""

    def __init__(
        self, cell_id: str, period_ms: int, prbs: int | None = None, nr: NrSetup | None = None
    ) -> None:
        self._cell_id, self._period_ms, self._prbs = cell_id, period_ms, prbs
        carrier = Carrier.nr(prbs, nr)
        self._kbps_per_prb = [_plausible_kbps_per_prb(carrier[link], prbs) for link in LINKS]
        self._listed: Mapping[int, Values] | None = None
        self._contradictions = 0
        self._warned = False
        self.unlisted_periods = 0
        self.ues: Ues | None = None
        """Each UE's use of PRBs in the latest period, or ``None`` if the UEs are unknown."""
        self.addressable = True
        """Whether every listed UE has an id by which E2SM-RC can cap it. If not, ``ues`` is ``None``."""

    @property
    def traffic_is_unreliable(self) -> bool:
        """Whether KPM reports too little traffic for the PRBs in use. Only a busy period can clear this."""
        return self._contradictions >= _CONTRADICTED_PERIODS

    def list_ues(self, ues: Mapping[int, Values]) -> None:
        self._listed, self.unlisted_periods = ues, 0
        self.addressable = all(ue >= 0 for ue in ues)

    def report(self, values: Values, agent: Report | None) -> Report:
        """Return the period's Report. The caller adds its sequence number, its time and the action."""
        agent = agent or Report(0)
        # A node without UEs sends no list at all.
        fresh = self._listed if self.unlisted_periods == 0 else {} if _empty(values) else None
        listed = self._listed if self.unlisted_periods < _LIST_LASTS_PERIODS else fresh
        self.unlisted_periods += 1
        self.ues = None if listed is None or not self.addressable else _prb_use(listed, values)
        kpm = self._checked([self._traffic(index, values, fresh) for index in (0, 1)], values, fresh or {})
        if self.traffic_is_unreliable and agent.downlink.throughput_bps is None:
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
        """Return a link's traffic as the sum over the listed UEs, or else as the node's own figure.

        The node's figure may count UEs that have left, and in srsRAN 24.04 it is a mean and not a sum.
        """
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
        """Return ``links`` if their throughput is plausible for the PRBs in use, and else empty Links."""
        fewest, most = (self._prbs, self._prbs) if self._prbs else _PRBS_RANGE
        busy = short = excess = False
        for link, rate_name, prb_name, (least_kbps, most_kbps) in zip(
            links, THROUGHPUTS, PRB_USE, self._kbps_per_prb, strict=True
        ):
            if link.throughput_bps is None or (percent := _number(values, prb_name, 100)) is None:
                continue
            # Once a UE has left, srsRAN gives some UEs the PRBs of others. So pair them by rank, not by id.
            percents = sorted((_number(ue, prb_name, 100) or 0 for ue in ues.values()), reverse=True)
            rates = sorted((_number(ue, rate_name) or 0 for ue in ues.values()), reverse=True)
            for used, kbps in ((percent, link.throughput_bps / 1000), *zip(percents, rates, strict=True)):
                short |= used >= _BUSY_PERCENT and kbps < least_kbps * fewest * used / 100
            excess |= link.throughput_bps / 1000 > most_kbps * math.ceil(most * (percent + 1) / 100)
            busy |= percent >= _BUSY_PERCENT
        if short:
            self._contradictions += 1
        elif busy or not self.traffic_is_unreliable:
            self._contradictions = 0
        return [Link(), Link()] if short or excess or self.traffic_is_unreliable else links

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "%s: PRBs are busy with traffic that KPM does not report: %s",
                self._cell_id,
                "KPM covers one bearer of each UE, so give the host agent a [station] table"
                if self.ues
                else "set metrics.layers.enable_rlc in the gNB",
            )


def _plausible_kbps_per_prb(table: McsTable, prbs: int | None) -> tuple[float, float]:
    """Return the usual bounds on one PRB's rate, widened for a declared carrier that lies outside them."""
    if not (prbs and table.peak_is_known):
        return _LEAST_KBPS_PER_PRB, _MOST_KBPS_PER_PRB
    lowest_kbps, peak_kbps = table.rate_bps([0, table.top_mcs]) / (1000 * prbs * table.data_share)
    return (
        min(_LEAST_KBPS_PER_PRB, lowest_kbps / table.layers / _RATE_TOLERANCE),
        max(_MOST_KBPS_PER_PRB, peak_kbps * _RATE_TOLERANCE),
    )


def total_throughput(ues: Mapping[int, Values]) -> Values:
    """Return the sum of the UEs' throughput on each link, which is unknown if any UE's is."""
    rates = {name: [_number(values, name) for values in ues.values()] for name in THROUGHPUTS}
    return {name: None if None in kbps else sum(filter(None, kbps)) for name, kbps in rates.items()}


def airtime_used(percent: float, prbs: int | None) -> float | None:
    """Estimate the share u of a cell's N PRBs in use from srsRAN's percentage, p = ⌊100·⌊N·u⌋ / N⌋.

    The estimate is the middle of ⌈N·p / 100⌉ ≤ N·u < ⌈N·(p + 1) / 100⌉, or ``None`` if p is too small for it.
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
    """Tell whether a node's measurements fit a cell without UEs. Traffic without any PRBs is stale."""
    if all(values.get(name) == 0 for name in (*PRB_USE, CQI)):
        return True
    flowing = any(_number(values, name) for name in (*THROUGHPUTS, *VOLUMES))
    return not flowing and all((_number(values, name, 100) or 0) < _BUSY_PERCENT for name in PRB_USE)


def _prb_use(ues: Mapping[int, Values], node: Values) -> Ues:
    """Return each UE's use of PRBs. Unattributed PRBs are split among UEs without a figure, or else all."""
    links = []
    for name in PRB_USE:
        own = {ue: _number(values, name, 100) for ue, values in ues.items()}
        rest = max((_number(node, name, 100) or 0) - sum(filter(None, own.values())), 0)
        takers = {ue for ue, percent in own.items() if percent is None} or own.keys()
        links.append({ue: (own[ue] or 0) + (rest / len(takers) if ue in takers else 0) for ue in own})
    return {ue: (links[0][ue], links[1][ue]) for ue in ues}


def _number(values: Values, name: str, most: float = MAX_RATE_BPS / 1000) -> float | None:
    """Return the measurement ``name``, or ``None`` if it is missing, NaN or outside 0 to ``most``."""
    value = values.get(name)
    return float(value) if value is not None and 0 <= value <= most else None
