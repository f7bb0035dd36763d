"""Sets a cell's knobs one by one, and knows what is really in force."""

import contextlib
import logging
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Final

from ranwatt_common.actions import KNOBS, Action, ActionSpace
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

PROGRAM_TIMEOUT_S: Final = 5.0
SHUTDOWN_S: Final = 8.0
"""A stack that is shutting down may hold its console, unread, for this long. srsenb gives itself 5 s."""


class Refused(RanwattError):
    """The setting was certainly not made, so the knob is where it was."""


class Unreached(Refused):
    """The stack did not get the setting."""


class NotRunning(Unreached):
    """The stack is not running, so whatever was set in it is gone."""


@dataclass(frozen=True, slots=True)
class Binding:
    """The way to set one knob, or both airtimes at once."""

    knobs: tuple[str, ...]
    set: Callable[[float], None]
    by_console: bool = False
    check: Callable[[], None] | None = None
    """Raises :class:`Refused` if the running stack turns out not to allow it. It sets nothing."""


class Knobs:
    """A knob without a binding is fixed at its baseline."""

    def __init__(self, space: ActionSpace, baseline: Action, bindings: Sequence[Binding]) -> None:
        self.space, self.baseline, self._bindings = space, baseline, list(bindings)
        self._levels: dict[str, Any] = asdict(baseline)
        self.changed_s = 0.0
        """When a level last changed, on the monotonic clock."""

    @property
    def in_force(self) -> Action | None:
        return None if None in self._levels.values() else Action(**self._levels)

    def apply(self, action: Action) -> None:
        """Set the knobs that differ.

        :raises RanwattError: naming those that failed, after trying all; :class:`Unreached` if each was.
        """
        failures: dict[str, Exception] = {}
        for binding in self._bindings:
            level = getattr(action, binding.knobs[0])
            if level != self._levels[binding.knobs[0]]:
                try:
                    self._set(binding, level)
                except (RanwattError, OSError) as error:
                    failures[binding.knobs[0]] = error
        if failures:
            unreached = all(isinstance(error, Unreached) for error in failures.values())
            complaint = "; ".join(f"{knob}: {error}" for knob, error in failures.items())
            raise Unreached(complaint) if unreached else RanwattError(complaint)

    def forget(self, *, everything: bool = False) -> None:
        """The stack may have restarted, so a knob that was off its baseline may or may not still be."""
        for binding in self._bindings:
            for knob in binding.knobs:
                if everything or self._levels[knob] != getattr(self.baseline, knob):
                    self._levels[knob] = None

    def drop_refused(self) -> None:
        """Fix the knobs that the stack does not allow. To find out, console knobs are sent their baseline."""
        for binding in list(self._bindings):
            level = getattr(self.baseline, binding.knobs[0])
            try:
                if binding.check:
                    binding.check()
                elif binding.by_console:
                    with contextlib.suppress(Unreached):
                        binding.set(level)
            except Refused as error:
                log.warning("%s is left out: %s", binding.knobs[0], error)
                self._bindings.remove(binding)
                self._levels |= dict.fromkeys(binding.knobs, level)
                fixed: dict[str, Any] = dict.fromkeys(binding.knobs, (level,))
                self.space = replace(self.space, **fixed)

    def _set(self, binding: Binding, level: float) -> None:
        before = self._levels
        self._levels = before | dict.fromkeys(binding.knobs)
        try:
            binding.set(level)
        except Refused as error:
            if not (isinstance(error, NotRunning) and level == getattr(self.baseline, binding.knobs[0])):
                self._levels = before
                raise
        self._levels = before | dict.fromkeys(binding.knobs, level)
        self.changed_s = time.monotonic()


def adjustable(space: ActionSpace) -> list[str]:
    """Return the knobs that have more than one level."""
    return [knob for knob, levels in zip(KNOBS, space.levels(), strict=True) if len(levels) > 1]


def fill(template: str, level: float) -> str:
    """Put a level into a user's template. Other braces stay as they are."""
    return template.replace("{value}", f"{level:g}").replace("{percent}", str(round(100 * level)))


def run_program(arguments: Sequence[str], folder: Path) -> str:
    """Run a program, without a shell, and return what it printed.

    :raises RanwattError: if it fails or hangs.
    """
    try:
        done = subprocess.run(
            arguments,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PROGRAM_TIMEOUT_S,
            process_group=0,  # Ctrl-C is for the node, which still needs this program to restore the cell.
        )
    except OSError as error:
        raise Refused(f"cannot run {arguments[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RanwattError(f"{arguments[0]} did not finish in {PROGRAM_TIMEOUT_S:g} s") from None
    if done.returncode:
        raise RanwattError(
            f"{arguments[0]} ended with status {done.returncode}: {done.stderr.strip()[-200:]}"
        )
    return done.stdout
