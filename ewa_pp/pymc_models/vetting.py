"""What can be told about a model's prior from its distributions and transforms alone."""

from typing import Any

from ewa_pp.core import AssumptionError, InputError, compat

# Distributions whose density integrates to 1, if those that they are made from do.
_NORMALISED = """
    AsymmetricLaplace AutoRegressive Beta Cauchy EulerMaruyama ExGaussian Exponential GARCH11 Gamma
    Gumbel HalfCauchy HalfNormal HalfStudentT InvGamma KroneckerNormal Kumaraswamy Laplace LogNormal
    Logistic MatrixNormal Mixture Moyal MvNormal MvStudentT Normal Pareto RandomWalk Rice SkewNormal
    SkewStudentT StudentT Triangular TruncatedNormal Uniform VonMises Wald WeibullBeta
"""
_DISCRETE = """
    Bernoulli BetaBinomial Binomial Categorical DiracDelta DirichletMultinomial DiscreteUniform
    DiscreteWeibull Geometric HyperGeometric Multinomial NegBinomial Poisson
"""
_MATRIX_VALUED = ("MvNormal", "MvStudentT", "MatrixNormal", "KroneckerNormal")  # in a parameter
# Transforms that keep the mass of any density, or cut some away.
_ELEMENTWISE = "NoneType LogTransform LogOddsTransform LogExpM1 Interval CircularTransform Ordered"
# Distributions on a surface, with the one transform under which each is normalised.
_SURFACES = {
    "Dirichlet": "SimplexTransform",
    "StickBreakingWeights": "SimplexTransform",
    "ZeroSumNormal": "ZeroSumTransform",
    "_LKJCholeskyCov": None if compat.old_arviz() else "CholeskyCovPacked",  # too large in PyMC 5
}


def _stock_name(value: object) -> str:
    """The name of a value's class, if that class is not the user's."""
    stock = type(value).__module__.split(".")[0] in ("pymc", "pytensor", "builtins")
    return type(value).__name__.removesuffix("RV") if stock else "custom"


def steps(transform: Any) -> list[str]:
    """The names of a transform, or of each link of a chain of them."""
    return [_stock_name(link) for link in getattr(transform, "transform_list", [transform])]


def has_own_logp(op: Any) -> bool:
    """Whether `op` is a CustomDist whose log density the user wrote."""
    from pymc.logprob.abstract import _logprob

    return type(op).__name__.startswith("Custom") and type(op) in _logprob.registry


def _single(parameter: Any, axes: int) -> bool:
    """Whether the last `axes` have length 1. PyMC broadcasts those, and does not renormalise."""
    if getattr(parameter, "ndim", 0) < axes:
        return False
    return bool((parameter.shape[-axes:].eval(mode="FAST_COMPILE") == 1).all())


def _distributions(graphs: list[Any], parents: list[Any]) -> set[str]:
    """The names of the distributions in some graphs, short of the variables `parents`."""
    from pymc.logprob.abstract import MeasurableOp
    from pytensor.graph.traversal import ancestors

    found = set()
    for variable in set(ancestors(graphs, parents)).difference(parents):
        op: Any = getattr(variable.owner, "op", None)
        if isinstance(op, MeasurableOp):
            found.add(name := _stock_name(op))
            if name == "Mixture" and _single(variable.owner.inputs[1], 1):
                found.add("one weight for every component")
            if name in _MATRIX_VALUED and any(_single(part, 2) for part in variable.owner.inputs):
                found.add("one variance for every coordinate")
    return found


def is_normalised(model: Any, variable: Any) -> bool:
    """Whether a latent variable's density, given its parents, is known to have mass at most 1."""
    parents = [other for other in model.basic_RVs if other is not variable]
    inner = _distributions(variable.owner.inputs, parents)
    links = steps(model.rvs_to_transforms.get(variable))
    if links == [_SURFACES.get(_stock_name(variable.owner.op))]:
        return inner <= set(_NORMALISED.split())
    kept = set(links) <= set(_ELEMENTWISE.split())
    return kept and _distributions([variable], parents) <= set(_NORMALISED.split())


def is_count(variable: Any) -> bool:
    """Whether an observed variable takes whole numbers. A limit of 3.0 does not change that."""
    censored = _stock_name(variable.owner.op) == "Censored"
    return not (variable.owner.inputs[0] if censored else variable).dtype.startswith("float")


def limits_of(variable: Any) -> set[str]:
    """The names of the data that are a censored variable's limits, and so may be infinite."""
    limits = variable.owner.inputs[1:] if _stock_name(variable.owner.op) == "Censored" else ()
    return {uncast(limit).name for limit in limits}


def unvetted_outcome(model: Any, variable: Any) -> str:
    """Why an observed variable's density might have a mass above 1; empty if it cannot."""
    from pytensor.graph.traversal import ancestors

    parents = [other for other in model.basic_RVs if other is not variable]
    known = {*_NORMALISED.split(), "Dirichlet"}
    if is_count(variable):
        known = set(_DISCRETE.split()) | {"Mixture"}
    graph, kind = variable, _stock_name(variable.owner.op)
    if kind == "Censored":  # an atom's chance is not a density, so the limits must be known
        graph, *limits = variable.owner.inputs
        if set(ancestors(limits)) & set(model.free_RVs):
            return "its limits depend on a latent variable"
    elif kind == "_Hurdle":
        known |= {"DiracDelta", kind}
    if has_own_logp(variable.owner.op):
        return "its logp is your own"
    others = sorted(_distributions([graph], parents) - known)
    return f"it is made with {others[0]}" if others else ""


def check_model(model: Any) -> None:
    """Refuse a model whose latent variables have no density on the real line."""
    if not model.free_RVs:
        raise InputError("the model has no latent variables")
    for variable in model.basic_RVs:
        if hasattr(variable.type, "dims"):
            cause = "comes from pymc.dims, which is not supported; write it with pymc itself"
        elif variable not in model.free_RVs:
            continue
        elif not variable.dtype.startswith("float"):
            cause = "is discrete; sum it out, as with pm.Mixture"
        elif getattr(variable.owner.op, "name", None) in ("flat", "half_flat"):
            cause = "has a flat prior, under which there is no evidence; give it a proper prior"
        elif "SumTo1" in steps(model.rvs_to_transforms.get(variable)):
            cause = "has the sum_to_1 transform, which leaves no proper density; use a Dirichlet"
        else:
            continue
        raise AssumptionError(f"the variable {variable.name!r} {cause}")


def fractional_counts(model: Any) -> list[str]:
    """The discrete observed variables whose `pm.Data` has fractions, which PyMC cuts off."""
    found = []
    for variable in model.observed_RVs:
        data = uncast(model.rvs_to_values[variable])
        if hasattr(data, "get_value") and not variable.dtype.startswith("float"):
            found += [variable.name] if (data.get_value() % 1).any() else []
    return found


def uncast(value: Any) -> Any:
    """A variable without the changes of type around it."""
    while type(getattr(getattr(value.owner, "op", None), "scalar_op", None)).__name__ == "Cast":
        value = value.owner.inputs[0]
    return value
