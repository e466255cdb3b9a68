"""The compiled graphs of several classes. The first has η = 0, and is left out of the inputs."""

from functools import cache
from typing import Any

import numpy as np

from ewa_pp.core import Array, compat
from ewa_pp.graphs.compile import Compiled, compile_graph
from ewa_pp.graphs.polynomials import decay, positive_part


@cache
def _graph(predictors: int, with_shares: bool) -> Compiled:
    def build(eta: Any) -> list[Any]:
        pt, rows = compat.tensor(), [eta[k] for k in range(predictors)]
        top = positive_part(rows[0])
        for row in rows[1:]:
            top = pt.switch(row > top, row, top)
        terms = [decay(top), *(decay(top - row) for row in rows)]
        total = sum(terms[1:], terms[0])
        return [top + pt.log(total), *(term / total for term in terms if with_shares)]

    return compile_graph(build, 2)


def _flat(eta: Array) -> Array:
    return np.require(eta.reshape(len(eta), -1), requirements=["C", "W"])


def log_total(eta: Array) -> Array:
    """log(1 + Σ_k e^η_k), from η (K − 1, ...) to (...)."""
    return _graph(len(eta), False)(_flat(eta))[0].reshape(eta.shape[1:])


def shares(eta: Array) -> tuple[Array, Array]:
    """`log_total` (m,), and the probabilities (K, m) of all the classes, from η (K − 1, m)."""
    total, *parts = _graph(len(eta), True)(_flat(eta))
    return total, np.array(parts)
