"""Files that only their owner may read."""

import os


def private(path: str, flags: int) -> int:
    """An ``opener`` for :func:`open`. A file that exists keeps its mode."""
    return os.open(path, flags, 0o600)
