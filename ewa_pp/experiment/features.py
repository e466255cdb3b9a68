"""Covariates as columns for a forecaster. They are learnt from earlier rows, and never refused."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.data import MAX_MAGNITUDE
from ewa_pp.tables.cells import Table, as_labels, is_labels, size
from ewa_pp.tables.expressions import expression
from ewa_pp.tables.formula import MAX_COEFFICIENTS, Term

_MOST_LEVELS = 50  # of one term, so that an identifier cannot take every column
_UNSCALED: Any = itertools.repeat([0.0, 1.0])  # the forecaster sets its own centres and scales


class Feature(NamedTuple):
    """The product of a `term`'s numbers, where its labels are `level`, less `centre`.

    A blank counts as the centre.
    """

    term: int
    level: str
    centre: float


def _parts(term: Term, table: Table) -> tuple[Array, np.ndarray]:
    """The product of a term's numbers (n,), and its labels (n,) joined."""
    value, level = np.ones(size(table)), np.full(size(table), "", dtype=object)
    for factor in map(expression, term):
        values = factor.values(table, _UNSCALED)
        if is_labels(values) or factor.categorical:
            labels = values if is_labels(values) else as_labels(values)
            value, level = np.where(labels == "", np.nan, value), level + labels + "\n"
        else:
            with np.errstate(all="ignore"):
                value = value * values
    return np.where(np.abs(value) <= MAX_MAGNITUDE, value, np.nan), level


def extended(known: Sequence[Feature], terms: Sequence[Term], table: Table) -> list[Feature]:
    """The features so far, and then those that these rows show for the first time."""
    found, seen = [*known], {feature[:2] for feature in known}
    levels = Counter(feature.term for feature in known)
    for k, term in enumerate(terms):
        value, level = _parts(term, table)
        new = [each for each in dict.fromkeys(level[np.isfinite(value)]) if (k, each) not in seen]
        for each in new[: _MOST_LEVELS - levels[k]]:
            found.append(Feature(k, each, 0.0 if each else float(np.nanmean(value))))
    return found[:MAX_COEFFICIENTS]


def matrix(features: Sequence[Feature], terms: Sequence[Term], table: Table) -> Array:
    """The features of a table's rows, (n, d)."""
    parts, X = [_parts(term, table) for term in terms], np.zeros((size(table), len(features)))
    for j, (term, wanted, centre) in enumerate(features):
        value, level = parts[term]
        X[:, j] = np.where((level == wanted) & np.isfinite(value), value - centre, 0.0)
    return X
