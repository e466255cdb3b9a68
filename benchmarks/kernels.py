"""The likelihood kernels against plain PyTensor graphs, and on two threads."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks.harness import Row, logistic, warm
from ewa_pp.core import threads
from ewa_pp.graphs import kernel_of
from ewa_pp.graphs.log_partition import EXP, SOFTPLUS


def _products(X, thetas):
    """The linear predictors, in the kernel's own tiles."""
    for block in np.split(thetas, 4):
        block = block.T.copy()
        for start in range(0, len(X), 256):
            X[start : start + 256] @ block


def run(_):
    (X, _), rng = logistic(10_000, 10), np.random.default_rng(0)
    thetas, zeros = rng.normal(scale=0.3, size=(1024, 10)), np.zeros(len(X))
    cases = {
        "Bernoulli": (SOFTPLUS, zeros + 1),
        "binomial": (SOFTPLUS, 1.0 * rng.integers(1, 9, len(X))),
        "Poisson": (EXP, zeros + 1),
    }
    for name, (psi, weight) in cases.items():
        x, w, t = pt.dmatrix(), pt.dvector(), pt.dmatrix()
        plain = pytensor.function(
            [x, w, t], w @ (pt.exp if psi is EXP else pt.softplus)(x @ t.T), mode="NUMBA"
        )

        def tuned(_, psi=psi, weight=weight):
            return kernel_of(psi).totals(X, zeros, weight, thetas)

        ours, results = warm(tuned, 99)
        theirs, expected = warm(lambda _, plain=plain, weight=weight: plain(X, weight, thetas))
        note = f"relative error {np.abs(results[0] / expected[0] - 1).max():.0e}"
        work, target = f"{name} kernel, 10,000 rows × 1,024 particles", 8 * (name == "Bernoulli")
        yield Row(work, "the plain graph", ours, theirs, target, note=note)
        if name == "Bernoulli":
            product = warm(lambda _: _products(X, thetas), 99)[0]
            yield Row(work, "its matrix products alone", ours, product)
            with threadpool_limits(2):
                both, again = warm(tuned, 99)
            same = "identical" if np.array_equal(results[0], again[0]) else "DIFFERENT"
            inner = max(Parallel(-1)(delayed(threads.available)() for _ in range(4)))
            note = f"{same} results; {inner} thread in each joblib worker"
            yield Row("the same on two threads", "one thread", both, ours, 1.6, note=note)
