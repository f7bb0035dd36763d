"""The watchdog process while it waits. It imports only the standard library, so it takes little memory.

It is run as ``sentry.py NAME SILENCE_S COMMAND...``, and its parent holds its standard input:

- A newline there ends it.
- If the input closes first, the parent was killed, and it becomes ``COMMAND died``.
- If nothing comes for ``SILENCE_S``, the parent has stalled. It runs ``COMMAND stalled``, and writes ``[``
  before that and ``]`` after it, for the parent to read when it goes on.
"""

import contextlib
import os
import select
import signal
import sys


def _tell_parent(mark: bytes) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, mark)


def _watch(silence_s: float | None, command: list[str]) -> None:
    # A service manager signals every process of a unit, and may yet kill the parent before it has restored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _tell_parent(b"\n")
    while True:
        if not select.select([0], [], [], silence_s)[0]:
            _tell_parent(b"[")
            os.spawnv(os.P_WAIT, command[0], [*command, "stalled"])
            _tell_parent(b"]")
        if not (heard := os.read(0, 4096)):
            os.execv(command[0], [*command, "died"])
        if b"\n" in heard:
            return


if __name__ == "__main__":
    _watch(float(sys.argv[2]) or None, sys.argv[3:])
