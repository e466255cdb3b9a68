"""The adaptive bound as users meet it, and the prior that learns its scale."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import oracles
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from laws import FAMILIES
from scipy import special, stats

import ewa_pp as ep
from ewa_pp.evidence.learnt_scale import _LARGEST as LARGEST, learnt_scale_certificate
from ewa_pp.priors import learnt_scale

STORED = Path(__file__).parent / "fixtures" / "state-v1-adaptive.json"


def adaptive(family, X, y, extra=None, **options):
    options = {"method": "variational", "bound": "adaptive"} | options
    return ep.ConfidenceSequence(family, **options).update(X, y, **extra or {})


def log_prior(points, has_level):
    """The hierarchy written out, at points (..., d)."""
    normal = stats.norm.logpdf(points[..., None], scale=2.0**learnt_scale.OCTAVES)
    peak = normal.max(axis=-1, keepdims=True)
    own = np.log(np.exp(normal - peak) @ learnt_scale.OWN.T) + peak
    if has_level:
        own[..., 0, :] = special.logsumexp(normal[..., 0, :], -1, learnt_scale.LEVEL)[..., None]
    return special.logsumexp(own.sum(axis=-2), -1, learnt_scale.SHARED)


@given(st.integers(0, 10**6), st.booleans(), st.floats(0.1, 30))
def test_a_tangent_touches_the_prior_and_stays_under_it(seed, has_level, spread):
    for law in learnt_scale.SHARED, learnt_scale.OWN, learnt_scale.LEVEL:
        assert law.sum(axis=-1) == pytest.approx(1, abs=1e-12)
    rng = np.random.default_rng(seed)
    at = np.exp(rng.uniform(-spread, spread / 2, 3))
    points = np.vstack([at, at * rng.normal(0, 2, (50, 3))])
    precisions, charge = learnt_scale.tangent(at**2, has_level)
    under = charge + stats.norm.logpdf(points, scale=precisions**-0.5).sum(axis=1)
    gaps = log_prior(points, has_level) - under
    assert abs(gaps[0]) < 1e-9 and gaps.min() > -1e-9


@pytest.mark.parametrize("law", ["bernoulli", "poisson", "gaussian"])
@pytest.mark.parametrize("unit", [1.0, 1e4])
def test_its_evidence_is_bounded_closely_from_below(law, unit):
    rng = np.random.default_rng(1)
    X = oracles.design(rng, 150, 2)
    y = oracles.outcomes(rng, law, X @ [-1.5, 0.9])
    to_slopes = np.array([[1, X[0, 1]], [0, 1 / unit]])

    def integrand(thetas):  # in the units of X; the sequence is given X times (1, unit)
        prior = log_prior(np.asarray(thetas) @ to_slopes.T, True) - np.log(unit)
        return prior + oracles.log_likelihood(law, X, y, thetas)

    snapshot = adaptive(ep.Gaussian(1.0) if law == "gaussian" else law, X * [1, unit], y).snapshot
    found = learnt_scale_certificate(snapshot.problem, snapshot.observed.geometry)
    u, v = np.linspace(-3.5, 0, 90), np.linspace(0.01, 2.2, 90)
    logs = [integrand(np.column_stack([u, np.full(90, slope)])) for slope in v]
    assert 0 < special.logsumexp(logs) + np.log((u[1] - u[0]) * (v[1] - v[0])) + found.loss < 0.3


@settings(max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from(FAMILIES),
    st.sampled_from([None, 4.0]),
    st.sampled_from([1, 3, 12, 100, 1500]),
)
def test_it_is_never_much_wider_than_exact_and_its_e_values_agree(seed, families, norm_bound, n):
    X, y, extra, _ = oracles.problem(families[1], n, 3, seed)
    cs = adaptive(families[0], X, y, extra, norm_bound=norm_bound)
    found, exact = cs.confidence_set(), cs.confidence_set("exact")
    assert found.threshold <= exact.threshold + 1.1 and found.radius <= exact.radius + 1.1
    wide = adaptive(families[0], X, y, extra, norm_bound=norm_bound, bound="exact", delta=0.016)
    (lower, upper), (floor, ceiling) = found.interval(1), wide.confidence_set().interval(1)
    parts = np.array([[-r.support(-np.eye(3)[1]), r.support(np.eye(3)[1])] for r in found.regions])
    assert (lower, upper) == pytest.approx((parts[:, 0].max(), parts[:, 1].min()))
    assert floor - 1e-5 <= lower < upper <= ceiling + 1e-5
    if upper - lower < 50:
        step = 1e-3 * (upper - lower)
        assert cs.log_e_value(1, upper - step) < np.log(20) < cs.log_e_value(1, upper + step)
        assert cs.log_e_value(1, lower + step) < np.log(20) < cs.log_e_value(1, lower - step)


def test_the_set_of_all_rows_gives_each_prior_a_third():
    X, y, _, _ = oracles.problem("poisson", 30, 2, seed=0)
    cs = adaptive("poisson", X, y, prior=ep.Normal(scale=1.0))
    second = learnt_scale_certificate(cs.snapshot.problem, cs.snapshot.observed.geometry).loss
    average = (np.exp(cs.evidence.lower) + np.exp(-second)) / 3
    assert cs.confidence_set().threshold == pytest.approx(np.log(20 / average))


@pytest.mark.parametrize(("family", "law"), FAMILIES)
def test_the_radius_is_far_smaller_and_nearly_free_of_n_and_of_batching(family, law):
    X, y, extra, theta = oracles.problem(law, 20_000, 6, seed=3)
    cs, radii = ep.ConfidenceSequence(family, method="variational", bound="adaptive"), []
    for n in 7, 500, 2500, 2501, 20_000:
        new = slice(cs.n, n)
        radii.append(cs.update(X[new], y[new], **{k: v[new] for k, v in extra.items()}).radii())
    assert radii[-1]["adaptive"] < min(0.55 * radii[-1]["exact"], radii[2]["adaptive"] + 1)
    found, whole = cs.confidence_set(), adaptive(family, X, y, extra).confidence_set()
    assert found.intervals() == pytest.approx(whole.intervals(), abs=1e-9)
    assert found.guarantee == whole.guarantee and theta in found
    assert f"centred on the truth, from row {found.first_row:,}" in found.guarantee
    assert [earlier.radii() for earlier in cs.replay([2500])] == [pytest.approx(radii[2])]


def test_the_radius_is_that_of_equal_volume_by_counting_points():
    X, y, _, _ = oracles.problem("bernoulli", 6000, 3, seed=0)
    X[:, 2] = (np.arange(6000) > 3000) & (X[:, 2] > 0)  # a late level, which no epoch scores
    y = oracles.outcomes(np.random.default_rng(0), "bernoulli", X @ [-1, 0.3, 0.1])
    cs = adaptive("bernoulli", X, y, prior=ep.Normal(scale=50))
    found = cs.confidence_set()
    points = np.random.default_rng(1).uniform(*found.outer.intervals().T, (3000, 3))
    inside = [sum(map(each.contains, points)) for each in (found, found.outer)]
    assert inside[0] < 0.9 * inside[1]
    directions = np.random.default_rng(2).normal(size=(30, 3)) * [1, 1, 0.3]
    each = np.array([part.support(directions) for part in (found.outer, found.cut.inner)])
    assert found.support(directions) == pytest.approx(each.min(axis=0))
    assert found.radius == pytest.approx(
        found.outer.radius * (inside[0] / inside[1]) ** (2 / 3), 0.05
    )


def test_a_level_with_no_events_blocks_nothing_else():
    X, y, extra, _ = oracles.problem("bernoulli", 20_000, 8, seed=0)
    rare = np.arange(20_000) % 500 == 7
    cs = adaptive("bernoulli", np.column_stack([X, rare]), y * ~rare, extra)
    found, exact = cs.confidence_set().intervals(), cs.confidence_set("exact").intervals()
    assert found[-1, 0] == -np.inf and (np.diff(found[:-1]) < 0.72 * np.diff(exact[:-1])).all()


def test_daily_totals_gain_as_single_rows_do():
    X = np.column_stack([np.ones(84), np.tile(np.eye(3)[:, 1:], (28, 1))])
    y = np.random.default_rng(0).binomial(3000, 0.1, 84)
    radii = adaptive("binomial", X, y, {"trials": 3000}).radii()
    assert radii["adaptive"] < 0.65 * radii["exact"]


def test_early_rows_that_disagree_leave_no_sliver():
    y = np.random.default_rng(0).normal(size=3000) + 60 * (np.arange(3000) < 10)
    found = adaptive(ep.Gaussian(1.0), np.ones((3000, 1)), y).confidence_set()
    assert found.cut is None and found.first_row == 1 and [y.mean()] in found


@pytest.mark.parametrize(
    "options",
    [{"method": ep.SMC(256)}, {"method": "bridge"}, {"prior": ep.SpikeSlab()}],
    ids=["smc", "bridge", "sparse"],
)
def test_every_method_and_prior_takes_it(options):
    X, y, extra, theta = oracles.problem("poisson", 1500, 3, seed=1)
    cs = adaptive("poisson", X, y, extra, **options)
    assert theta in cs.confidence_set() and cs.radii()["adaptive"] < cs.radii()["exact"]


def test_it_is_chosen_in_advance():
    with pytest.raises(ep.AssumptionError, match="chosen in advance"):
        oracles.exact("poisson").update([1.0], 2).confidence_set("adaptive")
    with pytest.raises(ep.InputError, match='"adaptive", "exact"'):
        ep.Monitor("y ~ x", bound="tight")
    with pytest.raises(ep.AssumptionError, match="does not support the logdet"):
        ep.ConfidenceSequence("poisson", bound="logdet")
    assert "adaptive" not in oracles.exact("poisson").update([1.0], 2).radii()
    assert ep.ConfidenceSequence("poisson", bound="adaptive").confidence_set().contains([9.0, 9.0])


def monitor():
    return ep.Monitor("y ~ treated + arm + age", focus="treated", bound="adaptive", effect_size=0.3)


def test_a_monitor_names_its_forecaster_and_resumes_only_under_the_same_bound(tmp_path):
    frame, path = oracles.trial_frame(4000, 0), tmp_path / "state.json"
    monitor().catch_up(frame[:2000], 1000).save(path)
    resumed, whole = monitor().resume(path).catch_up(frame, 1000), monitor().catch_up(frame, 1000)
    pd.testing.assert_frame_equal(resumed.history(), whole.history())
    found, row = resumed.findings().as_dict(), whole.sequence.confidence_set().first_row
    assert found["set_by"] == {"forecaster": "a forecaster centred on the truth", "first_row": row}
    assert found["radius"]["adaptive"] < 0.7 * found["radius"]["exact"]
    resumed.report(tmp_path / "page.html")
    assert f"the rows from {row} on" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(ep.InputError, match=r"bound was 'adaptive'.*effect_size was 0.3"):
        ep.Monitor.load(path, bound="exact", effect_size=0.5)


def test_a_stored_adaptive_stream_is_replayed_by_the_same_martingales():
    """If this fails after a retuning, stored looks and new ones no longer share one δ."""
    stored, again = ep.Monitor.load(STORED), monitor()
    again._record = replace(again._record, scheme="apart")
    again.catch_up(oracles.trial_frame(1200, 5), 600)
    pd.testing.assert_frame_equal(stored.history(True), again.history(True), rtol=1e-5, atol=1e-5)
    old, new = (each.history()[["lower", "upper"]].to_numpy() for each in (stored, again))
    assert (np.abs(new - old) < 0.004 * np.diff(old)).all()  # a focus's solver stops sooner now
    assert again.sequence.confidence_set().first_row > 1


def test_a_stored_stream_with_every_slope_focused_is_replayed_by_the_same_martingales():
    stored = ep.Monitor.load(STORED.with_name("monitor-v4.db"))
    again = ep.Monitor(**stored.options).catch_up(oracles.trial_frame(1200, 5), 600)
    pd.testing.assert_frame_equal(stored.history(), again.history(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("law", ["bernoulli", "gaussian"])
def test_a_column_that_grows_with_time_keeps_much_of_the_gain(law):
    X, y, extra, _ = oracles.problem(law, 20_000, 10, seed=0)
    radii = adaptive(law, np.column_stack([X, 1.7e9 + 60 * np.arange(20_000)]), y, extra).radii()
    assert radii["adaptive"] < 0.6 * radii["exact"]


@pytest.mark.parametrize(("column", "noise"), [(1.0, 1e-10), (1e-12, 1e-11), (1.0, 1e-60)])
def test_tiny_units_change_no_epoch_and_break_nothing(column, noise):
    for seed in range(10):
        X, y, _, _ = oracles.problem("gaussian", 400, 2, seed)
        plain, tiny = (
            adaptive("gaussian", X, y),
            adaptive("gaussian", X * [1, column], y * noise, focus=[1]),
        )
        wanted = plain.confidence_set().cut.inner.interval(1)
        found = np.array(tiny.confidence_set().interval(1)) * column / noise
        assert found == pytest.approx(wanted, abs=1e-4)
        assert tiny.focused_interval(1)[0] < tiny.confidence_set().estimate(1)
    assert learnt_scale.tangent(np.array([LARGEST, 1.0]), True)[1] < 0
    for squares in LARGEST ** np.random.default_rng(0).random((100, 3)):
        assert learnt_scale.tangent(squares, True)[1] < 0  # or it would shrink the set


@pytest.mark.parametrize("bound", ["exact", "adaptive"])
def test_the_looks_at_a_first_run_of_zeros_stay_withdrawn(bound):
    rng = np.random.default_rng(0)
    spend = rng.exponential(100, 1000) * (rng.random(1000) < 0.02) * (np.arange(1000) > 200)
    frame = pd.DataFrame({"spend": spend, "arm": rng.integers(0, 2, 1000)})
    watched = ep.Monitor("spend ~ arm", "gaussian", bound=bound)
    with pytest.warns(ep.MonitorWarning, match="fits every outcome exactly"):
        watched.catch_up(frame[:200], 100)
    looks = watched.catch_up(frame, 100).history()
    assert np.isinf(looks.query("n <= 200").upper).all()
    assert (looks.query("coefficient == 'arm'").eval("running_upper - running_lower") > 1).all()


def test_the_doubt_about_a_narrow_early_look_does_not_lapse():
    rng = np.random.default_rng(0)
    y = rng.normal(size=20_000) * np.where(np.arange(20_000) < 100, 1, 30)
    with pytest.warns(ep.MonitorWarning, match="earlier look"):
        watched = ep.Monitor("y ~ 1", "gaussian").catch_up(pd.DataFrame({"y": y[:200]}), 100)
    assert any("earlier look" in text for text in watched.catch_up(pd.DataFrame({"y": y})).warnings)


def test_a_look_at_every_one_of_a_few_gaussian_rows_raises_no_doubt():
    for seed in range(15, 45):
        frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(9, 2)), columns=["x", "y"])
        assert not ep.Monitor("y ~ x", "gaussian").catch_up(frame, 1).findings().guarantee_in_doubt


def test_the_plain_call_has_the_adaptive_bound_and_a_stored_exact_one_stays(tmp_path):
    X, y, extra, _ = oracles.problem("bernoulli", 5000, 8, seed=0)
    plain = ep.ConfidenceSequence("bernoulli").update(X, y, **extra)
    named = adaptive("bernoulli", X, y, extra, method="auto")
    assert plain.confidence_set().radius == named.radii()["adaptive"]
    assert plain.confidence_set().radius < 0.6 * plain.confidence_set("exact").radius
    ep.Monitor("y ~ x", bound="exact").save(path := tmp_path / "state.db")
    assert ep.Monitor("y ~ x").findings().bound == "adaptive"
    for options in {}, {"bound": "auto"}:
        assert ep.Monitor("y ~ x", **options).resume(path).findings().bound == "exact"


@pytest.mark.parametrize("seed", [1, 2, 5, 6])
def test_a_rare_class_in_a_small_arm_gives_a_set(seed):
    rng = np.random.default_rng(seed)
    X, y = np.c_[np.ones(100), rng.random(100) < 0.1], rng.choice(3, 100, p=[0.6, 0.3, 0.1])
    cs = ep.ConfidenceSequence(ep.Multinomial(3), method="variational").update(X, y)
    truth = np.log([0.5, 1, 1 / 6, 1])
    assert all(truth in each.confidence_set() for each in cs.replay(range(20, 101, 20)))
    assert max(np.abs(epoch.factor).max(initial=0) for epoch in cs.snapshot.epochs) < 100


def test_rows_that_are_sorted_by_outcome_within_days_are_still_covered():
    """The first rows then hold too few events, and an epoch that leaves them out is biased."""
    theta, n = np.array([-1, 0.3, 0.5]), 3000
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = np.c_[np.ones(n), rng.random(n) < 0.5, rng.normal(size=n)]
        y = oracles.outcomes(rng, "bernoulli", X @ theta)
        order = np.lexsort((y, np.arange(n) // 600))
        assert adaptive("bernoulli", X, y, {}, method="variational").confidence_set().cut
        assert theta in adaptive("bernoulli", X[order], y[order], {}).confidence_set()
