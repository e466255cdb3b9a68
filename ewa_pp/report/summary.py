"""What every analysis shows. Users' text is never read as markup or as control codes."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console, Group
from rich.panel import Panel
from rich.table import Table
from rich.text import Text


def plain(text: str, style: str = "") -> Text:
    """Text as it is, with unprintable characters spelt out."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style=style)


def table(grid: Sequence[Sequence[str]]) -> Table:
    """A table from rows of text, the first being the header. Nothing is ever cut off."""
    found = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for k, title in enumerate(grid[0]):
        found.add_column(plain(title), justify="right" if k else "left", overflow="fold")
    for row in grid[1:]:
        found.add_row(*map(plain, row))
    return found


def _labelled(pairs: Sequence[tuple[str, str]]) -> Table:
    found = Table.grid(padding=(0, 2))
    found.add_column(style="bold", no_wrap=True)
    found.add_column(overflow="fold")
    for label, text in pairs:
        found.add_row(label, plain(text))
    return found


@dataclass(frozen=True)
class Summary:
    """Labelled `facts`, tables as text, a conclusion, and labelled `details` to come last.

    Rich can print it, and so can `print`.
    """

    facts: list[tuple[str, str]]
    grids: list[list[list[str]]]
    conclusion: str
    warnings: Sequence[str]
    in_doubt: bool
    details: Sequence[tuple[str, str]] = ()

    def __rich__(self) -> Group:
        parts: list[Any] = [*map(table, self.grids), plain(self.conclusion, "bold")]
        if self.warnings:
            colour = "red" if self.in_doubt else "yellow"
            title = "WARNING: the guarantee fails" if self.in_doubt else "Warnings"
            lines = Text("\n\n").join(map(plain, self.warnings))
            parts.append(Panel(lines, box.HORIZONTALS, title=title, border_style=colour, padding=0))
        if self.details:
            parts.append(Group(plain("For statisticians", "bold"), _labelled(self.details)))
        return Group(_labelled(self.facts), *(each for part in parts for each in ("", part)))

    def __str__(self) -> str:
        page = io.StringIO()
        Console(file=page, width=100, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in page.getvalue().splitlines())
