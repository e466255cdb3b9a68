"""Each option, declared once. Python's signatures and docstrings, and the commands, come from here.

Nothing heavy is imported, so that `ewa-pp --help` does not wait for NumPy.
"""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, make_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from ewa_pp import support

if TYPE_CHECKING:
    from ewa_pp.evidence import Estimator
    from ewa_pp.experiment import Metric
    from ewa_pp.families import Family
    from ewa_pp.priors import Prior

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Option(NamedTuple):
    """What an option means, and how it is typed: as a `metavar` of some `kind`, or with none, not.

    `flag` and `typed` are its name and its meaning on the command line, where those differ.
    """

    text: str
    metavar: str | None = None
    kind: Any = str
    flag: str = ""
    typed: str = ""


@dataclass(frozen=True, eq=False)
class Options:
    """Fields that are each annotated with an `Option`."""

    def __post_init__(self) -> None:
        """A subclass checks the values here."""

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """By name, in the order of the signature."""
        parameters = inspect.signature(cls).parameters
        return {name: each.annotation.__metadata__[0] for name, each in parameters.items()}


def _declaring(options: Any, function: Callable[..., Any], own: int) -> Any:
    """`function`, which takes its `own` arguments and then a dict of the `options` given."""
    plain = inspect.signature(options).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in plain]
    signature = inspect.Signature(
        [*[*inspect.signature(function).parameters.values()][:own], *parameters]
    )

    @wraps(function)
    def bound(*args: Any, **kwargs: Any) -> Any:
        return function(
            *args[:own], dict([*signature.bind(*args, **kwargs).arguments.items()][own:])
        )

    listed = "".join(f"\n{name}\n    {each.text}" for name, each in options.declared().items())
    text, mark, examples = inspect.cleandoc(function.__doc__ or "").partition("\n\nExamples\n")
    bound.__doc__ = f"{text}\n\nParameters\n----------{listed}{mark}{examples}"
    vars(bound).update(__signature__=signature)
    return bound


def takes(
    options: Callable[Arguments, Options],
) -> Callable[[Callable[[dict[str, Any]], Result]], Callable[Arguments, Result]]:
    """Give a function the signature and the docstring of `options`."""
    return lambda function: _declaring(options, function, 0)


def method_takes(
    options: Callable[Arguments, Options],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, Arguments], None]]:
    """The same for a constructor."""
    return lambda method: _declaring(options, method, 1)


Several = list[str]  # the option may be repeated
Delta = Annotated[
    float, Option("The chance that any interval, of any metric or arm, ever misses.", "D", float)
]
Weights = Annotated[
    str | None, Option("The column that says how many identical units a row stands for.", "COL")
]
Cumulative = Annotated[
    str | Sequence[str] | bool | None,
    Option(
        "For running totals: the columns that tell one series from another; True for the arm and "
        'the covariates, or "" for one series. By default, rows that plainly hold some units '
        "twice are refused; False takes them as given.",
        "COL",
        Several,
        typed="Rows are running totals, a series for each value of COL.",
    ),
]


def _of_families(title: str, texts: Mapping[str, str], metavar: str) -> Any:
    parts = [(k, Annotated[str | None, Option(text, metavar)], None) for k, text in texts.items()]
    return make_dataclass(title, parts, bases=(Options,), frozen=True, eq=False, kw_only=True)


FamilyColumns: Any = _of_families("FamilyColumns", support.COLUMNS, "COL")
FamilyArguments: Any = _of_families("FamilyArguments", support.ARGUMENTS, "VALUE")


@dataclass(frozen=True, eq=False)
class MonitorOptions(FamilyColumns):
    """Of `Monitor` and `ewa-pp run`."""

    formula: Annotated[
        str,
        Option(
            'Such as "died ~ treated + age". Levels and transforms are frozen at the first batch.',
            "F",
        ),
    ]
    family: Annotated[
        "str | Family",
        Option(
            "A name or a family object, as in `ConfidenceSequence`.",
            "NAME",
            typed=f"{', '.join(support.NAMED)}; or exponential, a gamma of shape 1.",
        ),
    ] = "bernoulli"
    prior: Annotated[
        "Prior | None",
        Option(
            "It affects the intervals' width, never their coverage. By default, `DefaultPrior`.",
            "S",
            float,
            "--prior-scale",
            "N(0, S^2) on every coefficient; for gaussian without --sigma, in noise SDs.",
        ),
    ] = None
    delta: Annotated[
        float,
        Option(
            "The chance that a joint interval ever misses; and, apart, a focused one.", "D", float
        ),
    ] = 0.05
    focus: Annotated[
        str | Sequence[str] | None,
        Option("A column, coefficient or contrast that gets a narrower interval.", "NAME", Several),
    ] = None
    _: KW_ONLY
    method: Annotated["str | Estimator", Option("auto, bridge, smc or variational.", "M")] = "auto"
    seed: Annotated[int, Option("Seed of the random numbers.", "N", int)] = 0
    success: Annotated[
        object, Option("The outcome that counts as 1, where that is not obvious.", "VALUE")
    ] = None
    norm_bound: Annotated[float | None, Option("A known bound on the coefficients' norm.")] = None
    oblivious: Annotated[
        bool,
        Option(
            "Declares that no covariate depends on earlier outcomes, which narrows a focused "
            "interval for Gaussian outcomes.",
            "",
            bool,
        ),
    ] = False
    bound: Annotated[
        str,
        Option(
            "auto, which is the adaptive bound; or the paper's exact, logdet or worst_case.", "B"
        ),
    ] = "auto"
    effect_size: Annotated[
        float | None,
        Option(
            "The size of a focus coefficient that matters, such as a log odds ratio. It tunes the "
            "focused intervals, and assumes nothing.",
            "E",
            float,
        ),
    ] = None
    weights: Weights = None
    unit: Annotated[
        str | None, Option("The column of users or patients, to check for repeats.", "COL")
    ] = None
    cumulative: Cumulative = None
    reference: Annotated[
        object,
        Option(
            "The level that the others are compared with, or a mapping from columns to levels.",
            "[COL=]LEVEL",
            Several,
            typed="The arm that the others are compared with.",
        ),
    ] = None


@dataclass(frozen=True, eq=False)
class ExperimentOptions(Options):
    """Of `Experiment` and `ewa-pp experiment`."""

    arm: Annotated[str, Option("The column that names each unit's arm.", "COL")]
    split: Annotated[
        Mapping[Any, float | str | None] | Sequence[Any],
        Option(
            "Each arm's probability: a number, the name of a column, or None for an equal part of "
            "the rest. A list of the arms is an equal split.",
            "ARMS",
            typed="As in A=0.9,B=0.1. A,B,C is an equal split; B=COL reads each row's own.",
        ),
    ]
    metrics: Annotated[
        "str | Metric | Sequence[str | Metric]",
        Option(
            "A `Metric`, or the name of a 0/1 outcome, or a sequence of them.",
            "SPEC",
            Several,
            "--metric",
            "A 0/1 column, or as in spend:bounds=0..500,sd=15. Also baseline=, margin=, "
            "better=lower, and holds=mean for a rate.",
        ),
    ]
    control: Annotated[
        object, Option("The arm that the others are compared with; by default, the first.", "ARM")
    ] = None
    covariates: Annotated[
        str | None,
        Option(
            'Such as "age + sex", settled before assignment. They narrow the intervals.', "TERMS"
        ),
    ] = None
    delta: Delta = 0.05
    horizon: Annotated[
        int | None,
        Option(
            "The planned number of units, near which the intervals are narrowest. You may go past "
            "it. It needs each metric's baseline or sd.",
            "N",
            int,
        ),
    ] = None
    unit: Annotated[
        str | None, Option("The column of what was randomised. A unit's rows are summed.", "COL")
    ] = None
    _: KW_ONLY
    period: Annotated[
        str | None,
        Option("A column such as the date. Rows that share it may be in any order.", "COL"),
    ] = None
    pairs: Annotated[
        Sequence[tuple[Any, Any]],
        Option(
            'More comparisons: [("C", "B")] is C against B.',
            "C,B",
            Several,
            "--pair",
            "Also compare C with B.",
        ),
    ] = ()
    subgroups: Annotated[
        Sequence[str] | Mapping[str, str],
        Option(
            'Tests such as "age >= 65", or a mapping from names to them. Every comparison is also '
            "made within each.",
            "TEST",
            Several,
            "--subgroup",
            'Also compare within it, as in "age >= 65".',
        ),
    ] = ()
    weights: Weights = None
    cumulative: Cumulative = None


@dataclass(frozen=True, eq=False)
class PlanOptions(Options):
    """Of `plan` and `ewa-pp plan`."""

    baseline: Annotated[float, Option("The control's mean: 0.10 for a rate of 10%.", "B", float)]
    lift: Annotated[float | None, Option("The relative effect: 0.10 for +10%.", "L", float)] = None
    power: Annotated[float, Option("The chance of finding the effect.", "P", float)] = 0.8
    delta: Delta = 0.05
    _: KW_ONLY
    n: Annotated[
        int | None,
        Option(
            "Units over all arms: gives the effect that they detect, or the power.", "UNITS", int
        ),
    ] = None
    difference: Annotated[
        float | None, Option("The effect in the outcome's units, in place of a lift.", "D", float)
    ] = None
    bounds: Annotated[
        tuple[float, float] | None, Option("The range of an outcome that is not 0/1.", "LOW..HIGH")
    ] = None
    sd: Annotated[
        float | None, Option("Its standard deviation, which is taken for both arms'.", "S", float)
    ] = None
    margin: Annotated[float, Option("Plan to show: not worse by this much.", "M", float)] = 0.0
    better: Annotated[str, Option("higher or lower.", "WAY")] = "higher"
    arms: Annotated[
        int | Iterable[float],
        Option(
            "How many equal arms, or their shares, the control's first, as in 0.9,0.1. The plan is "
            "for the smallest of the others.",
            "K",
        ),
    ] = 2
    metrics: Annotated[int, Option("How many metrics share delta.", "K", int)] = 1
    comparisons: Annotated[
        int | None,
        Option("How many intervals share it in all, with pairs and subgroups.", "K", int),
    ] = None
    looks: Annotated[
        int, Option("How often you will look. Beyond 200, more add almost nothing.", "K", int)
    ] = 50


@dataclass(frozen=True, eq=False)
class ReadOptions(Options):
    """Of `read_table`, and of the commands that read a file."""

    path: Annotated[str | os.PathLike[str], Option("The file.")]
    columns: Annotated[Collection[str] | None, Option("Those to read; by default, all.")] = None
    sep: Annotated[str, Option("The separator: one character, or 'tab'.", "CHAR")] = ","
    decimal: Annotated[str, Option("The decimal mark.", "CHAR")] = "."
    encoding: Annotated[str, Option("The file's encoding.", "NAME")] = "utf-8-sig"
    skip_rows: Annotated[int, Option("Lines above the header.", "N", int)] = 0
    missing: Annotated[
        Collection[str], Option("Text to read as a blank, such as NA.", "TEXT", Several)
    ] = ()
    _: KW_ONLY
    thousands: Annotated[
        str | None,
        Option("The thousands mark: . , ' or space. none says that there is none.", "MARK"),
    ] = None
    strip: Annotated[
        Collection[str], Option("A currency or unit to remove from numbers.", "TEXT", Several)
    ] = ()
    date_format: Annotated[str | None, Option("How dates are written, as in %d.%m.%Y.", "FORM")] = (
        None
    )
    skip_marked: Annotated[
        Collection[str], Option("Leave out rows with this cell, such as Total.", "TEXT", Several)
    ] = ()
    format: Annotated[
        str | None,
        Option("csv, parquet, gzip, bz2, xz or zip. By default, the extension's.", "NAME"),
    ] = None
    labels: Annotated[
        Collection[str] | None,
        Option(
            "The columns that must stay text, such as a monitor's `label_columns`. If it is given, "
            "the others may come as floats, which for a long CSV file is many times faster."
        ),
    ] = None
