"""Upper bounds on E ψ(η) for Gaussian η, with quadrature error always on the safe side.

The variational law is cut to a ball that holds all but 1e-12 of it. What has to be bounded is then
E[f(z); |z| ≤ r], for the convex and non-negative f(z) = ψ(m + sz) − ψ(m) − ψ'(m) s z:

* some ψ have a closed form;
* for any convex ψ, the chords between fixed nodes lie above f;
* for small s, a few Gauss-Hermite nodes do, once a known remainder is added.
"""

import math
from functools import cache

import numpy as np
from scipy.special import chdtri, ndtr

from ewa_pp.core import Array, tiles
from ewa_pp.graphs import Kernel

_CUT = 1e-12
_REMAINDER_BUDGET = 1e-3  # nats, over all rows

Rule = tuple[Array, Array]


@cache
def hermite_rule(order: int) -> Rule:
    """Gauss-Hermite nodes and weights for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    return nodes, weights / weights.sum()


@cache
def cut_radius(d: int) -> float:
    """That of the ball to which a standard normal law in d dimensions is cut."""
    return math.sqrt(chdtri(d, _CUT))


@cache
def chord_rule(d: int) -> Rule:
    """Nodes, and the normal integrals of their hat functions, out to the cut in d dimensions."""
    reach = math.asinh(cut_radius(d) / 2.5)
    nodes = 2.5 * np.sinh(np.linspace(0, reach, math.ceil(reach / 0.03) + 1))
    density = np.exp(-0.5 * nodes**2) / math.sqrt(2 * math.pi)
    mass = -np.diff(ndtr(-nodes))
    upper = (-np.diff(density) - nodes[:-1] * mass) / np.diff(nodes)
    half = np.append(mass - upper, 0.0) + np.insert(upper, 0, 0.0)
    weights = np.concatenate([half[:0:-1], [1 - 2 * half[1:].sum()], half[1:]])
    return np.concatenate([-nodes[:0:-1], nodes]), weights


def _apply(kernel: Kernel, rule: Rule, mean: Array, variance: Array) -> Array:
    """The rule's sum, and its derivatives in the mean and in half the variance, (3, m)."""
    nodes, weights = rule
    result = np.empty((3, len(mean)))
    for rows in tiles(len(mean), 32768 // len(nodes)):
        sd = np.sqrt(variance[rows])
        value, slope, curvature = kernel.derivatives(mean[rows] + nodes[:, None] * sd)
        result[0, rows], result[1, rows] = weights @ value, weights @ slope
        # Stein's identity stays accurate when ψ'' is narrower than the gaps between nodes.
        stein = np.maximum((weights * nodes) @ slope, 0) / np.maximum(sd, 1e-3)
        result[2, rows] = np.where(sd > 1e-3, stein, weights @ curvature)
    return result


def expected(kernel: Kernel, mean: Array, variance: Array, weight: Array, d: int) -> Array:
    """An upper bound on E ψ(η) for each row, and estimates of E ψ' and E ψ'', shape (3, m).

    `mean` and `variance` are (m,). So is `weight`, each row's weight times the number of rows that
    share the quadrature's error. d is the number of coefficients.
    """
    if kernel.psi.smoothed:
        return kernel.psi.smoothed(mean, variance)
    if not kernel.psi.hermite_remainder:
        return _apply(kernel, chord_rule(d), mean, variance)
    result = np.empty((3, len(mean)))
    left = np.arange(len(mean))
    for order in (2, 4, 10):
        v = variance[left]
        remainder = kernel.psi.hermite_remainder(order) * np.minimum(v, 100.0) ** order
        fits = weight[left] * remainder <= _REMAINDER_BUDGET
        fits &= v < 100.0
        if fits.any():
            part = _apply(kernel, hermite_rule(order), mean[left[fits]], v[fits])
            part[0] += remainder[fits]
            if fits.all() and len(left) == len(mean):
                return part
            result[:, left[fits]] = part
            left = left[~fits]
        if not len(left):
            return result
    result[:, left] = _apply(kernel, chord_rule(d), mean[left], variance[left])
    return result
