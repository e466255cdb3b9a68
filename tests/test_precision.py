"""Rounding may widen a set or refuse it, and never narrows it."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import ewa_pp as ep
from ewa_pp.core.budget import Basis, Certificate
from ewa_pp.sets.likelihood import likelihood_set

FIXTURES = Path(__file__).parent / "fixtures"
EPOCH = 1.7e9


def confounded(seed, n=5000):
    """Times within one day, an arm with no effect, and counts. A cubic trend drives both."""
    rng = np.random.default_rng(seed)
    u = np.sort(rng.integers(0, 86_400, n)) / 43_200 - 1
    trend = 0.4 * (4 * u**3 - 3 * u)
    return u, 1.0 * (rng.random(n) < 0.5 + trend), rng.poisson(np.exp(1 + trend))


def powers(t, arm, degree=3):
    return np.column_stack([np.ones(len(t)), arm, *(t**k for k in range(1, degree + 1))])


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
@pytest.mark.parametrize("origin", 10.0 ** np.arange(0, 19, 1.5))
def test_a_polynomial_far_from_its_origin_is_adjusted_for_or_refused_by_name(family, origin):
    u, arm, y = confounded(0)
    names = ["one", "arm", "t", "t2", "t3"]
    t = origin / 1e4 + u
    cs = ep.ConfidenceSequence(family, names=names, focus=["arm"]).update(powers(t, arm), y)
    try:
        found, focused = cs.confidence_set(), cs.focused_interval("arm")
        (lower, upper), radius = found.interval("arm"), found.radius
    except ep.InputError as error:
        assert origin > 1e6 and "t2, t3 are so nearly collinear" in str(error)
        return
    assert lower < 0 < upper and focused[0] < 0 < focused[1] and radius > 3


@pytest.mark.parametrize("coding", ["intercept", "one-hot"])
def test_nanosecond_stamps_are_refused_everywhere(coding):
    rng = np.random.default_rng(0)
    arm, z = rng.integers(0, 2, 600), rng.normal(size=600)
    X = np.column_stack([np.ones(600) if coding == "intercept" else 1 - arm, arm, 1.7e18 + 1e4 * z])
    y = 1.0 * (rng.poisson(np.exp(0.4 * arm + 0.5 * z)) > 0)
    forecaster = ep.ForecasterSequence("bernoulli", ep.PlugInForecaster("bernoulli"))
    for ask in (
        lambda: ep.ConfidenceSequence("bernoulli").update(X, y).confidence_set(),
        lambda: ep.ConfidenceSequence("bernoulli", norm_bound=9).update(X, y).bregman_ball(),
        lambda: ep.fixed_design_set(X, y, "bernoulli", bound="nml"),
        lambda: forecaster.update(X[:30], y[:30]).confidence_set(),
    ):
        with pytest.raises(ep.InputError, match=r"x0, (x1, )?x2 are so nearly collinear"):
            ask()


@pytest.mark.parametrize("seed", range(3))
def test_exact_collinearity_is_not_refused_even_beside_timestamps(seed):
    u, arm, y = confounded(seed, 400)
    t = EPOCH + 43_200 * u
    plain = ep.ConfidenceSequence("poisson").update(powers(t, arm, 1), y).confidence_set()
    for extra in t / 86_400, t - EPOCH, np.full(400, 7.0), np.zeros(400):
        cs = ep.ConfidenceSequence("poisson").update(np.c_[powers(t, arm, 1), extra], y)
        found = cs.confidence_set()
        assert found.estimate(1) == pytest.approx(plain.estimate(1), abs=1e-6)
        assert np.isfinite(found.interval(1)).all() and found.interval(3) == (-math.inf, math.inf)


def test_a_negative_radius_from_an_evidence_is_a_fault_and_not_a_finding():
    X, y, _, _ = oracles.problem("poisson", 50, 2, 0)
    cs = ep.ConfidenceSequence("poisson").update(X, y)
    seen, budget = cs.snapshot.observed, cs.snapshot.problem.budget
    impossible = seen.geometry.minimum.value - 10
    found = likelihood_set(seen, Certificate(impossible, Basis.BOUND, ""), budget)
    for ask in lambda: found.is_empty, lambda: found.interval(0), lambda: found.contains([0, 0]):
        with pytest.raises(ep.InputError, match="numerical fault"):
            ask()
    # A forecaster may really do that well, when the data drift.
    assert likelihood_set(seen, Certificate(impossible, Basis.FORECAST, ""), budget).is_empty


def stamped(seed):
    u, arm, y = confounded(seed, 3000)
    return pd.DataFrame({"t": EPOCH + 43_200 * (u + 1), "arm": arm, "y": y})


def test_a_monitor_refuses_whole_and_passes_over_early_looks_that_later_rows_settle():
    monitor = ep.Monitor("y ~ arm + t + I(t**2) + I(t**3)", "poisson")
    with pytest.raises(ep.InputError, match=r"Intercept, t, I\(t \*\* 2\), I\(t \*\* 3\) are"):
        monitor.update(stamped(0))
    assert monitor.n == 0
    monitor = ep.Monitor("y ~ arm + t + I(t**2)", "poisson", method="variational")
    history = monitor.catch_up(stamped(0)[:400], 10).history().query("coefficient == 'arm'")
    assert np.isinf(history.upper.iloc[0]) and np.isfinite(history.upper.iloc[-1])


def test_a_stored_monitor_with_such_columns_opens_and_draws_no_conclusion(tmp_path):
    ep.Monitor.load(FIXTURES / "collinear-v1.json").save(tmp_path / "state.db")
    loaded = ep.Monitor.load(tmp_path / "state.db")
    assert np.isfinite(loaded._record.readings("arm[T.B]")[-1]).all()  # as it was stored
    assert np.isinf(loaded.history().upper).all() and (loaded.history().p_value == 1).all()
    found = loaded.findings()
    assert found.guarantee_in_doubt and "nearly collinear" in found.warnings[0]
    assert "no conclusion is safe" in str(loaded) and json.dumps(found.as_dict(), allow_nan=False)
    loaded.report(tmp_path / "page.html")


def test_particles_that_replay_differently_are_reported(tmp_path):
    monitor = ep.Monitor("y ~ treated", method=ep.SMC(256)).update(oracles.trial_frame(100, 0))
    monitor.save(tmp_path / "same.json")
    (look,) = monitor._record.looks
    other = replace(look, radius=look.radius | {"exact": look.radius["exact"] + 0.03})
    monitor._record = replace(monitor._record, looks=(other,))
    monitor.save(tmp_path / "other.json")
    assert not ep.Monitor.load(tmp_path / "same.json").warnings
    with pytest.warns(ep.MonitorWarning, match="twice δ"):
        ep.Monitor.load(tmp_path / "other.json").update(oracles.trial_frame(50, 1))


exponents, origins = st.integers(-15, 15), st.sampled_from([0.0, 1.0, -40.0, 2e3, 1e5])


@given(
    st.sampled_from(["bernoulli", "binomial", "poisson", "gaussian"]),
    st.tuples(exponents, exponents),
    st.tuples(origins, origins),
    st.integers(0, 100),
)
def test_the_units_and_origins_of_columns_change_no_interval(family, scales, shifts, seed):
    """With X' = X A, the prior of A⁻¹θ gives the same intervals for the same contrasts."""
    X, y, extra, _ = oracles.problem(family, 80, 3, seed)
    units = 10.0 ** np.array([0, *scales])
    shift = np.eye(3)
    shift[0, 1:] = shifts
    A, back = shift * units, (2 * np.eye(3) - shift) / units[:, None]
    first = oracles.exact(family, ep.Normal(scale=2.0), method="variational")
    second = oracles.exact(family, ep.Normal(cov=4 * back @ back.T), method="variational")
    wanted = first.update(X, y, **extra).confidence_set().intervals()
    found = second.update(X @ A, y, **extra).confidence_set()
    np.testing.assert_allclose([found.interval(row) for row in A], wanted, atol=2e-4)


@given(st.sampled_from(["bernoulli", "poisson"]), exponents, exponents, st.integers(0, 100))
def test_the_units_of_columns_change_no_focused_interval(family, first, second, seed):
    X, y, extra, _ = oracles.problem(family, 80, 3, seed)
    intervals = []
    for units in np.ones(3), 10.0 ** np.array([0, first, second]):
        cs = oracles.exact(family, ep.Normal(scale=2 / units), 0.05, "variational", focus=1)
        intervals.append(units[1] * np.array(cs.update(X * units, y, **extra).focused_interval(1)))
    np.testing.assert_allclose(*intervals, atol=1e-5)


@given(st.booleans(), st.booleans(), st.integers(-25, 25), origins, st.integers(0, 100))
def test_the_unit_and_origin_of_an_outcome_change_no_interval(
    known, oblivious, power, origin, seed
):
    X, y, _, _ = oracles.problem("gaussian", 60, 3, seed)
    intervals = []
    for unit, shift in (1.0, 0.0), (10.0**power, origin):
        mean = unit * np.array([shift, 0, 0])
        if known:
            model = ep.Gaussian(unit), ep.Normal(mean, 2 * unit)
        else:
            model = "gaussian", ep.NormalInverseGamma(mean, 4.0, 2.0, unit**2)
        cs = oracles.exact(*model, focus=[1], oblivious=oblivious)
        joint = cs.update(X, unit * (y + shift)).confidence_set()
        ends = np.vstack([joint.intervals() - mean[:, None], cs.focused_interval(1)])
        intervals.append([*ends.ravel() / unit, joint.estimate(1) / unit, cs.log_e_value(1)])
    np.testing.assert_allclose(*intervals, atol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1e-30, 1e30])
def test_tiny_and_huge_outcomes_have_the_least_squares_estimate(unit):
    X, y, _, theta = oracles.problem("gaussian", 400, 2, 0)
    cs = ep.ConfidenceSequence("gaussian", focus=[1], oblivious=True).update(X, unit * y)
    ends = np.array(cs.focused_interval(1)) / unit
    assert ends[0] < theta[1] < ends[1]
    assert ends.mean() == pytest.approx(np.linalg.lstsq(X, y)[0][1], rel=1e-9)


@pytest.mark.parametrize("dispersion", [1e9, 1e14, 1e18, 1e100])
@pytest.mark.parametrize("method", ["variational", "smc"])
def test_a_huge_dispersion_gives_the_poisson_set(dispersion, method):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(5000), rng.integers(0, 2, 5000)])
    y = rng.poisson(np.exp(X @ [-4, 0.5]))
    wanted, found = (
        ep.ConfidenceSequence(family, method=method, focus=[1]).update(X, y)
        for family in ("poisson", ep.NegativeBinomial(dispersion))
    )
    radius = wanted.confidence_set().radius
    assert found.confidence_set().radius == pytest.approx(
        radius, abs=0.3 if method == "smc" else 0.01
    )
    np.testing.assert_allclose(found.focused_interval(1), wanted.focused_interval(1), atol=0.03)
    ends = found.confidence_set().intervals(), wanted.confidence_set().intervals()
    np.testing.assert_allclose(*ends, atol=0.02)


def test_a_dispersion_past_the_limit_is_refused():
    with pytest.raises(ep.InputError, match="use the Poisson"):
        ep.NegativeBinomial(1e101)


@pytest.mark.parametrize("visitors", [100, 10_000, 200_000, 10**7, 10**9])
def test_a_focus_is_as_narrow_for_large_counts(visitors):
    X = np.column_stack([np.ones(56), np.arange(56) % 2])
    for seed in range(3):
        y = np.random.default_rng(seed).binomial(visitors, 0.05, 56)
        cs = ep.ConfidenceSequence("binomial", focus=[1]).update(X, y, trials=visitors)
        lower, upper = cs.focused_interval(1)
        error = math.sqrt(2 / (28 * visitors * 0.05 * 0.95))
        assert lower < 0 < upper < lower + 2 * (4.2 if visitors < 10**7 else 7) * error
        assert cs.log_e_value(1, upper, focused=True) == pytest.approx(math.log(20), abs=0.02)


@pytest.mark.parametrize("origin", [1e11, 1e12, 1e13])
def test_columns_that_nearly_cancel_give_a_set_that_holds_the_right_one(origin):
    """Whole numbers are stored exactly, so centring them loses nothing, and gives the right set."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        arm, t = rng.integers(0, 2, 2000), rng.integers(-3, 4, 2000)
        y = rng.poisson(np.exp(3 + 0.5 * t))
        X, model = powers(t, arm, 1), ("poisson", ep.Normal(), 0.05, "variational")
        right = oracles.exact(*model).update(X, y)
        raw = oracles.exact("poisson").update(powers(t + origin, arm, 1), y).snapshot
        found = likelihood_set(raw.observed, right.snapshot.certificate(), raw.problem.budget)
        (lower, upper), wanted = found.interval(1), right.confidence_set().interval(1)
        assert lower <= wanted[0] + 1e-7 and wanted[1] - 1e-7 <= upper < 1


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
@pytest.mark.parametrize("design", ["interaction", "latency", "seconds", "dummies", "digits"])
def test_a_faint_confounder_is_refused_wherever_it_hides(family, design):
    rng = np.random.default_rng(0)
    z, group, sent = rng.normal(size=4000), rng.integers(0, 2, 4000), rng.uniform(0, 2e15, 4000)
    arm = z + rng.normal(size=4000) > 0
    hidden = {
        "interaction": [group, group * (1.7e18 + 1e4 * z)],
        "latency": [1.7e18 + sent, 1.7e18 + sent + 2e4 + 5e3 * z],
        "dummies": [~arm, 1.7e18 + sent, 1.7e18 + sent + 2e4 + 1e3 * z],
        "digits": [(3 + sent / 4e14).round(14), (3 + sent / 4e14 + 5e-14 * z).round(14)],
        "seconds": [EPOCH + 1e-5 * z],
    }[design]
    y = rng.poisson(np.exp(0.4 * z * (group if design == "interaction" else 1)))
    cs = ep.ConfidenceSequence(family, focus=[1], oblivious=True)
    with pytest.raises(ep.InputError, match="so nearly collinear"):
        cs.update(np.column_stack([np.ones(4000), arm, *hidden]), y).focused_interval(1)


@pytest.mark.parametrize("norm_bound", [None, 3.0])
@pytest.mark.parametrize("length", [0.3, 1.0])
def test_kernel_features_whose_spectrum_fades_are_not_refused(length, norm_bound):
    for seed, n in enumerate([12, 30, 200, 1000]):
        rng = np.random.default_rng(seed)
        X = np.exp(-(((rng.random((n, 1)) - np.linspace(0, 1, 20)) / length) ** 2) / 2)
        theta = rng.normal(0, 0.3, 20)
        for law, family in ("gaussian", ep.Gaussian(1.0)), ("poisson", "poisson"):
            cs = ep.ConfidenceSequence(
                family, ep.Normal(scale=1.0), 0.05, "variational", norm_bound
            )
            assert theta in cs.update(X, oracles.outcomes(rng, law, X @ theta)).confidence_set()


@pytest.mark.parametrize("digits", [15, 17])
def test_a_dependence_that_is_exact_but_for_its_last_digits_is_not_refused(digits):
    X, y, _, _ = oracles.problem("poisson", 500, 3, 0)
    shares = np.random.default_rng(0).dirichlet(np.ones(5), 500)
    plain = ep.ConfidenceSequence("poisson").update(X, y).confidence_set()
    for column in shares.sum(axis=1), X[:, 2] / 3 + 0.1:
        saved = [float(f"{value:.{digits}g}") for value in column]
        found = ep.ConfidenceSequence("poisson").update(np.c_[X, saved], y).confidence_set()
        assert found.estimate(1) == pytest.approx(plain.estimate(1), abs=1e-6)


def test_a_stored_early_look_that_would_now_be_refused_is_flagged():
    loaded = ep.Monitor.load(FIXTURES / "collinear-at-first-v1.json")
    stored = loaded.summary().upper["arm[T.B]"]  # by an earlier release's solver
    assert loaded.contrast("arm[T.B]").upper == pytest.approx(stored, 1e-4)
    with pytest.warns(ep.MonitorWarning, match="cannot be trusted"):
        loaded.update(pd.DataFrame({"score": [0.1], "arm": "A", "time": 1.7002e9}))


@pytest.mark.parametrize("seed", range(3))
def test_exact_dependences_on_dates_and_columns_saved_with_15_digits_are_not_refused(seed):
    rng = np.random.default_rng(seed)
    arm, months, y = rng.integers(0, 2, 1000), rng.integers(12, 24, 1000), rng.poisson(1, 1000)
    sites, day = np.eye(3)[rng.integers(0, 3, 1000)], rng.integers(0, 28, (1000, 1))
    years = [float(f"{value:.15g}") for value in months / 12]
    for raw, plain in (
        ([sites, sites * (day + 20240301), day + 20240301], [sites, sites * day]),
        ([months, years, months >= 18], [months, months >= 18]),
    ):
        found, wanted = (
            ep.ConfidenceSequence("poisson")
            .update(np.column_stack([np.ones(1000), arm, *columns]), y)
            .confidence_set()
            .estimate(1)
            for columns in (raw, plain)
        )
        assert found == pytest.approx(wanted, abs=1e-5)
