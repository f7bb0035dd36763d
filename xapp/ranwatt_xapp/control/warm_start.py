"""Chooses the earlier periods that a site learns from when it resumes."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_common.tables.origin import Origin
from ranwatt_common.tables.report_csv import Sourced
from ranwatt_common.tables.report_order import measured_order
from ranwatt_xapp.policy import RECALL_PERIODS
from ranwatt_xapp.store.schema import same_carrier

log = logging.getLogger(__name__)

Exported: TypeAlias = Mapping[str, Sequence[Sourced]]
"""The periods in a ``--start-from`` file, by cell id."""
Period: TypeAlias = dict[str, Report]
"""The Reports of one period of a site, by cell id."""


class Stored(NamedTuple):
    report: Report
    row: Mapping[Any, Any]


class WarmStart(NamedTuple):
    """The periods that a site learns from when it resumes: oldest first, and at most 1,000 in all."""

    similar: list[Period]
    """Periods made of other cells' Reports, which are learned first and give only a rough prior."""
    own: list[Period]


class _Earlier(NamedTuple):
    report: Report
    origin: Origin
    site_id: str | None = None
    site_period: int | None = None


def choose_periods(
    setups: Sequence[Setup], stored: Mapping[str, Sequence[Stored]], exported: Mapping[str, Exported]
) -> WarmStart:
    """Return the periods to learn from, out of each cell's latest ``stored`` rows and its export.

    Reports from before a cell was in this site come first. They are aligned at their ends, as if the cells
    had measured them together.
    """
    similar: dict[int, Period] = defaultdict(dict)
    own: dict[int, Period] = defaultdict(dict)
    for setup in sorted(setups, key=lambda each: each.cell_id):
        cell_id = setup.cell_id
        chosen = _choose_reports(setup, stored[cell_id], exported[cell_id], alone=len(setups) == 1)
        for periods, reports in zip((similar, own), chosen, strict=True):
            for position, (number, report) in enumerate(reports, -len(reports)):
                periods[number or position][cell_id] = report
    latest = [own[number] for number in sorted(own)[-RECALL_PERIODS:]]
    room = RECALL_PERIODS - len(latest)
    return WarmStart([similar[position] for position in sorted(similar) if position >= -room], latest)


def periods_missed(cell_id: str, periods: Sequence[Period]) -> int:
    """Return how many of the latest periods in a row have no Report of the cell."""
    return next((age for age, period in enumerate(reversed(periods)) if cell_id in period), len(periods))


def _choose_reports(
    setup: Setup, stored: Sequence[Stored], exported: Exported, *, alone: bool
) -> list[list[tuple[int | None, Report]]]:
    """Return a similar cell's Reports, and then the cell's own, each with the number of its period if known.

    A period from another kind of meter, or from another site, keeps its traffic measurements, but its power
    is made unknown.
    """
    order = measured_order([row["run_id"] for _, row in stored], [report.sequence for report, _ in stored])
    own = [
        _Earlier(report, Origin.of_row(row), row["site_id"], row["site_period"])
        for report, row in (stored[index] for index in order)
        if same_carrier(row, setup)
    ]
    latest = next((each.origin for each in reversed(own) if each.report.power_w is not None), Origin())
    present = Origin.of_setup(setup, partly_modelled=latest.partly_modelled)
    similar: list[_Earlier] = []
    if setup.cell_id in exported:
        known = {each.report for each in own}  # The export may have come from this very store.
        own = [
            *(
                _Earlier(each.report, each.origin)
                for each in exported[setup.cell_id]
                if each.report not in known
            ),
            *own,
        ]
    elif exported and (room := RECALL_PERIODS - len(own)):
        similar = [_Earlier(each.report, each.origin) for each in max(exported.values(), key=len)[-room:]]
    own = own[-RECALL_PERIODS:]
    site_id, baseline = setup.site_id, setup.uncontrolled

    def same_meter(each: _Earlier) -> bool:
        return each.origin == present and (each.site_id == site_id if each.site_id else alone)

    if foreign := sum(each.report.power_w is not None and not same_meter(each) for each in (*similar, *own)):
        log.info(
            "cell %r: ignoring the power in %d periods from another or unnamed meter", setup.cell_id, foreign
        )
    return [
        [
            (
                # A lone cell's order of measuring is better known from its own sequence numbers.
                each.site_period if each.site_id == site_id and not alone else None,
                _adapt_to_knobs(baseline, each.report if same_meter(each) else _without_power(each.report)),
            )
            for each in periods
        ]
        for periods in (similar, own)
    ]


def _adapt_to_knobs(baseline: Action, report: Report) -> Report:
    """Return an old Report with the extra knobs that the cell has now.

    A knob added since is taken to have been at its baseline. If a knob was removed, the power is made
    unknown.
    """
    applied = report.applied
    if applied is None or applied.knobs == baseline.knobs:
        return report
    more = {knob: applied.more.get(knob, level) for knob, level in baseline.more.items()}
    report = replace(report, applied=replace(applied, more=more))
    return _without_power(report) if applied.more.keys() - more.keys() else report


def _without_power(report: Report) -> Report:
    return replace(report, power_w=None, modelled_power_w=None, power_span_ms=None, power_age_ms=None)
