"""Chooses the earlier periods that a cell learns from when it attaches."""

import logging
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


class Stored(NamedTuple):
    report: Report
    row: Mapping[Any, Any]


class WarmStart(NamedTuple):
    """The Reports that a cell learns from when it attaches: oldest first, and at most 1,000 in all."""

    similar: list[Report]
    """Another cell's Reports, which are learned first and give only a rough prior."""
    own: list[Report]


def choose_reports(setup: Setup, stored: Sequence[Stored], exported: Exported) -> WarmStart:
    """Return the Reports to learn from, out of the cell's latest ``stored`` rows and an export.

    A period from another kind of meter keeps its traffic measurements, but its power is made unknown.
    """
    order = measured_order([row["run_id"] for _, row in stored], [report.sequence for report, _ in stored])
    in_order = [stored[index] for index in order]
    own = [Sourced(report, Origin.of_row(row)) for report, row in in_order if same_carrier(row, setup)]
    latest = next((origin for report, origin in reversed(own) if report.power_w is not None), Origin())
    present = Origin.of_setup(setup, partly_modelled=latest.partly_modelled)
    similar: Sequence[Sourced] = []
    if setup.cell_id in exported:
        known = {report for report, _ in own}  # The export may have come from this very store.
        own = [*(each for each in exported[setup.cell_id] if each.report not in known), *own]
    elif exported and (room := RECALL_PERIODS - len(own)):
        similar = max(exported.values(), key=len)[-room:]
    own = own[-RECALL_PERIODS:]

    foreign = sum(origin != present and report.power_w is not None for report, origin in (*similar, *own))
    if foreign:
        log.info(
            "cell %r: ignoring the power in %d periods from another or unnamed meter", setup.cell_id, foreign
        )

    baseline = setup.uncontrolled

    def usable(periods: Sequence[Sourced]) -> list[Report]:
        return [
            _adapt_to_knobs(baseline, report if origin == present else _without_power(report))
            for report, origin in periods
        ]

    return WarmStart(usable(similar), usable(own))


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
