"""Many rows, many columns, and rows that come one at a time."""

import sys

import statsmodels.api as sm

import ewa_pp as ep
from benchmarks.harness import Row, cost, logistic, once, warm

PRIOR = ep.Normal(scale=2.5)
_PEAK = "from benchmarks.scale import analyse, logistic; analyse(*logistic(1_000_000, 20))"


def analyse(X, y, seed=0):
    """The evidence and every interval."""
    cs = ep.ConfidenceSequence("bernoulli", PRIOR, seed=seed).update(X, y)
    return cs.evidence, cs.confidence_set().intervals()


def _time(X, y, repeats):
    return warm(lambda seed: analyse(X, y, seed), repeats)[0]


def _row_by_row(family, n, look):
    X, y = logistic(n + 500, 10)
    cs = ep.ConfidenceSequence(family, PRIOR).update(X[:n], y[:n])

    def step(t):
        cs.update(X[n + t], y[n + t])
        return look and cs.confidence_set().interval(1)

    return warm(step, 499)[0]


def run(_):
    X, y = logistic(100_000, 20)
    small = _time(X, y, 3)
    fit = warm(lambda _: sm.GLM(y, X, sm.families.Binomial()).fit(), 3)[0]
    yield Row(
        "evidence and all intervals, n = 100,000, d = 20",
        "a statsmodels fit",
        small,
        fit,
        at_most=15,
    )

    X, y = logistic(1_000_000, 20)
    large = _time(X, y, 1)
    peak = cost(sys.executable, "-c", _PEAK)[1]
    note = (
        f"peak memory {peak:.0f} MB, against a limit of {3 * (X.nbytes + y.nbytes) / 1e6 + 500:.0f}"
    )
    yield Row("the same at n = 1,000,000", "n = 100,000", large, small, at_most=12, note=note)

    X, y = logistic(1_000_000, 8)
    distinct, pooled = _time(X, y, 1), _time(1.0 * (X > 0), y, 3)
    yield Row("a million rows of seven 0/1 columns", "a million distinct rows", pooled, distinct)

    for family, look, work in (
        ("bernoulli", False, "one Bernoulli row"),
        ("gaussian", True, "one Gaussian row and an interval"),
    ):
        late, early = (_row_by_row(family, n, look) for n in (500_000, 1000))
        yield Row(f"{work}, at n = 500,000", "at n = 1,000", late, early, at_most=1.5)

    X, y = logistic(5000, 200)
    seconds, cs = once(
        lambda: ep.ConfidenceSequence("bernoulli", ep.Normal(scale=1.0)).update(X, y)
    )
    extra, evidence = once(lambda: cs.snapshot.evidence)
    fit = warm(lambda _: sm.GLM(y, X, sm.families.Binomial()).fit(), 1)[0]
    note = (
        f"se {evidence.se:.2g}, certified bound {evidence.estimate - evidence.lower:.2g} under the "
        "estimate; radii {exact:.0f}, logdet {logdet:.0f}, worst case {worst_case:.0f}".format(
            **cs.radii()
        )
    )
    yield Row(
        "evidence at n = 5,000, d = 200", "a statsmodels fit", seconds + extra, fit, note=note
    )
    ends = once(lambda: cs.confidence_set().intervals())[0]
    yield Row("all its intervals", "the evidence", ends, seconds + extra, at_most=8)
