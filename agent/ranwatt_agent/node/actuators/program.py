"""Sets a knob by running a program from the user's config."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Final, Self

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


def run_program(
    arguments: Sequence[str], folder: Path, timeout_s: float | None = None, stdin: IO[bytes] | None = None
) -> str:
    """Run a program, without a shell, and return what it printed.

    A program that ends in time may leave processes running. One that does not is killed with its children.

    :raises RanwattError: if the program cannot be started, fails, or runs for too long.
    """
    timeout_s = timeout_s or PROGRAM_TIMEOUT_S
    with _output_file() as stdout, _output_file() as stderr:
        try:
            process = subprocess.Popen(
                arguments,
                cwd=folder,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                process_group=0,  # Ctrl-C is for the node, which needs this program to restore the cell.
            )
        except OSError as error:
            raise Refused(f"cannot run {arguments[0]}: {error.strerror}") from None
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(PermissionError):  # It runs as another user, as under sudo.
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            raise RanwattError(f"{arguments[0]} did not finish in {timeout_s:g} s") from None
        stdout.seek(0)
        stderr.seek(0)
        if status:
            complaint = stderr.read().strip()[-200:]
            raise RanwattError(
                f"{arguments[0]} ended with status {status}" + (complaint and f": {complaint}")
            )
        return stdout.read()


def _output_file() -> IO[str]:
    """Return a file for a program to print to. A pipe would stay open in any process that it leaves running.

    The file is in memory, because a restore must work on a full disk, and the service may not write to /tmp.
    """
    return TemporaryFile("a+", errors="replace", dir="/dev/shm")
