"""The total mass of a prior written in PyMC."""

import numpy as np

from ewa_pp.core.errors import AssumptionError
from ewa_pp.core.linalg import Array
from ewa_pp.graphs.batched import BatchedModel
from ewa_pp.sampling.annealing import explore
from ewa_pp.sampling.proposal import Target
from ewa_pp.sampling.tempering import Path
from ewa_pp.sampling.weights import log_mean_exp, standard_error

_MASS_TOLERANCE = 0.05


def log_prior_mass(model: BatchedModel, points: Array, rng: np.random.Generator) -> float:
    """The log integral of a prior's density, from its draws (k, p).

    It is taken to be 0 unless an ordered transform has cut part of the prior away. A density that
    the user wrote gets no benefit of the doubt.
    """
    if not model.ordered and not model.custom:
        return 0.0
    annealer = explore(Path(model.log_prior, Target(model.log_prior)), points, rng)
    logs = annealer.runs(annealer.affordable(16384), rng)
    mass, se = float(log_mean_exp(logs)), standard_error(logs)
    if model.custom and not (mass if model.ordered else abs(mass)) + 2 * se < _MASS_TOLERANCE:
        raise AssumptionError(
            f"the custom logp of {', '.join(map(repr, model.custom))} is not normalised, or cannot "
            f"be shown to be: the prior's log mass comes out as {mass:.2f} ± {se:.2f}. Keep every "
            "constant, or define it by CustomDist(dist=...) with no logp"
        )
    return min(mass, 0.0) if model.ordered else 0.0
