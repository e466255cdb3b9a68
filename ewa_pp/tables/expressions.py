"""The expressions inside a formula. They are interpreted here, and never run as Python.

Every operation works row by row, so a row's value cannot depend on its batch. The exceptions are
`center` and `scale`, whose constants are learnt once and then passed back in.
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from ewa_pp.core import InputError, only_if
from ewa_pp.tables import dates
from ewa_pp.tables.cells import NUMBER, Role, Table, as_labels, label_of, size

Constants = list[list[float]]  # a [centre, scale] for each center() or scale(), innermost first
Step = Callable[[Table, Callable[[str, Any], Any]], Any]

_UNARY = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "floor")
_FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    "round": np.rint,
    **{name: getattr(np, name) for name in (*_UNARY, "minimum", "maximum")},
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_ORDERS, _SPAN = (ast.Lt, ast.LtE, ast.Gt, ast.GtE), 1000
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _days(table: Table, column: str) -> np.ndarray:
    return dates.as_days(as_labels(table[column]), f"column {column!r}")


def _applying(function: Callable[..., Any], *operands: Step) -> Step:
    def step(table: Table, standardise: Any) -> Any:
        values = [operand(table, standardise) for operand in operands]
        undefined = reduce(np.logical_or, map(np.isnan, values))  # a comparison would hide it
        return np.where(undefined, np.nan, function(*values))

    return step


class Expression:
    """One factor of a formula, checked against the documented operations.

    Attributes
    ----------
    name : str
        As it appears in coefficients' names.
    uses : list of (column, role)
    column : str or None
        The column, if the expression is just that, or C() of it.
    categorical : bool
        Whether C() asks for labels.
    levels, reference
        As declared in C(), or None.
    compared : list of (column, label)
        The labels that it tests for.
    limits : list of float
        The numbers with which it compares.
    learns : bool
        Whether it holds center() or scale().
    spans : bool
        Whether its levels are a range of days, some of which may be still to come.
    """

    def __init__(self, text: str) -> None:
        self.text = self.name = text
        self.uses: list[tuple[str, Role]] = []
        self.compared: list[tuple[str, str]] = []
        self.limits: list[float] = []
        self.levels: tuple[str, ...] | None = None
        self.reference: str | None = None
        self.categorical = self.learns = self.spans = self._by_day = False
        self._quoted: dict[str, str] = {}
        try:
            self._read(ast.parse(_QUOTED.sub(self._alias, text).strip(), mode="eval").body)
        except (SyntaxError, RecursionError, OverflowError, MemoryError):
            raise InputError(f"the formula's term {text[:200]!r} cannot be read") from None
        if not self.uses:
            raise InputError(f"the formula's term {text!r} uses no column")

    def __reduce__(self) -> tuple[Any, ...]:
        return expression, (self.text,)  # another process reads the text again

    def _alias(self, match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        alias = f"_quoted_{len(self._quoted)}_"
        self._quoted[alias] = match[2]
        return f" {alias} "

    def _column(self, node: ast.AST) -> str | None:
        name = _dotted(node)
        return name and self._quoted.get(name, name)

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"the formula's term {self.text!r} is refused: {cause}")

    def _read(self, node: ast.expr) -> None:
        if isinstance(node, ast.Call) and _dotted(node.func) == "C" and node.args:
            self.categorical = True
            self._declare(node)
            node = node.args[0]
        self.column = column = self._column(node)
        if column is None:
            self._step = self._compile(node)
        else:
            self.uses.append((column, "label" if self.categorical else "either"))
            self._step = lambda table, _: table[column]
            if self._by_day:
                self._step = lambda table, _: dates.day_labels(_days(table, column))
            self.name = column
        if self.categorical:
            inner = re.sub(r"_quoted_\d+_", lambda m: f"`{self._quoted[m[0]]}`", ast.unparse(node))
            self.name = f"C({column or inner})"

    def _literals(self, node: ast.expr) -> list[Any]:
        nodes = node.elts if isinstance(node, ast.List | ast.Tuple) else [node]
        try:
            values = [ast.literal_eval(item) for item in nodes]
        except (ValueError, TypeError):
            values = []
        if not values or not all(isinstance(value, str | int | float) for value in values):
            raise self._refusal("labels must be written out, as in ['a', 'b']")
        return values

    def _span(self, node: ast.expr) -> list[Any]:
        """The levels of range(first, stop) or of dates(first, count), if it is one of them."""
        if not isinstance(node, ast.Call) or _dotted(node.func) not in ("range", "dates"):
            return []
        self.spans = True
        match _dotted(node.func), [self._literals(each)[0] for each in node.args]:
            case "range", [int()] | [int(), int()] as ends if ends[-1] - sum(ends[:-1]) <= _SPAN:
                return [*range(*ends)]
            case "dates", [str(first), int(count)] if count <= _SPAN:
                self._by_day = True
                return dates.day_labels(self._day(first) + np.arange(count, dtype=float)).tolist()
        raise self._refusal("write up to 100 levels as range(1, 29), or as dates('2025-03-01', 28)")

    def _day(self, text: str) -> float:
        return float(dates.as_days(np.array([text], object), f"the term {self.text!r}")[0])

    def _since(self, node: ast.expr, origin: float) -> Step:
        if (column := self._column(node)) is None:
            raise self._refusal("only a column can hold dates")
        self.uses.append((column, "label"))
        return lambda table, _: _days(table, column) - origin

    def _declare(self, call: ast.Call) -> None:
        named = [(word.arg, word.value) for word in call.keywords]
        for key, node in [*((None, arg) for arg in call.args[1:]), *named]:
            if key == "levels":
                self.levels = tuple(map(label_of, self._span(node) or self._literals(node)))
                if not 2 <= len(set(self.levels)) == len(self.levels):
                    raise self._refusal("it needs two or more levels, all different")
            elif (
                isinstance(node, ast.Call)
                and _dotted(node.func) in ("contr.treatment", "Treatment")
                and len(given := [*node.args, *(word.value for word in node.keywords)]) == 1
            ):
                self.reference = label_of(self._literals(given[0])[0])
            else:
                raise self._refusal("C() takes levels=[...] and contr.treatment('reference')")

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Step:
        for side, other, sign in (left, right, 1), (right, left, -1):
            text = other.value if isinstance(other, ast.Constant) else None
            if type(operator) in _ORDERS and isinstance(text, str) and dates.DATE.fullmatch(text):
                # A date with no time stands for its whole day.
                since = self._since(side, self._day(text))
                cut = np.positive if ":" in text else np.floor
                return _applying(
                    lambda x, s=sign, f=cut: _OPERATORS[type(operator)](s * f(x), 0), since
                )
        if isinstance(left, ast.Constant) and isinstance(left.value, str):
            left, right = right, left
        member = isinstance(operator, ast.In | ast.NotIn)
        if not member and not (isinstance(right, ast.Constant) and isinstance(right.value, str)):
            sides = map(ast.unparse, (left, right))
            self.limits += [
                float(side) for side in sides if NUMBER.fullmatch(side) and side[-1].isdigit()
            ]
            return self._operation(operator, left, right)
        column, labels = self._column(left), [label_of(value) for value in self._literals(right)]
        if column is None or not (member or isinstance(operator, ast.Eq | ast.NotEq)):
            raise self._refusal("a label can be compared only with a column, by ==, != or in")
        self.uses.append((column, "label"))
        self.compared += [(column, label) for label in labels]
        invert = isinstance(operator, ast.NotEq | ast.NotIn)
        return lambda table, _: 1.0 * np.isin(as_labels(table[column]), labels, invert=invert)

    def _operation(self, operator: ast.AST, *operands: ast.expr) -> Step:
        if type(operator) not in _OPERATORS:
            raise self._refusal("the operators are + - * / // % **, comparisons, and & | ~")
        return _applying(_OPERATORS[type(operator)], *map(self._compile, operands))

    def _call(self, call: ast.Call) -> Step:
        name = re.sub(r"^(np|numpy)\.", "", _dotted(call.func) or "")
        if name == "days":
            if call.keywords or len(call.args) not in (1, 2):
                raise self._refusal("write days(date), or days(date, '2025-03-01')")
            origins = [self._day(str(self._literals(each)[0])) for each in call.args[1:]]
            return self._since(call.args[0], sum(origins))
        if name not in (*_FUNCTIONS, "center", "scale"):
            raise self._refusal(
                "a row's value must not depend on its batch, and no code may run, so the only "
                f"functions are {', '.join(_FUNCTIONS)}, days, center, scale, and an outermost C"
                + ("; give an offset as the exposure" if name == "offset" else "")
            )
        count = _FUNCTIONS[name].nin if name in _FUNCTIONS else 1
        if call.keywords or len(call.args) != count:
            raise self._refusal(f"{name}() takes exactly {count} argument{only_if(count > 1, 's')}")
        operands = [self._compile(argument) for argument in call.args]
        if name in _FUNCTIONS:
            return _applying(_FUNCTIONS[name], *operands)
        self.learns = True
        return lambda table, standardise: standardise(name, operands[0](table, standardise))

    def _compile(self, node: ast.expr) -> Step:
        if (column := self._column(node)) is not None:
            self.uses.append((column, "number"))
            return lambda table, _: table[column]
        match node:
            case ast.Constant(value=int() | float() as value):
                number = float(value)
                return lambda table, _: np.full(size(table), number)
            case ast.UnaryOp():
                return self._operation(node.op, node.operand)
            case ast.BinOp():
                return self._operation(node.op, node.left, node.right)
            case ast.Compare(ops=[operator], comparators=[right]):
                return self._comparison(node.left, operator, right)
            case ast.Call():
                return self._call(node)
        raise self._refusal(
            "only columns, numbers, arithmetic, single comparisons and the documented functions "
            "can be used"
        )

    def learn(self, table: Table) -> Constants:
        """The constants of every center() and scale(), from these rows."""
        constants: Constants = []

        def standardise(name: str, values: np.ndarray) -> np.ndarray:
            finite = values[np.isfinite(values)]  # the others are refused later, by row
            if name == "scale" and len(np.unique(finite)) < 2:
                raise self._refusal(
                    "scale() takes its unit from the first batch, where the values do not vary; "
                    "start with more rows, or give fixed numbers, as in I((x - 50) / 10)"
                )
            centre = float(finite.mean()) if len(finite) else 0.0
            constants.append([centre, float(finite.std(ddof=1)) if name == "scale" else 1.0])
            return (values - centre) / constants[-1][1]

        with np.errstate(all="ignore"):
            self._step(table, standardise)
        return constants

    def values(self, table: Table, constants: Constants | None = None) -> np.ndarray:
        """Numbers or labels (n,), for rows without blanks. An undefined number is NaN."""
        remaining: Iterator[list[float]] = iter(constants or ())

        def standardise(name: str, values: np.ndarray) -> np.ndarray:
            centre, scale = next(remaining)
            return (values - centre) / scale

        with np.errstate(all="ignore"):
            return self._step(table, standardise)


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    """The checked expression for a factor's text."""
    return Expression(text)
