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
from ewa_pp.likelihood.glm import GLM
from ewa_pp.optimize import Geometry, Penalised, minimise

_GROWTH = 1.5
_CLIPS = (3.0, 2.0, 1.4, 1.0)  # in standard deviations of the residual


class Rule(NamedTuple):
    """From row `start` on, z_t = clip(⟨contrast, x_t⟩). It was fitted to the rows before."""

    start: int
    contrast: Array


Rules = tuple[Rule, ...]


def _information(family: Family, rows: Rows) -> tuple[Array, Array]:
    """The distinct rows (m, d), and each one's curvature (m,) at a lightly shrunk fit."""
    if family.least_squares:
        return rows.X, rows.trials
    pooled = GLM.compact(family, rows)
    loss = pooled.rebased(Geometry(pooled).moving_basis)
    # In these coordinates, this ridge is worth one trial with a curvature of d/4.
    ridge = math.sqrt(loss.size / 4 / max(loss.weight.sum(), 1.0)) * np.eye(loss.size)
    fit = minimise(Penalised(loss, ridge), np.zeros(loss.size), tolerance=1e-3).point
    curvature = loss.kernel.derivatives(loss.predictor(fit))[2]
    return pooled.X, loss.weight * curvature


def _regress(column: Array, others: Array, weight: Array) -> Array:
    return psd_solve(gram(others, weight), (weight * column) @ others)


def _fit(family: Family, rows: Rows, j: int) -> Array:
    """The contrast (d,) that these rows suggest for the next ones; zero if they suggest none.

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
        return np.zeros(rows.d)
    # Convexity costs about this many nats, over the root of the information in z.
    price = 0.0 if family.least_squares else rows.d * (1 + 0.5 * math.log1p(total))
    largest = float(np.abs(plain).max())
    best, narrowest = np.zeros(rows.d), math.inf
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
    return best


def extend_rules(family: Family, rows: Rows, j: int, rules: Rules) -> Rules:
    """Add to `rules` those that the rows call for. They change at fixed row numbers."""
    rules = rules or (Rule(0, np.zeros(rows.d)),)
    while (start := max(2, math.ceil(_GROWTH * rules[-1].start))) < rows.n:
        rules = (*rules, Rule(start, _fit(family, rows.head(start), j)))
    return rules


def directions(rows: Rows, rules: Rules) -> Array:
    """z_t for every row, (n,)."""
    z = np.empty(rows.n)
    stops = [rule.start for rule in rules[1:]] + [rows.n]
    for rule, stop in zip(rules, stops, strict=True):
        z[rule.start : stop] = np.einsum("ij,j->i", rows.X[rule.start : stop], rule.contrast)
    return np.clip(z, -1, 1)
