"""Which of a PyMC model's data are its rows, and whether the theorem holds for it.

It needs a prior that is the same at every n, and for each row a density of the outcome that
integrates to at most 1, given that row's covariates.
"""

from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors, walk

from ewa_pp.core import AssumptionError, InputError
from ewa_pp.pymc_models.vetting import uncast, unvetted_outcome


def _listed(variables: Iterable[Any]) -> str:
    return ", ".join(sorted(repr(variable.name) for variable in variables))


def _read(graphs: Sequence[Any], stops: Collection[Any]) -> set[Any]:
    """The variables whose values some graphs read, short of `stops`. A shape is no value."""

    def inputs(variable: Any) -> Any:
        op = type(getattr(variable.owner, "op", None)).__name__
        ends = variable in stops or not variable.owner or op in ("Shape", "Shape_i")
        return () if ends else variable.owner.inputs

    return set(walk(graphs, inputs))


def outcomes_of(model: Any) -> dict[Any, Any]:
    """The `pm.Data` of each observed variable."""
    if model.potentials:
        raise AssumptionError(
            f"{_listed(model.potentials)} is a Potential. It may give the prior or a row a mass "
            "above 1, which voids the guarantee: write it as a distribution"
        )
    if not model.observed_RVs:
        raise InputError("the model has no observed variable")
    found = {rv: uncast(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    for rv, data in found.items():
        if data not in model.data_vars or not isinstance(data, SharedVariable) or not data.ndim:
            raise AssumptionError(
                f"the outcomes of {rv.name!r} must be a pm.Data with a row for each, given to "
                f"observed= as it is: observed=pm.Data('{rv.name}_data', values)"
            )
        if twins := [other for other in found if other is not rv and found[other] is data]:
            raise AssumptionError(f"{_listed([rv, *twins])} count the same outcomes twice")
    return found


def rows_of(model: Any, outcomes: Collection[Any], names: Sequence[str] | None) -> list[Any]:
    """The data that are `names`, or else that the model reads and that are as long as outcomes."""
    n, data = len(next(iter(outcomes)).get_value()), {v.name: v for v in model.data_vars}
    if unknown := [name for name in names or () if name not in data]:
        raise InputError(f"rows names {unknown[0]!r}, but the model's pm.Data are {sorted(data)}")
    read = set(ancestors(model.basic_RVs))
    long = [k for k, v in data.items() if v in read and v.get_value().shape[:1] == (n,)]
    found = [*dict.fromkeys([*(data[k] for k in (long if names is None else names)), *outcomes])]
    if uneven := [v for v in found if v.get_value().shape[:1] != (n,)]:
        raise InputError(f"{_listed(uneven)} must have {n} rows, as the first outcomes do")
    return found


def lengths_of(model: Any, rows: Sequence[Any]) -> list[Any]:
    """The shared lengths of the dimensions along which the rows run."""
    dims = (model.named_vars_to_dims.get(v.name) or [None] for v in (*rows, *model.observed_RVs))
    lengths = (model.dim_lengths.get(first) for first, *_ in dims)
    return [*dict.fromkeys(each for each in lengths if isinstance(each, SharedVariable))]


def check_theorem(model: Any, outcomes: dict[Any, Any], rows: Sequence[Any]) -> None:
    """Refuse, by name, whatever in the model's structure voids the guarantee."""
    moving = {*rows, *lengths_of(model, rows), *outcomes}
    for rv in model.free_RVs:
        others = [other for other in model.basic_RVs if other is not rv]
        if found := moving.intersection(ancestors([rv], others)):
            reads = moving & _read(rv.owner.inputs, others) & {*rows, *outcomes}
            raise AssumptionError(
                f"the prior of {rv.name!r} {'reads' if reads else 'grows with'} the rows "
                f"({_listed(found)}), but it must be the same at every n. Give it fixed numbers "
                "and a fixed size; if those data are not rows, leave them out of rows="
            )
    needs = {}
    for rv in outcomes:
        if cause := unvetted_outcome(model, rv):
            raise AssumptionError(
                f"the density of {rv.name!r} cannot be shown to be normalised, because {cause}. A "
                "mass above 1 would make the set too small"
            )
        first, given = rv.ndim - rv.owner.op.ndim_supp, outcomes[rv].get_value().shape
        if first < rv.ndim and (own := rv.shape.eval(mode="FAST_COMPILE").tolist()[first:]) != [
            *given[first:]
        ]:
            raise AssumptionError(
                f"the parameters of {rv.name!r} are for outcomes of shape {tuple(own)}, but those "
                f"given have {given[first:]}. PyMC would broadcast them, and not renormalise: "
                "give a parameter for each entry"
            )
        read = _read(rv.owner.inputs, model.basic_RVs)
        needs[rv] = [other for other, data in outcomes.items() if read & {other, data}]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise AssumptionError(
            f"the distribution of {_listed(set(error.args[1]))} reads its own outcomes, so it is "
            "no forecast of them. Give what is known before them, such as a lag or a "
            "multinomial's total, as a pm.Data of its own"
        ) from None
