"""A second process, which restores the host the moment the first dies, even of ``kill -9``."""

import math
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ranwatt_agent.allocation.journal import Journal
from ranwatt_common.errors import RanwattError


@contextmanager
def keeper(journal: Journal) -> Iterator[None]:
    """Keep a keeper waiting for the journal's lock, which the caller holds."""
    # In a session of its own, it is spared by whatever is sent to our process group or terminal.
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            if process.stdin and process.stdout:
                pickle.dump(journal, process.stdin)
                process.stdin.close()
                if not process.stdout.read(1):
                    raise RanwattError("cannot start the process that restores the host after a crash")
            yield
        finally:
            process.kill()


def _keep() -> None:
    # A service manager signals every process of a unit; the agent may yet be killed before it has restored.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    journal: Journal = pickle.load(sys.stdin.buffer)  # From our parent, over a private pipe.
    print(flush=True)
    with journal.lock(math.inf):
        try:
            if undo := journal.roll_back():
                print(f"ranwatt: the agent died; restored {undo}", file=sys.stderr)
        except RanwattError as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    _keep()
