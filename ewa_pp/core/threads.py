"""How many threads the kernels use."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def available() -> int:
    """The number of threads that BLAS may use now.

    Following BLAS means that OMP_NUM_THREADS, threadpoolctl and the limits that joblib and Dask
    set in their workers all apply to the kernels too.
    """
    counts = [library.num_threads for library in _blas().lib_controllers]
    return max(1, min(counts, default=os.cpu_count() or 1))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: tiles are too small to gain from more."""
    with _blas().limit(limits=1):
        yield


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """Threads that last, and so keep their memory warm. A forked `process` gets its own."""
    return ThreadPoolExecutor(os.cpu_count())


def run_tasks(
    work: Callable[[Task], Result], tasks: Sequence[Task], serial: bool = False
) -> list[Result]:
    """Apply `work` to each task, on as many threads as are available, keeping the order."""
    threads = 1 if serial else min(available(), len(tasks))
    results: dict[int, Result] = {}
    waiting = deque(enumerate(tasks))

    def drain() -> None:
        while True:
            try:
                position, task = waiting.popleft()
            except IndexError:
                return
            results[position] = work(task)

    with serial_blas():
        helpers = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
        try:
            drain()
        finally:
            waiting.clear()
        for helper in helpers:
            helper.result()
    return [results[position] for position in range(len(tasks))]
