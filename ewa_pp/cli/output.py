"""The two streams: results go to standard output, and everything else to standard error."""

import json
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from rich.console import Console

from ewa_pp import MonitorWarning, progress
from ewa_pp.report import plain


@contextmanager
def working() -> Iterator[None]:
    """Show progress if standard error is a terminal, and keep standard output clean."""
    shown = progress.bars() if sys.stderr.isatty() else nullcontext()
    with redirect_stdout(sys.stderr), warnings.catch_warnings(), shown:
        warnings.simplefilter("ignore", MonitorWarning)  # they are printed with the results
        yield


def show(*parts: Any) -> None:
    """Print each part. In a file or a pipe, lines are left long enough for a table's row."""
    console = Console(width=None if sys.stdout.isatty() else 120, highlight=False)
    for part in parts:
        console.print(part)


def print_json(found: Mapping[str, Any]) -> None:
    """One strict JSON object."""
    sys.stdout.write(json.dumps(found, indent=2, allow_nan=False) + "\n")


def aside(text: str) -> None:
    """A note on standard error."""
    sys.stderr.write(f"ewa-pp: note: {plain(text)}\n")
