"""A Bambi model's PyMC model, and its draws as that model has them. Bambi is never imported."""

from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors


def is_bambi(model: object) -> bool:
    """Whether this is a `bambi.Model`."""
    return any(
        kind.__module__.startswith("bambi.") and kind.__name__ == "Model"
        for kind in type(model).__mro__
    )


def pymc_model(model: Any) -> Any:
    """The model that Bambi samples. It is built first if need be, as `fit` does."""
    if not model.built:
        model.build()
    return model.backend.model


def as_sampled(model: Any, posterior: dict[str, Any]) -> dict[str, Any]:
    """Undo what `fit` does to its draws: it uncentres each intercept, and drops the offsets."""
    inner, found = model.backend.model, dict(posterior)
    if model.center_predictors:
        for part in model.backend.distributional_components.values():
            level, slopes = part.component.intercept_term, part.component.common_terms.values()
            names = [term.alias or term.name for term in (level, *slopes) if term]
            if not (level and slopes and set(names) <= found.keys()):
                continue
            intercept, means = found[names[0]], iter(part.design_matrix_without_intercept.mean(0))
            for name in names[1:]:
                values = found[name].transpose(..., *intercept.dims).to_numpy()
                for column in np.reshape(values, (-1, *intercept.shape)):
                    intercept = intercept + next(means) * column
            found[names[0]] = intercept
    for variable in inner.free_RVs:
        name, effect = variable.name, variable.name.removesuffix("_offset")
        if name not in found and effect in found:
            factors = {v.name for v in ancestors([inner[effect]], inner.free_RVs)} & found.keys()
            for scale in factors - {effect}:
                found[name] = found[effect] / found[scale]
        if name in found and (dims := inner.named_vars_to_dims.get(name)):
            found[name] = found[name].transpose("chain", "draw", *dims)
    return found
