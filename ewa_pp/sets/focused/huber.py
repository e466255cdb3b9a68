"""The steering of the streams in state files of versions 1 to 3.

A stream must keep its martingale, or its old and new looks would not share one δ. z_t is the focus
column's residual on the other columns by Huber's regression on earlier rows, scaled and clipped.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array, gram, psd_solve
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.optimize import Geometry, shrunk_fit
from ewa_pp.sets.focused.steering import gain_factor

_GROWTH = 1.5
_CLIPS = (3.0, 2.0, 1.4, 1.0)  # in standard deviations of the residual


class Rule(NamedTuple):
    """From row `start` on, z_t = clip(⟨contrast, x_t⟩), with a `gain` as in `steering.Frame`."""

    start: int
    contrast: Array
    gain: float = 0.0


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
    return Rule(rows.n, best, gain * gain_factor(family, rows, total))


def _with_column_for(contrast: Array, rows: Rows) -> tuple[Rows, int]:
    """The same model with a `contrast` (d,) as one coefficient, and that coefficient's position."""
    j = int(np.abs(contrast).argmax())
    if np.abs(contrast).sum() == contrast[j] == 1:
        return rows, j
    column = rows.X[:, j] / contrast[j]
    X = rows.X - np.outer(column, contrast)
    X[:, j] = column
    return rows.changed(X=X), j


@dataclass(frozen=True, eq=False)
class Huber:
    """For each of the `foci` (k, d), its `rules` so far. The methods are those of `Steering`."""

    foci: Array | tuple[()] = ()
    rules: tuple[tuple[Rule, ...], ...] = ()

    def advanced(
        self, family: Family, rows: Rows, directions: Array, blocks: np.ndarray | None
    ) -> "Huber":
        found, first = [], (Rule(0, np.zeros(rows.d)),)
        for direction, rules in zip(
            directions, self.rules or [first] * len(directions), strict=True
        ):
            own, j = _with_column_for(direction, rows)
            while (start := max(2, math.ceil(_GROWTH * rules[-1].start))) < rows.n:
                rules = (*rules, _fit(family, own.head(start), j))
            found.append(rules)
        return Huber(directions, tuple(found))

    def directions(self, rows: Rows, k: int) -> tuple[list[np.ndarray], list[Array]]:
        starts = [rule.start for rule in self.rules[0][1:]]
        pieces = [np.split(_with_column_for(focus, rows)[0].X, starts) for focus in self.foci]
        runs = [
            np.column_stack([X @ rule.contrast for X, rule in zip(*run, strict=True)]).clip(-1, 1)
            for run in zip(zip(*pieces, strict=True), zip(*self.rules, strict=True), strict=True)
        ]
        return runs, [*np.array([[rule.gain for rule in rules] for rules in self.rules]).T]
