"""Commands whose options come from declarations. Only the options that were typed are passed on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from ewa_pp.options import Option, Options, Several

Given = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Printing(Options):
    """Of every command."""

    json: Annotated[bool, Option("Print one JSON object and nothing else.", "", bool)] = False


@dataclass(frozen=True, eq=False)
class Reporting(Printing):
    """Of every command that has a page."""

    report: Annotated[
        Path | None, Option("Write a self-contained HTML report.", "FILE.html", Path)
    ] = None


@dataclass(frozen=True, eq=False)
class Job(Reporting):
    """Of the commands that analyse a file."""

    state: Annotated[
        Path | None,
        Option(
            "Resume from this file, such as trial.db, and save to it. An option that you leave out "
            "is then the file's.",
            "FILE",
            Path,
        ),
    ] = None
    look_every: Annotated[
        int | None, Option("Replay the file in order, with a look every N rows.", "N", int)
    ] = None
    no_overlap: Annotated[
        bool,
        Option(
            "Each row holds units of its own, though it may look like a total or a copy.", "", bool
        ),
    ] = False
    pool: Annotated[
        bool,
        Option("Read a Parquet file of any length in batches, and count repeated rows.", "", bool),
    ] = False


def flag_of(name: str, option: Option) -> str:
    """How an option's name is typed."""
    return option.flag or f"--{name.replace('_', '-')}"


def _parameter(name: str, option: Option, default: Any) -> inspect.Parameter:
    text = (option.typed or option.text) + (" Repeatable." if option.kind is Several else "")
    if default not in (None, ()) and option.metavar and not option.typed:
        text += f"  [default: {default}]"
    info = typer.Option(flag_of(name, option), metavar=option.metavar or None, help=text)
    kind: Any = Annotated[option.kind | None, info]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)


def command(app: typer.Typer, *groups: type[Options], only: str = "") -> Callable[..., Any]:
    """Add a command to `app`. Its function takes any arguments, and then a dict for each group.

    If `only` names some options, the first group has just those.
    """

    def added(function: Callable[..., None]) -> Callable[..., None]:
        arguments = [*inspect.signature(function).parameters.values()][: -len(groups)]
        offered = [
            [
                _parameter(name, option, getattr(group, name, None))
                for name, option in group.declared().items()
                if option.metavar is not None and (k or not only or name in only.split())
            ]
            for k, group in enumerate(groups)
        ]

        def run(**values: Any) -> None:
            typed = {name: value for name, value in values.items() if value not in (None, [])}
            given = [{p.name: typed[p.name] for p in each if p.name in typed} for each in offered]
            function(*(values[each.name] for each in arguments), *given)

        signature = inspect.Signature([*arguments, *(each for part in offered for each in part)])
        vars(run).update(__signature__=signature)
        app.command(function.__name__, help=function.__doc__)(run)
        return function

    return added
