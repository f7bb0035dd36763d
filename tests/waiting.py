import time


def eventually(condition, timeout_s=60):
    """Wait for ``condition()`` to give something true, and return that."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "the condition never held"
        time.sleep(0.02)
    return result
