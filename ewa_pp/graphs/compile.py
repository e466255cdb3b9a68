"""The one place where PyTensor graphs are compiled."""

from collections.abc import Callable, Sequence
from typing import Any

from ewa_pp.core import Array, compat

Compiled = Callable[..., tuple[Array, ...]]


def _graph(build: Callable[..., Sequence[Any]], ranks: Sequence[int]) -> tuple[list, list]:
    inputs = [compat.tensor().tensor(dtype="float64", shape=(None,) * rank) for rank in ranks]
    return inputs, list(build(*inputs))


@compat.building()
def compile_graph(build: Callable[..., Sequence[Any]], *ranks: int) -> Compiled:
    """Compile through Numba the outputs that `build` makes from inputs of these `ranks`.

    The result takes float64 arrays of exactly the inputs' ranks and returns a tuple. It is the
    jitted function itself, without PyTensor's wrapper, whose shared storage is not safe between
    threads. It releases the GIL.
    """
    import pytensor
    import pytensor.sparse  # the rewrite below must be registered before it is named

    # That sparse-matrix rewrite makes PyTensor 2 search for a BLAS, and warn, though none is used.
    mode = pytensor.compile.get_mode("NUMBA").excluding("local_usmm")
    function = pytensor.function(*_graph(build, ranks), mode=mode, on_unused_input="ignore")
    jitted = function.vm.jit_fn
    jitted.targetoptions["nogil"] = True
    return jitted


def compiles(call: Callable[[], object]) -> bool:
    """Whether a gradient can be had: some operations have none, or none that Numba knows."""
    try:
        call()
    except (NotImplementedError, TypeError):
        return False
    return True


@compat.building()
def interpret_graph(build: Callable[..., Sequence[Any]], *ranks: int) -> Compiled:
    """A graph that NumPy evaluates node by node: for light work, where compiling would not pay."""
    from pymc.pytensorf import compile

    function = compile(*_graph(build, ranks), mode="FAST_COMPILE", on_unused_input="ignore")
    return compat.building()(lambda *inputs: function(*inputs))
