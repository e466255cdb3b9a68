"""The cost of many looks, of one under the adaptive bound, and of a posterior draw."""

import warnings

import numpy as np
import pandas as pd

import ewa_pp as ep
from benchmarks.harness import Row, logistic, once, warm


def _after_each_row(work, family, n, d, bound="exact"):
    X, y = logistic(n + 6, d)
    y = y if family == "bernoulli" else y + np.random.default_rng(0).normal(size=len(y))
    cs = ep.ConfidenceSequence(family, bound=bound).update(X[:n], y[:n])
    return warm(lambda k: work(cs.update(X[n + k], y[n + k])))[0]


def _replay():
    X, y = logistic(2000, 10)
    frame = pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)

    def replay(every):
        with warnings.catch_warnings(action="ignore"):
            return ep.Monitor("y ~ .").catch_up(frame, every).findings()

    one = warm(lambda _: replay(None))[0]
    return Row("1,000 looks at 2,000 rows by 10", "one look", once(replay, 2)[0], one, at_most=300)


def _every_slope(n, d):
    X, y = logistic(n, d)

    def look(focus):
        cs = ep.ConfidenceSequence("bernoulli", focus=focus).update(X, y)
        found = [cs.focused_interval(j) for j in cs.focus]
        return found, cs.confidence_set().intervals()

    every, one = (warm(lambda _, focus=focus: look(focus))[0] for focus in ("all", [1]))
    work = f"a look with every slope focused, n = {n:,}, d = {d}"
    return Row(work, "a look with one focus", every, one, at_most=2)


def run(_):
    yield _replay()
    yield from (_every_slope(*size) for size in ((20_000, 12), (100_000, 12), (20_000, 40)))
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
