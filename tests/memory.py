import contextlib
import tracemalloc
from types import SimpleNamespace


@contextlib.contextmanager
def peak_memory():
    """Afterwards, ``bytes`` is the most that Python and NumPy had allocated within the block."""
    peak = SimpleNamespace(bytes=None)
    tracemalloc.start()
    try:
        yield peak
    finally:
        peak.bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
