"""The executors that run GPyTorch's fits of the kernels."""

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
"""Runs all cells' fits on one thread of their own, so that no decision waits for a fit."""
INLINE: Final = _Inline()
"""Runs each fit in the caller's thread, so that a seeded run repeats exactly."""
