"""Puts a cell back at its baseline when the node that controlled it has died."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError

from ranwatt_agent.node.actuators.actuator import BUILT_IN, RecordedActuator
from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import Postponed, Unreached
from ranwatt_agent.node.knobs import Knobs
from ranwatt_agent.node.sleep.methods import sleep_method
from ranwatt_agent.node.sleep.sleeper import wake_and_leave
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.knobs import AWAKE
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
    states = {
        each: "asleep" if AWAKE in cell_journal(folder, each).read() else "off its baseline"
        for each in cell_ids
    }
    return [f"cell {cell_id} may be {state}" for cell_id, state in states.items()] + unreadable


def restore(folder: Path) -> list[str]:
    """Restore the baseline of each cell whose node died, and return a line of text for each cell restored.

    :raises RanwattError: naming the cells that could not be restored, after trying all.
    """
    cell_ids, failures = _survey(folder)
    with contextlib.ExitStack() as held:
        journals = []
        for journal in (cell_journal(folder, cell_id) for cell_id in cell_ids):
            with contextlib.suppress(Busy):
                held.enter_context(journal.hold())
                journals.append(journal)
        cell_ids, errors = _roll_back(journals, forget=True)
    restored, failures = (
        [f"cell {cell_id} is back at its baseline" for cell_id in cell_ids],
        failures + errors,
    )
    if failures:
        raise RanwattError("; ".join(failures + restored))
    return restored


@contextlib.contextmanager
def in_charge(
    folder: Path, connections: Connections, *, first: Knobs | None = None, others: Sequence[str] = ()
) -> Iterator[tuple[Knobs, Callable[[], None]]]:
    """Lock a cell for this process, and see that its baseline is restored however this process ends.

    :param first: the knobs of the node's first cell, if this is another. That cell's watchdog serves all.
    :param others: for the node's first cell, the ids of its other cells.
    :return: the cell's knobs, and a function that writes the undo journal, to call before the first change.
    :raises RanwattError: on leaving, if the baseline could not be restored.
    """
    config = connections.config
    settings = config.model_dump(mode="json", include=set(ActuationConfig.model_fields), exclude_none=True)
    journal = cell_journal(folder, config.cell_id)
    with journal.hold(HANDOVER_S):
        # This comes first, because an actuator may take what it finds for the baseline.
        inherited, asleep = _take_over(journal, settings)
        knobs = Knobs(connections, first=first)
        knobs.claims_cpus = connections.host is not None
        record = {"baseline": dict(knobs.baseline.items()), "recipe": settings}
        if knobs.sleeper and asleep:
            knobs.sleeper.inherit(finished=asleep["finished"])
        if inherited:
            knobs.invalidate(everything=True)  # The stack may be down. Each setting will now be sent afresh.
            with contextlib.suppress(RanwattError):
                knobs.apply(knobs.baseline)
            with contextlib.suppress(RanwattError):  # A full disk must not end this before the restore.
                sleep = {AWAKE: {**asleep, "recipe": settings}} if knobs.sleeper and asleep else {}
                journal.write(sleep | {KIND: record} | _postponed(journal))
        knobs.host.pending_undo.append(partial(_retry_postponed, journal))
        with contextlib.ExitStack() as taken:
            if first is None:
                journals = [journal, *(cell_journal(folder, cell_id) for cell_id in others)]
                rescues = partial(_restore_dead, journals), partial(_restore_stalled, journals)
                patience_s = 3 * config.period_ms / 1000 + STUCK_S
                knobs.heartbeat = taken.enter_context(watchdog(journal, *rescues, patience_s))
                taken.callback(setattr, knobs, "heartbeat", None)
            if knobs.sleeper:
                knobs.sleeper.take(partial(_record_sleep, journal, settings))
                taken.callback(knobs.sleeper.release)
            for actuator in knobs.actuators:
                if isinstance(actuator, RecordedActuator):
                    taken.callback(_release, actuator, journal)
                    actuator.take(partial(journal.keep, actuator.knob))
            try:
                # It is undone after the clocks' records, so the clocks rise before any cap is lifted.
                yield knobs, partial(journal.keep, KIND, record, last=True)
            finally:
                _apply_baseline(knobs, config.cell_id)
                journal.drop(KIND)


def _record_sleep(journal: Journal, settings: Mapping[str, Any], finished: bool | None) -> None:
    """Keep or delete the undo record of a cell's sleep. It is undone after all other records."""
    if finished is None:
        journal.drop(AWAKE)
    else:
        journal.keep(AWAKE, {"finished": finished, "recipe": settings}, last=True)


def _take_over(journal: Journal, settings: Mapping[str, Any]) -> tuple[bool, Mapping[str, Any] | None]:
    """Undo what a dead node left. Return whether the cell may be off its baseline, and its sleep's record.

    What was done under this same config is left to the caller, who can wait for a stack that is down, and
    keep trying to wake the cell.
    """
    try:
        left = journal.read()
    except Damaged:
        log.warning("%s is damaged, so the baseline in the config is restored", journal.path)
        return True, {"finished": True}
    ours = [kind for kind in (KIND, AWAKE) if left.get(kind, {}).get("recipe") == settings]
    _postpone_absent(journal)
    with contextlib.suppress(RanwattError):
        _retry_postponed(journal)
    journal.roll_back(_undo_by_kind(), but=[POSTPONED, *ours])
    return KIND in left, left[AWAKE] if AWAKE in ours else None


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
    return {KIND: _undo_settings, AWAKE: _undo_sleep, **_own_undo()}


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


def _restore_dead(journals: Sequence[Journal]) -> str | None:
    """Restore each cell of a node that has died. The watchdog already holds the first cell's journal."""
    with contextlib.ExitStack() as held:
        ours = [journals[0]]
        for journal in journals[1:]:
            with contextlib.suppress(Busy):  # A successor restores it by itself.
                held.enter_context(journal.hold(HANDOVER_S))
                ours.append(journal)
        return _describe(*_roll_back(ours, forget=True))


def _restore_stalled(journals: Sequence[Journal]) -> str | None:
    """Restore each cell of a stalled node, and keep the undo records, because the node may resume."""
    return _describe(*_roll_back(journals, forget=False))


def _roll_back(journals: Sequence[Journal], *, forget: bool) -> tuple[list[str], list[str]]:
    """Restore the cells' settings in order, which raises a node's clocks first, and then wake the cells.

    They wake side by side, because one cell's program or stack may hang for minutes.

    :return: the ids of the cells that had something to restore and were restored, and the others' errors.
    """
    changed: set[str] = set()
    failures: dict[str, list[str]] = {journal.name: [] for journal in journals}

    def undo_settings(journal: Journal) -> Records:
        undone = journal.roll_back(_undo_by_kind(), but=[POSTPONED, AWAKE], forget=forget)
        if forget:
            undone |= _postponed(journal)
            _retry_postponed(journal)
        return undone

    def undo_sleep(journal: Journal) -> Records:
        return journal.roll_back(_undo_by_kind(), but=journal.read().keys() - {AWAKE}, forget=forget)

    def attempt(undo: Callable[[Journal], Records], journal: Journal) -> None:
        try:
            if undo(journal):
                changed.add(journal.name)
        except RanwattError as error:
            failures[journal.name].append(str(error))

    for journal in journals:
        attempt(undo_settings, journal)
    with ThreadPoolExecutor(len(journals) or 1) as threads:
        list(threads.map(partial(attempt, undo_sleep), journals))
    restored = [cell_id for cell_id, errors in failures.items() if cell_id in changed and not errors]
    return restored, list(dict.fromkeys(error for errors in failures.values() for error in errors))


def _describe(restored: Sequence[str], failures: Sequence[str]) -> str | None:
    """Say which cells the watchdog has restored, or raise :class:`RanwattError` if any has failed."""
    if failures:
        raise RanwattError("; ".join(failures))
    return " and ".join(f"the baseline of cell {cell_id}" for cell_id in restored) or None


def _connect(record: Mapping[str, Any]) -> contextlib.closing[Connections]:
    try:
        return contextlib.closing(Connections(ActuationConfig.model_validate(record["recipe"])))
    except ValidationError:
        raise RanwattError("the journal holds a node's config that this release cannot read") from None


def _undo_settings(record: Mapping[str, Any]) -> None:
    with _connect(record) as connections:
        knobs = Knobs(connections, without={AWAKE, *_own_undo()})
        knobs.drop_refused()  # What the stack refuses was never off its baseline.
        knobs.invalidate(everything=True)
        _apply_baseline(knobs, connections.config.cell_id)


def _undo_sleep(record: Mapping[str, Any]) -> None:
    with _connect(record) as connections:
        wake_and_leave(connections.config.cell_id, sleep_method(connections), finished=record["finished"])
