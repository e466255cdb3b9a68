"""The cost of a look under the adaptive bound, and of a posterior draw."""

import numpy as np

import ewa_pp as ep
from benchmarks.harness import Row, logistic, warm


def _after_each_row(work, family, n, d, bound="exact"):
    X, y = logistic(n + 6, d)
    y = y if family == "bernoulli" else y + np.random.default_rng(0).normal(size=len(y))
    cs = ep.ConfidenceSequence(family, bound=bound).update(X[:n], y[:n])
    return warm(lambda k: work(cs.update(X[n + k], y[n + k])))[0]


def run(_):
    for family, n, d in (
        ("bernoulli", 2000, 5),
        ("bernoulli", 100_000, 12),
        ("bernoulli", 20_000, 40),
        ("gaussian", 2000, 2),
        ("gaussian", 100_000, 12),
    ):
        adaptive, exact = (
            _after_each_row(lambda cs: cs.confidence_set().intervals(), family, n, d, bound)
            for bound in ("adaptive", "exact")
        )
        work = f"an adaptive look with all intervals, {family}, n = {n:,}, d = {d}"
        yield Row(work, "an exact look", adaptive, exact, at_most=3)
    drawn, exported = (
        _after_each_row(work, "bernoulli", 2000, 5)
        for work in (lambda cs: cs.draw(), lambda cs: cs.to_arviz())
    )
    yield Row("a row and a posterior draw, n = 2,000, d = 5", "`to_arviz()`", drawn, exported)
