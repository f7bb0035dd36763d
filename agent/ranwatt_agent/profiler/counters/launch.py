"""Starts a program so that it is pinned and counted from its first instruction, and ends with the agent."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from ranwatt_common.errors import InputError

# A shell that signals readiness, waits for `release`, and executes the command with its stdout on stderr.
_GATE: Final = 'echo; read -r _ || exit; exec "$@" </dev/null >&2'
# A shell that kills the program's process group when the agent's pipe closes, even after kill -9.
_LIFELINE: Final = "trap '' TERM HUP; read -r _; kill -TERM 0; sleep 2; kill -KILL 0"
_GRACE_S: Final = 2.0


def release(process: subprocess.Popen[bytes]) -> None:
    """Let a process from `launch` execute its command."""
    if process.stdin:
        process.stdin.write(b"\n")


def check_command(command: Sequence[str], folder: Path) -> Path:
    """Return the path of a command's program as seen from ``folder``, or raise `InputError`."""
    program = command[0]
    if found := shutil.which(str(folder.absolute() / program) if os.sep in program else program):
        return Path(found)
    raise InputError(f"cannot run {program!r}: no such program, or it is not executable")


@contextmanager
def launch(argv: Sequence[str], folder: Path, env: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """Yield a process that waits for `release` before it executes ``argv``. On exit, kill its group."""
    check_command(argv, folder)
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with (
        subprocess.Popen(
            ["/bin/sh", "-c", _LIFELINE], stdin=pipe, stdout=nowhere, stderr=nowhere, process_group=0
        ) as lifeline,
        subprocess.Popen(
            ["/bin/sh", "-c", _GATE, "ranwatt", *argv],
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            cwd=folder,
            env={**os.environ, **env},
            process_group=lifeline.pid,
        ) as process,
    ):
        try:
            if process.stdout:
                process.stdout.read(1)
            yield process
        finally:
            if process.poll() is None:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_S)
            os.killpg(lifeline.pid, signal.SIGKILL)
            process.kill()  # It may have left the group.
