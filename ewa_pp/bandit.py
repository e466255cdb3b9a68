"""Optimism in the face of uncertainty, over the exact confidence set."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, InputError, as_floats, exclusive, serial_blas
from ewa_pp.evidence.posterior import Tracked
from ewa_pp.families import Family
from ewa_pp.optimize.elimination import undominated
from ewa_pp.priors import Prior
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets import ConfidenceSet, as_vectors, likelihood_set


class OptimisticPolicy:
    """A GLM bandit that plays the arm with the highest upper confidence bound.

    Under a Gaussian prior the threshold is the closed form or the variational bound, each round's
    fit starting from the last. No random numbers are then used.

    Parameters
    ----------
    family, prior, delta, norm_bound
        As for `ConfidenceSequence`.
    bound : {"exact", "logdet", "worst_case"}
        What sets the threshold.

    Attributes
    ----------
    sequence : ConfidenceSequence
        The rounds so far.

    Examples
    --------
    >>> policy = OptimisticPolicy("bernoulli", norm_bound=3.0)
    >>> arms = [[0.5, 0.0], [0.0, 1.0]]
    >>> k = policy.choose(arms)
    >>> policy.update(arms[k], 1)
    >>> k
    1
    """

    def __init__(
        self,
        family: str | Family,
        prior: Prior | None = None,
        delta: float = 0.05,
        norm_bound: float | None = None,
        *,
        bound: str = "exact",
    ) -> None:
        self.sequence = ConfidenceSequence(family, prior, delta, norm_bound=norm_bound)
        if bound != "exact":
            self.sequence.confidence_set(bound)  # a bound that does not exist is refused now
        self._bound = bound
        self._known: Tracked | None = None

    @exclusive
    def update(
        self,
        arm: ArrayLike,
        reward: ArrayLike,
        offset: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> None:
        """Record the reward of an arm (d,), or the rewards (k,) of several (k, d)."""
        self.sequence.update(arm, reward, offset, trials)

    @exclusive
    def _tracked(self) -> Tracked:
        snapshot, n, known = self.sequence.snapshot, self.sequence.n, self._known
        if self._bound == "exact" and n and not (known and known.n == n):
            known = snapshot.posterior.tracked(known)
        elif not (known and known.n == n > 0):
            known = Tracked(n, snapshot.certificate(self._bound), snapshot.posterior.mode)
        self._known = known
        return known

    @property
    def threshold(self) -> float:
        """The largest total log loss of any θ in the current set."""
        return self.sequence.snapshot.problem.budget.threshold(self._tracked().certificate)

    def confidence_set(self) -> ConfidenceSet:
        """The set over which `choose` is optimistic."""
        snapshot = self.sequence.snapshot
        return likelihood_set(
            snapshot.observed, self._tracked().certificate, snapshot.problem.budget
        )

    @exclusive
    def choose(self, arms: ArrayLike) -> int:
        """The index of the row of `arms` (k, d) whose linear predictor can be largest in the set.

        Among arms with no upper bound, or if the set is empty, the best estimate decides.
        """
        cs, arms = self.sequence, as_floats("arms", arms)
        if arms.ndim != 2 or not arms.size:
            raise InputError(f"arms has shape {arms.shape}, but must be (arms, coefficients)")
        arms = as_vectors("arms", arms, len(cs.names) or arms.shape[1], many=True)
        if cs.n == 0:
            return int(np.argmax(np.linalg.norm(arms, axis=1)))
        with serial_blas():
            inside = self._tracked().centre
            live = np.arange(len(arms))
            if not cs.family.free_scale:
                loss = cs.snapshot.problem.loss
                live = undominated(loss, self.threshold, cs.norm_bound, arms, inside)
        return best_of(self.confidence_set(), arms, live, inside) if len(live) > 1 else int(live[0])


def best_of(found: ConfidenceSet, arms: Array, live: np.ndarray, estimate: Array) -> int:
    """The best of `arms[live]` by the full solver, trying the likeliest first."""
    order = live[np.argsort(-arms[live] @ estimate, kind="stable")].tolist()
    best, highest = order[0], -math.inf
    for k in order:
        if (upper := float(found.support(arms[k]))) > highest:
            best, highest = k, upper
        if highest == math.inf:
            break
    return best
