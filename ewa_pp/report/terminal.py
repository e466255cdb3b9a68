"""Findings for a terminal. Users' text is never read as markup or as control codes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from ewa_pp.monitor import wording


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


def display(found: Mapping[str, Any]) -> Group:
    """The facts, the tables, the conclusion and the warnings."""
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold", no_wrap=True)
    facts.add_column(overflow="fold")
    for label, text in wording.facts(found):
        facts.add_row(label, plain(text))
    parts: list[RenderableType] = [facts]
    for grid in filter(None, (wording.grid(found), wording.grid(found, ratios=True))):
        parts += ["", table(grid)]
    parts += ["", plain(found["conclusion"], "bold")]
    if found["warnings"]:
        colour = "red" if found["guarantee_in_doubt"] else "yellow"
        title = "WARNING: the guarantee fails" if found["guarantee_in_doubt"] else "Warnings"
        lines = Text("\n\n").join(map(plain, found["warnings"]))
        parts += ["", Panel(lines, box.HORIZONTALS, title=title, border_style=colour, padding=0)]
    return Group(*parts)


def as_text(found: Mapping[str, Any]) -> str:
    """The display without colour, 100 characters wide."""
    page = io.StringIO()
    Console(file=page, width=100, color_system=None, force_jupyter=False).print(display(found))
    return "\n".join(line.rstrip() for line in page.getvalue().splitlines())
