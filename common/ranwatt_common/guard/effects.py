"""Finds the knobs whose settings the stack acknowledges and ignores."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Final

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.lte import MAX_CQI
from ranwatt_common.messages import Link, Report, Setup

log = logging.getLogger(__name__)

_FLAG_AT: Final = 3
"""How many more periods must speak against a knob than for it."""
_MAX_DOUBT: Final = 5
_MIN_POWER_STEP_DB: Final = 5.0
_MAX_ANCHOR_AGE: Final = 20
_QUEUED_S: Final = 0.05
_QUEUED_BITS: Final = 500_000
_AIRTIMES: Final = ("dl_airtime", "ul_airtime")


class _Peak:
    """What a link carries at full airtime: as declared, or else as seen when it was last saturated."""

    def __init__(self, declared_bps: float | None) -> None:
        self._declared_bps = declared_bps
        self._queued = False
        self._saturated: tuple[float, float] | None = None

    def learn(self, cap: float, link: Link, *, uncontrolled: bool) -> None:
        full_bps = (link.throughput_bps or 0.0) / cap if cap else 0.0
        if self._declared_bps:
            self._declared_bps = max(self._declared_bps, full_bps)
            return
        # One long queue may be a burst at the period's end. Two in a row enclose a saturated period.
        was_queued = self._queued
        self._queued = uncontrolled and (link.backlog_bits or 0) > max(_QUEUED_S * full_bps, _QUEUED_BITS)
        if was_queued and self._queued and link.cqi_mean and full_bps:
            self._saturated = link.cqi_mean, full_bps

    def at(self, link: Link) -> float | None:
        if self._saturated and link.cqi_mean and abs(link.cqi_mean - self._saturated[0]) <= 1:
            return self._saturated[1]
        return self._declared_bps


class EffectCheck:
    """Weighs each period as evidence for or against each knob. Most periods, being quiet, are neither."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._baseline = setup.uncontrolled
        self._doubt = dict.fromkeys(KNOBS, 0)
        self._peaks = {"dl_airtime": _Peak(setup.dl_peak_bps), "ul_airtime": _Peak(setup.ul_peak_bps)}
        self._anchor: Report | None = None
        self._anchor_age = 0
        self.ineffective: frozenset[str] = frozenset()

    def review(self, report: Report, vouched: Collection[str] = ()) -> Report:
        """Return the report with the baseline's level in ``applied`` for each knob that is without effect."""
        applied, baseline = report.applied, self._baseline
        if applied is None:
            return report
        evidence = {"tx_power_db": self._cqi_follows(report, applied)}
        if applied.dl_mcs < baseline.dl_mcs:
            evidence["dl_mcs"] = _mcs_holds(applied.dl_mcs, report.downlink, retransmissions=0.0)
        if applied.ul_mcs < baseline.ul_mcs:
            evidence["ul_mcs"] = _mcs_holds(applied.ul_mcs, report.uplink, retransmissions=0.2)
        for knob, link in zip(_AIRTIMES, report.links, strict=True):
            cap = getattr(applied, knob)
            if cap < getattr(baseline, knob):
                evidence[knob] = _airtime_holds(cap, link, self._peaks[knob].at(link))
            else:
                self._peaks[knob].learn(cap, link, uncontrolled=applied == baseline)
        evidence |= dict.fromkeys(vouched, True)
        for knob, holds in evidence.items():
            if holds is not None:
                self._weigh(knob, holds)

        ignored = {knob for knob in self.ineffective if not evidence.get(knob)}
        if self._setup.actions.shared_airtime and ignored.intersection(_AIRTIMES):
            ignored.update(_AIRTIMES)
        if not ignored:
            return report
        return replace(
            report, applied=replace(applied, **{knob: getattr(baseline, knob) for knob in ignored})
        )

    def _weigh(self, knob: str, holds: bool) -> None:
        doubt = self._doubt[knob] = min(max(self._doubt[knob] + (-1 if holds else 1), 0), _MAX_DOUBT)
        if doubt >= _FLAG_AT and knob not in self.ineffective:
            self.ineffective |= {knob}
            log.warning("%s: %s is acknowledged but has no effect", self._setup.cell_id, knob)
        elif doubt == 0 and knob in self.ineffective:
            self.ineffective -= {knob}
            log.info("%s: %s takes effect again", self._setup.cell_id, knob)

    def _cqi_follows(self, report: Report, applied: Action) -> bool | None:
        """CQI moves by about one step for 2 dB. Compare with a recent period at a clearly different power."""
        anchor, cqi = self._anchor, report.downlink.cqi_mean
        self._anchor_age += 1
        if cqi is None:
            return None
        follows = None
        if (
            anchor is not None
            and anchor.applied is not None
            and anchor.downlink.cqi_mean is not None
            and anchor.ue_count == report.ue_count
            and self._anchor_age <= _MAX_ANCHOR_AGE
        ):
            step_db = applied.tx_power_db - anchor.applied.tx_power_db
            if 0 < abs(step_db) < _MIN_POWER_STEP_DB:
                return None
            low, high = sorted((cqi, anchor.downlink.cqi_mean))
            if step_db and low > 1 and high < MAX_CQI - 1:  # The ends of the scale hide a change.
                follows = (cqi - anchor.downlink.cqi_mean) / step_db > 0.1
        self._anchor, self._anchor_age = report, 0
        return follows


def _mcs_holds(cap: int, link: Link, retransmissions: float) -> bool | None:
    """:param retransmissions: the share of grants that may enter the mean with the codes 29 to 31."""
    if link.mcs_used is None:
        return None
    if link.mcs_used > cap + 1 + retransmissions * (30 - cap):
        return False
    return True if abs(link.mcs_used - cap) < 0.5 else None


def _airtime_holds(cap: float, link: Link, peak_bps: float | None) -> bool | None:
    used = link.airtime_used
    if used is None and link.throughput_bps is not None and peak_bps:
        used = link.throughput_bps / peak_bps  # The least airtime that could have carried it.
    if used is None:
        return None
    if used > 1.25 * cap + 0.05:
        return False
    return True if 0.8 * cap < used < 1.1 * cap and cap <= 0.7 else None
