"""Copies of a model's graphs, changed so that they can be compiled and trusted."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, clone_replace, rewrite_graph, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort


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


def is_narrow(part: Any) -> bool:
    """Whether a variable, or an operation, has fewer than 64 bits of floating point."""
    return getattr(part, "dtype", None) in ("float16", "float32")


def _rebuilt(node: Any, inputs: list[Any]) -> list[Any]:
    op = copy.copy(node.op) if is_narrow(node.op) else node.op
    if is_narrow(op):
        op.dtype = "float64"
    if isinstance(op, OpFromGraph):
        return _widened(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=False)))
    if not is_narrow((outputs := op.make_node(*inputs).outputs)[0]):
        return outputs
    # What is left is a cast, or a function of small whole numbers.
    inputs = [part if part.dtype == "bool" else part.astype("float64") for part in inputs]
    cast = type(op.scalar_op).__name__ == "Cast"
    return [inputs[0].astype("float64")] if cast else op.make_node(*inputs).outputs


def _widened(graphs: Sequence[Any], wide: dict[Any, Any]) -> list[Any]:
    for leaf in (v for v in ancestors(graphs) if not v.owner and is_narrow(v) and v not in wide):
        blank = leaf.astype("float64").type()
        wide[leaf] = pt.constant(leaf.data.astype(float)) if isinstance(leaf, Constant) else blank
    for node in toposort(graphs):
        inputs = [wide.get(part, part) for part in node.inputs]
        try:
            outputs = _rebuilt(node, inputs)
        except (TypeError, AttributeError, ValueError):  # a loop keeps the types that it was given
            pairs = zip(node.inputs, inputs, strict=True)
            inputs = [new.astype(old.dtype) if is_narrow(old) else new for old, new in pairs]
            outputs = node.op.make_node(*inputs).outputs
        wide.update(zip(node.outputs, outputs, strict=True))
    return [wide.get(graph, graph) for graph in graphs]


def in_float64(graphs: Sequence[Any]) -> list[Any]:
    """The graphs in float64 throughout. One float32 constant can shift a long sum by nats."""
    narrow = any(map(is_narrow, ancestors(graphs)))
    return _widened(detached(graphs), {}) if narrow else list(graphs)
