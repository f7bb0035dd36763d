"""Creates files that only their owner may read."""

import os


def private(path: str, flags: int) -> int:
    """An ``opener`` for :func:`open` that gives a new file the mode 0600. An existing file keeps its mode."""
    return os.open(path, flags, 0o600)
