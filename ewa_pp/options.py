"""Each option, declared once. Python's signatures and docstrings, and the commands, come from here.

Nothing heavy is imported, so that `ewa-pp --help` does not wait for NumPy.
"""

import inspect
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields, make_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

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


def option(default: Any, *parts: Any, **named: Any) -> Any:
    """A field of `Options`, from its default and its `Option`."""
    return field(default=default, metadata={"option": Option(*parts, **named)})


@dataclass(frozen=True, eq=False)
class Options:
    """Fields that are each an `option`."""

    def __post_init__(self) -> None:
        """A subclass checks the values here."""

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """By name, in the order of the signature."""
        ordered = sorted(fields(cls), key=lambda part: bool(part.kw_only))
        return {part.name: part.metadata["option"] for part in ordered}


def _declaring(options: Any, function: Callable[..., Any], own: int) -> Any:
    """`function`, which takes its `own` arguments and then a dict of the `options` given."""
    plain = inspect.signature(options).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in plain]
    signature = inspect.Signature(
        [*[*inspect.signature(function).parameters.values()][:own], *parameters]
    )

    @wraps(function)
    def bound(*args: Any, **kwargs: Any) -> Any:
        given = [*signature.bind(*args, **kwargs).arguments.items()]
        return function(*args[:own], dict(given[own:]))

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


def _of_families(title: str, texts: Mapping[str, str], metavar: str) -> Any:
    parts = [(name, Any, option(None, text, metavar)) for name, text in texts.items()]
    return make_dataclass(title, parts, bases=(Options,), frozen=True, eq=False, kw_only=True)


FamilyColumns: Any = _of_families("FamilyColumns", support.COLUMNS, "COL")
FamilyArguments: Any = _of_families("FamilyArguments", support.ARGUMENTS, "VALUE")
Several = list[str]  # the option may be repeated

# fmt: off
_DELTA = 0.05, "The chance that any interval, of any metric or arm, ever misses.", "D", float
_WEIGHTS = None, "The column that says how many identical units a row stands for.", "COL"
_CUMULATIVE = (
    None, "For running totals: the columns that tell one series from another; True for the arm and "
    'the covariates, or "" for one series. By default, rows that plainly hold some units twice '
    "are refused; False takes them as given.",
    "COL", Several, "", "Rows are running totals, a series for each value of COL.",
)


@dataclass(frozen=True, eq=False)
class MonitorOptions(FamilyColumns):
    """Of `Monitor` and `ewa-pp run`."""

    formula: str = option(MISSING,
        'Such as "died ~ treated + age". The first rows fix its levels and any centring.', "F")
    family: "str | Family" = option("bernoulli", "As in `ConfidenceSequence`.", "NAME",
        typed=f"{', '.join(support.NAMED)}; or exponential, a gamma of shape 1.")
    prior: "Prior | None" = option(None, "It affects the width, never the guarantee.", "S", float,
        "--prior-scale", "The coefficients' likely size: a prior N(0, S^2) on each, in noise SDs "
        "if those are unknown. It affects the width, never the guarantee.")
    delta: float = option(0.05,
        "The chance that any interval, at any look, misses.", "D", float)
    focus: str | Sequence[str] | None = option(None,
        "The effect that matters most, named in advance: a column, a coefficient or a contrast. It "
        "gets a narrower interval, and the others wider ones.", "NAME", Several)
    _: KW_ONLY
    method: "str | Estimator" = option("auto",
        "How the marginal likelihood is computed: auto, bridge, smc or variational. All keep the "
        "guarantee.", "M")
    seed: int = option(0, "Seed of the random numbers.", "N", int)
    success: object = option(None, "The outcome that counts as 1, if that is not obvious.", "VALUE")
    norm_bound: float | None = option(None, "A known bound on the coefficients' norm.")
    oblivious: bool = option(False, "Declares that no covariate depends on earlier outcomes, which "
        "narrows a focused interval for Gaussian outcomes.", "", bool)
    bound: str = option("auto",
        "How the width is found: auto, which is adaptive and usually the narrowest; or, to "
        "reproduce published results, exact, logdet or worst_case.", "B")
    effect_size: float | None = option(None, "The size of effect that you plan for, such as a log "
        "odds ratio. The focus's interval is narrowest for it. A wrong guess is safe.", "E", float)
    weights: str | None = option(*_WEIGHTS)
    unit: str | None = option(None, "The column of users or patients, if one can have many rows. "
        "The intervals then allow for their rows being alike.", "COL")
    cumulative: str | Sequence[str] | bool | None = option(*_CUMULATIVE)
    reference: object = option(None,
        "The level that the others are compared with, or a mapping from columns to levels.",
        "[COL=]LEVEL", Several, typed="The arm that the others are compared with.")
    blank: float | str | None = option(None, "What a blank outcome means: a number, such as 0, or "
        "skip if rows with blanks are like the others. By default it is unknown.", "0|skip")


@dataclass(frozen=True, eq=False)
class ExperimentOptions(Options):
    """Of `Experiment` and `ewa-pp experiment`."""

    arm: str = option(MISSING, "The column that names each unit's arm.", "COL")
    split: Mapping[Any, float | str | None] | Sequence[Any] = option(MISSING,
        "Each arm's probability: a number, the name of a column, or None for an equal part of the "
        "rest. A list of the arms is an equal split.", "ARMS",
        typed="As in A=90,B=10. A,B,C is an equal split; B=COL reads each row's own.")
    metrics: "str | Metric | Sequence[str | Metric]" = option(MISSING,
        "A `Metric`, or the name of a 0/1 outcome, or a sequence of them.", "SPEC", Several,
        "--metric", "A 0/1 column, or as in spend:bounds=0..500,sd=15. Also baseline=, margin=, "
        "better=lower, blank=0, holds=mean for a rate, and per=COL,per_bounds=0..200 for a ratio.")
    control: object = option(None, "The arm to compare with; by default, the first.", "ARM")
    covariates: str | None = option(None,
        'Such as "age + sex", settled before assignment. They narrow the intervals.', "TERMS")
    delta: float = option(*_DELTA)
    horizon: int | None = option(None, "The planned number of units, if the effect may change over "
        "time. The intervals are narrowest near it, and you may go past it. It needs each metric's "
        "baseline or sd.", "N", int)
    unit: str | None = option(None,
        "The column of users, if one can have many rows. Each user's rows are added up.", "COL")
    _: KW_ONLY
    period: str | None = option(None,
        "A column such as the date. Rows that share it may be in any order.", "COL")
    pairs: Sequence[tuple[Any, Any]] = option((), 'More comparisons: [("C", "B")] is C against B.',
        "C,B", Several, "--pair", "Also compare C with B.")
    subgroups: Sequence[str] | Mapping[str, str] = option((), 'Tests such as "age >= 65", or a '
        "mapping from names to them. A column stands for each of its levels. Every comparison is "
        "also made within each, and is exploratory there.", "TEST", Several, "--subgroup",
        'Also explore within each level of a column, or within a test such as "age >= 65".')
    weights: str | None = option(*_WEIGHTS)
    cumulative: str | Sequence[str] | bool | None = option(*_CUMULATIVE)
    last_look: int | None = option(None, "The number of units, over all arms, by which you will "
        "decide. It needs fewer than a horizon does, and assumes that the effect is steady.",
        "N", int)
    block: str | None = option(None, "The column that names each unit's permuted block.", "COL")
    block_size: int | str | None = option(None, "The units in a block, or a column of those. "
        "Without it, a block ends when the next of its stratum begins.", "N|COL")
    strata: str | Sequence[str] = option((),
        "Columns, such as the site, whose levels each have their own blocks.", "COL", Several)
    cluster: str | None = option(None, "The column of the groups or time slots that were "
        "randomised whole. Each is one unit, with the mean of its rows.", "COL")
    primary_subgroups: bool = option(False,
        "Give the subgroups the full guarantee, which widens every interval. Otherwise they are "
        "exploratory.", "", bool)


@dataclass(frozen=True, eq=False)
class PlanOptions(Options):
    """Of `plan` and `ewa-pp plan`."""

    baseline: float = option(MISSING, "The control's mean: 0.10 for a rate of 10%.", "B")
    lift: float | None = option(None, "The relative effect: 0.10 for +10%.", "L")
    power: float = option(0.8, "The chance of finding the effect.", "P")
    delta: float = option(*_DELTA)
    _: KW_ONLY
    n: int | None = option(None,
        "The number of units that you have, to find what they can detect.", "UNITS", int)
    difference: float | None = option(None, "The effect in the outcome's units.", "D")
    bounds: tuple[float, float] | None = option(None,
        "The range of an outcome that is not 0/1.", "LOW..HIGH")
    sd: float | None = option(None, "Its standard deviation, in either arm.", "S", float)
    margin: float | str = option(0.0, "Plan to show: not worse by this much, or as in 5%.", "M")
    better: str = option("higher", "Which direction is good: higher or lower.", "WAY")
    arms: int | Iterable[float] = option(2, "How many equal arms, or their shares, the control's "
        "first, as in 0.9,0.1. The plan is for the smallest of the others.", "K")
    metrics: int = option(1, "How many metrics and guardrails you will test.", "K", int)
    comparisons: int | None = option(None,
        "How many comparisons in all, if you add pairs or primary subgroups.", "K", int)
    looks: int = option(50, "How often you will look. More than 200 add almost nothing.", "K", int)
    periods: int | None = option(None,
        "If the data will come as totals, their number up to the last look, such as 14.", "K", int)


@dataclass(frozen=True, eq=False)
class _Source(Options):
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = option(MISSING,
        "A file, several files, or a folder of Parquet files.")
    columns: Collection[str] | None = option(None, "Those to read; by default, all.")


@dataclass(frozen=True, eq=False)
class ReadOptions(Options):
    """Of the commands that read a file. Each overrides what the file shows."""

    sep: str | None = option(None, "The separator: one character, or 'tab'.", "CHAR")
    decimal: str | None = option(None, "The decimal mark.", "CHAR")
    encoding: str | None = option(None, "The file's encoding.", "NAME")
    skip_rows: int | None = option(None, "Lines above the header.", "N", int)
    missing: Collection[str] = option((), "Text to read as a blank, such as -999.", "TEXT", Several)
    _: KW_ONLY
    thousands: str | None = option(None, "The thousands mark: . , ' space or none.", "MARK")
    strip: Collection[str] = option((), "A unit to take off numbers.", "TEXT", Several)
    date_format: str | None = option(None, "How dates are written, as in %d/%m/%Y.", "FORM")
    skip_marked: Collection[str] = option((), "Leave out rows with this cell.", "TEXT", Several)
    sheet: Collection[str] = option((),
        "A sheet to read. By default, all that have the columns.", "NAME", Several)
    format: str | None = option(None,
        "csv, workbook, parquet, gzip, bz2, xz or zip. By default, the extension's.", "NAME")


@dataclass(frozen=True, eq=False)
class TableOptions(ReadOptions, _Source):
    """Of `read_table`."""

    _: KW_ONLY
    labels: Collection[str] | None = option(None, "The columns that must stay text, such as a "
        "monitor's `label_columns`. The others may then come as floats, which is far faster.")
