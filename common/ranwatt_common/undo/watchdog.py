"""Starts a watchdog process, which rolls a journal back if this process stalls or dies, even by SIGKILL."""

import contextlib
import math
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.undo.journal import Busy, Journal

HANDOVER_S: Final = 5.0
"""How many seconds a new process and a dead process's watchdog wait for each other's lock on the journal."""
SILENCE_S: Final = 3.0
"""The watchdog takes a process to have stalled after this many seconds without a heartbeat."""
_BEATS_PER_SILENCE: Final = 10


class Heartbeat:
    """Sends heartbeats to the watchdog, for as long as this process keeps calling :meth:`note_progress`."""

    def __init__(self, sentry: "subprocess.Popen[bytes]", patience_s: float) -> None:
        assert sentry.stdin and sentry.stdout
        self._to_sentry, self._from_sentry = sentry.stdin.fileno(), sentry.stdout.fileno()
        self._patience_s, self._progress_s = patience_s, time.monotonic()

    def note_progress(self) -> None:
        self._progress_s = time.monotonic()

    def watchdog_acted(self) -> bool:
        """Return whether the watchdog has acted on a stall since the last call, waiting until it is done."""
        marks = b""
        pending = select.poll()
        pending.register(self._from_sentry, select.POLLIN)
        while (marks.endswith(b"[") or pending.poll(0)) and (more := os.read(self._from_sentry, 4096)):
            marks += more
        return bool(marks)

    def beat_until(self, done: threading.Event) -> None:
        with contextlib.suppress(BrokenPipeError):  # Someone has killed the watchdog.
            while not done.wait(SILENCE_S / _BEATS_PER_SILENCE):
                if time.monotonic() - self._progress_s < self._patience_s:
                    os.write(self._to_sentry, b".")


@contextlib.contextmanager
def watchdog(
    journal: Journal,
    roll_back: Callable[[], object],
    on_stall: Callable[[], object] | None = None,
    patience_s: float = math.inf,
) -> Iterator[Heartbeat]:
    """Start a process that locks ``journal`` and calls ``roll_back``, if this process dies within the block.

    :param roll_back: must be picklable. It returns what it restored, if anything, for the user to read.
    :param on_stall: is called by the watchdog if this process is suspended, or notes no progress for
        ``patience_s`` seconds. This process then still holds the journal, so ``on_stall`` may only read it.
    """
    rescue = [sys.executable, "-P", "-m", __name__, pickle.dumps((journal, roll_back, on_stall)).hex()]
    waiting = [sys.executable, "-I", "-S", str(Path(__file__).with_name("sentry.py")), "ranwatt-watchdog"]
    sentry = subprocess.Popen(
        [*waiting, str(SILENCE_S if on_stall else 0), *rescue],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # It is spared whatever is sent to our process group or terminal.
    )
    with contextlib.ExitStack() as stack:
        stack.callback(sentry.communicate, b"\n")
        if not (sentry.stdout and sentry.stdout.readline()):
            raise RanwattError("cannot start the process that restores everything after a crash")
        heartbeat, done = Heartbeat(sentry, patience_s), threading.Event()
        if on_stall:
            beating = threading.Thread(
                target=heartbeat.beat_until, args=(done,), name="heartbeat", daemon=True
            )
            beating.start()
            stack.callback(beating.join)
            stack.callback(done.set)
        yield heartbeat


def _rescue(task: str, event: str) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Our parent reads the sentry's marks there.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # A stack that is started from here would inherit SIG_IGN.
    journal, roll_back, on_stall = pickle.loads(bytes.fromhex(task))  # From our parent.
    try:
        if event == "stalled":
            if restored := on_stall():
                print(f"ranwatt: the agent is suspended or stuck; restored {restored}", file=sys.stderr)
            return
        with contextlib.suppress(Busy), journal.hold(HANDOVER_S):  # A successor rolls it back by itself.
            if restored := roll_back():
                print(f"ranwatt: the agent died; restored {restored}", file=sys.stderr)
    except RanwattError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _rescue(*sys.argv[1:])
