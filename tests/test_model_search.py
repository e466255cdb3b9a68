"""A searched interval against a grid: it must reach every point of the set, and little further."""

import copy
import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy import optimize, stats

import ewa_pp as ep
from ewa_pp.core import compat
from ewa_pp.optimize.climb import Climb
from ewa_pp.optimize.descent import Surface

pm = compat.pymc()
pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.SearchWarning")


def wave(x, y):
    pm.Normal("o", pm.math.cos(pm.Uniform("rate", 0, 25) * x), 1, observed=y)


def saturating(x, y):
    most, half = pm.Normal("most", 0, 4), pm.LogNormal("half", 1, 1)
    pm.Deterministic("at_two", most * 2 / (half + 2))
    pm.Normal("o", pm.Deterministic("mean", most * x / (half + x)), 0.8, observed=y)


def kinked(x, y):
    pm.Laplace("o", pm.Normal("a", 0, 3) + pm.Normal("b", 0, 3) * x, 1, observed=y)


def walled(x, y):
    pm.Uniform("o", pm.Normal("a", -3, 1), pm.Normal("b", 3, 1), observed=y)


def mixed(x, y):
    pm.NormalMixture("o", np.full(3, 1 / 3), pm.Normal("mu", 0, 8, shape=3), sigma=1, observed=y)


def positive(x, y):
    pm.Normal("o", pm.HalfNormal("level", 2), 1, observed=y)


@cache
def _empty(build, convex):
    with pm.Model() as model:
        build(pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0)))
    return ep.ModelSequence(model, convex=convex, rows=["x"])


def after(build, x, y, convex=False):
    return copy.copy(_empty(build, convex)).update({"x": x, "y": y})


def holds(ends, values, slack):
    """Both ends are outside the values, by no more than a share of their range."""
    room = slack * np.ptp(values)
    return -room <= ends[0] - values.min() <= 0 <= ends[1] - values.max() <= room


@pytest.mark.parametrize(("seed", "n"), [(0, 14), (1, 20), (2, 30), (3, 45), (4, 60), (5, 35)])
def test_every_frequency_in_the_set_is_reached(seed, n):
    rng, grid = np.random.default_rng(seed), np.linspace(0, 25, 25_001)
    y = np.cos(4 * (x := rng.uniform(0, 8, n))) + rng.normal(size=n)
    found = after(wave, x, y).confidence_set()
    loss = -stats.norm.logpdf(y, np.cos(np.outer(grid, x))).sum(axis=1)
    lower, upper = found.interval("rate")
    inside = grid[loss <= found.threshold]
    assert inside[0] - 3e-3 <= lower <= inside[0] and inside[-1] <= upper <= inside[-1] + 3e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_curved_set_and_a_deterministic(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([2.0, 5, 12, 30], 160)
    y = 3 * x / (3 + x) + 0.8 * rng.normal(size=160)
    ms = after(saturating, x, y)
    found, (most, half) = (
        ms.confidence_set(),
        np.meshgrid(np.linspace(1, 8, 900), np.linspace(0, 20, 900)),
    )
    loss = sum(
        (x == k).sum() * (y[x == k].mean() - most * k / (half + k)) ** 2 for k in np.unique(x)
    ) / 1.28 - sum(stats.norm.logpdf(y[x == k], y[x == k].mean(), 0.8).sum() for k in np.unique(x))
    inside = loss <= found.threshold
    for name, values in {"most": most, "half": half, "at_two": most * 2 / (half + 2)}.items():
        assert holds(found.interval(name), values[inside], 0.02)
    lower = found.interval("at_two")[0]
    assert ms.log_e_value("at_two", value=lower) == pytest.approx(-math.log(0.05), abs=0.01)
    assert ms.log_e_value("half", value=-1.0) == math.inf


def test_a_ridge_with_no_end_is_open_and_stays_in_the_support():
    x = np.tile([0.01, 0.02], 20)
    ms = after(saturating, x, 10 * x + 0.8 * np.random.default_rng(0).normal(size=40))
    found = ms.confidence_set()
    assert found.interval("half") == (0, math.inf) and found.interval("half").certified == (
        True,
        True,
    )
    assert found.interval("most") == (-math.inf, math.inf)
    assert found.loss({"most": 0.0, "half": -5.0}) < found.threshold
    assert {"most": 0.0, "half": -5.0} not in found and {"most": 0.0, "half": 0.0} in found
    with pytest.raises(ep.InputError, match="'mean' depends on the rows"):
        found.interval("mean", 0)
    posterior = ms.to_arviz(by_row=False).posterior
    np.testing.assert_allclose(posterior["at_two"], posterior["most"] * 2 / (posterior["half"] + 2))


def test_kinks_and_walls():
    rng = np.random.default_rng(0)
    x, (a, b) = rng.exponential(size=40), np.meshgrid(*[np.linspace(-3, 4, 700)] * 2)
    found = after(kinked, x, y := 1 + x / 2 + rng.laplace(size=40)).confidence_set()
    inside = (
        sum(abs(v - a - b * u) + math.log(2) for u, v in zip(x, y, strict=True)) <= found.threshold
    )
    assert holds(found.interval("a"), a[inside], 0.02) and holds(
        found.interval("b"), b[inside], 0.02
    )
    found = after(walled, x, y := rng.uniform(-2, 3, 40)).confidence_set()
    widest = math.exp(found.threshold / 40)
    assert holds(found.interval("a"), np.array([y.max() - widest, y.min()]), 0.03)
    assert holds(found.interval("b"), np.array([y.max(), y.min() + widest]), 0.03)


def test_each_label_of_a_mixture_can_be_any_component():
    y = np.repeat([-7.0, 0, 9], 25) + np.random.default_rng(0).normal(size=75)
    ms = after(mixed, y, y)
    exact = stats.multivariate_normal(cov=np.eye(25) + 64).logpdf(y.reshape(3, 25)).sum()
    exact += math.log(6) - 75 * math.log(3)
    assert exact - 0.1 < ms.evidence.lower < exact == pytest.approx(ms.evidence.estimate, abs=0.04)
    found = ms.confidence_set()
    half = math.sqrt(2 * found.radius / 25)
    for k in range(3):
        wanted = y[:25].mean() - half, y[50:].mean() + half
        assert found.interval("mu", k) == pytest.approx(wanted, abs=0.02)


@pytest.mark.parametrize("convex", [False, True])
def test_rows_that_contradict_the_support_withdraw_the_interval(convex):
    y = np.random.default_rng(0).normal(size=200)
    ms = after(positive, y, y - 1, convex)
    with pytest.warns(ep.SearchWarning, match="outside the range that the prior.*'level'"):
        assert ms.confidence_set().interval("level") == (-math.inf, math.inf)
    assert ms.focused_interval("level") == (-math.inf, math.inf) and ms.log_e_value("level") == 0
    found = after(positive, y, y - y.mean() - 0.1, convex).confidence_set()
    assert found.interval("level")[0] == 0 and found.center["level"] == pytest.approx(0, abs=1e-4)


def test_a_periodic_likelihood_under_an_unbounded_prior_has_no_end():
    def angle(x, y):
        pm.Normal("o", pm.math.sin(pm.Normal("phase", 0, 0.3)), 1, observed=y)

    y = np.random.default_rng(0).normal(size=100)
    assert after(angle, y, y).confidence_set().interval("phase") == (-math.inf, math.inf)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-2, 2), st.floats(0.5, 30), st.floats(0, 2 * math.pi))
def test_a_climb_round_a_banana_ends_at_a_local_top_and_not_short_of_it(bend, level, angle):
    def values(x):
        return (x[:, 0] ** 2 + (x[:, 1] - bend * x[:, 0] ** 2) ** 2) / 2

    def slopes(x):
        rest = x[:, 1] - bend * x[:, 0] ** 2
        return np.column_stack([x[:, 0] - 2 * bend * x[:, 0] * rest, rest])

    def edge(turn):
        u, v = math.sqrt(2 * level) * np.array([math.cos(turn), math.sin(turn)])
        return -(way @ [u, v + bend * u**2])

    way = np.array([math.cos(angle), math.sin(angle)])
    peak = Climb(Surface(values, slopes), lambda x: x @ way, np.eye(2)).peak(
        np.full(2, 0.01), level
    )
    turn = math.atan2(peak.point[1] - bend * peak.point[0] ** 2, peak.point[0])
    top = -optimize.minimize_scalar(edge, bounds=(turn - 0.05, turn + 0.05)).fun
    assert top - 1e-6 <= peak.height <= top + 1e-3


def test_the_edges_of_sums_and_of_deterministics():
    with pm.Model() as model:
        p, rate = pm.Beta("p", 1, 1, shape=12), pm.Exponential("rate", 1)
        pm.Deterministic("mean", p.mean())
        pm.Deterministic("gap", p[0] - 2 * p[1])
        pm.Deterministic("left", pm.math.exp(-3 * rate))
        pm.Bernoulli("o", p[pm.Data("g", np.empty(0, int))], observed=pm.Data("y", []))
    ms = ep.ModelSequence(model, convex=True)
    found = ms.confidence_set()
    assert found.interval("p", [1.0] * 12) == (0, 12) and found.interval("gap") == (-2, 1)
    assert found.interval("left") == (0, 1) and found.interval("mean")[0] <= 0
    ms.update({"g": np.arange(2400) % 12, "y": np.random.default_rng(0).random(2400) < 0.04})
    lower, upper = ms.confidence_set().interval("p", [1.0] * 12)
    assert 0 < lower < 0.48 < upper and ms.log_e_value("p", [1.0] * 12, 0.48) < 0


def treated(x, y):
    p = pm.Beta("p", 1, 1, shape=2)
    pm.Deterministic("needed", 1 / (p[1] - p[0]))
    pm.Bernoulli("o", p[0] + (p[1] - p[0]) * x, observed=y)


@pytest.mark.parametrize("gain", [0.06, 0.13, 0.17, 0.3])
def test_a_pole_in_the_set_opens_both_ends(gain):
    x = np.arange(600) % 2
    ms = after(treated, x, 1 * (np.arange(600) // 2 * 0.618034 % 1 < 0.4 + gain * x), True)
    lower, upper = ms.confidence_set().interval("p", [-1.0, 1.0])
    wanted = (1 / upper, 1 / lower) if lower > 0 else (-math.inf, math.inf)
    assert ms.confidence_set().interval("needed") == pytest.approx(wanted, 1e-3)
    assert (ms.log_e_value("needed", value=-50.0) > 3) == (lower > 0)
    if gain < 0.1:
        assert ms.focused_interval("needed") == wanted


def stepped(x, y):
    a = pm.Normal("a", 0, 3, shape=2)
    pm.Normal("o", pm.math.switch(x < pm.Uniform("change", 0, 100), a[0], a[1]), 1, observed=y)


@pytest.mark.parametrize(
    ("seed", "n", "jump"), [(0, 100, 1.5), (1, 100, 1.5), (2, 100, 1.5), (3, 1500, 0.4)]
)
def test_every_step_of_a_change_point_is_reached(seed, n, jump):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 100, n))
    found = after(stepped, x, y := jump * (x > 40) + rng.normal(size=n)).confidence_set()
    k = np.arange(1, n)
    squares = np.array([j * y[:j].var() + (n - j) * y[j:].var() for j in k])
    room = found.threshold - squares / 2 - n / 2 * math.log(2 * math.pi)
    k, room = k[room > 0], room[room > 0]
    assert holds(found.interval("change"), np.array([x[k[0] - 1], x[k[-1]]]), 0.03)
    means, half = y.cumsum()[k - 1] / k, np.sqrt(2 * room / k)
    assert holds(found.interval("a", 0), np.append(means - half, means + half), 0.03)


def banded(x, y):
    line = pm.Normal("slope", 0, 1) * x + pm.Normal("bend", 0, 1) * x**2
    pm.Uniform("o", line + pm.Normal("a", -5, 2), line + pm.Normal("b", 5, 2), observed=y)


def test_a_set_that_is_a_polytope_against_linear_programming():
    x, noise = np.random.default_rng(0).uniform(-1, 1, (2, 50))
    found = after(banded, x, y := x / 2 + 2 * noise).confidence_set()
    terms, ones = np.column_stack([x, x**2]), np.ones((50, 1))
    walls = np.vstack([np.hstack([terms, ones, 0 * ones]), -np.hstack([terms, 0 * ones, ones])])
    limits = np.vstack([walls, [0, 0, -1, 1]]), [*y, *-y, math.exp(found.threshold / 50)]
    for name, axis in zip(["slope", "bend", "a", "b"], np.eye(4), strict=True):
        ends = [k * optimize.linprog(k * axis, *limits, bounds=(None, None)).fun for k in (1, -1)]
        assert holds(found.interval(name), np.array(ends), 0.05)
