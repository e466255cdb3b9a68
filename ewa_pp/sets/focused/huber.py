"""The direction z_t in [−1, 1] in which a focused interval tests each row.

z_t is the focus column's residual on the other columns, scaled and clipped. It is computed from
x_t and from earlier rows only. Within that rule, every choice here affects width alone.
"""

import math
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array, gram, psd_solve
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.optimize import Geometry, shrunk_fit

_GROWTH = 1.5
_CLIPS = (3.0, 2.0, 1.4, 1.0)  # in standard deviations of the residual
_WARM_UP = 8.0  # the information at which a gain is halved
_LEAST_FREEDOM, _LARGEST_STEP = 5, 1.0


class Rule(NamedTuple):
    """From row `start` on, z_t = clip(⟨contrast, x_t⟩). It was fitted to the rows before.

    `gain` is the step along z that best imitates a coefficient of 1. With unknown variance, it
    counts in the noise standard deviations of those rows.
    """

    start: int
    contrast: Array
    gain: float = 0.0


Rules = tuple[Rule, ...]


def _information(family: Family, rows: Rows) -> tuple[Array, Array]:
    """The distinct rows (m, d), and each one's curvature (m,) at a lightly shrunk fit."""
    if family.least_squares:
        return rows.X, rows.trials
    pooled = family.compact(rows)
    loss = pooled.rebased(Geometry(pooled).moving_basis)
    fit = shrunk_fit(loss, loss.weight.sum()).point
    curvature = loss.kernel.derivatives(loss.predictor(fit))[2]
    return pooled.X, loss.weight * curvature


def _regress(column: Array, others: Array, weight: Array) -> Array:
    return psd_solve(gram(others, weight), (weight * column) @ others)


def _noise(rows: Rows) -> float:
    """The residuals' standard deviation; infinite until a few rows have shown it."""
    R = rows.least_squares()
    noise = abs(R[-1, -1]) / math.sqrt(max(rows.n - rows.d, 1))
    return noise if rows.n >= rows.d + _LEAST_FREEDOM and noise > 0 else math.inf


def _fit(family: Family, rows: Rows, j: int) -> Rule:
    """The rule that these rows suggest for the next ones; zero if they suggest none.

    A clipped least-squares residual is correlated with the other columns when it is skewed, and
    that costs much width. Huber's regression leaves the clipped residual orthogonal to them.
    """
    X, weight = _information(family, rows)
    column, others, total = X[:, j], np.delete(X, j, axis=1), float(weight.sum())
    if rows.d == 1:
        others = np.zeros_like(X)
    slopes = _regress(column, others, weight)
    plain = column - others @ slopes
    squares = float(weight @ plain**2)
    if not squares > 1e-12 * float(weight @ column**2):
        return Rule(rows.n, np.zeros(rows.d))
    # Convexity costs about this many nats, over the root of the information in z.
    price = 0.0 if family.least_squares else rows.d * (1 + 0.5 * math.log1p(total))
    largest = float(np.abs(plain).max())
    best, gain, narrowest = np.zeros(rows.d), 0.0, math.inf
    for clip in sorted({min(c * math.sqrt(squares / total), largest) for c in _CLIPS})[::-1]:
        for _ in range(4):
            kept = clip / np.maximum(np.abs(column - others @ slopes), clip)
            slopes = _regress(column, others, weight * kept)
        z = np.clip((column - others @ slopes) / clip, -1, 1)
        information = float(weight @ z**2)
        correlation = float(weight @ (z * plain)) / math.sqrt(information * squares)
        width = (3 + price / math.sqrt(4 * information)) / max(correlation, 1e-9)
        if width < narrowest:
            best, narrowest = np.insert(-slopes, j, 1.0)[: rows.d] / clip, width
            gain = correlation * math.sqrt(squares / information)
    # The largest step so far sets the price of convexity, so noisy early ones are kept small.
    gain *= total / (total + _WARM_UP) / (_noise(rows) if family.free_scale else 1.0)
    return Rule(rows.n, best, gain)


def with_column_for(contrast: Array, rows: Rows) -> tuple[Rows, int]:
    """The same model with a `contrast` (d,) as one coefficient, and that coefficient's position."""
    j = int(np.abs(contrast).argmax())
    column = rows.X[:, j] / contrast[j]
    X = rows.X - np.outer(column, contrast)
    X[:, j] = column
    return rows.changed(X=X), j


def extend_rules(family: Family, rows: Rows, j: int, rules: Rules) -> Rules:
    """Add to `rules` those that the rows call for. They change at fixed row numbers."""
    rules = rules or (Rule(0, np.zeros(rows.d)),)
    while (start := max(2, math.ceil(_GROWTH * rules[-1].start))) < rows.n:
        rules = (*rules, _fit(family, rows.head(start), j))
    return rules


def directions(rows: Rows, rules: Rules) -> Array:
    """z_t for every row, (n,)."""
    z = np.empty(rows.n)
    stops = [rule.start for rule in rules[1:]] + [rows.n]
    for rule, stop in zip(rules, stops, strict=True):
        z[rule.start : stop] = np.einsum("ij,j->i", rows.X[rule.start : stop], rule.contrast)
    return np.clip(z, -1, 1)


def tuned_steps(family: Family, rows: Rows, rules: Rules, effect: float) -> Array:
    """The step in each η_t, (n,), that suits a coefficient of size `effect`."""
    lengths = np.diff([*(rule.start for rule in rules), rows.n])
    sizes = np.minimum([effect * r.gain for r in rules], _LARGEST_STEP * family.predictor_unit)
    return np.repeat(sizes, lengths) * directions(rows, rules)
