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
"""The periods of each cell in a ``--start-from`` file."""


class Stored(NamedTuple):
    report: Report
    row: Mapping[Any, Any]


class WarmStart(NamedTuple):
    """At most :data:`RECALL_PERIODS` Reports in all, oldest first."""

    similar: list[Report]
    """Another cell's, to be learned first."""
    own: list[Report]


def choose_reports(setup: Setup, stored: Sequence[Stored], exported: Exported) -> WarmStart:
    """Return what to learn from. Periods of another origin keep their rates, and lose their power.

    :param stored: the cell's latest in the store.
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

    if foreign := sum(
        origin != present and report.power_w is not None for report, origin in (*similar, *own)
    ):
        log.info(
            "cell %r: %d periods are from another meter, or do not name theirs, and teach no power",
            *(setup.cell_id, foreign),
        )

    baseline = setup.uncontrolled

    def usable(periods: Sequence[Sourced]) -> list[Report]:
        return [
            _on_knobs_of(baseline, report if origin == present else _without_power(report))
            for report, origin in periods
        ]

    return WarmStart(usable(similar), usable(own))


def _on_knobs_of(baseline: Action, report: Report) -> Report:
    """A knob that the cell has gained was at its baseline. One that it has lost drew a power now unknown."""
    applied = report.applied
    if applied is None or applied.knobs == baseline.knobs:
        return report
    more = {knob: applied.more.get(knob, level) for knob, level in baseline.more.items()}
    report = replace(report, applied=replace(applied, more=more))
    return _without_power(report) if applied.more.keys() - more.keys() else report


def _without_power(report: Report) -> Report:
    return replace(report, power_w=None, modelled_power_w=None, power_span_ms=None, power_age_ms=None)
