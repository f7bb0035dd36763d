"""The database's tables, and how a period becomes a row."""

import math
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, Final

import sqlalchemy as sa

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import Setup
from ranwatt_common.tables import report_csv
from ranwatt_common.tables.origin import ORIGIN_COLUMNS
from ranwatt_common.wire import nr_from_text, nr_to_text
from ranwatt_xapp.policy.constraints import DEFAULT_DEADLINE
from ranwatt_xapp.store.records import PeriodPlan, PeriodRecord

MORE_COLUMNS: Final = ("more", "asked_more", "baseline_more")
"""The JSON columns with the extra knobs' applied, asked and baseline levels. A new knob needs no column."""
BASELINE_COLUMNS: Final[dict[str, type]] = {f"baseline_{knob}": report_csv.COLUMNS[knob] for knob in KNOBS}
"""The columns with each radio knob's baseline level during the period."""
SHARE_COLUMNS: Final = ("serve_share", "speed_share", "slot_share")
"""The columns with the limits, besides ``power_cap_w``, of the goal in force during the period."""
_SINCE: Final = {
    **{each.column: each.spec.since for each in MEASUREMENTS},
    **dict.fromkeys(("meter", "simulated", "more", "asked_more"), 2),
    **dict.fromkeys(("serve_share", "speed_share", *BASELINE_COLUMNS, "baseline_more"), 3),
    "slot_share": 4,
    **dict.fromkeys(("sleep_rule", "site_id", "site_period", "covered_by", "nr"), 5),
}
"""The format version that added each column of the periods' table. Older rows have NULL there."""
VERSION: Final = max(_SINCE.values())

CARRIER: Final[dict[str, type]] = {"prbs": int, "dl_peak_bps": float, "ul_peak_bps": float, "nr": str}
"""The fields of Setup that describe the carrier. Periods with other values are not learned from."""
_carrier_of_row: Final = itemgetter(*CARRIER)
_ESTIMATES: Final = {
    "power_w": ("predicted_power_w", "predicted_power_std_w"),
    "dl_throughput_bps": ("predicted_dl_throughput_bps", "predicted_dl_throughput_std_bps"),
    "ul_throughput_bps": ("predicted_ul_throughput_bps", "predicted_ul_throughput_std_bps"),
}


class _Unsigned(sa.TypeDecorator[int]):
    """Stores a protobuf uint64 in a signed 64-bit column, as its two's complement."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: int | None, dialect: sa.Dialect) -> int | None:
        return value - 2**64 if value is not None and value >= 2**63 else value

    def process_result_value(self, value: int | None, dialect: sa.Dialect) -> int | None:
        return value % 2**64 if value is not None else None


_SQL_TYPES: Final[dict[type, Any]] = {
    int: sa.BigInteger,
    float: sa.Double,
    bool: sa.Boolean,
    str: sa.Text,
    dict: sa.JSON(none_as_null=True),
}
PLAN_COLUMNS: Final[dict[str, type]] = {
    "regime": str,
    "trial_group": int,
    "policy": str,
    "power_cap_w": float,
    **dict.fromkeys(SHARE_COLUMNS, float),
    **{f"asked_{knob}": report_csv.COLUMNS[knob] for knob in KNOBS},
    "asked_more": dict,
    "mode": str,
    "reason": str,
    **{column: float for pair in _ESTIMATES.values() for column in pair},
    "safe_share": float,
    "cap_unreachable": bool,
    "sleep_rule": str,
}
_COLUMNS: Final[dict[str, type]] = {
    **report_csv.COLUMNS,
    "more": dict,
    "rejected": str,
    **PLAN_COLUMNS,
    "received_unix_ms": int,
    "period_ms": int,
    **CARRIER,
    **ORIGIN_COLUMNS,
    **BASELINE_COLUMNS,
    "baseline_more": dict,
    "site_id": str,
    "site_period": int,
    "covered_by": str,
}


def added_since(version: int) -> list[str]:
    """Return the columns of the periods' table that a store of this format version lacks."""
    return [name for name, since in _SINCE.items() if since > version]


metadata: Final = sa.MetaData()
version: Final = sa.Table("ranwatt_version", metadata, sa.Column("version", sa.Integer, primary_key=True))
cells: Final = sa.Table(
    "ranwatt_cells",
    metadata,
    sa.Column("cell_id", sa.Text, primary_key=True),
    sa.Column("setup", sa.LargeBinary),  # The latest Setup, in protobuf form.
    sa.Column("replica", sa.Text),  # The replica that last held the cell.
    sa.Column("attached", sa.Boolean),
    sa.Column("goal", sa.JSON(none_as_null=True)),
    sa.Column("paused", sa.Boolean),
    sa.Column("site_id", sa.Text),  # From the latest Setup.
    sa.Column("sleep_order", sa.JSON(none_as_null=True)),
)
CELL_COLUMNS_SINCE_5: Final = ("site_id", "sleep_order")
sites: Final = sa.Table(
    "ranwatt_sites",
    metadata,
    sa.Column("site_id", sa.Text, primary_key=True),
    sa.Column("replica", sa.Text),
    sa.Column("goal", sa.JSON(none_as_null=True)),
    sa.Column("paused", sa.Boolean),
)
"""An operator's changes to each named site. Those to a cell that names no site are in the cell's row."""
earlier_setups: Final = sa.Table(
    "ranwatt_earlier_setups",
    metadata,
    sa.Column("cell_id", sa.Text, primary_key=True),
    sa.Column("setup", sa.LargeBinary),
)
"""Each cell's Setup when the store was upgraded to version 3. It gives the baseline of the older periods."""
periods: Final = sa.Table(
    "ranwatt_periods",
    metadata,
    # SQLite numbers rows only in a column that is spelled INTEGER.
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("cell_id", sa.Text, nullable=False),
    sa.Column("run_id", sa.Text, nullable=False),
    *(
        sa.Column(name, _Unsigned if name in ("sequence", "control_sequence") else _SQL_TYPES[kind])
        for name, kind in _COLUMNS.items()
    ),
    sa.UniqueConstraint("cell_id", "run_id", "sequence", name="ranwatt_periods_once"),
    sa.Index("ranwatt_periods_by_cell", "cell_id", "id"),
)
EXPORT_COLUMNS: Final = (
    "cell_id",
    "run_id",
    *sorted((name for name in _COLUMNS if name not in MORE_COLUMNS), key=lambda name: _SINCE.get(name, 1)),
)
"""The columns that ``export`` prints. Newer columns come last, so that no older column moves."""
WARM_START_COLUMNS: Final = (
    *("id", "run_id", "site_id", "site_period"),
    *(*report_csv.COLUMNS, "more", *CARRIER, *ORIGIN_COLUMNS),
)
"""The columns that are read when a cell attaches, to learn from its earlier periods."""


def to_row(period: PeriodRecord) -> dict[str, Any]:
    """Return a period as a row of the periods' table. A value that is unknown or not finite is ``None``."""
    setup = period.setup
    values = {
        **report_csv.flatten(period.report),
        # Unnumbered Reports are all stored, because NULLs never violate the unique constraint.
        "sequence": period.report.sequence or None,
        "rejected": period.rejected or None,
        "received_unix_ms": period.received_unix_ms,
        "period_ms": setup.period_ms,
        "site_id": setup.site_id,
        "site_period": setup.site and period.site_period,
        "covered_by": setup.covered_by,
        **_carrier_row(setup),
        **{name: getattr(setup, name) for name in ORIGIN_COLUMNS},
        **baseline_row(period.baseline or setup.uncontrolled),
    }
    row = {"cell_id": setup.cell_id, "run_id": setup.run_id}
    row |= _plain(values)
    return row | (plan_row(period.plan) if period.plan else dict.fromkeys(PLAN_COLUMNS))


def baseline_row(baseline: Action) -> dict[str, Any]:
    """Return the columns that store a baseline action, by name."""
    return dict(zip(BASELINE_COLUMNS, baseline.levels(), strict=False), baseline_more=baseline.more)


def same_carrier(row: Mapping[Any, Any], setup: Setup) -> bool:
    """Tell whether a row was measured on the carrier that ``setup`` declares."""
    return bool(_carrier_of_row(row) == _carrier_of_row(_carrier_row(setup)))


def carrier_fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the fields of a Setup that a row's :data:`CARRIER` columns stand for."""
    return {name: row[name] for name in CARRIER} | {"nr": nr_from_text(row["nr"])}


def _carrier_row(setup: Setup) -> dict[str, Any]:
    return {name: getattr(setup, name) for name in CARRIER} | {"nr": nr_to_text(setup.nr)}


def plan_row(plan: PeriodPlan) -> dict[str, Any]:
    """Return the columns that store a period's plan and the decision behind it, by name."""
    decision, limits = plan.decision, {DEFAULT_DEADLINE.key: DEFAULT_DEADLINE.limit} | plan.goal.limits
    values: dict[str, Any] = {
        "regime": plan.regime,
        "trial_group": plan.trial_group,
        "sleep_rule": plan.sleep_rule,
        "policy": plan.goal.name,
        "power_cap_w": limits.get("power_cap_w"),
        **{key: limits.get(key) for key in SHARE_COLUMNS},
        **{f"asked_{knob}": plan.action[knob] for knob in KNOBS},
        "asked_more": plan.action.more,
        "mode": decision.mode,
        "reason": decision.reason,
        "safe_share": decision.safe_share,
        "cap_unreachable": decision.cap_unreachable,
    }
    for name, (mean, std) in _ESTIMATES.items():
        if estimate := getattr(decision, name):
            values |= {mean: estimate.mean, std: estimate.std}
    return dict.fromkeys(PLAN_COLUMNS) | _plain(values)


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """Convert each value to its column's Python type, since the drivers cannot store NumPy scalars."""
    for name, value in values.items():
        if value is None:
            continue
        kind = _COLUMNS[name]
        if kind is dict:
            values[name] = {knob: float(level) for knob, level in value.items()} or None
        elif kind is float and not math.isfinite(value):
            values[name] = None
        elif type(value) is not kind:
            values[name] = kind(value)
    return values
