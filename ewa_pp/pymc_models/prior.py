"""A prior written in PyMC."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from ewa_pp.core import AssumptionError, InputError, compat, only_if
from ewa_pp.data import Rows
from ewa_pp.evidence.posterior import Posterior, posterior_under
from ewa_pp.evidence.problem import Problem
from ewa_pp.families import Family
from ewa_pp.priors.base import Prior


def _clashes(alone: Any, vector: Any, family: Family, rows: Rows) -> bool:
    """Whether the prior uses a name that the whole model needs."""
    taken = {"X", "y", "row", "coefficient"} | ({"theta"} - {vector.name})
    used = {"offset": rows.offset.any(), "trials": family.has_trials, "column": family.labels}
    return bool(taken.union(filter(used.get, used)) & alone.named_vars.keys())


@dataclass(frozen=True)
class PyMCPrior(Prior):
    """Any proper prior with continuous variables.

    Parameters
    ----------
    build : callable
        Called with d inside a model context, it makes PyMC variables and returns the vector of d
        coefficients. It must give the same prior each time, and must not look at the outcomes.

    Examples
    --------
    >>> import pymc as pm
    >>> prior = PyMCPrior(lambda d: pm.Laplace("beta", 0.0, 1.0, shape=d))
    """

    build: Callable[[int], Any]
    has_variational_bound = False

    def __post_init__(self) -> None:
        if not callable(self.build):
            raise InputError(
                "PyMCPrior takes a function of d that makes PyMC variables and returns the "
                f"coefficients, not a {type(self.build).__name__}"
            )

    def alone(self, d: int) -> tuple[Any, Any]:
        """A new `pm.Model` of the prior alone, and its coefficient vector."""
        import pytensor.tensor as pt

        with compat.building(), compat.pymc().Model(model=None) as model:
            try:
                theta = self.build(d)
            except KeyError as error:
                raise InputError(f"build({d}) failed; give sizes as shape=d: {error}") from error
        if theta is None or not model.free_RVs:
            raise InputError("build(d) must make PyMC variables and return the coefficients")
        for kind, found in (("a Potential", model.potentials), ("observed", model.observed_RVs)):
            if found:
                raise AssumptionError(
                    f"in the prior, {found[0].name!r} is {kind}. The prior's total mass would be "
                    "unknown, and a mass above 1 voids the guarantee"
                )
        return model, pt.atleast_1d(pt.as_tensor(theta))

    def prefix(self, family: Family, rows: Rows) -> str:
        """What `variables` puts before the names of the prior's own."""
        return only_if(_clashes(*self.alone(family.size(rows.d)), family, rows), "prior::")

    def describe(self, family: Family) -> str:
        return "a PyMC prior"

    def variables(self, family: Family, rows: Rows) -> tuple[Any, Any]:
        import pytensor.tensor as pt

        pm, (trial, vector) = compat.pymc(), self.alone(family.size(rows.d))
        with pm.Model(name="prior") if _clashes(trial, vector, family, rows) else nullcontext():
            theta = pt.atleast_1d(pt.as_tensor(self.build(family.size(rows.d))))
        if theta.name != "theta":
            return pm.Deterministic("theta", theta, dims="coefficient"), None
        pm.modelcontext(None).named_vars_to_dims["theta"] = ("coefficient",)
        return theta, None


@posterior_under.register
def _(prior: PyMCPrior, problem: Problem) -> Posterior:
    from ewa_pp.pymc_models.prior_posterior import ExploredPosterior  # which imports PyTensor

    return ExploredPosterior(problem)
