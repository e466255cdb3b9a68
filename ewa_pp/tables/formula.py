"""The two jobs left to formulaic: expanding a formula into terms, and coding their factors.

It evaluates none of the user's text. What it decides is kept as plain strings, so that a saved
monitor does not depend on it.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize

from ewa_pp.core import InputError
from ewa_pp.tables.expressions import expression

MAX_COEFFICIENTS = 200
MAX_DEGREE = 4
_MAX_LENGTH = 10_000
_MAX_EXPANSION = 20_000

Term = tuple[str, ...]  # the expressions that are multiplied; none for the intercept


def _tokens(formula: str) -> list[Any]:
    return list(sanitize_tokens(tokenize(formula)))


def spelling(formula: str) -> list[str]:
    """A valid formula's tokens, which are the same however it is spaced."""
    return [token.token for token in _tokens(formula)]


def plain_names(formula: str) -> list[str]:
    """The columns that a valid formula names outside any function, subtracted ones included."""
    return [token.token for token in _tokens(formula) if token.kind.value == "name"]


def uses_all_columns(formula: str) -> bool:
    """Whether a valid formula holds `.`, which stands for every other column."""
    return "." in spelling(formula)


def _expansion(node: Any, columns: int) -> float:
    """A bound on the number of terms that a node of formulaic's syntax tree expands into."""
    if not hasattr(node, "operator"):
        return 1.0
    symbol, sizes = node.operator.symbol, [_expansion(part, columns) for part in node.args]
    if symbol == ".":
        return columns
    if symbol in ("**", "^"):
        power = str(getattr(node.args[1], "token", ""))
        if sizes[0] == 1:
            raise InputError(f"in a formula, x{symbol}2 is just x; for a square write I(x**2)")
        if not power.isdecimal() or not 1 <= int(power) <= MAX_DEGREE:
            raise InputError(f"in a formula, {symbol} takes a whole number from 1 to {MAX_DEGREE}")
        return min(sizes[0], 1e9) ** int(power)
    if symbol == ":":
        return sizes[0] * sizes[1]
    return sum(sizes) + (sizes[0] * sizes[1] if symbol == "*" else 0)


def _text(factor: Any) -> str:
    kind = factor.eval_method.value
    if kind == "literal":
        raise InputError(f"{factor.expr} is not a term; put arithmetic inside I(), as in I(2 * x)")
    return expression(f"`{factor.expr}`" if kind == "lookup" else factor.expr).text


def too_many(count: str) -> InputError:
    """The refusal of a model that is too large."""
    return InputError(f"the formula gives {count} coefficients; the limit is {MAX_COEFFICIENTS}")


def parse(formula: str, columns: Collection[str] = ()) -> tuple[str, tuple[Term, ...]]:
    """The outcome's expression and the terms. `.` expands to `columns`, less the outcome's."""
    if not isinstance(formula, str) or "~" not in formula or len(formula) > _MAX_LENGTH:
        raise InputError(
            f"a formula is text such as 'outcome ~ treated + age', of up to {_MAX_LENGTH:,} "
            f"characters, not {str(formula)[:200]!r}"
        )
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.TWOSIDED)
    context = {"__formulaic_variables_available__": list(columns)}
    try:
        symbols = spelling(formula)
        if "|" in symbols or "||" in symbols:
            raise InputError(
                "random effects, such as (1 | site), are not supported: write + site for a fixed "
                "effect of each level"
            )
        if "." in symbols and len(columns) - len(symbols) > MAX_COEFFICIENTS:
            raise too_many(f"at least {len(columns) - len(symbols):,}")
        if _expansion(parser.get_ast(formula, context=context), len(columns) + 2) > _MAX_EXPANSION:
            raise too_many("too many")
        parsed: Any = Formula(formula, _parser=parser, _context=context)
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError, IndexError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"the formula {formula[:200]!r} cannot be read: {cause}. Put arithmetic and "
            "comparisons inside I(), and unusual column names in `backticks`"
        ) from None
    left = list(getattr(parsed, "lhs", ()))
    if len(left) != 1 or len(left[0].factors) != 1:
        raise InputError("a formula needs exactly one outcome, to the left of ~")
    terms = tuple(tuple(map(_text, term.factors)) if term != "1" else () for term in parsed.rhs)
    if len(terms) > MAX_COEFFICIENTS:
        raise too_many(f"at least {len(terms):,}")
    if any(len(term) > MAX_DEGREE for term in terms):
        raise InputError(f"an interaction may have at most {MAX_DEGREE} factors")
    if not terms and not uses_all_columns(formula):
        raise InputError("the formula has no terms; 'outcome ~ 1' fits an intercept")
    return _text(left[0].factors[0]), terms


def coding(terms: Sequence[Term], categorical: Collection[str]) -> list[list[tuple[str, bool]]]:
    """The blocks of columns, as (factor, whether its reference level is left out) each.

    formulaic codes a stand-in table, in which every categorical factor has the levels 0 and 1.
    """
    factors = list(dict.fromkeys(factor for term in terms for factor in term))
    if not categorical:
        return [[(factor, False) for factor in term] for term in terms]
    stand_in = {
        f"f{k}": pd.Categorical([0, 1]) if factor in categorical else [0.0, 1.0]
        for k, factor in enumerate(factors)
    }
    spec = [":".join(f"f{factors.index(factor)}" for factor in term) or "1" for term in terms]
    coded = Formula(spec).get_model_matrix(pd.DataFrame(stand_in), context={}).model_spec
    return [
        [(factors[int(part.factor.expr[1:])], part.reduced) for part in block.factors]
        for term in coded.structure
        for block in term.scoped_terms
    ]
