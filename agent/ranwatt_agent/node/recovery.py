"""Puts a cell back at its baseline when the node that controlled it has died."""

import contextlib
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from pydantic import ValidationError

from ranwatt_agent.node.config import Wiring
from ranwatt_agent.node.knobs import SHUTDOWN_S, Knobs, Unreached
from ranwatt_agent.node.wiring import Wires
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.guard import Entry, Journal, leftovers
from ranwatt_common.guard.journal import Busy, Damaged

log = logging.getLogger(__name__)

KIND: Final = "node"
_HANDOVER_S: Final = 5.0
"""How long a node and the watchdog of its predecessor wait for each other."""


def describe_leftovers(folder: Path) -> list[str]:
    """Return a line for each cell that a dead node may have left off its baseline."""
    entries, unreadable = _survey(folder)
    return [f"cell {entry.cell_id} may be off its baseline" for entry in entries] + unreadable


def restore(folder: Path) -> list[str]:
    """Restore each such cell, and return a line for it.

    :raises RanwattError: naming those that failed, after trying all.
    """
    restored, (entries, failures) = [], _survey(folder)
    for entry in entries:
        try:
            with contextlib.suppress(Busy), contextlib.closing(Journal(folder, entry.cell_id)) as journal:
                if _restore_entry(journal):
                    restored.append(f"cell {entry.cell_id} is back at its baseline")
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
    entry = Entry(config.cell_id, knobs.baseline, KIND, recipe)
    with contextlib.closing(Journal(folder, config.cell_id, _HANDOVER_S)) as journal:
        try:
            left = journal.read()
        except Damaged as damage:
            log.warning("%s is damaged, so the baseline in the config is restored", damage.path)
            left = entry
        if left:
            if left != entry:
                _restore_entry(journal)
            knobs.forget(everything=True)  # The stack may be down. Each setting will now be sent afresh.
            with contextlib.suppress(RanwattError):
                knobs.apply(knobs.baseline)
            with contextlib.suppress(RanwattError):  # A full disk must not end this before the restore.
                journal.write(entry)
        with _watchdog(folder, config.cell_id):
            try:
                yield lambda: journal.write(entry)
            finally:
                _apply_baseline(knobs, config.cell_id)
                journal.clear()


def _survey(folder: Path) -> tuple[list[Entry], list[str]]:
    """Return the entries that were left over, and what is wrong with those that cannot be read."""
    entries: list[Entry] = []
    try:
        for entry in leftovers(folder):
            entries.append(entry)
    except InputError as error:
        return entries, [str(error)]
    return entries, []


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


def _restore_entry(journal: Journal) -> bool:
    if (entry := journal.read()) is None:
        return False
    try:
        config = Wiring.model_validate(entry.recipe)
    except ValidationError:
        raise RanwattError(f"cell {entry.cell_id} was not left by this release's node") from None
    with contextlib.closing(Wires(config)) as wires:
        wires.knobs.drop_refused()  # What the stack refuses was never off its baseline.
        wires.knobs.forget(everything=True)
        _apply_baseline(wires.knobs, entry.cell_id)
    journal.clear()
    return True


@contextlib.contextmanager
def _watchdog(folder: Path, cell_id: str) -> Iterator[None]:
    """Keep a shell waiting on a pipe. If the pipe closes without a line, this process was killed."""
    rescue = [sys.executable, "-P", "-m", "ranwatt_agent.node.recovery", str(folder), cell_id]
    shell = subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "ranwatt-watchdog", *rescue],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        shell.communicate(b"\n")


def _rescue(folder: str, cell_id: str) -> None:
    try:
        with (
            contextlib.suppress(Busy),
            contextlib.closing(Journal(Path(folder), cell_id, _HANDOVER_S)) as journal,
        ):
            if _restore_entry(journal):
                print(f"the node died, and cell {cell_id} is back at its baseline", file=sys.stderr)
    except RanwattError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _rescue(*sys.argv[1:])
