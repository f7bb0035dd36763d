"""Aggregates a base station's per-UE metrics into one Report for each control period."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Final

from ranwatt_agent.node.slack.merge import merge_processing
from ranwatt_agent.node.stations.kpi.departures import DepartureTracker, count_lost
from ranwatt_agent.node.stations.kpi.snapshot import PowerSample, Snapshot, UeMetrics
from ranwatt_common.messages import Link, Report

IDLE_BPS: Final = 1e5
"""A cell that carries less than this counts as idle: such traffic is mostly signalling."""
_LEAST_PAYLOAD_SHARE: Final = 0.9
"""At least this share of a loaded link's MAC throughput is payload. The rest is headers and padding."""
_STRAY_SHARE: Final = 0.1
"""A power reading counts as one period's own if at most this share of its window lies outside it."""


class Aggregator:
    """Builds Reports from the stack's metrics. It keeps the last backlogs, so make a new one after a gap."""

    def __init__(self) -> None:
        self._downlink, self._uplink = _Direction(), _Direction()
        self._departures = DepartureTracker()

    def report(self, snapshots: Sequence[Snapshot], nominal_s: float, *, moving: bool = False) -> Report:
        """Merge consecutive intervals' metrics into one Report. An unknown duration is ``nominal_s``.

        :param moving: whether UEs may be leaving for a cell that has just woken.
        """
        followed = [self._departures.follow(snapshot, nominal_s, moving=moving) for snapshot in snapshots]
        snapshots = [snapshot for snapshot, _ in followed]
        last = snapshots[-1]
        weights = [snapshot.duration_s or nominal_s for snapshot in snapshots]
        timed = all(snapshot.duration_s for snapshot in snapshots)
        if not timed:
            self._downlink.before = self._uplink.before = None
        samples = [sample for snapshot in snapshots for sample in snapshot.powers]
        power = _power(samples, last.end_unix_s - sum(weights), last.end_unix_s)
        downlink = self._downlink.link(
            [snapshot.downlink for snapshot in snapshots],
            weights,
            _mean([snapshot.dl_counted_bps for snapshot in snapshots], weights),
            drops_counted=all(snapshot.dl_drops_counted for snapshot in snapshots),
        )
        if downlink.backlog_bits == 0 and all(snapshot.dl_lost_nothing for snapshot in snapshots):
            downlink = _without_counter_skew(downlink)
        delays = [each for snapshot in snapshots for each in snapshot.dl_delays]
        delay_ms = _mean([1000 * delay_s for delay_s, _ in delays], [size for _, size in delays])
        uplink = self._uplink.link([snapshot.uplink for snapshot in snapshots], weights)
        dl_used, ul_used = (_mean([each.airtimes[at] for each in snapshots], weights) for at in (0, 1))
        downlink = replace(downlink, delay_ms=delay_ms, airtime_used=dl_used)
        uplink = replace(uplink, airtime_used=ul_used)
        verdicts = [verdict for _, each in followed for verdict in each]
        if any(snapshot.unlisted_ues for snapshot in snapshots):  # Sums and minima need all the UEs.
            downlink, uplink, verdicts = Link(), Link(), [*verdicts, None]
        return Report(
            sequence=0,
            downlink=downlink,
            uplink=uplink,
            power_w=power.power_w if power else None,
            ue_count=len(last.downlink) + last.unlisted_ues,
            end_unix_ms=round(1000 * last.end_unix_s),
            duration_ms=max(round(1000 * sum(weights)), 1) if timed else None,
            power_span_ms=max(round(1000 * (power.end_unix_s - power.start_unix_s)), 1) if power else None,
            power_age_ms=max(round(1000 * (last.end_unix_s - power.end_unix_s)), 0) if power else None,
            ues_lost=count_lost(verdicts),
            processing=merge_processing([snapshot.processing for snapshot in snapshots]),
        )


def _without_counter_skew(link: Link) -> Link:
    """Limit the arrivals of a link that neither queued nor dropped anything to its throughput.

    The arrivals counter has its own timer, so its surplus belongs to a neighbouring period, and would look
    like traffic that a full link could not carry. A surplus above the throughput itself is kept as a loss.
    """
    served_bps = link.throughput_bps or 0.0
    skewed = served_bps < (link.arrivals_bps or 0.0) <= 2 * served_bps
    return replace(link, arrivals_bps=served_bps) if skewed else link


def _power(samples: list[PowerSample], start_s: float, end_s: float) -> PowerSample | None:
    """Return the mean power from ``start_s`` to ``end_s``, weighting each sample by its overlap with it."""
    overlaps_s = {one: min(one.end_unix_s, end_s) - max(one.start_unix_s, start_s) for one in samples}
    overlaps_s = {one: overlap_s for one, overlap_s in overlaps_s.items() if overlap_s > 0}
    if not overlaps_s:
        return None
    weights = list(overlaps_s.values())
    own_share = fmean([s / (one.end_unix_s - one.start_unix_s) for one, s in overlaps_s.items()], weights)
    first_s, last_s = min(one.start_unix_s for one in overlaps_s), max(one.end_unix_s for one in overlaps_s)
    if own_share >= 1 - _STRAY_SHARE:
        first_s = max(first_s, start_s)
    return PowerSample(first_s, last_s, fmean([one.power_w for one in overlaps_s], weights))


class _Direction:
    def __init__(self) -> None:
        self.before: dict[int, UeMetrics] | None = None
        """Each UE's metrics at the end of the previous period, or ``None`` after a gap."""
        self._had_cqi: set[int] = set()

    def link(
        self,
        samples: list[dict[int, UeMetrics]],
        weights: list[float],
        counted_bps: float | None = None,
        *,
        drops_counted: bool = False,
    ) -> Link:
        last = samples[-1]
        cqis: dict[int, list[float]] = {}
        for sample in samples:
            for rnti, ue in sample.items():
                if ue.cqi is not None:
                    cqis.setdefault(rnti, []).append(ue.cqi)
        pooled = [cqi for own in cqis.values() for cqi in own]
        cqi_mean = fmean(pooled) if pooled else None
        # A listed UE that has stopped reporting may well be the weakest.
        self._had_cqi = (self._had_cqi | cqis.keys()) & last.keys()
        worst_known = cqis and self._had_cqi <= cqis.keys()

        throughput_bps = _mean([_sum([ue.throughput_bps for ue in s.values()]) for s in samples], weights)
        arrivals_bps = self._arrivals_bps(last, sum(weights), throughput_bps, counted_bps)
        backlog_bits = _sum([ue.backlog_bits for ue in last.values()])
        self.before = last
        served = [ue for sample in samples for ue in sample.values() if ue.mcs is not None]
        return Link(
            cqi_mean=cqi_mean,
            cqi_variance=None if cqi_mean is None else fmean((cqi - cqi_mean) ** 2 for cqi in pooled),
            arrivals_bps=arrivals_bps,
            throughput_bps=throughput_bps,
            backlog_bits=None if backlog_bits is None else round(backlog_bits),
            arrivals_admitted_only=not drops_counted,
            cqi_worst=min(map(fmean, cqis.values())) if worst_known else None,
            mcs_used=_mean([ue.mcs for ue in served], [ue.throughput_bps or 1.0 for ue in served]),
            # srsenb does not count transmissions, so its UEs are weighted by their throughput.
            bler=_mean(
                [ue.bler for ue in served], [ue.transmissions or ue.throughput_bps or 1.0 for ue in served]
            ),
        )

    def _arrivals_bps(
        self,
        last: dict[int, UeMetrics],
        duration_s: float,
        served_bps: float | None,
        counted_bps: float | None,
    ) -> float | None:
        """Return the offered bit rate: ``counted_bps``, or else throughput + Δbacklog / duration.

        A counter far below that estimate is rejected. It has frozen, as srsenb's does on an overloaded AM
        bearer, or it counts wall time while a ZeroMQ radio runs slower than real time.
        """
        if served_bps is None:
            return counted_bps
        growth_bits = 0.0
        if self.before is not None:
            for rnti, ue in last.items():
                earlier_bits = self.before[rnti].backlog_bits if rnti in self.before else 0.0
                if ue.backlog_bits is not None and earlier_bits is not None:
                    growth_bits += ue.backlog_bits - earlier_bits
        implied_bps = max(served_bps + growth_bits / duration_s, 0.0)
        if counted_bps is not None and counted_bps >= _LEAST_PAYLOAD_SHARE * implied_bps:
            return counted_bps
        return implied_bps


def _sum(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(sum(known)) if len(known) == len(values) else None


def _mean(values: list[float | None], weights: list[float]) -> float | None:
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None
    return known[0] if len(known) == 1 else fmean(known, weights)
