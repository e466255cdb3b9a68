"""The PyMC model whose posterior is the EWA forecaster."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ewa_pp.core import PROCESS_STATE, compat
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.priors import Prior


def build_model(family: Family, prior: Prior, rows: Rows, names: Sequence[str]) -> Any:
    """A `pm.Model` with coefficients "theta" (coefficient,) and outcomes "y" (row,)."""
    pm = compat.pymc()
    coords = {"coefficient": list(names), "row": np.arange(rows.n)}
    with PROCESS_STATE, pm.Model(coords=coords, model=None) as model:
        theta, sigma = prior.variables(family, rows)
        if rows.n:
            X = pm.Data("X", rows.X.copy(), dims=("row", "coefficient"))
            family.observe(X @ theta + rows.offset.copy(), rows.y.copy(), rows.trials.copy(), sigma)
    return model
