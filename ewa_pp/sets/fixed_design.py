"""Sets for an oblivious design at one sample size. They are not anytime-valid."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, MultivariateNormal, gram, psd_solve
from ewa_pp.core.errors import AssumptionError, InputError, check_delta, check_positive
from ewa_pp.data import Rows
from ewa_pp.families import Family, as_family, validate
from ewa_pp.graphs import kernel_of
from ewa_pp.likelihood.glm import GLM
from ewa_pp.optimize import Geometry, Region, minimise, variational
from ewa_pp.regret.bounds import fixed_design_radius
from ewa_pp.sets.base import ConfidenceSet, default_names
from ewa_pp.sets.membership import MembershipSet
from ewa_pp.sets.resolution import check_resolved
from ewa_pp.sets.shtarkov import log_shtarkov_sum


def _guarantee(family: Family, rows: Rows, delta: float, detail: str) -> str:
    return (
        f"With probability at least {100 * (1 - delta):.10g}%, the set holds the true coefficients "
        f"at this one sample size, n = {rows.n}. It is not anytime-valid: n must be fixed in "
        "advance, and the design must be oblivious, with no covariate depending on any outcome. "
        f"This assumes that the outcomes are independent and follow the "
        f"{family.name.replace('_', ' ')} model. {detail}"
    )


def _convex(geometry: Geometry, threshold: float, guarantee: str) -> ConfidenceSet:
    region = Region(geometry, geometry.whitened, threshold)
    return ConfidenceSet(region, threshold, guarantee, default_names(geometry.loss.size))


def _design_basis(family: Family, rows: Rows) -> Array:
    """Coordinates (d, rank) in which Λ_n is the identity. No outcome is read."""
    zeros = np.zeros(rows.n)
    geometry = Geometry(GLM(kernel_of(family.psi), rows.X, zeros, rows.trials, zeros, zeros))
    return geometry.basis[:, : geometry.rank]


@dataclass(frozen=True, eq=False)
class _Barrier:
    """u ↦ loss(u) − softness Σ log(1 − ⟨c, u⟩²), for `constraints` (m, r)."""

    loss: GLM
    constraints: Array
    softness: float

    def value(self, point: Array) -> float:
        room = 1 - (self.constraints @ point) ** 2
        inside = (room > 0).all()
        return self.loss.value(point) - self.softness * np.log(room).sum() if inside else math.inf

    def derivatives(self, point: Array) -> tuple[float, Array, Array]:
        _, gradient, hessian = self.loss.derivatives(point)
        at = self.constraints @ point
        push = 2 * self.softness / (1 - at**2)
        hessian = hessian + gram(self.constraints, push * (1 + at**2) / (1 - at**2))
        return self.value(point), gradient + (push * at) @ self.constraints, hessian


def _constrained_mle(loss: GLM, rows: Rows, basis: Array, bound: float) -> tuple[Array, float]:
    """The minimiser (d,) subject to |Xθ| ≤ bound, and how far its optimality may be out.

    For every feasible θ, ⟨∇L, θ − θ̂⟩ is at least minus the second result.
    """
    loss, constraints = (
        loss.rebased(basis),
        np.unique(rows.X[rows.trials > 0], axis=0) @ basis / bound,
    )
    point = minimise(loss, np.zeros(loss.size), tolerance=1e-18).point
    softness = 0.0
    if np.abs(constraints @ point).max(initial=0.0) > 1:
        point = np.zeros(loss.size)
        for softness in 10.0 ** -np.arange(9) / math.sqrt(len(constraints)):
            point = minimise(_Barrier(loss, constraints, softness), point, tolerance=1e-18).point
    # What is left of the gradient is measured against the farthest that a feasible θ can be.
    _, residual, curvature = loss.derivatives(point)
    if softness:  # rounding in the barrier would swamp it, so it is read off the Newton step
        _, gradient, hessian = _Barrier(loss, constraints, softness).derivatives(point)
        residual = curvature @ psd_solve(hessian, gradient)
    reach = 2 * min(bound * math.sqrt(rows.trials.sum()), 1e100)
    error = 0.0 if math.isinf(bound) else reach * float(np.linalg.norm(residual))
    return basis @ point, 2 * len(constraints) * softness + error


def _closed_form(family: Family, rows: Rows, delta: float, bound: float | None) -> ConfidenceSet:
    if math.isinf(family.smoothness):
        raise AssumptionError(
            f"there is no closed-form set, because the curvature of this {family.name} loss has no "
            'known bound; use bound="exact"'
        )
    if bound is None and not family.least_squares:
        raise AssumptionError(
            f"the closed-form set for the {family.name} family needs max_predictor, a known bound "
            'on |⟨θ, x⟩| over the rows; bound="exact" needs none'
        )
    loss, basis = family.compact(rows), _design_basis(family, rows)
    convexity = family.smoothness
    if bound is not None and not family.least_squares:
        convexity = float(loss.kernel.derivatives(np.linspace(-bound, bound, 4001))[2].min())
        convexity *= 1.0 if family.psi.vetted else 0.999  # between the nodes
    if not convexity > 1e-15 * family.smoothness:
        raise AssumptionError(f"the loss is not strongly convex within max_predictor = {bound:g}")
    centre, error = _constrained_mle(loss, rows, basis, bound or math.inf)
    # B_Ψ(θ, θ̂) is the loss of outcomes that equal their fitted means, less its value at θ̂.
    target = loss.weight * loss.kernel.derivatives(loss.predictor(centre))[1]
    eta = loss.predictor(centre)
    level = target * eta - loss.weight * loss.kernel.values(eta)
    divergence = replace(loss, target=target, constant=level)
    radius = fixed_design_radius(basis.shape[1], family.smoothness, convexity, delta) + 2 * error
    detail = "The radius is a closed form, on the Bregman divergence from the MLE"
    if bound is not None:
        detail += f" under |⟨θ, x⟩| ≤ {bound:g}, which the truth must satisfy"
    detail += "."
    return _convex(Geometry(divergence), radius, _guarantee(family, rows, delta, detail))


def gaussian_radius(rank: int, delta: float) -> tuple[float, float]:
    """The least ½ (1 + 1/s²)(rank log(1 + s²) + 2 log(1/δ)), and the s² that gives it."""
    squares = np.geomspace(1e-3, 1e4, 2001)
    radii = 0.5 * (1 + 1 / squares) * (rank * np.log1p(squares) - 2 * math.log(delta))
    return float(radii.min()), float(squares[radii.argmin()])


def _exact(family: Family, rows: Rows, delta: float) -> ConfidenceSet | MembershipSet:
    loss, basis = family.compact(rows), _design_basis(family, rows)
    geometry, rank = Geometry(loss), basis.shape[1]
    radius, square = gaussian_radius(rank, delta)
    text = _guarantee(family, rows, delta, "Each θ is tested against a prior centred on itself.")
    whole = _convex(geometry, geometry.minimum.value + geometry.minimum.gap + radius, text)
    if family.least_squares or not rank:
        return whole

    def statistic(theta: Array) -> float:
        """L(θ) + log Z(θ), or a lower bound on it. The prior's scale reads no outcome."""
        blind = family.terms(family.typical(eta := rows.X @ theta), rows.trials)
        curvature = loss.kernel.derivatives(eta + blind.shift)[2]
        typical = np.clip(blind.weight @ curvature / rows.trials.sum(), 1e-6, 1e12)
        prior = MultivariateNormal(np.zeros(rank), np.eye(rank) * math.sqrt(typical / square))
        about = loss.rebased(basis, theta)
        fit = variational.fit(about, prior, variational.laplace(about, prior))
        return loss.value(theta) + fit.lower

    return MembershipSet(statistic, -math.log(delta), whole.center, text)


def _nml(family: Family, rows: Rows, delta: float) -> ConfidenceSet:
    if family.measure != "odds":
        raise AssumptionError(
            f"the nml set is for bernoulli and binomial outcomes; for {family.name} the Shtarkov "
            'sum need not be finite. Use bound="exact"'
        )
    log_sum, exact = log_shtarkov_sum(rows.X, rows.trials, _design_basis(family, rows))
    loose = "an upper bound on the Shtarkov sum, which is loose if few rows repeat."
    detail = "The radius comes from " + ("the exact Shtarkov sum." if exact else loose)
    geometry = Geometry(family.compact(rows))
    threshold = geometry.minimum.value + log_sum - math.log(delta)
    return _convex(geometry, threshold, _guarantee(family, rows, delta, detail))


def fixed_design_set(
    X: ArrayLike,
    y: ArrayLike,
    family: str | Family,
    delta: float = 0.05,
    bound: str = "closed_form",
    max_predictor: float | None = None,
    *,
    trials: ArrayLike | None = None,
) -> ConfidenceSet | MembershipSet:
    """A confidence set at one n, for covariates that do not depend on the outcomes.

    It needs no prior, does not depend on the covariates' units, and is not anytime-valid.

    Parameters
    ----------
    X : array (n, d)
    y : array (n,)
    family : str or Family
        Gaussian outcomes need a known sigma.
    delta : float
    bound : {"closed_form", "exact", "nml"}
        "exact" gives a `MembershipSet` unless the outcomes are Gaussian. "nml" is for Bernoulli
        and binomial outcomes.
    max_predictor : float, optional
        A known bound on |⟨θ, x_t⟩|. "closed_form" needs it unless the outcomes are Gaussian, and
        the other bounds ignore it.
    trials : array (n,), for the binomial family

    References
    ----------
    Clerico, Flynn, Kotłowski and Neu, arXiv 2504.16555, for "closed_form".
    """
    family, delta = as_family(family), check_delta(delta)
    rows = validate(family, X, y, trials=trials)
    if bound not in ("closed_form", "exact", "nml"):
        raise InputError(f'bound must be "closed_form", "exact" or "nml", not {bound!r}')
    family.require("comparisons")
    limit = None if max_predictor is None else check_positive("max_predictor", max_predictor)
    check_resolved(Geometry(family.compact(rows)), family, rows, default_names(rows.d), None)
    if bound == "closed_form":
        return _closed_form(family, rows, delta, limit)
    return (_exact if bound == "exact" else _nml)(family, rows, delta)
