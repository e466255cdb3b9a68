"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(metavar: str, text: str, **more: Any) -> Any:
    """An option with its help."""
    return typer.Option(metavar=metavar, help=text, **more)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, option("N", "Seed of the random numbers.", min=0)]
Bound = Annotated[
    str, option("B", "adaptive, which is far tighter with many rows or coefficients, or exact.")
]
Report = Annotated[Path | None, option("FILE.html", "Write a self-contained HTML report.")]
File = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV or Parquet file, oldest row first.")
]
LookEvery = Annotated[
    int | None, option("N", "Replay the file in order, with a look every N rows.", min=1)
]
State = Annotated[
    Path | None, option("FILE", "Resume from this file, such as trial.db, and save to it.")
]
Sep = Annotated[str, option("CHAR", "The separator: one character, or 'tab'.")]
Decimal = Annotated[str, option("CHAR", "The decimal mark.")]
Encoding = Annotated[str, option("NAME", "The file's encoding.")]
SkipRows = Annotated[int, option("N", "Lines above the header.", min=0)]
Missing = Annotated[
    list[str] | None, option("TEXT", "Read this text, such as NA, as blank. Repeatable.")
]
Thousands = Annotated[
    str | None, option("MARK", "The thousands mark: . , ' or space. none says that there is none.")
]
Strip = Annotated[
    list[str] | None, option("TEXT", "A currency or unit to remove from numbers. Repeatable.")
]
DateFormat = Annotated[str | None, option("FORM", "How dates are written, as in %d.%m.%Y.")]
SkipMarked = Annotated[
    list[str] | None, option("TEXT", "Leave out rows with this cell, such as Total. Repeatable.")
]
Format = Annotated[
    str | None, option("NAME", "csv, parquet, gzip, bz2, xz or zip. By default, the extension's.")
]
Pool = Annotated[
    bool,
    typer.Option(
        "--pool", help="Read a Parquet file of any length in batches, and count repeated rows."
    ),
]
Weights = Annotated[str | None, option("COL", "How many identical units each row stands for.")]
Cumulative = Annotated[
    list[str] | None,
    option("COL", "Rows are running totals, a series for each value of COL. Repeatable."),
]
NoOverlap = Annotated[
    bool,
    typer.Option(
        "--no-overlap", help="Each row holds units of its own, though it may look like a total."
    ),
]
