"""The MAP and the best Gaussian approximation under a Gaussian prior, with its evidence bound."""

import math
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array, MultivariateNormal, invert_triangle, psd_root
from ewa_pp.likelihood.base import Likelihood, Slopes
from ewa_pp.optimize.newton import Penalised, minimise


class Fit(NamedTuple):
    """A Gaussian over θ, and the deterministic lower bound on log Z that it certifies."""

    law: MultivariateNormal
    lower: float


class _Trial(NamedTuple):
    mean: Array
    root: Array
    bound: float
    slopes: Slopes


def laplace(
    loss: Likelihood, prior: MultivariateNormal, guess: Array | None = None
) -> MultivariateNormal:
    """The MAP, with the posterior's curvature there. A `guess` (d,) may save some steps."""
    frame = loss.root(prior.root, outcomes=True)  # the posterior is of moderate shape in frame θ
    basis = invert_triangle(frame)
    objective = Penalised(own := loss.rebased(basis), prior.root @ basis, prior.root @ prior.mean)
    with np.errstate(over="ignore", invalid="ignore"):
        hint = prior.mean if guess is None else guess
        if (start := own.start) is None:
            start = min(np.zeros(loss.size), frame @ hint, key=objective.value)
    found = minimise(objective, start)
    return MultivariateNormal(basis @ found.point, psd_root(found.hessian) @ frame)


class _Objective:
    """−E_q[L] − KL(q ‖ prior), in coordinates in which the first guess is standard."""

    def __init__(
        self, loss: Likelihood, prior: MultivariateNormal, guess: MultivariateNormal
    ) -> None:
        self.loss = loss.rebased(guess.factor, guess.mean)
        self.root = prior.root @ guess.factor
        self.offset = prior.standardise(guess.mean)
        self.level = prior.log_det - guess.log_det + loss.size / 2

    def at(self, mean: Array, precision: Array) -> _Trial:
        loss, root = self.loss, psd_root(precision)
        factor = invert_triangle(root)
        cost, slopes = loss.expectation(mean, factor, loss.terms)
        distance = self.root @ mean + self.offset
        cost += np.log(root.diagonal()).sum()
        cost += 0.5 * (distance @ distance + np.sum((self.root @ factor) ** 2))
        return _Trial(mean, root, self.level - float(cost) if cost == cost else -math.inf, slopes)

    def improve(self, trial: _Trial, rate: float, tolerance: float) -> tuple[_Trial, float]:
        """One natural-gradient step, shortened until it helps. The rate is 0 at the end."""
        gradient, goal = trial.slopes()
        gradient += (self.root @ trial.mean + self.offset) @ self.root
        goal += self.root.T @ self.root
        factor = invert_triangle(trial.root)
        mismatch = factor.T @ goal @ factor - np.eye(len(goal))
        promise = 0.5 * np.sum((gradient @ factor) ** 2) + 0.25 * np.sum(mismatch**2)
        current = trial.root.T @ trial.root
        while tolerance < promise < math.inf and rate > 1e-6:
            precision = (1 - rate) * current + rate * goal
            factor = invert_triangle(psd_root(precision))
            better = self.at(trial.mean - rate * factor @ (gradient @ factor), precision)
            gained = better.bound - trial.bound
            if gained > 0:
                if gained < 0.01 * tolerance:
                    return better, 0.0
                return better, rate * (0.7 if gained < 0.3 * rate * promise else 1.5)
            rate /= 2
        return trial, 0.0


def fit(
    loss: Likelihood, prior: MultivariateNormal, guess: MultivariateNormal, tolerance: float = 1e-4
) -> Fit:
    """Raise the bound from `guess` until about `tolerance` nats remain. Every iterate is valid."""
    objective = _Objective(loss, prior, guess)
    origin, precision = np.zeros(loss.size), np.eye(loss.size)
    with np.errstate(over="ignore", invalid="ignore"):
        trial = objective.at(origin, precision)
        # A guess that reaches far up an exponential has to be narrowed first.
        at_centre = loss.value(guess.mean) + float(prior.penalty(guess.mean))
        hoped = prior.log_det - guess.log_det - at_centre
        while not trial.bound > hoped - 5 * loss.size and precision[0, 0] < 1e100:
            precision = 4 * precision
            hoped -= loss.size * math.log(2)
            trial = objective.at(origin, precision)
        rate = 1.0
        for _ in range(200):
            trial, rate = objective.improve(trial, min(rate, 1.0), tolerance)
            if not rate:
                break
    law = MultivariateNormal(guess.locate(trial.mean), trial.root @ guess.root)
    return Fit(law, trial.bound - loss.rounding(law.mean) - 1e-9 * loss.size)
