"""A best-first search for the supports that carry a sparse posterior's mass.

Any supports give a lower bound on the evidence, so the search may read the outcomes freely.
"""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ewa_pp import progress
from ewa_pp.core import MultivariateNormal
from ewa_pp.likelihood import Likelihood
from ewa_pp.optimize import variational
from ewa_pp.priors import SpikeSlab

Support = tuple[int, ...]

_LEAST, _MOST = 32, 600  # supports fitted
ENOUGH = 0.005  # the share of the mass that may be left on the frontier
_SEEDS = 12


class Submodel(NamedTuple):
    """The model on one support of size k, with its Laplace fit and log π(S) + log Z_S by that."""

    support: Support
    loss: Likelihood
    prior: MultivariateNormal
    laplace: MultivariateNormal
    log_mass: float


def submodel(loss: Likelihood, prior: SpikeSlab, support: Support) -> Submodel:
    """Fit the model on `support`."""
    k = len(support)
    own = loss.rebased(np.eye(loss.size)[:, support])
    law = MultivariateNormal(np.zeros(k), np.eye(k) / prior.scale)
    fit = variational.laplace(own, law) if k else law
    log_z = law.log_det - fit.log_det - own.value(fit.mean) - float(law.penalty(fit.mean))
    return Submodel(support, own, law, fit, float(prior.log_probabilities(loss.size)[k]) + log_z)


def _neighbours(
    loss: Likelihood, prior: SpikeSlab, model: Submodel
) -> Iterator[tuple[float, Support]]:
    """Each support that differs in one coefficient, with its log mass by a score or Wald test."""
    support, fit, k, s = model.support, model.laplace, len(model.support), prior.scale
    by_size = prior.log_probabilities(loss.size)
    base, factor = model.log_mass - by_size[k], fit.factor if k else np.zeros((0, 0))
    variance = np.sum(factor**2, axis=1)
    changes = 0.5 * (np.log(s**2 / variance) - fit.mean**2 / variance)
    for j, change in zip(support, changes, strict=True):
        yield base + by_size[k - 1] + change, tuple(i for i in support if i != j)
    axes = np.eye(loss.size)[:, support]
    score, diagonal, explained = loss.coupling(axes @ fit.mean, axes @ factor)
    left = diagonal - np.sum(explained**2, axis=0)
    precision = np.maximum(left, 0.0) + s**-2
    changes = 0.5 * (score**2 / precision - np.log(s**2 * precision))
    for j in set(range(loss.size)).difference(support):
        yield base + by_size[k + 1] + changes[j], tuple(sorted((*support, j)))


def search(
    loss: Likelihood, prior: SpikeSlab, most: int = _MOST, enough: float = ENOUGH
) -> tuple[list[Submodel], float]:
    """The supports found, best first, and the mass guessed to be left over as a share of theirs.

    The first tried are the strongest coefficients of the full model: they catch columns that
    matter together but not alone.
    """
    full = submodel(loss, prior, tuple(range(loss.size))).laplace
    ranked = np.argsort(-(full.mean**2) / np.sum(full.factor**2, axis=1), kind="stable").tolist()
    seeds = [tuple(sorted(ranked[:k])) for k in range(min(loss.size, _SEEDS) + 1)]
    found: dict[Support, Submodel] = {}
    guesses: dict[Support, float] = {}
    queue: list[tuple[float, Support]] = []
    total, left = -math.inf, math.inf
    while len(found) < most and (seeds or guesses) and (len(found) < _LEAST or left > enough):
        support = seeds.pop() if seeds else heapq.heappop(queue)[1]
        if support in found:
            continue
        found[support] = model = submodel(loss, prior, support)
        guesses.pop(support, None)
        total = float(np.logaddexp(total, model.log_mass))
        for guess, other in _neighbours(loss, prior, model):
            if other not in found and other not in guesses and guess > total - 30:
                guesses[other] = guess
                heapq.heappush(queue, (-guess, other))
        if len(found) % 8 == 0 or not guesses:
            left = float(np.exp(np.minimum(np.fromiter(guesses.values(), float) - total, 50)).sum())
        progress.report("searching supports", len(found), most)
    progress.report("searching supports", most, most)
    return sorted(found.values(), key=lambda model: -model.log_mass), left
