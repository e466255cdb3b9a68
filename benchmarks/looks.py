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


def _frame(n):
    X, y = logistic(n, 10)
    return pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y)


def _replay(n):
    frame = _frame(n)

    def replay(every):
        with warnings.catch_warnings(action="ignore"):
            return ep.Monitor("y ~ .").catch_up(frame, every).findings()

    one, many = warm(lambda _: replay(None), 3)[0], once(replay, n // 1000)[0]
    return Row(f"1,000 looks at {n:,} rows by 10", "one look", many, one, at_most=60)


def _updates():
    """The mean counts too, since now and then an update reads all the rows again."""
    frame, times = _frame(1_070_000), []
    for n, count in (1_000_000, 70), (10_000, 5):
        monitor = ep.Monitor("y ~ .").update(frame[:n])

        def look(rows, monitor=monitor):
            return monitor.update(rows).summary()

        times.append([once(look, frame[k : k + 1000])[0] for k in range(n, n + 1000 * count, 1000)])
    late, early = times
    note = f"a mean of 70, with median {np.median(late):.2g} s and longest {max(late):.2g} s"
    work = "1,000 more rows of a monitor, at n = 1,000,000"
    return Row(work, "at n = 10,000", np.mean(late), np.mean(early), at_most=3, note=note)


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
    yield from map(_replay, (2000, 1_000_000))
    yield _updates()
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
