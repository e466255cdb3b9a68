"""Copies of a model's graphs, changed so that they can be compiled and trusted."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, clone_replace, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort

from ewa_pp.core import AssumptionError


def shared_inputs(graphs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The shared variables under some graphs: those that hold data, and the random generators."""
    shared = [leaf for leaf in graph_inputs(graphs) if isinstance(leaf, SharedVariable)]
    data = [leaf for leaf in shared if hasattr(leaf, "ndim")]
    return data, [leaf for leaf in shared if leaf not in data]


def detached(graphs: Sequence[Any]) -> list[Any]:
    """Copies in which the data are constants, and the generators are their own."""
    data, generators = shared_inputs(graphs)
    copies = {leaf: pt.constant(leaf.get_value()) for leaf in data}
    copies |= {leaf: pytensor.shared(np.random.default_rng(0)) for leaf in generators}
    return clone_replace(list(graphs), copies, rebuild_strict=False)


def simplified(graphs: Sequence[Any]) -> list[Any]:
    """Detached copies in which a failed parameter check gives −inf, and so costs one particle."""
    rewrites = "canonicalize", "stabilize", "local_check_parameter_to_ninf_switch"
    return rewrite_graph(detached(graphs), include=rewrites)


def guarded(log_density: Any, observations: int) -> Any:
    """The same graph, but −inf where log-gamma terms are so large that only rounding is left.

    Particles would seek out the points where that rounding is positive, and raise the evidence.
    """
    (graph,), limit = simplified([log_density]), 1e12 / max(observations, 100)
    for variable in list(ancestors([graph])):
        op = getattr(variable.owner, "op", None)
        if type(getattr(op, "scalar_op", op)).__name__ in ("GammaLn", "BetaLn"):
            for argument in variable.owner.inputs:
                graph = pt.switch(pt.any(argument > limit), -np.inf, graph)
    return graph


def batched(graphs: Sequence[Any], parts: Sequence[Any], shapes: Sequence[Any], points: Any) -> Any:
    """The graphs with a leading axis for a matrix of `points`, in place of their `parts`."""
    graphs, columns, start = simplified(graphs), {}, 0
    for part, shape in zip(parts, shapes, strict=True):
        block = points[:, start : (start := start + math.prod(shape))]
        columns[part] = block.reshape((points.shape[0], *shape)).astype(part.dtype)
    return vectorize_graph(graphs, columns)


def in_float64(graphs: Sequence[Any]) -> list[Any]:
    """Detached copies that work in float64 throughout. In float32, a long sum drifts by nats."""
    graphs, wide = detached(graphs), {}

    def is_narrow(part: Any) -> bool:
        return getattr(part, "dtype", None) in ("float16", "float32")

    for leaf in (v for v in ancestors(graphs) if v.owner is None and is_narrow(v)):
        blank = leaf.astype("float64").type()
        wide[leaf] = pt.constant(leaf.data.astype(float)) if isinstance(leaf, Constant) else blank
    for node in toposort(graphs):
        op, inputs = node.op, [wide.get(part, part) for part in node.inputs]
        if is_narrow(op):
            op = copy.copy(op)
            op.dtype = "float64"
        try:
            outputs = op.make_node(*inputs).outputs
            if is_narrow(outputs[0]):  # a cast, or a function of small whole numbers
                inputs = [
                    part if part.dtype == "bool" else part.astype("float64") for part in inputs
                ]
                cast = type(op.scalar_op).__name__ == "Cast"
                outputs = [inputs[0].astype("float64")] if cast else op.make_node(*inputs).outputs
        except (TypeError, AttributeError):
            raise AssumptionError(
                f"the model's {op} works in float32, whose rounding could raise the evidence: "
                'build the model with pytensor.config.floatX = "float64"'
            ) from None
        wide.update(zip(node.outputs, outputs, strict=True))
    return [wide.get(graph, graph) for graph in graphs]
