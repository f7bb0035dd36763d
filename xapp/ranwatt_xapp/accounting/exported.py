"""The histories in a file that ``ranwatt-xapp export`` wrote."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup
from ranwatt_common.report_csv import read_rows, unflatten
from ranwatt_xapp.accounting.history import History
from ranwatt_xapp.policy.screening import screen
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.records import Regime

log = logging.getLogger(__name__)

_REQUIRED: Final = ("regime", "received_unix_ms", "period_ms")
_COLUMNS: Final[dict[str, type]] = {
    **dict.fromkeys(("run_id", "regime", "rejected"), str),
    **dict.fromkeys(("trial_group", "received_unix_ms", "period_ms"), int),
    "power_cap_w": float,
    **schema.CARRIER,
}


def read_histories(path: Path, cell_id: str | None, since_unix_ms: int | None) -> Iterator[History]:
    """Yield what :meth:`History.by_origin` gives for each cell in the file, or for one."""
    cells = read_rows(path, _COLUMNS, _REQUIRED)
    if cell_id is not None and cell_id not in cells:
        raise InputError(f"{path} has no cell {cell_id!r}; it has: {', '.join(map(repr, list(cells)[:20]))}")
    for name in sorted(cells) if cell_id is None else [cell_id]:
        rows = cells[name]
        if any(row["received_unix_ms"] is None or not row["period_ms"] for row in rows):
            raise InputError(f"{path}: a row of cell {name!r} lacks its received_unix_ms or period_ms")
        if strange := {row["regime"] for row in rows} - {None, *Regime}:
            raise InputError(f"{path}: the regime {min(strange)[:40]!r} is none of {', '.join(Regime)}")
        for index, row in enumerate(rows):  # A file may have been edited since its values were screened.
            row |= {"id": index, "rejected": " ".join([row["rejected"] or "", *screen(unflatten(row))[1]])}
        try:
            setup = _setup(name, rows)
        except InputError as error:
            raise InputError(f"{path}, cell {name!r}: {error}") from None
        recent = [row for row in rows if row["received_unix_ms"] >= (since_unix_ms or 0)]
        yield from History.of_rows([recent] if recent else [], setup)


def _setup(cell_id: str, rows: Sequence[Mapping[str, Any]]) -> Setup:
    """An export holds no Setup. The baseline is what uncontrolled blocks ran, or else each highest level."""
    applied = [(row["regime"], action) for row in rows if (action := screen(unflatten(row))[0].applied)]
    if not applied:
        raise InputError("no row says which action was applied")
    knobs = applied[-1][1].knobs
    actions = [(regime, action) for regime, action in applied if action.knobs == knobs]
    highest = Action.of({knob: max(action[knob] for _, action in actions) for knob in knobs})
    blocks = [action for regime, action in actions if regime == Regime.UNCONTROLLED]
    baseline = max(set(blocks), key=blocks.count) if blocks else highest
    if not blocks:
        levels = ", ".join(f"{knob} {level:g}" for knob, level in highest.items())
        log.info("cell %r: the baseline is taken to be the highest levels applied: %s", cell_id, levels)
    space: dict[str, Any] = {knob: (level,) for knob, level in highest.items()}
    more = {knob: space.pop(knob) for knob in highest.more}
    carrier = {name: rows[-1][name] for name in schema.CARRIER}
    return Setup(
        cell_id, ActionSpace(**space, more=more), rows[-1]["period_ms"], baseline=baseline, **carrier
    )
