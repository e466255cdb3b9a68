"""The local interval: inside an ellipsoid that holds the joint set, each bet is nearly quadratic.

In coordinates v where the ellipsoid is the unit ball, g_s ≥ a − ⟨l, v⟩ − ½ vᵀQv, and a, l and Q are
polynomials in s whose coefficients are sums over the rows. docs/theory.md derives them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array, lengths, tiles
from ewa_pp.likelihood import GLM
from ewa_pp.likelihood.taylor import products
from ewa_pp.sets.focused.bets import Bets
from ewa_pp.sets.focused.enclosure import Ellipsoid
from ewa_pp.sets.focused.unknown_scale import NoiseRange

_CELLS, _ZOOMS = 24, 4
_USELESS, _WILD = 2.5, 50.0  # moves of η in the ellipsoid: of the average row, and of any
_PAIRS = 2**16  # rows × pairs of columns that are worked on at once


def _tail(b: Array, order: int) -> Array:
    """(e^b less its terms below b^order)/b², from above."""
    far = np.maximum(b, 0.1)
    whole = np.exp(far) - sum(far**k / math.factorial(k) for k in range(order))
    return np.where(
        b > 0.1, whole / far**2, b ** (order - 2) * np.exp(b / 2) / math.factorial(order)
    )


class Sums(NamedTuple):
    """For each focus: `numbers` (k, 10), `vectors` (k, 6, r) and `matrices` (k, 3, r, r).

    With w = ψ'' and a row's residual e, they begin with Σ z e, Σ z² w, Σ z³ ψ''' and Σ z⁴ w χ; the
    sums of z w, z² ψ''' and z³ w χ times x; and of z ψ''', |z| ρ and z² w χ times x xᵀ. Over a
    row's move, ρ bounds what a parabola misses of ψ', and w χ bounds ψ''''. The other entries are
    what those vectors and matrices make of the step from where they were taken to v = 0.
    """

    numbers: Array
    vectors: Array
    matrices: Array

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*map(np.add, self, other))

    def of(self, which: np.ndarray) -> "Sums":
        """Those of some of the foci."""
        return Sums(*(part[which] for part in self))

    def rebased(self, basis: Array, origin: Array) -> "Sums":
        """Sums that were taken at v = 0, in terms of u, where v = `origin` + `basis` u."""
        pulled, own = self.matrices @ origin, self.vectors[:, :3]
        numbers = np.hstack([self.numbers[:, :4], own @ origin, pulled @ origin])
        return Sums(numbers, np.hstack([own, pulled]) @ basis, basis.T @ self.matrices @ basis)


def sums_of(loss: GLM, directions: np.ndarray, moves: Array) -> Sums:
    """At v = 0, for a `loss` of v, its `directions` z (m, k), and `moves` (m,) of η up to these."""
    k, r, upper = directions.shape[1], loss.size, np.triu_indices(loss.size)
    numbers, vectors = np.zeros((10, k)), np.zeros((6, k, r))
    packed, higher = np.zeros((3 * k, len(upper[0]))), loss.kernel.psi.higher
    _, slope, bend = loss.kernel.derivatives(loss.shift)
    residual, w = loss.target - loss.weight * slope, loss.weight * bend
    third, fourth = (loss.weight * part for part in higher(slope, bend)) if higher else (0 * w,) * 2
    missed = np.abs(fourth) * moves / 3 + 2 * w * _tail(moves, 4)
    bounded = 2 * w * _tail(moves, 2) * bool(higher)
    for some in tiles(loss.terms, max(_PAIRS // len(upper[0]), 256) if higher else 4096):
        x, z = loss.X[some], np.array(directions[some].T, float, order="C")
        squares = z * z
        skewed, capped = z * third[some], squares * bounded[some]
        numbers[:4] += (
            z @ residual[some],
            squares @ w[some],
            *(np.einsum("ij,ij->i", squares, part) for part in (skewed, capped)),
        )
        vectors[:3] += [part @ x for part in (z * w[some], z * skewed, z * capped)]
        if higher:
            weights = np.concatenate([skewed, np.abs(z) * missed[some], capped])
            packed += weights @ products(np.ascontiguousarray(x.T)).T
    matrices = np.zeros((3 * k, r, r))
    matrices[:, upper[0], upper[1]] = matrices[:, upper[1], upper[0]] = packed
    return Sums(numbers.T, vectors.swapaxes(0, 1), matrices.reshape(3, k, r, r).swapaxes(0, 1))


@dataclass(frozen=True, eq=False)
class Local:
    """Lower bounds on each bet where a focus is `centres` + τ `reaches`, both (k,).

    With u the length of the rest of v, a bet is at least
    `along`(τ) − u √`across`(τ) − ½ `bend` u² − `price`. The first two are quadratics, given by
    their coefficients (3, k, 32), and the others are (k, 32). With unknown variance, all but the
    price is divided by a σ in the range `noise`.
    """

    centres: Array
    reaches: Array
    core: float
    along: Array
    across: Array
    bend: Array
    price: Array
    noise: NoiseRange | None

    def _least(self, edges: Array, whole: bool) -> Array:
        """A lower bound (k, c) on log M between the `edges` (k, c + 1) of cells of τ."""
        tau, radius = edges[:, :, None], 1.0 if whole else self.core
        along, across = (
            each[0][:, None] + tau * (each[1][:, None] + tau * each[2][:, None])
            for each in (self.along, self.across)
        )
        inner, outer = tau[:, :-1], tau[:, 1:]
        nearest = np.where(inner * outer > 0, np.minimum(inner**2, outer**2), 0.0)
        rest = np.maximum(radius**2 - nearest, 0.0)
        gain = np.minimum(along[:, :-1], along[:, 1:])
        gain -= np.maximum(self.along[2], 0)[:, None] * (outer - inner) ** 2 / 4
        gain -= np.sqrt(np.maximum(across[:, :-1], across[:, 1:]).clip(0) * rest)
        gain -= self.bend[:, None] * rest / 2
        if self.noise is not None:
            values = self.centres[:, None] + self.reaches[:, None] * edges
            least, largest = self.noise.between(values, whole)[..., None]
            gain /= np.where(gain > 0, largest, least)
        return np.asarray(np.logaddexp.reduce(gain - self.price[:, None], axis=2))

    def _end(self, side: int, levels: Array) -> Array:
        """The τ (k,) beyond which every cell of the core is rejected."""
        outer, width = np.full(len(levels), self.core), self.core
        for _ in range(_ZOOMS):
            edges = (outer[:, None] - np.linspace(0, width, _CELLS + 1)).clip(0)
            kept = ~(self._least(side * edges, False) > levels[:, None])
            first = np.where(kept.any(axis=1), kept.argmax(axis=1), _CELLS)
            outer, width = edges[np.arange(len(outer)), first], 2 * width / _CELLS
        return side * outer

    def intervals(self, levels: Array) -> Array:
        """The intervals (k, 2) at Ville's `levels` (k,), for a θ in the smaller set."""
        ends = np.column_stack([self._end(side, levels) for side in (-1, 1)])
        return self.centres[:, None] + self.reaches[:, None] * ends

    def logs(self, values: Array, whole: bool) -> Array:
        """Lower bounds (k,) on log M at `values` (k,), in the `whole` ball or in its core."""
        tau, radius = (values - self.centres) / self.reaches, 1.0 if whole else self.core
        found = self._least(np.column_stack([tau, tau]).clip(-1, 1), whole)[:, 0]
        return np.where(np.abs(tau) > radius, math.inf, found)


def local_bounds(
    bets: Bets,
    ball: Ellipsoid,
    directions: Array,
    noise: NoiseRange | None = None,
    others: Sums | None = None,
) -> Local | None:
    """For the foci `directions` (k, d), all estimable. None if the ball is too large to help.

    The `bets` may leave out rows whose sums are given as `others`.
    """
    loss, s, total = bets.loss, bets.steps, others
    moves = loss.kernel.psi.self_concordance * lengths(loss.X, ball.spread)
    useful = others is not None or np.average(moves, weights=loss.weight) < _USELESS
    if not (useful and moves.max(initial=0.0) < _WILD):
        return None
    for some in tiles(loss.terms, 16384):
        own = sums_of(loss.take(some).rebased(ball.spread, ball.centre), bets.z[some], moves[some])
        total = own if total is None else total.plus(own)
    assert total is not None
    numbers, vectors, matrices = total
    axes = directions @ ball.spread
    reaches = np.linalg.norm(axes, axis=1)
    axes /= reaches[:, None]
    growth = 1 / bets.damping  # of ψ'' over the longest step
    square = np.array([s, np.abs(s), growth * s**2 / 2])
    linear = np.array([s, s**2 / 2, growth * s**3 / 6, *square])
    both = np.concatenate([vectors, np.einsum("kmij,kj->kmi", matrices, axes)], axis=1)
    own = np.einsum("kmi,ki->km", both, axes)
    both -= own[:, :, None] * axes[:, None]
    gram = both @ both.swapaxes(1, 2)

    def inner(first: Array, block: Array, second: Array) -> Array:
        return np.asarray(np.einsum("aks,kab,bks->ks", first, block, second))

    across = [
        inner(linear, gram[:, :6, :6], linear),
        inner(linear, gram[:, :6, 6:], square) * 2,
        inner(square, gram[:, 6:, 6:], square),
    ]
    score, information, skew, fourth = numbers.T[:4, :, None]
    moved = np.einsum("aks,ka->ks", linear, numbers[:, 4:] * [1, 1, 1, 0.5, 0.5, 0.5])
    along = [
        s * score - s**3 * skew / 6 - growth * s**4 * fourth / 24 - moved,
        -np.einsum("aks,ka->ks", linear, own[:, :6]),
        -np.einsum("aks,ka->ks", square, own[:, 6:]) / 2,
    ]
    rest = np.eye(axes.shape[1]) - axes[:, :, None] * axes[:, None]
    C, R, P = matrices.swapaxes(0, 1)
    up, down, wide = np.linalg.eigvalsh(rest @ np.array([R + C, R - C, P]) @ rest)[..., -1:]
    bend = np.abs(s) * np.where(s > 0, up, down) + square[2] * wide
    price = s**2 * information / 2 - bets.log_weights
    parts = np.array(along), np.array(across), bend.clip(0), price
    return Local(directions @ ball.centre, reaches, ball.core, *parts, noise)
