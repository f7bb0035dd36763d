"""Turns a Report's impossible values into missing ones, so that they teach nothing false."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

from ranwatt_common.actions import KNOB_RANGES
from ranwatt_common.lte import MAX_CQI
from ranwatt_common.messages import MAX_PERIOD_MS, MAX_RATE_BPS, Report, Ruler

MAX_POWER_W: Final = 20_000.0

_LINK_RANGES: Final = {
    "cqi_mean": (0, MAX_CQI),
    "cqi_variance": (0, MAX_CQI**2 / 2),  # The sample variance of the two extremes.
    "arrivals_bps": (0, MAX_RATE_BPS),
    "throughput_bps": (0, MAX_RATE_BPS),
    "backlog_bits": (0, MAX_RATE_BPS),
    "cqi_worst": (0, MAX_CQI),
    "airtime_used": (0, 1 + 1e-6),
    "mcs_used": (0, 31),
}
_REPORT_RANGES: Final = {
    "power_w": (0.01, MAX_POWER_W),  # A host that reports draws power: zero is a meter that has failed.
    "modelled_power_w": (0, MAX_POWER_W),
    "ue_count": (0, 65_535),
    "end_unix_ms": (0, 253_402_300_799_000),  # The end of the year 9999.
    "duration_ms": (1, 10 * MAX_PERIOD_MS),
    "ues_lost": (0, 65_535),
}
_RULERS: Final = frozenset(Ruler)
_ESSENTIAL: Final = ("cqi_mean", "arrivals_bps", "throughput_bps")


def screen(report: Report) -> tuple[Report, tuple[str, ...]]:
    """Return the report without its impossible values, and the paths of the fields that held them."""
    own = _out_of_range(report, _REPORT_RANGES)
    if report.applied is not None and _out_of_range(report.applied, KNOB_RANGES):
        own.append("applied")
    if report.ruled_by is not None and report.ruled_by not in _RULERS:
        own.append("ruled_by")
    if "power_w" not in own and (report.modelled_power_w or 0) > (report.power_w or MAX_POWER_W):
        own = list(dict.fromkeys([*own, "modelled_power_w"]))
    downlink, uplink = (_out_of_range(link, _LINK_RANGES) for link in report.links)
    rejected = (*own, *(f"downlink.{name}" for name in downlink), *(f"uplink.{name}" for name in uplink))
    return without(report, rejected), rejected


def without(report: Report, paths: tuple[str, ...]) -> Report:
    """Return the report with the fields at ``paths``, such as ``uplink.cqi_mean``, made unknown."""
    for path in paths:
        owner, _, name = path.rpartition(".")
        value = replace(getattr(report, owner), **{name: None}) if owner else None
        report = replace(report, **{owner or name: value})  # type: ignore[arg-type]
    return report


def missing(report: Report) -> tuple[str, ...]:
    """Return the paths of the absent fields that learning needs. An idle link needs no CQI."""
    absent = [name for name in ("applied", "power_w") if getattr(report, name) is None]
    for owner, link in zip(("downlink", "uplink"), report.links, strict=True):
        needed = _ESSENTIAL[1:] if link.arrivals_bps == 0 else _ESSENTIAL
        absent += [f"{owner}.{name}" for name in needed if getattr(link, name) is None]
    return tuple(absent)


def _out_of_range(record: object, ranges: Mapping[str, tuple[float, float]]) -> list[str]:
    # NaN fails the comparison, and so is out of range.
    return [
        name
        for name, (low, high) in ranges.items()
        if (value := getattr(record, name)) is not None and not low <= value <= high
    ]
