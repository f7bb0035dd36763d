"""Replaces a Report's impossible values, such as a negative power, by ``None``, before any learning."""

from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_common.knobs import knob_spec
from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import MAX_POWER_W, ActionSource, Report

_RANGES: Final = tuple((each.path, *each.spec.possible) for each in MEASUREMENTS if each.spec.possible)
_read_ranged: Final = attrgetter(*(path for path, _, _ in _RANGES))
_ACTION_SOURCES: Final = frozenset(ActionSource)
_ESSENTIAL: Final = ("cqi_mean", "arrivals_bps", "throughput_bps")


def screen(report: Report) -> tuple[Report, tuple[str, ...]]:
    """Return the report without its impossible values, and the paths of the fields that held them."""
    # NaN fails the comparison, and so is out of range.
    rejected = [
        path
        for (path, low, high), value in zip(_RANGES, _read_ranged(report), strict=True)
        if value is not None and not low <= value <= high
    ]
    if report.applied is not None and not _possible(report.applied):
        rejected.append("applied")
    if report.ruled_by is not None and report.ruled_by not in _ACTION_SOURCES:
        rejected.append("ruled_by")
    if "power_w" not in rejected and (report.modelled_power_w or 0) > (report.power_w or MAX_POWER_W):
        rejected.append("modelled_power_w")
    if not rejected:
        return report, ()
    paths = tuple(dict.fromkeys(rejected))
    return without(report, paths), paths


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


@lru_cache(maxsize=1024)  # An action seldom changes, and each Report is screened twice.
def _possible(action: Action) -> bool:
    try:
        specs = map(knob_spec, action.knobs)
        return all(spec.low <= level <= spec.high for spec, level in zip(specs, action.levels(), strict=True))
    except InputError:  # No knob can have that name.
        return False
