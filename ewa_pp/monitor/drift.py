"""Whether the outcomes change over time, and whether an effect changes with them.

The residuals are tested for a step at many rows, by the score test. A step biases a coefficient
only if that coefficient's column changes there too, as in a ramp. So a bandit whose model is right
is not warned, and drift under a fixed split is only noted.
"""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np
from scipy import sparse
from scipy.special import expit, stdtr

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fault, Fit
from ewa_pp.report import joined

_SHARES = expit(np.linspace(-3.9, 3.9, 79))  # of the rows, after which a step is tried
_LEVEL = 1e-5  # at 1,000 rows, for any step
_MOVED, _MATTERS = 5.0, 0.5  # in standard errors
_LONGEST_ROUND, _PHASES = 64, 8  # rows; changes, beyond which a column is a trend
_PHASE = "a term for the phase, such as I(day >= 6) or I(date >= '2025-03-06')"
REMEDY = "If the arms were drawn at random, ewa-pp experiment needs no model."
ADVICE = f"For a narrower interval, add {_PHASE}. {REMEDY}"


def level(at_1000: float, n: int) -> float:
    """A test's level at n rows. Its sum over the doublings of n is finite."""
    return at_1000 * (math.log(1000) / math.log(max(n, 20))) ** 2


def round_of(X: Array, contrasts: Array) -> int:
    """The length of the rounds in which X `contrasts` (n, k) repeats, as daily totals do; or 1."""
    first, lengths = (
        X[: 4 * _LONGEST_ROUND] @ contrasts,
        range(1, min(_LONGEST_ROUND, len(X) // 2) + 1),
    )
    if not any((first[k] == first[0]).all() for k in lengths):
        return 1
    X = X @ contrasts
    return next((k for k in lengths if (X[k] == X[0]).all() and (X[k:] == X[:-k]).all()), 1)


def sums_between(fit: Fit, starts: np.ndarray) -> tuple[Array, Array, Array]:
    """From each of `starts` (m,) to the next: the score (m,), curvature (m,) and design (m, k)."""
    score, curvature = (np.add.reduceat(part, starts) for part in (fit.score, fit.curvature))
    n = fit.rows.n
    weights = sparse.csr_array((fit.curvature, np.arange(n), np.append(starts, n)))
    return score, curvature, weights @ fit.rows.X @ fit.basis


def _p_values(fit: Fit, score: Array, variance: Array) -> Array:
    """Two-sided, allowing for few events, and for any overdispersion that the step leaves."""
    family, square = fit.family, score**2 / variance
    if not family.least_squares:  # the deviance of a Poisson, or for wilder counts a gamma, tail
        u = np.abs(score) / variance
        tail = (1 + u) * np.log1p(u) - u if family.canonical else u - np.log1p(u)
        square = 2 * variance * tail
    if family.binary:
        return 2 * stdtr(np.inf, -np.sqrt(np.abs(square)))
    left = np.maximum(fit.squares.sum() - score**2 / variance, 1e-300) / (fit.freedom - 1)
    fitted = family.free_scale | (left > 1.25)
    square = square / np.where(fitted, left, 1.0)
    freedom = np.where(fitted, fit.freedom - 1, np.inf)
    return 2 * stdtr(freedom, -np.sqrt(np.abs(square)))


def _is_steady(column: Array) -> bool:
    """Whether a column (n,) is not itself a term for time: a trend, a phase or one day."""
    steps = np.diff(column)
    return bool((steps > 0).any() and (steps < 0).any() and np.count_nonzero(steps) > 2)


def faults(
    fit: Fit, reported: Mapping[str, Array], covered: Collection[str], rows: np.ndarray
) -> Iterator[Fault]:
    """The check of drift, given the `reported` slopes' weights (d,).

    Those that are `covered` are compared within periods. `rows` (n,) are the user's row numbers.
    """
    X, n = fit.rows.X, fit.rows.n
    steady = {k: each for k, each in reported.items() if k in covered or _is_steady(X @ each)}
    step = round_of(X, np.array([*steady.values()]).T) if steady else 1
    cuts = np.unique((_SHARES * n / step).round().astype(int) * step)
    cuts = cuts[(cuts > 0) & (cuts < n)]
    if fit.freedom < 2 or not len(cuts):
        return
    between = sums_between(fit, np.append(0, cuts))
    score, curvature, design = (part.cumsum(axis=0)[:-1] for part in between)
    variance = curvature - (design**2).sum(axis=1)
    free = variance > 1e-6 * curvature + 1e-300
    cuts, score, design, variance = cuts[free], score[free], design[free], variance[free]
    if not (drifts := (p := _p_values(fit, score, variance)) < level(_LEVEL, n)).any():
        return
    units = fit.rows.trials.sum()
    units = max(units, fit.curvature.sum()) if "exposure" in fit.family.line.columns else units
    biased: dict[str, int] = {}
    for name, direction in steady.items():
        if length := float(np.linalg.norm(axis := direction @ fit.basis)):
            tie = design @ axis / length / np.sqrt(variance)
            bias = tie * score / np.sqrt(variance * fit.scale)  # in standard errors
            harm = np.abs(bias) * (drifts & (np.abs(tie) * math.sqrt(units) > _MOVED))
            biased |= {name: int(harm.argmax())} if harm.max() > _MATTERS else {}
    k = next(iter(biased.values()), int(p.argmin()))
    way, row = "lower" if score[k] > 0 else "higher", rows[cuts[k]]
    change = f"Drift: the outcomes are {way} from about row {row:,} on, beyond what the model says."
    if names := [name for name in biased if name in covered]:
        text = (
            f"{change} The allocation of {joined(names[:4])} changed there too, so the interval is "
            f"widened to hold what neighbouring rows alone show. {ADVICE}"
        )
        yield Fault(Notice("confounded", text, serious=True), names)
    timed = [  # columns that change only a few times, as a sorted arm does
        name
        for name, each in reported.items()
        if name not in steady and (not steady or np.count_nonzero(np.diff(X @ each)) <= _PHASES)
    ]
    if lost := [*(name for name in biased if name not in covered), *timed]:
        text = (
            f"{change} The rows follow the order of {joined(lost[:4])}, or of the outcomes, so "
            "that effect cannot be told from time, and is withdrawn. Put them in order of arrival, "
            f"or add {_PHASE}."
        )
        yield Fault(Notice("order", text, serious=True), lost, withdraws=True)
    elif not names:
        yield Fault(Notice("drift", mild(change, _PHASE)))


def mild(change: str, term: str) -> str:
    """The words for a `change` over time that no reported column follows, and a `term` for it."""
    return (
        f"{change} No reported column's allocation moved with it, so comparisons between arms are "
        "little affected, but the model is not exact and its intercept is an average. Add "
        f"{term}; or if the rows are not in order of arrival, put them so. {REMEDY}"
    )
