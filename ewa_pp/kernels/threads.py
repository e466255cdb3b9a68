"""How many threads the kernels use."""

import os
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


def run_tasks(
    work: Callable[[Task], Result], tasks: Sequence[Task], serial: bool = False
) -> list[Result]:
    """Apply `work` to each task, on as many threads as are available, keeping the order."""
    threads = 1 if serial else min(available(), len(tasks))
    with serial_blas():
        if threads <= 1:
            return [work(task) for task in tasks]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(work, tasks))
