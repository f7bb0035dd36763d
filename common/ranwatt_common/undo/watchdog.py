"""A second process, which rolls a journal back the moment the first dies, even of ``kill -9``."""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.undo.journal import Busy, Journal

HANDOVER_S: Final = 5.0
"""How long a process and the watchdog of its predecessor wait for each other."""

# Until it is needed it is only a shell, which waits on a pipe. If the pipe closes without a line, its parent
# was killed. A service manager signals every process of a unit, and may yet kill the parent before it has
# restored, so the shell ignores those signals.
_SCRIPT: Final = 'trap "" INT TERM HUP; echo; read -r _ || exec "$@" > /dev/null'


@contextlib.contextmanager
def watchdog(journal: Journal, roll_back: Callable[[], object]) -> Iterator[None]:
    """Have another process take ``journal`` over and call ``roll_back``, if this one dies within the block.

    :param roll_back: must be picklable. It returns what it restored, if anything, for the user to read.
    """
    rescue = [sys.executable, "-P", "-m", __name__, pickle.dumps((journal, roll_back)).hex()]
    shell = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "ranwatt-watchdog", *rescue],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # It is spared whatever is sent to our process group or terminal.
    )
    try:
        if not (shell.stdout and shell.stdout.readline()):
            raise RanwattError("cannot start the process that restores everything after a crash")
        yield
    finally:
        shell.communicate(b"\n")


def _rescue(task: str) -> None:
    journal, roll_back = pickle.loads(bytes.fromhex(task))  # From our parent.
    try:
        with contextlib.suppress(Busy), journal.hold(HANDOVER_S):  # A successor rolls it back by itself.
            if restored := roll_back():
                print(f"ranwatt: the agent died; restored {restored}", file=sys.stderr)
    except RanwattError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    _rescue(sys.argv[1])
