"""Where GPyTorch's fits run."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, Final, TypeVar

T = TypeVar("T")


class _Inline(Executor):
    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


BACKGROUND: Final = ThreadPoolExecutor(1, thread_name_prefix="ranwatt-fit")
"""One thread for all cells, so that no decision waits for a fit."""
INLINE: Final = _Inline()
"""At once, so that a seeded run repeats exactly."""
