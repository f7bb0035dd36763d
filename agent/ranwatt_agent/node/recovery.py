"""Puts a cell back at its baseline when the node that controlled it has died."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError

from ranwatt_agent.node.actuators.actuator import BUILT_IN, RecordedActuator
from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import Postponed, Unreached
from ranwatt_agent.node.knobs import Knobs
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.undo.journal import Busy, Damaged, Journal, Records, cell_journal, stale_cells
from ranwatt_common.undo.watchdog import HANDOVER_S, watchdog

log = logging.getLogger(__name__)

KIND: Final = "node"
"""The kind of the undo record that holds the node's config. An actuator's own record has its knob's name."""
POSTPONED: Final = "postponed"
"""The kind of the undo record that lists a dead node's settings on absent devices, such as offline CPUs."""
STUCK_S: Final = 10.0
"""A node is stuck if its loop stands still for three periods plus these seconds. No setting takes as long."""
SHUTDOWN_S: Final = 8.0
"""How many seconds to retry a restore on a stack that may be shutting down. srsenb gives itself 5 s."""


def describe_stale_cells(folder: Path) -> list[str]:
    """Return a line for each cell that a dead node may have left off its baseline."""
    cell_ids, unreadable = _survey(folder)
    return [f"cell {cell_id} may be off its baseline" for cell_id in cell_ids] + unreadable


def restore(folder: Path) -> list[str]:
    """Restore the baseline of each cell whose node died, and return a line of text for each cell restored.

    :raises RanwattError: naming the cells that could not be restored, after trying all.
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
def in_charge(folder: Path, connections: Connections) -> Iterator[tuple[Knobs, Callable[[], None]]]:
    """Lock a cell for this process, and see that its baseline is restored however this process ends.

    :return: the cell's knobs, and a function that writes the undo journal, to call before the first change.
    :raises RanwattError: on leaving, if the baseline could not be restored.
    """
    config = connections.config
    settings = config.model_dump(mode="json", include=set(ActuationConfig.model_fields), exclude_none=True)
    journal = cell_journal(folder, config.cell_id)
    with journal.hold(HANDOVER_S):
        inherited = _take_over(
            journal, settings
        )  # First: an actuator may take what it finds for the baseline.
        knobs = Knobs(connections)
        knobs.claims_cpus = True
        record = {"baseline": dict(knobs.baseline.items()), "recipe": settings}
        if inherited:
            knobs.invalidate(everything=True)  # The stack may be down. Each setting will now be sent afresh.
            with contextlib.suppress(RanwattError):
                knobs.apply(knobs.baseline)
            with contextlib.suppress(RanwattError):  # A full disk must not end this before the restore.
                journal.write({KIND: record} | _postponed(journal))
        knobs.host.pending_undo.append(partial(_retry_postponed, journal))
        with contextlib.ExitStack() as taken:
            patience_s = 3 * config.period_ms / 1000 + STUCK_S
            knobs.heartbeat = taken.enter_context(
                watchdog(
                    journal, partial(_roll_back, journal), partial(_restore_stalled, journal), patience_s
                )
            )
            taken.callback(setattr, knobs, "heartbeat", None)
            for actuator in knobs.actuators:
                if isinstance(actuator, RecordedActuator):
                    taken.callback(_release, actuator, journal)
                    actuator.take(partial(journal.keep, actuator.knob))
            try:
                # As the oldest record it is undone last, so the clocks rise before any cap is lifted.
                yield knobs, lambda: journal.write({KIND: record} | journal.read())
            finally:
                _apply_baseline(knobs, config.cell_id)
                journal.drop(KIND)


def _take_over(journal: Journal, settings: Mapping[str, Any]) -> bool:
    """Undo the settings that a dead node left, and return whether the cell may have been off its baseline.

    Settings made under this same config are left to the caller, who can wait for a stack that is down.
    """
    try:
        left = journal.read()
    except Damaged:
        log.warning("%s is damaged, so the baseline in the config is restored", journal.path)
        return True
    ours = left.get(KIND, {}).get("recipe") == settings
    _postpone_absent(journal)
    with contextlib.suppress(RanwattError):
        _retry_postponed(journal)
    journal.roll_back(_undo_by_kind(), but=[POSTPONED, KIND] if ours else [POSTPONED])
    return KIND in left


def _postpone_absent(journal: Journal) -> None:
    """Restore each device from its undo record. If a device is absent, keep its record for later."""
    for knob, undo in _own_undo().items():
        if knob in (records := journal.read()):
            try:
                undo(records.pop(knob))
            except Postponed as error:
                log.warning("%s. It is restored when they return", error)
                waiting = records.get(POSTPONED, {}).get("records", [])
                records[POSTPONED] = {"records": [*waiting, [knob, error.rest]]}
            except (RanwattError, OSError):
                continue  # The roll-back that follows tries again, and names all that failed.
            journal.write(records)


def _postponed(journal: Journal) -> Records:
    with contextlib.suppress(Damaged):
        return {kind: record for kind, record in journal.read().items() if kind == POSTPONED}
    return {}


def _retry_postponed(journal: Journal) -> None:
    """Restore the devices that were absent before, and keep the undo records of those still absent.

    :raises RanwattError: if a device is still absent.
    """
    waiting, left, causes = _postponed(journal).get(POSTPONED, {}).get("records", []), [], []
    for knob, record in waiting:
        try:
            _own_undo()[knob](record)
        except Postponed as error:
            left.append([knob, error.rest])
            causes.append(str(error))
    if not left:
        if waiting:
            journal.drop(POSTPONED)
        return
    if left != waiting:
        journal.keep(POSTPONED, {"records": left})
    raise RanwattError(
        f"{'; '.join(causes)}. Then run `ranwatt-agent restore`, or keep the cell's node running"
    )


def _release(actuator: RecordedActuator, journal: Journal) -> None:
    actuator.release()
    journal.drop(actuator.knob)


def _own_undo() -> dict[str, Callable[[Mapping[str, Any]], None]]:
    return {knob: kind.undo for knob, kind in BUILT_IN.items() if issubclass(kind, RecordedActuator)}


def _undo_by_kind() -> dict[str, Callable[[Mapping[str, Any]], None]]:
    return {KIND: _undo_settings, **_own_undo()}


def _survey(folder: Path) -> tuple[list[str], list[str]]:
    """Return the ids of the cells that dead nodes left changed, and the errors of unreadable journals."""
    cell_ids: list[str] = []
    try:
        for cell_id in stale_cells(folder):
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
                advice = "fix that, then run `ranwatt-agent restore`"
                raise RanwattError(f"cell {cell_id} may be off its baseline ({error}): {advice}") from None
        time.sleep(0.1)


def _roll_back(journal: Journal) -> str | None:
    undone = journal.roll_back(_undo_by_kind(), but=[POSTPONED]) | _postponed(journal)
    _retry_postponed(journal)
    return f"the baseline of cell {journal.name}" if undone else None


def _restore_stalled(journal: Journal) -> str | None:
    """Restore the baseline for a stalled node, and keep its undo records, because the node may resume."""
    undone = journal.roll_back(_undo_by_kind(), but=[POSTPONED], forget=False)
    return f"the baseline of cell {journal.name}" if undone else None


def _undo_settings(record: Mapping[str, Any]) -> None:
    try:
        config = ActuationConfig.model_validate(record["recipe"])
    except ValidationError:
        raise RanwattError("the journal holds a node's config that this release cannot read") from None
    with contextlib.closing(Connections(config)) as connections:
        knobs = Knobs(connections, without=_own_undo())
        knobs.drop_refused()  # What the stack refuses was never off its baseline.
        knobs.invalidate(everything=True)
        _apply_baseline(knobs, config.cell_id)
