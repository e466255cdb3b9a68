"""The direction z_t in [−1, 1] in which each focus tests each row.

z_t is the focus column's residual on the other columns, scaled and clipped, less a part of what
earlier rows left correlated with them. It is computed from x_t and from earlier rows only. Within
that rule, every choice here affects width alone.
"""

import math
from bisect import bisect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ewa_pp.core import Array, invert_triangle, psd_root
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.optimize import Geometry, shrunk_fit

_GROWTH = 1.5  # of the rows, between fits
_WARM_UP = 8.0  # the information at which a gain is halved
_LEAST_FREEDOM = 5
_CLIPS = np.array([math.inf, 3.0, 2.0, 1.4, 1.0])  # in standard deviations of the residual
_SAMPLE, _ROUNDS = 2048, 6  # rows on which they are tried, and corrections of each
_LONG = 2**14  # rows, from which a fit starts from the last one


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


def _framed(
    family: Family, rows: Rows, theta: Array, basis: Array, axes: Array, information: float
) -> Frame:
    """From the fit, and the foci's `axes` (r, k), whose lengths are their standard errors."""
    errors = np.maximum(np.linalg.norm(axes, axis=0), 1e-300)
    # Convexity costs about this many nats, over the root of the information in z.
    price = 0.0 if family.least_squares else rows.d * (1 + 0.5 * math.log1p(information))
    some = rows.take(np.linspace(0, rows.n - 1, min(rows.n, _SAMPLE)).astype(int))
    sample = some.X @ basis, _curvature(family, some, slice(None), theta) * rows.n / some.n
    rule, gains = _clipped(*sample, axes / errors, price)
    gains *= gain_factor(family, rows, information) / errors
    return Frame(rows.n, theta, information, basis, axes / errors, rule, gains)


def _frame(family: Family, rows: Rows, directions: Array) -> Frame:
    """The frame of these rows."""
    geometry = Geometry(loss := family.compact(rows))
    basis, theta, information = geometry.moving_basis, np.zeros(rows.d), float(rows.n)
    if not family.least_squares:
        fit = shrunk_fit(geometry.whitened, loss.weight.sum())
        basis, theta = basis @ invert_triangle(psd_root(fit.hessian)), basis @ fit.point
        information = float(loss.weight @ loss.kernel.derivatives(loss.predictor(theta))[2])
    axes = basis.T @ directions.T * [*map(geometry.estimable, directions)]
    return _framed(family, rows, theta, basis, axes, information)


@dataclass(frozen=True, eq=False)
class Steering:
    """The directions of the first `n` rows, which come in runs that share one rule.

    Attributes
    ----------
    edges : tuple of int
        The number of rows before each run, and after the last.
    rules : tuple of arrays (d, k)
        In each run, z is clip(x rule).
    gains : tuple of arrays (k,)
        Each run's, as in `Frame`.
    drift : array (r, k)
        Σ ψ'' z x over those rows, in the coordinates of the `frame`.
    """

    edges: tuple[int, ...] = (0,)
    rules: tuple[Array, ...] = ()
    gains: tuple[Array, ...] = ()
    frame: Frame | None = None
    drift: Array | None = None

    @property
    def n(self) -> int:
        return self.edges[-1]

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

    def _until(self, stop: int, d: int, k: int) -> Self:
        """With a run up to `stop`, of whose rows nothing has been learnt."""
        rule, gains = np.zeros((d, k)), np.zeros(k)
        if self.frame is not None and self.drift is not None:
            *_, basis, axes, rule, gains = self.frame
            across = (self.drift - axes * (axes * self.drift).sum(axis=0)) * axes.any(axis=0)
            pull = self.n / max(self._memory(d), self.n - self.edges[-2])
            rule = basis @ (rule - pull * across)
        edges, rules = (*self.edges, stop), (*self.rules, rule)
        return replace(self, edges=edges, rules=rules, gains=(*self.gains, gains))

    def _runs(self, rows: Rows, block: slice) -> Iterator[tuple[int, slice, np.ndarray]]:
        """For each run that meets a `block`: its number, the rows that they share, and their z."""
        first, X = min(bisect(self.edges, block.start), len(self.rules)) - 1, rows.X
        for j in range(first, max(bisect(self.edges, block.stop - 1), first + 1)):
            some = slice(max(self.edges[j], block.start), min(self.edges[j + 1], block.stop))
            z = (X[some] @ self.rules[j]).clip(-1, 1).astype(np.float32)
            z[z != z] = 0.0
            yield j, some, z

    def _drift(self, family: Family, rows: Rows, frame: Frame, start: int) -> Array:
        """That of the rows from `start` on."""
        sums = sum(
            rows.X[some].T @ (z * _curvature(family, rows, some, frame.theta)[:, None])
            for _, some, z in self._runs(rows, slice(start, self.n))
        )
        return frame.basis.T @ sums

    def _stepped(self, family: Family, rows: Rows, directions: Array, old: Frame) -> Self | None:
        """With a frame that is one Newton step from the `old` one, if that is surely near enough.

        It takes one pass over the rows, where a fit takes ten.
        """
        if family.least_squares or old.n < _LONG or not old.basis.any(axis=0).all():
            return None
        total = np.zeros((rows.d, rows.d + len(directions) + 1))
        information = 0.0
        for _, some, z in self._runs(rows, slice(0, self.n)):
            loss = family.loss(rows, some).rebased(old.basis, old.theta)
            _, slope, bend = loss.kernel.derivatives(loss.shift)
            weighted = loss.X.T * (bend := bend * loss.weight)
            total += np.column_stack([weighted @ loss.X, weighted @ z, loss.gradient(slope)])
            information += float(bend.sum())
        hessian, drift, slope = np.hsplit(total, [rows.d, -1])
        if not (np.isfinite(total).all() and np.linalg.eigvalsh(hessian)[0] > 0.5):
            return None
        factor = invert_triangle(psd_root(hessian))
        basis, step = old.basis @ factor, slope[:, 0] @ factor
        if not step @ step < 10 * (rows.d + 2):
            return None
        parts = old.theta - basis @ step, basis, basis.T @ directions.T, information
        return replace(self, frame=_framed(family, rows, *parts), drift=factor.T @ drift)

    def _after(self, family: Family, rows: Rows, directions: Array, stop: int) -> Self:
        found, frame, head = self._until(stop, rows.d, len(directions)), self.frame, rows.head(stop)
        if frame is not None and self.drift is not None and stop < _GROWTH * frame.n:
            return replace(found, drift=self.drift + found._drift(family, head, frame, self.n))
        if stepped := frame and found._stepped(family, head, directions, frame):
            return stepped
        frame = _frame(family, head, directions)
        return replace(found, frame=frame, drift=found._drift(family, head, frame, 0))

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

    def directions(
        self, rows: Rows, k: int, block: slice | None = None
    ) -> tuple[list[np.ndarray], list[Array]]:
        """For the `rows` that it was advanced to, or a `block`: each run's z (·, k) and gains."""
        whole = self if block and 0 < block.stop <= self.n else self._until(rows.n, rows.d, k)
        with np.errstate(over="ignore", invalid="ignore"):
            runs = [*whole._runs(rows, block or slice(0, rows.n))]
        return [z for *_, z in runs], [whole.gains[j] for j, *_ in runs]
