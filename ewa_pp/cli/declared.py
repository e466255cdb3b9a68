"""Commands whose options come from declarations. Only the options that were typed are passed on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from inspect import Parameter, Signature, signature
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

import ewa_pp as ep
from ewa_pp.options import Options, Several, option

Given = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Printing(Options):
    """Of every command."""

    json: bool = option(False, "Print one JSON object and nothing else.", "", bool)


@dataclass(frozen=True, eq=False)
class Reporting(Printing):
    """Of every command that has a page."""

    report: Path | None = option(None, "Write a self-contained HTML report.", "FILE.html", Path)
    title: str | None = option(None, "The report's title.", "TEXT")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.title is not None and self.report is None:
            raise ep.InputError("--title names the report, so give --report too")


@dataclass(frozen=True, eq=False)
class Job(Reporting):
    """Of the commands that analyse a file."""

    state: Path | None = option(None, "Resume from this file, and save to it.", "FILE.db", Path)
    look_every: int | None = option(None, "Replay the file, with a look every N rows.", "N", int)
    no_overlap: bool = option(False, "No row is a total or a copy of other rows.", "", bool)
    corrected: bool = option(
        False, "This is the state's table, however much has changed.", "", bool
    )
    pool: bool = option(
        False, "Count a Parquet file's repeated rows, even if it is short.", "", bool
    )
    no_pool: bool = option(False, "Keep a long Parquet file's rows apart, in memory.", "", bool)

    @property
    def resumes(self) -> bool:
        """Whether there is a state to go on from."""
        return self.state is not None and self.state.is_file()


def _parameters(group: type[Options]) -> Iterator[Parameter]:
    for name, own in group.declared().items():
        text = (own.typed or own.text) + (" Repeatable." if own.kind is Several else "")
        if (default := getattr(group, name, None)) and not own.typed:
            text += f"  [default: {default}]"
        flag = own.flag or f"--{name.replace('_', '-')}"
        kind: Any = Annotated[own.kind | None, typer.Option(flag, metavar=own.metavar, help=text)]
        if own.metavar is not None:
            yield Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def command(app: typer.Typer, *groups: type[Options], only: str = "") -> Callable[..., Any]:
    """Add a command to `app`. Its function takes any arguments, and then a dict for each group.

    If `only` names some options, the first group has just those.
    """

    def added(function: Callable[..., None]) -> Callable[..., None]:
        arguments = [*signature(function).parameters.values()][: -len(groups)]
        offered = [[*_parameters(group)] for group in groups]
        offered[0] = [each for each in offered[0] if not only or each.name in only.split()]

        def run(**values: Any) -> None:
            typed = {name: value for name, value in values.items() if value not in (None, [])}
            given = [{p.name: typed[p.name] for p in each if p.name in typed} for each in offered]
            function(*(values[each.name] for each in arguments), *given)

        vars(run).update(__signature__=Signature([*arguments, *chain(*offered)]))
        app.command(function.__name__, help=function.__doc__)(run)
        return function

    return added
