"""How many threads the kernels use, and how users' threads are kept apart."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from threading import Lock, RLock
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from threadpoolctl import ThreadpoolController

Method = TypeVar("Method", bound=Callable[..., Any])

# For what other libraries keep for the whole process: PyTensor's settings and the storage of its
# functions, warning filters, and Matplotlib's settings. Under it, compute no `cached_property`:
# on Python 3.11 those have locks of their own.
PROCESS_STATE = RLock()
APPENDING = Lock()  # to storage that the copies of a stream share
# Closing any handle of a file drops all of this process's locks on it, those of SQLite too.
STATE_FILES = RLock()
_limited = Lock()
_locks: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()

if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that another thread holds
    os.register_at_fork(after_in_child=_locks.clear)
    for _lock in APPENDING, PROCESS_STATE, STATE_FILES:
        _free = _lock.release
        os.register_at_fork(before=_lock.acquire, after_in_parent=_free, after_in_child=_free)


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
    """Hold BLAS to one thread: tiles are too small to gain from more.

    The limit is the whole process's. A second holder would save the first one's 1, and restore it.
    """
    if not _limited.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limited.release()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Threads that last, and so keep their memory warm. A forked `process` gets its own."""
    return ThreadPoolExecutor(threads)


def run_tasks(work: Callable[[Any], Any], tasks: Sequence[Any], serial: bool = False) -> list[Any]:
    """Apply `work` to each task, on as many threads as are available, keeping the order."""
    threads = 1 if serial or len(tasks) < 2 else available()
    with serial_blas():
        return list((_pool(os.getpid(), threads).map if threads > 1 else map)(work, tasks))


def exclusive(method: Method) -> Method:
    """Let one thread at a time into an object's `exclusive` methods. The object holds no lock."""

    @wraps(method)
    def locked(self: object, *args: Any, **kwargs: Any) -> Any:
        with _locks.setdefault(self, RLock()):
            return method(self, *args, **kwargs)

    return cast(Method, locked)
