"""Puts a cell back at its baseline when the node that controlled it has died."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError

from ranwatt_agent.node.config import Wiring
from ranwatt_agent.node.knobs import SHUTDOWN_S, Knobs, Unreached
from ranwatt_agent.node.wiring import Wires
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.undo.journal import Busy, Damaged, Journal, cell_journal, leftovers
from ranwatt_common.undo.watchdog import HANDOVER_S, watchdog

log = logging.getLogger(__name__)

KIND: Final = "node"


def describe_leftovers(folder: Path) -> list[str]:
    """Return a line for each cell that a dead node may have left off its baseline."""
    cell_ids, unreadable = _survey(folder)
    return [f"cell {cell_id} may be off its baseline" for cell_id in cell_ids] + unreadable


def restore(folder: Path) -> list[str]:
    """Restore each such cell, and return a line for it.

    :raises RanwattError: naming those that failed, after trying all.
    """
    restored, (cell_ids, failures) = [], _survey(folder)
    for cell_id in cell_ids:
        journal = cell_journal(folder, cell_id)
        try:
            with contextlib.suppress(Busy), journal.hold():
                if _roll_back(journal):
                    restored.append(f"cell {cell_id} is back at its baseline")
        except RanwattError as error:
            failures.append(str(error))
    if failures:
        raise RanwattError("; ".join(failures + restored))
    return restored


@contextlib.contextmanager
def in_charge(folder: Path, config: Wiring, knobs: Knobs) -> Iterator[Callable[[], None]]:
    """Be the one process that sets this cell, and leave it at its baseline however this process ends.

    :return: what to call before the first change.
    :raises RanwattError: on leaving, if the baseline could not be restored.
    """
    recipe = config.model_dump(mode="json", include=set(Wiring.model_fields), exclude_none=True)
    record = {"baseline": dict(knobs.baseline.items()), "recipe": recipe}
    journal = cell_journal(folder, config.cell_id)
    with journal.hold(HANDOVER_S):
        try:
            left = journal.read()
        except Damaged:
            log.warning("%s is damaged, so the baseline in the config is restored", journal.path)
            left = {KIND: record}
        if left:
            if left != {KIND: record}:
                _roll_back(journal)
            knobs.forget(everything=True)  # The stack may be down. Each setting will now be sent afresh.
            with contextlib.suppress(RanwattError):
                knobs.apply(knobs.baseline)
            with contextlib.suppress(RanwattError):  # A full disk must not end this before the restore.
                journal.write({KIND: record})
        with watchdog(journal, partial(_roll_back, journal)):
            try:
                yield lambda: journal.keep(KIND, record)
            finally:
                _apply_baseline(knobs, config.cell_id)
                journal.write({})


def _survey(folder: Path) -> tuple[list[str], list[str]]:
    """Return the cells that were left over, and what is wrong with the journals that cannot be read."""
    cell_ids: list[str] = []
    try:
        for cell_id in leftovers(folder):
            cell_ids.append(cell_id)
    except InputError as error:
        return cell_ids, [str(error)]
    return cell_ids, []


def _apply_baseline(knobs: Knobs, cell_id: str) -> None:
    deadline_s = time.monotonic() + SHUTDOWN_S
    while True:
        try:
            return knobs.apply(knobs.baseline)
        except RanwattError as error:
            if not isinstance(error, Unreached) or time.monotonic() > deadline_s:
                advice = "mend that, then run `ranwatt-agent restore`"
                raise RanwattError(f"cell {cell_id} may be off its baseline ({error}): {advice}") from None
        time.sleep(0.1)


def _roll_back(journal: Journal) -> str | None:
    return f"the baseline of cell {journal.name}" if journal.roll_back({KIND: _undo_settings}) else None


def _undo_settings(record: Mapping[str, Any]) -> None:
    try:
        config = Wiring.model_validate(record["recipe"])
    except ValidationError:
        raise RanwattError("the journal has a cell that was not left by this release's node") from None
    with contextlib.closing(Wires(config)) as wires:
        wires.knobs.drop_refused()  # What the stack refuses was never off its baseline.
        wires.knobs.forget(everything=True)
        _apply_baseline(wires.knobs, config.cell_id)
