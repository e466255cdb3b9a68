"""Whether the outcomes change over time, and whether an effect changes with them.

The residuals are tested for a step at many rows, by the score test. A step biases a coefficient
only if that coefficient's column changes there too, as in a ramp. So a bandit whose model is right
is not warned, and drift under a fixed split is only noted.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtr

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fit
from ewa_pp.report import joined

_SHARES = expit(np.linspace(-3.9, 3.9, 79))  # of the rows, after which a step is tried
_LEVEL, _DOUBT = 1e-5, 0.02  # at 1,000 rows, for any step; for one that would undo a finding
_MOVED, _MATTERS, CLEAR = 5.0, 0.5, 3.0  # in standard errors
_LONGEST_ROUND = 64
CAVEAT = "caveat"  # no failed check, but something that a finding leans on and none can check
REMEDY = "If the arms were drawn at random, ewa-pp experiment needs no model."


class Reported(NamedTuple):
    """A coefficient's or contrast's `direction` (d,), and whether zero has been `excluded`."""

    direction: Array
    excluded: bool


def level(at_1000: float, n: int) -> float:
    """A test's level at n rows. Its sum over the doublings of n is finite."""
    return at_1000 * (math.log(1000) / math.log(max(n, 20))) ** 2


def round_of(X: Array) -> int:
    """The length of the rounds in which these columns (n, k) repeat, as daily totals do; or 1."""
    lengths = range(1, min(_LONGEST_ROUND, len(X) // 2) + 1)
    return next((k for k in lengths if (X[k] == X[0]).all() and (X[k:] == X[:-k]).all()), 1)


def sums_between(fit: Fit, starts: np.ndarray) -> tuple[Array, Array, Array]:
    """From each of `starts` (m,) to the next: the score (m,), curvature (m,) and design (m, k)."""
    score, curvature = (np.add.reduceat(part, starts) for part in (fit.score, fit.curvature))
    design = [np.add.reduceat(fit.curvature * (fit.rows.X @ axis), starts) for axis in fit.basis.T]
    return score, curvature, np.column_stack(design)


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


def _steady_columns(fit: Fit, reported: Mapping[str, Reported]) -> dict[str, Reported]:
    """Those that are not themselves terms for time: a trend, a phase or one day."""
    found = {}
    for name, each in reported.items():
        steps = np.diff(fit.rows.X @ each.direction)
        if (steps > 0).any() and (steps < 0).any() and np.count_nonzero(steps) > 2:
            found[name] = each
    return found


def notices(fit: Fit, reported: Mapping[str, Reported], rows: np.ndarray) -> Iterator[Notice]:
    """The check of drift. `rows` (n,) are the rows' numbers in the user's table."""
    n, steady = fit.rows.n, _steady_columns(fit, reported)
    blocks = [  # columns that change only once or twice, as a sorted arm does
        name
        for name, each in reported.items()
        if name not in steady and (not steady or np.isin(fit.rows.X @ each.direction, (0, 1)).all())
    ]
    reported = steady
    directions = np.array([each.direction for each in reported.values()])
    step = round_of(fit.rows.X @ directions.T) if reported else 1
    cuts = np.unique((_SHARES * n / step).round().astype(int) * step)
    cuts = cuts[(cuts > 0) & (cuts < n)]
    if fit.freedom < 2 or not len(cuts):
        return
    between = sums_between(fit, np.append(0, cuts))
    score, curvature, design = (part.cumsum(axis=0)[:-1] for part in between)
    variance = curvature - (design**2).sum(axis=1)
    if not (free := variance > 1e-6 * curvature + 1e-300).any():
        return
    cuts, score, design, variance = cuts[free], score[free], design[free], variance[free]
    p = _p_values(fit, score, variance)
    drifts, units = p < level(_LEVEL, n), fit.rows.trials.sum()
    units = max(units, fit.curvature.sum()) if "exposure" in fit.family.line.columns else units
    biased: dict[str, int] = {}
    for name, (direction, excluded) in reported.items():
        if not (length := float(np.linalg.norm(axis := direction @ fit.basis))):
            continue
        tie, error = design @ axis / length / np.sqrt(variance), math.sqrt(fit.scale)
        bias = tie * score / np.sqrt(variance) / error  # in standard errors
        moved, k = np.abs(tie) * math.sqrt(units) > _MOVED, int(np.abs(tie).argmax())
        z = float(direction @ fit.theta) / length / error
        left = np.sign(z) * (z - bias[k]) / math.hypot(1, tie[k])  # with a term for the phase
        leans = excluded and moved[k] and z * bias[k] > 0
        if (harm := np.abs(bias) * (drifts & moved)).max() > _MATTERS:
            biased[name] = int(harm.argmax())
        elif leans and left < CLEAR and p[k] < _DOUBT:
            biased[name] = k
        elif leans and left < CLEAR + 1:
            text = (
                f"But the allocation of {name} changed near row {rows[cuts[k]]:,}, so this leans "
                "on there being no drift: with a term for that phase it might not be clear."
            )
            yield Notice(CAVEAT, text)
    if not biased and not drifts.any():
        return
    k = next(iter(biased.values()), int(p.argmin()))
    way, row = "lower" if score[k] > 0 else "higher", rows[cuts[k]]
    change = f"Drift: the outcomes are {way} from about row {row:,} on, beyond what the model says."
    phase = "a term for the phase, such as I(day >= 6) or I(date >= '2025-03-06')"
    if biased:
        text = (
            f"{change} The allocation of {joined([*biased][:4])} changed there too, so the effect "
            f"is confounded with time, and the guarantee fails. Add {phase}. {REMEDY}"
        )
        yield Notice("confounded", text, serious=True)
    elif blocks:
        text = (
            f"{change} The rows are in order of {joined(blocks[:4])}, so its effect cannot be told "
            f"from time, and the guarantee fails. Put them in order of arrival, or add {phase}."
        )
        yield Notice("confounded", text, serious=True)
    else:
        yield Notice("drift", mild(change, phase))


def mild(change: str, term: str) -> str:
    """The words for a `change` over time that no reported column follows, and a `term` for it."""
    return (
        f"{change} No reported column's allocation moved with it, so comparisons between arms are "
        "little affected, but the model is not exact and its intercept is an average. Add "
        f"{term}; or if the rows are not in order of arrival, put them so. {REMEDY}"
    )
