"""Any PyMC likelihood as a confidence sequence, against SciPy's densities and optimisers."""

import copy
import math
from functools import cache

import numpy as np
import oracles
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.core import compat

pm, az = compat.pymc(), compat.arviz()
pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.SearchWarning")


def probit(x, y, beta):
    pm.Bernoulli("outcome", pm.math.invprobit(x @ beta), observed=y)


def ordinal(x, y, beta):
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", [-1, 1], 2, transform=ordered, initval=[-1, 1])
    pm.OrderedLogistic("outcome", x @ beta, cuts, compute_p=False, observed=y)


def student(x, y, beta):
    pm.StudentT("outcome", nu=3, mu=x @ beta, sigma=pm.HalfNormal("sigma", 2), observed=y)


def logistic(x, y, beta):
    pm.Bernoulli("outcome", logit_p=x @ beta, observed=y)


def ordinal_logs(eta, y, cuts):
    edges = np.array([-np.inf, *cuts, np.inf])
    return np.log(special.expit(edges[y + 1] - eta) - special.expit(edges[y] - eta))


# The likelihood: its other true values, how outcomes are drawn, and each row's log density.
LAWS = {
    probit: (
        {},
        lambda eta, rng: 1 * (eta > rng.normal(size=len(eta))),
        lambda eta, y, _: special.log_ndtr((2 * y - 1) * eta),
    ),
    ordinal: (
        {"cuts": [-0.5, 1.5]},
        lambda eta, rng: np.digitize(eta + rng.logistic(size=len(eta)), [-0.5, 1.5]),
        ordinal_logs,
    ),
    student: (
        {"sigma": 0.7},
        lambda eta, rng: eta + 0.7 * rng.standard_t(3, len(eta)),
        lambda eta, y, scale: stats.t.logpdf(y, 3, eta, abs(scale[0])),
    ),
}
BETA = np.array([-0.4, 0.8])


@cache
def _empty(likelihood, convex, delta):
    with pm.Model(coords={"term": ["age", "dose"]}) as model:
        x, y = pm.Data("x", np.empty((0, 2))), pm.Data("y", np.empty(0))
        likelihood(x, y, pm.Normal("beta", 0, 2, dims="term"))
    return ep.ModelSequence(model, delta, convex)


def empty(likelihood, convex=True, delta=0.4):
    return copy.copy(_empty(likelihood, convex, delta))


def rows(likelihood, n, seed):
    rng = np.random.default_rng(seed)
    x = oracles.design(rng, n, 3)[:, 1:]
    return {"x": x, "y": LAWS[likelihood][1](x @ BETA, rng)}


@pytest.mark.filterwarnings("ignore:PyMC does not renormalise")
@pytest.mark.parametrize("likelihood", LAWS)
def test_an_interval_ends_where_an_independent_profile_meets_the_threshold(likelihood):
    data, (others, _, logs) = rows(likelihood, 150, 0), LAWS[likelihood]
    ms = empty(likelihood).update(data)
    found, truth = ms.confidence_set(), np.hstack([BETA, *others.values()])

    def loss(v):
        return -logs(data["x"] @ v[:2], data["y"], v[2:]).sum()

    def profile(j, value):
        def given(rest):
            return loss(np.insert(rest, j, value))

        return optimize.minimize(given, np.delete(truth, j), method="Nelder-Mead", tol=1e-9).fun

    table = found.intervals()
    assert list(table.index[:2]) == ["beta[age]", "beta[dose]"]
    for j, ends in enumerate(table[["lower", "upper"]].to_numpy()):
        assert [profile(j, end) for end in ends] == pytest.approx([found.threshold] * 2, abs=1e-3)
    assert found.interval("beta", "dose") == pytest.approx(found.interval("beta", [0.0, 1.0]))
    assert found.loss({"beta": BETA, **others}) == pytest.approx(loss(truth))
    level = found.threshold + math.log(0.4)
    assert ms.log_e_value("beta", 1, 0.1) == pytest.approx(profile(1, 0.1) - level, abs=1e-4)
    assert ms.log_e_value({"beta": BETA, **others}) == pytest.approx(loss(truth) - level)
    # An ordered prior is normalised: two cuts N(∓1, 2²) are in order with this probability.
    mass = stats.norm.logcdf(0.5**0.5) if likelihood is ordinal else 0.0
    charged = found.threshold + ms.evidence.lower + math.log(0.4 * 0.99) - mass
    assert -1e-9 < charged < (0.1 if mass else 1e-9)
    # Each was declared convex, and the Student-t is seen not to be.
    assert found.certified == (likelihood is not student) == (not found.warnings)


@pytest.mark.parametrize("likelihood", LAWS)
def test_coverage_over_several_looks(likelihood):
    """The likelihood ratio at the truth is a martingale, so it rarely passes 1/δ."""
    truth, largest = {"beta": BETA, **LAWS[likelihood][0]}, []
    for seed in range(8):
        ms, data = empty(likelihood), rows(likelihood, 60, seed)
        batches = ({key: part[t : t + 30] for key, part in data.items()} for t in (0, 30))
        largest.append(max(ms.update(batch).log_e_value(truth) for batch in batches))
    assert np.mean(np.array(largest) > -math.log(0.4)) <= 0.4 and max(largest) > -8


def test_a_glm_written_by_hand_gives_the_built_in_familys_set():
    X, y, _, _ = oracles.problem("bernoulli", 1500, 2, 0)
    ms = empty(logistic).update({"x": X[:7], "y": y[:7]}).update({"x": X[7], "y": y[7]})
    ms.update({"x": X[8:], "y": y[8:]})
    cs = ep.ConfidenceSequence("bernoulli", ep.Normal(scale=2.0), 0.4).update(X, y)
    own, built_in = ms.confidence_set(), cs.confidence_set()
    exact = oracles.log_evidence("bernoulli", X, y, 2.0)
    assert exact - 0.08 < ms.evidence.lower < exact
    assert ms.evidence.estimate == pytest.approx(exact, abs=0.03)
    assert own.radius == pytest.approx(built_in.radius, abs=0.08)
    ends = own.intervals()[["lower", "upper"]].to_numpy()
    np.testing.assert_allclose(ends, cs.set_at(own.radius).intervals(), atol=1e-5)
    whole = empty(logistic).update({"x": X, "y": y})
    assert whole.confidence_set().threshold == own.threshold


def test_no_rows_separation_and_collinear_columns_leave_ends_open():
    assert empty(logistic).confidence_set().interval("beta", 0) == (-math.inf, math.inf)
    X = np.repeat([[1.0, 0.0], [1.0, 1.0]], 40, axis=0)
    y = np.concatenate([np.tile([0, 1], 20), np.zeros(40)])
    found = empty(logistic).update({"x": X, "y": y}).confidence_set()
    wanted = ep.ConfidenceSequence("bernoulli").update(X, y).set_at(found.radius).intervals()
    np.testing.assert_allclose(found.intervals()[["lower", "upper"]], wanted, atol=1e-3)
    twins = empty(logistic).update({"x": X[:, [0, 0]], "y": y}).confidence_set()
    assert twins.interval("beta", 0) == (-math.inf, math.inf)
    assert np.isfinite(twins.interval("beta", [1, 1])).all()


def test_a_search_says_so_finds_both_modes_and_keeps_to_the_priors_support():
    y = np.random.default_rng(0).normal(4, 1, 50)
    with pm.Model() as model:
        mean = pm.Normal("root", 0.5, 3) ** 2
        pm.Normal("first", mean, 1, observed=pm.Data("y", y))
        pm.Normal("second", pm.HalfNormal("shift"), 1, observed=pm.Data("z", y - y.mean()))
    found = ep.ModelSequence(model, convex=True).confidence_set()
    half = math.sqrt(2 * found.radius / 50)
    with pytest.warns(ep.SearchWarning, match="numerical search.*several minima"):
        ends = found.interval("root")
    assert 0 < ends[1] - math.sqrt(y.mean() + half) < 1e-4 and ends[0] == pytest.approx(
        -ends[1], 1e-4
    )
    assert found.interval("shift") == pytest.approx((0, half), abs=1e-4)
    assert found.interval("shift").certified == (True, False)
    assert not found.certified and {"root": 0.0, "shift": 0.0} not in found


def test_a_wall_of_the_likelihood_does_not_stop_the_search():
    y = np.random.default_rng(0).poisson(2.0, 80)
    with pm.Model() as model:
        share, rate = pm.Beta("share", 2, 1), pm.Exponential("rate", 0.5)
        pm.ZeroInflatedPoisson("count", share, rate, observed=pm.Data("y", y))
    found = ep.ModelSequence(model).confidence_set()
    shares, rates = np.linspace(0.3, 1, 701)[:, None], np.linspace(1, 4, 1201)
    zeros, rest = (y == 0).sum(), stats.poisson.logpmf(y[y > 0, None], rates).sum(axis=0)
    logs = (
        zeros * np.log(1 - shares + shares * np.exp(-rates)) + (80 - zeros) * np.log(shares) + rest
    )
    inside = -logs <= found.threshold
    assert found.interval("rate") == pytest.approx(rates[inside.any(axis=0)][[0, -1]], abs=5e-3)
    assert found.interval("share") == pytest.approx((shares[inside.any(axis=1)].min(), 1), abs=2e-3)


def potential(x, y):
    pm.Potential("tilt", (b := pm.Normal("b")) * 2)
    pm.Normal("o", b * x, observed=y)


def own_logp(x, y):
    pm.CustomDist("o", pm.Normal("b") * x, logp=lambda v, m: -((v - m) ** 2), observed=y)


def twice(x, y):
    pm.Normal("o", b := pm.Normal("b"), observed=y)
    pm.Normal("again", b, observed=y)


def by_dims(x, y):
    pm.modelcontext(None).add_coord("row", range(6))
    pm.Normal("o", pm.Normal("b", dims="row"), observed=y, dims="row")


def censored_at_will(x, y):
    pm.Censored("o", pm.Normal.dist(), lower=None, upper=pm.Normal("b"), observed=y)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (potential, "'tilt' is a Potential"),
        (own_logp, "'o' cannot be shown to be normalised"),
        (censored_at_will, "limits depend on a latent"),
        (twice, "count the same outcomes twice"),
        (by_dims, "prior of 'b' grows with the rows"),
        (lambda x, y: pm.Normal("o", pm.Normal("b", y.mean()), observed=y), "'b' reads the rows"),
        (lambda x, y: pm.Normal("o", pm.Normal("b", 0, x.std()), observed=y), "'b' reads the rows"),
        (lambda x, y: pm.Normal("o", pm.Normal("b", shape=x.shape), observed=y), "'b' grows with"),
        (lambda x, y: pm.Normal("o", pm.Normal("b", shape=6), observed=y), "'b' has an entry"),
        (lambda x, y: pm.Normal("o", pm.Normal("b") * y, observed=y), "reads its own outcomes"),
        (lambda x, y: pm.Normal("o", pm.Normal("b") * (x - x.mean()), observed=y), "beside it"),
        (lambda x, y: pm.Normal("o", pm.Normal("b"), observed=np.ones(6)), "must be a pm.Data"),
        (lambda x, y: pm.Normal("o", pm.Flat("b"), observed=y), "'b' has a flat prior"),
        (lambda x, y: pm.Poisson("o", pm.HalfNormal("b"), observed=y), "0.5 at row 1"),
        (
            lambda x, y: pm.Truncated("o", pm.Laplace.dist(pm.Normal("b"), 1), -1, observed=y),
            "made with Truncated",
        ),
    ],
)
def test_whatever_voids_the_theorem_is_refused_by_name(build, message):
    with pm.Model() as model:
        build(pm.Data("x", np.arange(6.0) ** 2), pm.Data("y", np.arange(6) / 2))
    with pytest.raises(ep.InputError, match=message):
        ep.ModelSequence(model)


def test_an_outcome_under_several_densities_is_refused():
    with pm.Model() as model:
        y = pm.Data("y", np.ones((4, 1)))
        pm.Normal("o", pm.Normal("b", shape=(1, 3)), observed=y, shape=(4, 3))
    with pytest.raises(ep.AssumptionError, match="does not score each row by itself"):
        ep.ModelSequence(model)


def test_bad_rows_are_named_and_change_nothing():
    ms = empty(logistic).update({"x": [1.0, 2.0], "y": 1})
    series = pd.Series([0, 1], [5, 4])
    for data, cause in [
        ({"x": [1.0, 2.0]}, "see 'y'"),
        ({"x": [[1.0, 2.0, 3.0]], "y": [1]}, "a row's is"),
        ({"x": [[1.0, 2.0]], "y": [1, 0]}, "y has 2 rows"),
        ({"x": [[1.0, np.nan]], "y": [1]}, "x is nan at row 0, column 1"),
        ({"x": np.eye(2), "y": [1, 2]}, "row 1 .* is impossible"),
        ({"x": pd.DataFrame(np.eye(2), [4, 5]), "y": series}, "different indexes"),
    ]:
        with pytest.raises(ep.InputError, match=cause):
            ms.update(data)
    found = ms.confidence_set()
    for call, cause in [
        (lambda: found.interval("slope"), "no latent variable 'slope'"),
        (lambda: found.interval("beta"), "no entry None"),
        (lambda: found.interval("beta", 2), "no entry 2"),
        (lambda: found.contains({}), "'beta' is needed"),
    ]:
        with pytest.raises(ep.InputError, match=cause):
            call()
    assert ms.n == 1


def test_groups_dims_censoring_and_arviz():
    rng = np.random.default_rng(0)
    group = rng.integers(0, 3, 90)
    time = np.minimum(rng.exponential(np.exp(0.5 * group)), 3.0)
    with pm.Model(coords={"site": ["a", "b", "c"], "row": range(30)}) as model:
        level = pm.Normal("level", pm.Normal("shared"), 1, dims="site")
        law = pm.Exponential.dist(scale=level[pm.Data("group", group[:30], dims="row")].exp())
        seen = pm.Data("time", time[:30], dims="row")
        pm.Censored("survival", law, lower=None, upper=3.0, observed=seen, dims="row")
    ms = ep.ModelSequence(model, convex=True)
    with pytest.raises(ep.InputError, match="index must be in range"):
        ms.update({"group": [3], "time": [1.0]})
    found = ms.update(pd.DataFrame({"group": group, "time": time})[30:]).confidence_set()
    events, total = np.bincount(group, time < 3), np.bincount(group, time)
    np.testing.assert_allclose(found.center["level"], np.log(total / events), atol=1e-4)
    assert found.certified and found.interval("shared") == (-math.inf, math.inf)
    assert len(model["time"].get_value()) == 30 and len(ms.model["time"].get_value()) == 90
    idata = ms.to_arviz()
    assert "level[b]" in az.summary(idata).index
    logs = idata.log_likelihood["survival"].sum("row")[1, 5]
    assert -logs == pytest.approx(found.loss({"level": idata.posterior["level"][1, 5]}))
    assert idata.posterior_predictive["survival"].mean() == pytest.approx(time.mean(), rel=0.1)
    shared = idata.posterior["shared"]
    np.testing.assert_allclose(idata.log_prior["shared"], stats.norm.logpdf(shared))


def test_later_changes_to_the_users_model_do_not_reach_the_sequence():
    with pm.Model() as model:
        level = pm.Normal("a", 0, pm.Data("prior_sd", 1.0))
        pm.Normal("o", level, pm.Data("noise", 1.0), observed=pm.Data("y", np.empty(0)))
    ms, y = ep.ModelSequence(model, convex=True), np.random.default_rng(0).normal(size=50)
    pm.set_data({"noise": 0.1, "prior_sd": 50.0}, model=model)
    exact = stats.multivariate_normal(np.zeros(50), np.eye(50) + 1).logpdf(y)
    assert ms.update({"y": y}).evidence.estimate == pytest.approx(exact, abs=0.05)
    found = ms.confidence_set()
    half = math.sqrt(2 * (found.threshold + stats.norm.logpdf(y, y.mean()).sum()) / 50)
    assert found.interval("a") == pytest.approx((y.mean() - half, y.mean() + half), abs=1e-4)


def test_a_broadcast_concentration_and_shares_that_do_not_add_up_are_refused():
    shares = np.random.default_rng(0).dirichlet([2.0] * 4, 20)
    with pm.Model() as model:
        pm.Dirichlet("o", pm.LogNormal("a")[None], observed=pm.Data("y", shares))
    with pytest.raises(ep.AssumptionError, match="broadcast"):
        ep.ModelSequence(model)
    with pm.Model() as model:
        pm.Dirichlet("o", pm.LogNormal("a", shape=4), observed=pm.Data("y", shares))
    with pytest.raises(ep.InputError, match=r"the sum of y is 0\.9 at row 0"):
        ep.ModelSequence(model).update({"y": 0.9 * shares})
    with pm.Model() as model:
        parts = [pm.Dirichlet.dist(pm.LogNormal(name, shape=4)) for name in "ab"]
        pm.Mixture("o", [0.5, 0.5], parts, observed=pm.Data("y", shares[:0]))
    with pytest.raises(ep.InputError, match=r"the sum of y is 0\.5 at row 0"):
        ep.ModelSequence(model).update({"y": 0.5 * shares})


def test_pandas_code_for_a_missing_arm_is_not_the_last_arm():
    with pm.Model() as model:
        mean = pm.Normal("a", shape=3)[pm.Data("arm", [0, 1, 2, 2])]
        pm.Normal("o", mean, observed=pm.Data("y", np.zeros(4)))
    with pytest.raises(ep.AssumptionError, match="negative"):
        ep.ModelSequence(model).update({"arm": [0, -1], "y": [0.0, 2.0]})


@pytest.mark.parametrize("unit", [1e-14, 1e-8])
def test_a_column_in_tiny_units_is_profiled_out(unit):
    rng = np.random.default_rng(0)
    t = rng.random(100)
    x, y = np.column_stack([np.ones(100), unit * t]), 5 * t + rng.normal(size=100)
    with pm.Model() as model:
        pm.Normal("o", pm.Data("x", x) @ pm.Normal("b", shape=2), observed=pm.Data("y", y))
    found = ep.ModelSequence(model, convex=True).confidence_set()
    line = np.polyfit(t, y, 1)
    room = found.threshold + stats.norm.logpdf(y, np.polyval(line, t)).sum()
    half = math.sqrt(2 * room * (1 + t.mean() ** 2 / t.var()) / 100)
    assert found.interval("b", 0) == pytest.approx((line[1] - half, line[1] + half), abs=1e-3)


def test_a_censored_count_with_a_float_limit():
    y = np.minimum(np.random.default_rng(0).poisson(2.5, 80), 3)
    with pm.Model() as model:
        law = pm.Poisson.dist(pm.Normal("level").exp())
        pm.Censored("count", law, lower=None, upper=3.0, observed=pm.Data("y", y))

    def loss(level):
        law = stats.poisson(math.exp(level))
        return -np.where(y < 3, law.logpmf(y), law.logsf(2)).sum()

    ms = ep.ModelSequence(model, convex=True)
    assert ms.confidence_set().loss({"level": 0.7}) == pytest.approx(loss(0.7))
    with pytest.raises(ep.InputError, match="whole number"):
        ms.update({"y": [1.5]})


def test_censoring_times_may_be_infinite():
    limit = np.tile([1.0, np.inf], 40)
    time = np.minimum(np.random.default_rng(0).exponential(2, 80), limit)
    with pm.Model() as model:
        law, until = (
            pm.Exponential.dist(scale=pm.Normal("level").exp()),
            pm.Data("limit", limit[:40]),
        )
        pm.Censored("survival", law, lower=None, upper=until, observed=pm.Data("time", time[:40]))
    ms = ep.ModelSequence(model, convex=True).update({"limit": limit[40:], "time": time[40:]})
    wanted = math.log(time.sum() / (time < limit).sum())
    assert ms.confidence_set().center["level"] == pytest.approx(wanted, abs=1e-4)
