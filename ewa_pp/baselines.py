"""Published confidence sequences, to compare against.

Each takes a `ConfidenceSequence` with a `norm_bound`, and gives a set for its rows at its δ. So
each can be a policy's `bound`, or a construction in a study. The sequence's prior plays no part.
"""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from ewa_pp.core import AssumptionError, InputError, check_positive
from ewa_pp.core.linalg import Array, MultivariateNormal, gram, psd_solve
from ewa_pp.optimize import Penalised, Region, laplace, minimise, minimise_in_ball
from ewa_pp.regret.bounds import logdet_gain
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets import ConfidenceSet, Observed
from ewa_pp.sets.bregman import BregmanBall
from ewa_pp.sets.likelihood import anytime_guarantee, sublevel_set

__all__ = ["WeightedLikelihoodRatio", "ofuglb", "self_normalised"]


def _norm_bound(sequence: ConfidenceSequence, name: str) -> float:
    if sequence.norm_bound is None:
        raise AssumptionError(f"{name} needs a bound on the coefficients' norm: pass norm_bound=")
    sequence.family.require("comparisons")
    if not sequence.n:
        raise InputError(f"{name} needs at least one row")
    return sequence.norm_bound


def _guarantee(sequence: ConfidenceSequence, source: str) -> str:
    promise = anytime_guarantee(sequence.family, sequence.delta, sequence.norm_bound)
    return f"{promise} The set is that of {source}."


def ofuglb(sequence: ConfidenceSequence, lipschitz: float | None = None) -> ConfidenceSet:
    """The likelihood-ratio set about the best θ with ‖θ‖ ≤ S, as in the OFUGLB bandit.

    Its radius is log(1/δ) + min over c in (0, 1] of d log(1/c) + 2 S L c.

    Parameters
    ----------
    sequence : ConfidenceSequence
    lipschitz : float, optional
        L, a bound on the loss's gradient over the ball. By default it is the sum of each row's own
        largest gradient there. For n Bernoulli rows in the unit ball that is below n, and so below
        the (1 + S/2) n of the paper's table.

    References
    ----------
    Lee, Yun and Jun (2024), A unified confidence sequence for generalized linear models, with
    applications to bandits. arXiv 2407.13977.
    """
    S, d, seen = _norm_bound(sequence, "OFUGLB"), sequence.rows.d, sequence.snapshot.observed
    if lipschitz is None:
        loss = sequence.family.loss(sequence.rows)
        lengths = np.linalg.norm(loss.X, axis=1)
        slopes = loss.kernel.derivatives(loss.shift + np.outer([-S, S], lengths))[1]
        lipschitz = float(np.abs(loss.weight * slopes - loss.target).max(axis=0) @ lengths)
    else:
        lipschitz = check_positive("lipschitz", lipschitz)
    c = d / max(2 * S * lipschitz, d)
    radius = 2 * S * lipschitz * c - d * math.log(c) - math.log(sequence.delta)
    geometry = seen.geometry
    best = Region(geometry, geometry.whitened, math.inf, S).center
    guarantee = _guarantee(sequence, "Lee, Yun and Jun (2024)")
    return sublevel_set(seen, seen.loss.value(best) + radius, guarantee)


def self_normalised(sequence: ConfidenceSequence, ridge: float | None = None) -> ConfidenceSet:
    """The ellipsoid about the ridge estimate, for Gaussian outcomes of known σ.

    With V = λI + Σ x xᵀ, it is ‖θ − θ̂‖_V ≤ σ √(log det(V/λ) + 2 log(1/δ)) + √λ S. The set's
    `radius` is half the square of that, over σ².

    Parameters
    ----------
    sequence : ConfidenceSequence
    ridge : float, optional
        λ, fixed in advance. By default σ²/S².

    References
    ----------
    Abbasi-Yadkori, Pál and Szepesvári (2011), Improved algorithms for linear stochastic bandits,
    Theorem 2.
    """
    family, name = sequence.family, "the self-normalised ellipsoid"
    if not family.least_squares:
        raise AssumptionError(f"{name} is for linear models: use Gaussian(sigma=...)")
    S, d, seen = _norm_bound(sequence, name), sequence.rows.d, sequence.snapshot.observed
    unit = family.predictor_unit
    root = 1 / S if ridge is None else math.sqrt(check_positive("ridge", ridge)) / unit
    prior, geometry = MultivariateNormal(np.zeros(d), root * np.eye(d)), seen.geometry
    gain = logdet_gain(family, prior, sequence.rows)
    radius = (math.sqrt(2 * gain - 2 * math.log(sequence.delta)) + root * S) ** 2 / 2
    centre = laplace(seen.loss, prior).mean
    least = seen.loss.value(centre) + float(prior.penalty(centre))
    objective = Penalised(geometry.whitened, root * geometry.basis)
    guarantee = _guarantee(sequence, "Abbasi-Yadkori, Pál and Szepesvári (2011)")
    region = Region(geometry, objective, least + radius, bounded=True)
    return BregmanBall(region, radius, guarantee, seen.names, least)


@dataclass(frozen=True, eq=False)
class _Scored:
    """Each of a `sequence`'s rows' weight (n,), the estimator's weighted loss, and its last θ."""

    sequence: ConfidenceSequence
    weights: Array
    paid: float
    theta: Array

    def leads_to(self, later: ConfidenceSequence) -> bool:
        own, theirs = self.sequence.rows, later.rows.head(self.sequence.n)
        settings = [(each.family, each.norm_bound) for each in (self.sequence, later)]
        return settings[0] == settings[1] and all(
            np.array_equal(getattr(own, part), getattr(theirs, part))
            for part in ("X", "y", "offset", "trials")
        )


class WeightedLikelihoodRatio:
    """The weighted likelihood-ratio set {‖θ‖ ≤ B : Σ w_t (ℓ_t(θ) − ℓ_t(θ_t)) ≤ log(1/δ)}.

    θ_t minimises the earlier rows' loss plus λ‖θ‖² over the ball, so each row is scored before it
    is learnt. The weight is w_t = 1/(1 + L b²), with the bound b² = 2 λ B² x_tᵀ V_t⁻¹ x_t on the
    squared bias and V_t = λI + μ Σ x xᵀ. μ and L are the least and the greatest curvature of a row
    over the ball. Call it with a sequence; it keeps its work for when that sequence has grown.

    Parameters
    ----------
    ridge : float, optional
        λ, fixed in advance. By default 1, as its authors take it.
        A larger one makes the weights smaller.

    References
    ----------
    Emmenegger, Mutný and Krause (2023), Likelihood ratio confidence sets for sequential decision
    making. arXiv 2311.04402.
    """

    def __init__(self, ridge: float | None = None) -> None:
        self.ridge = 1.0 if ridge is None else check_positive("ridge", ridge)
        self._scored: _Scored | None = None

    def _score(self, sequence: ConfidenceSequence, B: float) -> _Scored:
        family, rows, d = sequence.family, sequence.rows, sequence.rows.d
        done = self._scored if self._scored and self._scored.leads_to(sequence) else None
        weights, paid = (list(done.weights), done.paid) if done else ([], 0.0)
        theta, ridge = done.theta if done else np.zeros(d), self.ridge
        loss, lengths = family.loss(rows), np.linalg.norm(rows.X, axis=1)
        # A negative binomial's own curvature reads its outcome, so that of a typical one stands in.
        shift, size, *_ = family.terms(family.typical(rows.offset), rows.trials)
        ends = shift + rows.offset + np.outer([-B, B], lengths)
        curvature = size * loss.kernel.derivatives(np.vstack([ends, np.clip(0, *ends)]))[2]
        least, greatest = curvature.min(axis=0), curvature.max(axis=0)
        seen = slice(len(weights))
        V = ridge * np.eye(d) + gram(rows.X[seen], least[seen])
        for t in range(len(weights), rows.n):
            objective = Penalised(loss.take(slice(t)), math.sqrt(2 * ridge) * np.eye(d))
            theta = minimise(objective, theta).point
            if np.linalg.norm(theta) > B:
                theta = minimise_in_ball(objective, theta, np.eye(d), 0.0, B).point
            V += least[t] * np.outer(x := rows.X[t], x)
            weights.append(1 / (1 + greatest[t] * 2 * ridge * B**2 * (x @ psd_solve(V, x))))
            paid += weights[-1] * loss.take(slice(t, t + 1)).value(theta)
        return _Scored(copy.copy(sequence), np.array(weights), paid, theta)

    def __call__(self, sequence: ConfidenceSequence) -> ConfidenceSet:
        B = _norm_bound(sequence, "the weighted likelihood ratio")
        self._scored = scored = self._score(sequence, B)
        loss, w = sequence.family.loss(sequence.rows), scored.weights
        loss = replace(
            loss, weight=w * loss.weight, target=w * loss.target, constant=w * loss.constant
        )
        seen = Observed(sequence.family, sequence.rows, loss, sequence.names, B)
        guarantee = _guarantee(sequence, "Emmenegger, Mutný and Krause (2023)")
        return sublevel_set(seen, scored.paid - math.log(sequence.delta), guarantee)
