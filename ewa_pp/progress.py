"""Progress of long work, told to a listener. Nothing is shown unless it is asked for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int], None]

_listener: ContextVar[Listener | None] = ContextVar("ewa_pp_progress", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Within the block, call ``listener(task, done, total)`` as long work advances."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(task: str, done: int, total: int) -> None:
    """Tell the current listener, if there is one."""
    listener = _listener.get()
    if listener is not None:
        listener(task, done, total)


@contextmanager
def bars() -> Iterator[None]:
    """Within the block, show progress bars on standard error, or in the notebook."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.description}", BarColumn(), TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True)
    tasks: dict[str, TaskID] = {}

    def listener(task: str, done: int, total: int) -> None:
        if task not in tasks:
            tasks[task] = display.add_task(task)
        display.update(tasks[task], completed=done, total=total, visible=done < total and total > 1)

    with display, listening(listener):
        display.add_task("working", total=None)
        yield
