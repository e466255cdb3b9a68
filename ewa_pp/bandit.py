"""GLM bandits: optimism over a confidence set, and Thompson sampling."""

import copy
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, InputError, as_floats, exclusive, serial_blas
from ewa_pp.evidence import Stream
from ewa_pp.evidence.posterior import Tracked
from ewa_pp.families import Family
from ewa_pp.optimize.elimination import TIE, undominated
from ewa_pp.priors import Prior
from ewa_pp.sequences.arguments import ADAPTIVE, as_bound
from ewa_pp.sequences.bayes import ConfidenceSequence, set_from
from ewa_pp.sets import ConfidenceSet, as_vectors, likelihood_set
from ewa_pp.sets.base import default_names

Bound = Callable[[ConfidenceSequence], float | ConfidenceSet]


class _Policy:
    """What every policy has: the rounds so far, and a count of the rewards among them."""

    def __init__(self, sequence: ConfidenceSequence) -> None:
        sequence.family.require("bandits")
        self.sequence, self._rewards = sequence, 0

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
        self._rewards += np.size(reward)

    def _as_arms(self, arms: ArrayLike) -> Array:
        arms = as_floats("arms", arms)
        if arms.ndim != 2 or not arms.size:
            raise InputError(f"arms has shape {arms.shape}, but must be (arms, coefficients)")
        return as_vectors("arms", arms, len(self.sequence.names) or arms.shape[1], many=True)


class OptimisticPolicy(_Policy):
    """A GLM bandit that plays the arm with the highest upper confidence bound.

    Under a Gaussian prior the threshold is the closed form or the variational bound, each round's
    fit starting from the last. No random numbers are then used.

    Parameters
    ----------
    family, prior, delta, norm_bound
        As for `ConfidenceSequence`.
    bound : {"exact", "adaptive", "logdet", "worst_case"} or callable
        What sets the threshold; in a bandit the exact one does best. A function takes the sequence,
        once it has rows, and returns a radius or a set, as those in `ewa_pp.baselines` do.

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
        bound: str | Bound = "exact",
    ) -> None:
        bound = bound if callable(bound) else as_bound(bound)
        own = ADAPTIVE if bound == ADAPTIVE else "exact"
        super().__init__(ConfidenceSequence(family, prior, delta, norm_bound=norm_bound, bound=own))
        if not callable(bound) and bound != own:
            self.sequence.confidence_set(bound)  # a bound that does not exist is refused now
        self._bound = bound
        self._known: Tracked | None = None
        self._made: tuple[int, ConfidenceSet] | None = None
        self._last = self._due = 0  # the last choice; the rewards that would answer every choice

    @property
    def _plain(self) -> bool:
        """Whether the set is the one that `_tracked` certifies."""
        return not callable(self._bound) and self._bound != ADAPTIVE

    @exclusive
    def _tracked(self) -> Tracked:
        snapshot, n, known = self.sequence.snapshot, self.sequence.n, self._known
        bound = str(self._bound) if self._plain else "exact"
        if bound == "exact" and n and not (known and known.n == n):
            known = snapshot.posterior.tracked(known)
        elif not (known and known.n == n > 0):
            known = Tracked(n, snapshot.certificate(bound), snapshot.posterior.mode)
        self._known = known
        return known

    @property
    def threshold(self) -> float:
        """That of the current set. Under a named bound, no θ in it has a greater total loss."""
        if not self._plain:
            return self.confidence_set().threshold
        return self.sequence.snapshot.problem.budget.threshold(self._tracked().certificate)

    @exclusive
    def confidence_set(self) -> ConfidenceSet:
        """The set over which `choose` is optimistic."""
        cs, snapshot = self.sequence, self.sequence.snapshot
        if self._made is None or self._made[0] != cs.n:
            if callable(self._bound) and cs.n:
                found = set_from(self._bound(copy.copy(cs)), cs)
            elif self._bound == ADAPTIVE:
                found = snapshot.adaptive_beside(self._tracked().certificate)
            else:
                certificate, budget = self._tracked().certificate, snapshot.problem.budget
                found = likelihood_set(snapshot.observed, certificate, budget)
            self._made = cs.n, found
        return self._made[1]

    @exclusive
    def choose(self, arms: ArrayLike) -> int:
        """The index of the row of `arms` (k, d) whose linear predictor can be largest in the set.

        Among arms with no upper bound, or if the set is empty, the best estimate decides. But while
        the reward of an earlier choice is awaited, arms with the same upper bound take turns.
        """
        arms = self._as_arms(arms)
        with serial_blas():
            best = self._best(arms, ties=self._due > self._rewards)
        self._last = int(best[np.searchsorted(best, self._last, "right") % len(best)])
        self._due = max(self._due, self._rewards) + 1
        return self._last

    def _best(self, arms: Array, ties: bool) -> np.ndarray:
        """The index of the best arm, or with `ties` those of all that are as good."""
        cs = self.sequence
        if cs.n == 0:
            lengths = np.linalg.norm(arms, axis=1)
            upper = lengths if cs.norm_bound else np.sign(lengths)
            tied = np.flatnonzero(upper >= (1 - TIE) * upper.max())
            return tied if ties else lengths.argmax()[None]
        live = np.arange(len(arms))
        if not self._plain:
            inside = self.confidence_set().center
            live = _contenders(self.confidence_set(), arms, inside, ties)
        else:
            inside, loss = self._tracked().centre, cs.snapshot.problem.loss
            if not cs.family.free_scale:
                live = undominated(loss, self.threshold, cs.norm_bound, arms, inside, ties)
        if len(live) == 1:
            return live
        if not ties or self.confidence_set().is_empty:
            return np.array([best_of(self.confidence_set(), arms, live, inside)])
        upper = self.confidence_set().support(arms[live])
        reach = min(abs(upper.max() - arms[live[upper.argmax()]] @ inside), 1e3)
        return live[upper >= upper.max() - TIE * reach]


def _contenders(found: ConfidenceSet, arms: Array, inside: Array, ties: bool) -> np.ndarray:
    """The arms that may be best: those of the set's smallest region, if no other cuts them."""
    (first, *others), every = found.regions, np.arange(len(arms))
    if first.function is not first.geometry.whitened:
        return every
    live = undominated(first.geometry.loss, first.level, first.norm_bound, arms, inside, ties)
    for arm in arms[live] if others else ():
        upper = first.support(arm)
        if any(other.capped(arm, upper) < upper for other in others):
            return every
    return live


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


class ThompsonPolicy(_Policy):
    """A GLM bandit that plays the best arm under one draw from the posterior.

    Parameters
    ----------
    family, prior, delta, seed, bound
        As for `ConfidenceSequence`. `delta` and `bound` affect only the sets of `sequence`.

    Attributes
    ----------
    sequence : ConfidenceSequence
        The rounds so far. Its sets hold under this design, as under any.

    References
    ----------
    Thompson (1933), On the likelihood that one unknown probability exceeds another.

    Examples
    --------
    >>> policy = ThompsonPolicy("binomial")
    >>> policy.update(np.eye(2), [10, 90], trials=100)
    >>> policy.choose(np.eye(2))
    1
    """

    def __init__(
        self,
        family: str | Family,
        prior: Prior | None = None,
        delta: float = 0.05,
        seed: int = 0,
        *,
        bound: str = "exact",
    ) -> None:
        super().__init__(ConfidenceSequence(family, prior, delta, seed=seed, bound=bound))
        self._rng = self.sequence.snapshot.problem.generator(Stream.DRAWS)

    @exclusive
    def choose(self, arms: ArrayLike) -> int:
        """The index of a row of `arms` (k, d). Each call draws afresh, so rewards may come late."""
        cs, arms = self.sequence, self._as_arms(arms)
        if not cs.names:
            cs = ConfidenceSequence(cs.family, cs.prior, names=default_names(arms.shape[1]))
        values = arms @ cs.draw(1, self._rng)[0]
        return int(self._rng.choice(np.flatnonzero(values == values.max())))
