"""The one place where PyTensor graphs are compiled."""

from collections.abc import Callable, Sequence
from typing import Any

from ewa_pp.core.linalg import Array

Compiled = Callable[..., tuple[Array, ...]]


def compile_graph(inputs: Sequence[Any], outputs: Sequence[Any]) -> Compiled:
    """Compile a graph with no shared variables, through Numba.

    The result takes float64 arrays of exactly the inputs' ranks and returns a tuple. It is the
    jitted function itself, without PyTensor's wrapper, whose shared storage is not safe between
    threads. It releases the GIL.
    """
    import pytensor
    import pytensor.sparse  # the rewrite below must be registered before it is named

    # That sparse-matrix rewrite makes PyTensor 2 search for a BLAS, and warn, though none is used.
    mode = pytensor.compile.get_mode("NUMBA").excluding("local_usmm")
    function = pytensor.function(list(inputs), list(outputs), mode=mode, on_unused_input="ignore")
    jitted = function.vm.jit_fn
    jitted.targetoptions["nogil"] = True
    return jitted


def interpret_graph(inputs: Sequence[Any], outputs: Sequence[Any]) -> Compiled:
    """A graph that NumPy evaluates node by node: for light work, where compiling would not pay."""
    from pymc.pytensorf import compile

    return compile(list(inputs), list(outputs), mode="FAST_COMPILE", on_unused_input="ignore")
