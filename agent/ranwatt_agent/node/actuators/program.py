"""Sets a knob by running a program from the user's config."""

import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, Self

from ranwatt_agent.node.actuators.actuator import Actuator, fill
from ranwatt_agent.node.config import KnobConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import Refused
from ranwatt_agent.node.findings import Finding, find_program
from ranwatt_common.errors import RanwattError

PROGRAM_TIMEOUT_S: Final = 5.0


class Program(Actuator):
    def __init__(self, knob: str, table: KnobConfig, arguments: Sequence[str], folder: Path) -> None:
        super().__init__(knob, table)
        self._arguments, self._folder = arguments, folder

    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        table = connections.config.table(knob)
        return cls(knob, table, table.program, connections.config.folder) if table.program else None

    def set(self, level: float) -> None:
        run_program([fill(argument, level) for argument in self._arguments], self._folder)

    def check(self) -> Iterator[Finding]:
        yield find_program(self.knob, self._arguments[0], self._folder, "doctor did not run it")


def run_program(arguments: Sequence[str], folder: Path, timeout_s: float | None = None) -> str:
    """Run a program, without a shell, and return what it printed.

    :raises RanwattError: if the program cannot be started, fails, or runs for too long.
    """
    timeout_s = timeout_s or PROGRAM_TIMEOUT_S
    try:
        done = subprocess.run(
            arguments,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
            process_group=0,  # Ctrl-C is for the node, which still needs this program to restore the cell.
        )
    except OSError as error:
        raise Refused(f"cannot run {arguments[0]}: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise RanwattError(f"{arguments[0]} did not finish in {timeout_s:g} s") from None
    if done.returncode:
        raise RanwattError(
            f"{arguments[0]} ended with status {done.returncode}: {done.stderr.strip()[-200:]}"
        )
    return done.stdout
