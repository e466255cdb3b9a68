"""The direction z_t in [−1, 1] in which each focus tests each row.

z_t is the focus column's residual on the other columns, scaled and clipped, less a part of what
earlier rows left correlated with them. It is computed from x_t and from earlier rows only. Within
that rule, every choice here affects width alone.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ewa_pp.core import Array, invert_triangle, psd_root, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.optimize import Geometry, shrunk_fit

_GROWTH = 1.5  # of the rows, between fits
_WARM_UP = 8.0  # the information at which a gain is halved
_LEAST_FREEDOM = 5
_CLIPS = np.array([math.inf, 3.0, 2.0, 1.4, 1.0])  # in standard deviations of the residual
_SAMPLE, _ROUNDS = 2048, 6  # rows on which they are tried, and corrections of each


class Frame(NamedTuple):
    """What the first `n` rows say of k foci.

    Attributes
    ----------
    theta : array (d,)
        Their fit, at which their curvatures add up to `information`.
    basis : array (d, r)
        Of coordinates in which their information is the identity.
    axes : array (r, k)
        A unit vector along each focus; zeros where they leave it open.
    rule : array (r, k)
        z is clip(x basis rule), before anything is undone.
    gains : array (k,)
        The step along z that best imitates a coefficient of 1. With unknown variance, it counts in
        noise standard deviations.
    """

    n: int
    theta: Array
    information: float
    basis: Array
    axes: Array
    rule: Array
    gains: Array


def gain_factor(family: Family, rows: Rows, information: float) -> float:
    """The largest step so far sets the price of convexity, so noisy early ones are kept small."""
    factor = information / (information + _WARM_UP)
    if not family.free_scale:
        return factor
    noise = abs(rows.least_squares()[-1, -1]) / math.sqrt(max(rows.n - rows.d, 1))
    return factor / noise if rows.n >= rows.d + _LEAST_FREEDOM and noise > 0 else 0.0


def _curvature(family: Family, rows: Rows, block: slice, theta: Array) -> Array:
    loss = family.loss(rows, block)
    return np.asarray(loss.weight * loss.kernel.derivatives(loss.predictor(theta))[2])


def _clipped(x: Array, weight: Array, axes: Array, price: float) -> tuple[Array, Array]:
    """For whitened rows x (m, r): the best rule (r, k), and the residual's slope on its z (k,).

    Clipping loses information and lowers the `price` of convexity, which is not paid once the rows'
    leverage is small. A skewed residual, once clipped, goes with the other columns, so each rule
    is corrected as in Huber's regression.
    """
    plain = x @ axes
    squares = weight @ plain**2
    clips = np.minimum(_CLIPS[:, None] * np.sqrt(squares / weight.sum()), np.abs(plain).max(axis=0))
    linear = axes / np.where(clips > 0, clips, 1.0)[:, None]
    rules = linear.copy()
    for _ in range(_ROUNDS):
        lost = (x.T * weight) @ ((z := x @ rules).clip(-1, 1) - z)
        rules = linear - (lost - axes * (axes * lost).sum(axis=1, keepdims=True))
    z = (x @ rules).clip(-1, 1)
    information, product = weight @ z**2 + 1e-300, weight @ (z * plain)
    price *= min(price * float((x**2).sum(axis=1).max()) / 4, 1.0)
    widths = (3 * np.sqrt(information) + price / 2) / np.maximum(product, 1e-100)
    widths *= 1 + 1e-6 * np.arange(len(widths))[:, None]  # so that rounding settles no tie
    best, k = widths.argmin(axis=0), np.arange(axes.shape[1])
    return rules[best, :, k].T, (product / information)[best, k]


def _frame(family: Family, rows: Rows, directions: Array) -> tuple[Frame, Array]:
    """The frame of these rows, and each one's curvature (n,) in it."""
    geometry = Geometry(loss := family.compact(rows))
    basis, theta = geometry.moving_basis, np.zeros(rows.d)
    if not family.least_squares:
        fit = shrunk_fit(geometry.whitened, loss.weight.sum())
        basis, theta = basis @ invert_triangle(psd_root(fit.hessian)), basis @ fit.point
    axes = basis.T @ directions.T * [*map(geometry.estimable, directions)]
    errors = np.maximum(np.linalg.norm(axes, axis=0), 1e-300)
    axes, curvature = axes / errors, _curvature(family, rows, slice(None), theta)
    information = rows.n if family.least_squares else float(curvature.sum())
    # Convexity costs about this many nats, over the root of the information in z.
    price = 0.0 if family.least_squares else rows.d * (1 + 0.5 * math.log1p(information))
    some = np.linspace(0, rows.n - 1, min(rows.n, _SAMPLE)).astype(int)
    sample = rows.X[some] @ basis, curvature[some] * rows.n / len(some)
    rule, gains = _clipped(*sample, axes, price)
    gains *= gain_factor(family, rows, information) / errors
    return Frame(rows.n, theta, information, basis, axes, rule, gains), curvature


@dataclass(frozen=True, eq=False)
class Steering:
    """The directions of the first `n` rows, which end a run of rows that share one rule.

    Attributes
    ----------
    runs : tuple of arrays (·, k)
        z, run by run.
    gains : tuple of arrays (k,)
        Each run's, as in `Frame`.
    drift : array (r, k)
        Σ ψ'' z x over those rows, in the coordinates of the `frame`.
    """

    n: int = 0
    runs: tuple[np.ndarray, ...] = ()
    gains: tuple[Array, ...] = ()
    frame: Frame | None = None
    drift: Array | None = None

    def _memory(self, d: int) -> float:
        """The rows over which a correlation is undone. With fewer, the undoing adds noise."""
        each = self.frame.information / self.frame.n if self.frame else 0.0
        return max(d * min(2 + 16 / (each + 1e-9), 64), (self.n * math.sqrt(d) / 2.5) ** (2 / 3))

    def _stop(self, d: int, blocks: np.ndarray | None) -> float:
        """The end of the next run. It takes whole `blocks`, within which the order is lost."""
        stop = 2
        if self.frame is not None:
            stop = math.ceil(min(self.n + 0.7 * self._memory(d), _GROWTH * self.frame.n))
        return stop if blocks is None else np.append(blocks, math.inf)[blocks.searchsorted(stop)]

    def _next(self, rows: Rows, stop: int, k: int) -> tuple[np.ndarray, Array]:
        """z (·, k) for the rows from `n` up to `stop`, and their gains (k,)."""
        if self.frame is None or self.drift is None:
            return np.zeros((stop - self.n, k), np.float32), np.zeros(k)
        *_, basis, axes, rule, gains = self.frame
        across = (self.drift - axes * (axes * self.drift).sum(axis=0)) * axes.any(axis=0)
        pull = self.n / max(self._memory(rows.d), len(self.runs[-1]))
        z = rows.X[self.n : stop] @ (basis @ (rule - pull * across))
        return np.nan_to_num(z.clip(-1, 1)).astype(np.float32), gains

    def _after(self, family: Family, rows: Rows, directions: Array, stop: int) -> Self:
        z, gain = self._next(rows, stop, len(directions))
        frame, runs = self.frame, (*self.runs, z)
        if frame is None or self.drift is None or stop >= _GROWTH * frame.n:
            frame, curvature = _frame(family, rows.head(stop), directions)
            start, z, drift = 0, np.concatenate(runs), np.zeros_like(frame.axes)
        else:
            curvature = _curvature(family, rows, slice(self.n, stop), frame.theta)
            start, drift = self.n, self.drift
        X = rows.X[start:stop]
        sums = sum(X[some].T @ (z[some] * curvature[some, None]) for some in tiles(len(X)))
        drift = drift + frame.basis.T @ sums
        return replace(self, n=stop, runs=runs, gains=(*self.gains, gain), frame=frame, drift=drift)

    def advanced(
        self, family: Family, rows: Rows, directions: Array, blocks: np.ndarray | None
    ) -> Self:
        """The steering of `rows`, which begin with those that it has read, for foci (k, d).

        Runs end at fixed row numbers, so batching does not matter.
        """
        found = self
        with np.errstate(over="ignore", invalid="ignore"):
            while (stop := found._stop(rows.d, blocks)) < rows.n:
                found = found._after(family, rows, directions, int(stop))
        return found

    def directions(self, rows: Rows, k: int) -> tuple[list[np.ndarray], list[Array]]:
        """For all of the `rows` to which it was advanced, run by run: z (·, k), and gains (k,)."""
        z, gain = self._next(rows, rows.n, k)
        return [*self.runs, z], [*self.gains, gain]
