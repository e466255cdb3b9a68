"""Focused intervals, as users see them. test_focused_bounds.py checks the bounds behind them."""

import numpy as np
import oracles
import pytest
import statsmodels.api as sm
from hypothesis import example, given, strategies as st
from scipy import stats

import ewa_pp as ep
from ewa_pp.sets.focused.bets import JOINT_WEIGHT

FAMILIES = {
    "bernoulli": ("bernoulli", "bernoulli"),
    "binomial": ("binomial", "binomial"),
    "poisson": ("poisson", "poisson"),
    "negative_binomial": (ep.NegativeBinomial(2.0), "poisson"),
    "gaussian": (ep.Gaussian(1.0), "gaussian"),
}


def focused(family, X, y, extra=None, **settings):
    settings = {"prior": ep.Normal(), "method": "variational", "focus": [1]} | settings
    return oracles.exact(family, **settings).update(X, y, **extra or {})


def steps(cs):
    """Each row's z and gain, for each focus."""
    runs, gains = cs.statement.steering.directions(cs.rows, len(cs.focus))
    return np.hstack([np.vstack(runs), np.repeat(gains, [*map(len, runs)], axis=0)])


@example(5, "bernoulli", False)
@example(42, "bernoulli", False)
@example(93, "poisson", False)
@example(170, "bernoulli", False)
@example(140, "poisson", False)
@given(st.integers(0, 199), st.sampled_from(["bernoulli", "poisson", "gaussian"]), st.booleans())
def test_a_step_never_sees_its_own_outcome_or_later_rows(t, family, stored):
    X, y, _, _ = oracles.problem(family, 200, 3, seed=t)
    family = ep.NegativeBinomial(2.0) if family == "poisson" else family

    def taken():
        cs = ep.ConfidenceSequence(family, focus=[1, [0, 1, -1]]).for_table(None if stored else ())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("ewa_pp.sets.focused.steering._LONG", 80)
            return steps(cs.update(X, y))

    before = taken()
    y[t:], X[t + 1 :] = y[t:] == 0, -X[t + 1 :]
    assert (taken()[: t + 1] == before[: t + 1]).all()
    assert 0.5 < np.abs(before[:, :2]).max() <= 1 and before[:, 2:].any()


def test_rows_whose_order_is_lost_share_one_rule():
    X, y, _, _ = oracles.problem("bernoulli", 600, 2, seed=0)
    X[:, 1] = X[:, 1] > 0.3
    cs = ep.ConfidenceSequence("bernoulli", focus=[1]).in_blocks(np.arange(100, 600, 100))
    z, arm = steps(cs.update(X, y))[:, 0].reshape(6, 100), X[:, 1].reshape(6, 100) == 1
    assert not z[0].any() and all(np.ptp(z[k, arm[k]]) == 0 < z[k, arm[k]][0] for k in range(1, 6))


def test_batching_does_not_matter():
    X, y, _, _ = oracles.problem("bernoulli", 500, 3, seed=2)
    cs = oracles.exact("bernoulli", ep.Normal(), 0.05, "variational", focus="all")
    for cut in (1, 2, 50, 51, 333, 500):
        found = cs.update(X[cs.n : cut], y[cs.n : cut]).focused_interval(1)
    assert found == focused("bernoulli", X, y, focus="all").focused_interval(1)
    earlier = [*cs.replay([333])][-1].focused_interval(2)
    assert earlier == focused("bernoulli", X[:333], y[:333], focus="all").focused_interval(2)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_all_intervals_cover_together_under_a_greedy_design(family):
    """Each batch is mostly the arms whose estimates are furthest above the truth."""
    theta, delta, worst = np.array([-0.3, 0.4, 0.0, -0.3]), 0.5, []
    for seed in range(50):
        rng, logs, ahead = np.random.default_rng(seed), [], np.zeros(3, dtype=bool)
        cs = ep.ConfidenceSequence(family, delta=delta, method="variational", focus="all")
        for size in 50, 100, 200, 400, 800, 1600, 3200:
            X = np.column_stack([np.ones(size), rng.random((size, 3)) < 0.15 + 0.7 * ahead])
            statement = cs.update(X, oracles.outcomes(rng, family, X @ theta)).statement
            logs.append(statement.excesses(theta).max() if theta in statement.joint else np.inf)
            ahead = statement.joint.center[1:] > theta[1:]
        worst.append(max(logs))
    assert np.mean(np.array(worst) > 0) <= delta < np.mean(np.array(worst) > -3)


@pytest.mark.parametrize("name", ["bernoulli", "poisson", "gaussian"])
def test_coverage_under_response_adaptive_allocation_and_optional_stopping(name):
    (family, law), theta, worst = FAMILIES[name], np.array([-0.3, 0.4, 0.5]), []
    for seed in range(60):
        rng, share, logs = np.random.default_rng(seed), 0.5, []
        cs = ep.ConfidenceSequence(family, ep.Normal(), 0.2, "variational", focus=[1])
        for size in (20, 40, 80, 160, 320, 640):
            X = np.column_stack([np.ones(size), rng.random(size) < share, rng.normal(size=size)])
            cs.update(X, oracles.outcomes(rng, law, X @ theta))
            logs.append(cs.log_e_value(1, theta[1], focused=True))
            share = 0.8 if cs.confidence_set().estimate(1) > theta[1] else 0.2
        worst.append(max(logs) - np.log(5))
    allowed = stats.binom.ppf(0.99, 60, 0.2)
    assert np.sum(np.array(worst) > 0) <= allowed < np.sum(np.array(worst) > -4)


@pytest.mark.parametrize(
    ("share", "widths"), [(0.5, (4.7, 3.85, 3.3)), (0.1, (4.8, 3.95, 3.35))], ids=["even", "90/10"]
)
def test_the_widths_in_wald_standard_errors(share, widths):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(20000), rng.random(20000) < share, rng.normal(size=(20000, 10))])
    y = oracles.outcomes(rng, "bernoulli", X @ np.r_[-1, 0.1, rng.normal(scale=0.3, size=10)])
    errors = sm.GLM(y, X, sm.families.Binomial()).fit().bse
    for options, width in zip(("all", [1], [1]), widths, strict=True):
        effect = 3 * errors[1] if width < 3.5 else None
        cs = ep.ConfidenceSequence("bernoulli", focus=options, effect_size=effect).update(X, y)
        for j in range(1, 12) if options == "all" else [1]:
            assert 2.9 < np.diff(cs.focused_interval(j))[0] / (2 * errors[j]) < width


def test_a_focus_leaves_the_set_of_the_model_as_it_is():
    X, y, _, _ = oracles.problem("poisson", 500, 3, seed=0)
    plain, every = (ep.ConfidenceSequence("poisson", focus=f).update(X, y) for f in (None, "all"))
    assert every.focus == (0, 1, 2) and every.focused_interval("x2") == every.focused_interval(-1)
    assert (every.confidence_set().intervals() == plain.confidence_set().intervals()).all()
    with pytest.raises(ep.InputError, match="not in focus"):
        every.focused_interval([0, 1, -1])
    assert ep.ConfidenceSequence("poisson", focus="all").focused_interval(1) == (-np.inf, np.inf)


def test_a_stored_stream_measures_its_focus_inside_what_its_own_mixture_implies():
    X, y, _, _ = oracles.problem("gaussian", 30, 3, seed=0)
    cs = oracles.exact("gaussian", focus=[1, 2]).for_table(None).update(X, y)
    wanted = np.log(2 * 20 / JOINT_WEIGHT) - cs.evidence.lower
    assert cs.statement._around.threshold == pytest.approx(wanted)
    assert cs.statement.joint.threshold == cs.confidence_set().threshold


def test_bets_that_reject_the_fit_give_way_to_the_joint_set():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(2000), rng.integers(0, 2, 2000)])
    y = rng.normal(size=2000) + 400 * (np.arange(2000) == 1)  # a row that no bet reads
    X[:2, 1] = 0, 1
    cs = ep.ConfidenceSequence(ep.Gaussian(1.0), focus=[1]).update(X, y)
    assert cs.focused_interval(1) == pytest.approx(cs.statement.joint.interval(1))


def test_separation_leaves_one_end_open():
    X = np.column_stack([np.ones(400), np.arange(400) % 2])
    lower, upper = focused("bernoulli", X, np.arange(400) % 4 == 1).focused_interval(1)
    assert 0 < lower < upper == np.inf


def test_the_oblivious_closed_form_is_a_bayes_factor_of_t_statistics():
    X, y, _, _ = oracles.problem("gaussian", 40, 3, seed=3)
    cs, fit = focused("gaussian", X, 5 * y, oblivious=True), sm.OLS(5 * y, X).fit()
    inflation = np.sqrt(1 + 2.5**2 / fit.normalized_cov_params[1, 1])
    for end in cs.focused_interval(1):
        t = (fit.params[1] - end) / fit.bse[1]
        assert stats.t.pdf(t, 37, scale=inflation) / stats.t.pdf(t, 37) == pytest.approx(20)
        assert cs.log_e_value(1, end, focused=True) == pytest.approx(np.log(20))
    assert "no covariate depends" in cs.focused_guarantee
    assert "any adaptive design" in focused("gaussian", X, 5 * y).focused_guarantee


def test_the_oblivious_closed_form_with_known_variance():
    X, y, _, _ = oracles.problem("gaussian", 40, 3, seed=4)
    cs = focused(ep.Gaussian(3.0), X, y, oblivious=True)
    estimate, se = np.linalg.lstsq(X, y)[0][1], 3 * np.sqrt(np.linalg.inv(X.T @ X)[1, 1])
    for end in cs.focused_interval(1):
        wide, narrow = stats.norm.pdf(estimate, end, [np.hypot(se, 2.5), se])
        assert wide / narrow == pytest.approx(20)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "bernoulli"])
@pytest.mark.parametrize("days", [1, 5])
def test_rows_that_are_sorted_by_outcome_get_an_interval_that_does_not_read_the_order(family, days):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = np.c_[np.ones(2000), rng.integers(0, 2, 2000)]
        y = oracles.outcomes(rng, family, X @ [0, 0.5])
        order = np.lexsort((y * (-1) ** seed, np.arange(2000) * days // 2000))
        given, sort = (
            ep.ConfidenceSequence(family, method="variational", focus=[1]).update(X[k], y[k])
            for k in (slice(None), order)
        )
        (low, high), (lower, upper) = given.focused_interval(1), sort.focused_interval(1)
        assert lower < low < 0.5 < high < upper


def tuned(family, X, y, **options):
    return ep.ConfidenceSequence(family, method="variational", focus=[1], **options).update(X, y)


@pytest.mark.parametrize(("law", "width"), [("bernoulli", 3.7), ("gaussian", 3.3)])
@pytest.mark.parametrize("unit", [1.0, 1e-3])
def test_an_effect_size_in_any_units_narrows_the_interval(law, width, unit):
    rng = np.random.default_rng(0)
    X = oracles.design(rng, 8000, 5)
    X[:, 1] = rng.integers(0, 2, 8000) * unit
    y = oracles.outcomes(rng, law, X[:, 2:].sum(axis=1) * 0.3 - 1) * (
        70 if law == "gaussian" else 1
    )
    se = sm.GLM(y, X, sm.families.Binomial() if law == "bernoulli" else None).fit().bse[1]
    plain, narrow = (
        np.diff(tuned(law, X, y, effect_size=size).focused_interval(1))[0] / 2 / se
        for size in (None, -3 * se)
    )
    assert 2.9 < narrow < width + 0.15 and narrow < plain - 0.2


def test_with_unknown_variance_it_covers_under_a_greedy_design_with_stopping():
    table = ep.simulate.study(
        "stopping",
        "gaussian",
        ["focused", "exact"],
        theta=[0.5, 0.3, -0.2, 0.1, 0.2],
        n=300,
        looks=6,
        replications=60,
        delta=0.3,
        bound="adaptive",
        effect_size=0.3,
    )
    assert table.coverage[0] >= 0.7 and table.width[0] < 0.5 * table.width[1]


def test_too_few_rows_or_an_exact_fit_give_the_whole_line():
    X = np.column_stack([np.ones(3), [0, 1, 1], [2, 5, 3]])
    assert np.abs(tuned("gaussian", X[:2], [1, 2]).focused_interval(1)).min() == np.inf
    lower, upper = tuned("gaussian", X, [1, 2, 4]).focused_interval(1)
    assert upper - lower > 1e3


def test_a_known_variance_under_a_fixed_design_is_tuned_as_the_normal_mixture():
    X, y, _, _ = oracles.problem("gaussian", 200, 2, seed=0)
    cs = tuned(ep.Gaussian(2.0), X, y, oblivious=True, effect_size=0.4)
    fit = sm.OLS(y, X).fit()
    se, estimate = 2 * fit.normalized_cov_params[1, 1] ** 0.5, fit.params[1]
    ratio = stats.norm.logpdf(estimate, 0, np.hypot(se, 0.4)) - stats.norm.logpdf(estimate, 0, se)
    assert cs.log_e_value(1, focused=True) == pytest.approx(ratio, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("poisson", {"focus": None}, "needs a focus"),
        ("poisson", {"effect_size": 0}, "not 0"),
        ("poisson", {"effect_size": np.nan}, "finite"),
        ("poisson", {"effect_size": [1, 2]}, "one for each focus"),
        ("gamma", {}, "does not support narrower focused"),
        ("gaussian", {"oblivious": True}, "prior's scale"),
    ],
)
def test_an_effect_size_that_cannot_serve_is_refused(family, options, message):
    with pytest.raises(ep.InputError, match=message):
        ep.ConfidenceSequence(family, **{"focus": [1], "effect_size": 0.3} | options)
