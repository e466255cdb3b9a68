"""A long stream's summary, against sums over its rows from SciPy's densities."""

import io
import warnings
from dataclasses import replace
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.data import Rows
from ewa_pp.graphs import Kernel
from ewa_pp.likelihood.expectation import hermite_rule
from ewa_pp.likelihood.summarised import Summarised
from ewa_pp.likelihood.taylor import Taylor
from ewa_pp.monitor import recent
from ewa_pp.optimize import summary
from ewa_pp.sets.focused.enclosure import Ellipsoid
from ewa_pp.sets.focused.local import local_bounds, sums_of

N = 140_000
AXES = np.eye(3)


@cache
def table(kind, n=N):
    rng = np.random.default_rng(len(kind))
    X = np.column_stack([np.ones(n), rng.random(n) < 0.4, rng.exponential(size=n)])
    X[:, 2] = {"rare": rng.random(n) < 1e-3, "unseen": 0, "separated": rng.random(n) < 1e-4}.get(
        kind, X[:, 2]
    )
    eta = X @ [-0.6, 0.02, -50 if kind == "separated" else 0.3]
    if kind == "raw":
        X[:, 2] = 1.7e9 + 3600 * X[:, 2].round(3)
    if kind == "poisson":
        return "poisson", X, rng.poisson(np.exp(eta))
    return "bernoulli", X, 1.0 * (rng.logistic(size=n) < eta)


def loss(kind, theta, moved=0.0, start=0):
    family, X, y = table(kind)
    eta, y = (X @ theta + moved)[start:], y[start:]
    if family == "poisson":
        return -stats.poisson.logpmf(y, np.exp(eta)).sum()
    return -special.log_expit((2 * y - 1) * eta).sum()


@cache
def sequence(kind):
    family, X, y = table(kind)
    cs = ep.ConfidenceSequence(family, focus=[1, 2]).update(X, y)
    assert isinstance(cs.snapshot.problem.loss, Summarised)
    return cs


def points(own, lengths):
    """So far from the anchor: along each axis both ways, and at random."""
    v = np.vstack([AXES, -AXES, np.random.default_rng(0).normal(size=(4, 3))])
    v = np.vstack([length * v / np.linalg.norm(v, axis=1)[:, None] for length in lengths])
    return np.linalg.solve(own.matrix, (v - own.offset).T).T


@given(st.integers(0, 10**6), st.sampled_from(["bernoulli", "poisson"]), st.integers(1, 4))
def test_the_polynomial_keeps_within_its_remainder(seed, name, r):
    rng, family = np.random.default_rng(seed), ep.ConfidenceSequence(name).family
    Z, y = rng.lognormal(size=(30, r)) / 20 - 0.02, 1.0 * rng.integers(2, size=30)
    own = family.loss(Rows.of(Z, y, rng.normal(-3, 2, 30), np.ones(30)))
    taylor, v = Taylor.of(own, 3.0), rng.normal(size=(50, r)) * np.geomspace([0.1], 10, 50)
    eta, length = v @ Z.T + own.shift, np.linalg.norm(v, axis=1)
    psi = np.exp(eta) if name == "poisson" else np.logaddexp(0, eta)
    bounds = taylor.remainders(v)
    assert (np.abs(taylor.values(v) - (psi - y * eta).sum(axis=1)) <= bounds + 1e-12).all()
    assert (bounds <= taylor.worst * length**5 * (1 + 1e-9))[length <= 3].all()
    for point in v[::7]:
        gap = own.derivatives(point)[2] - taylor.least_hessian(point)
        assert np.linalg.eigvalsh(gap)[0] > -1e-12


def test_the_polynomials_mean_and_slopes_are_those_of_quadrature():
    rng = np.random.default_rng(0)
    rows = Rows.of(rng.exponential(size=(9, 2)), np.ones(9), rng.normal(size=9), np.ones(9))
    taylor, (nodes, weights) = Taylor.of(ep.Poisson().loss(rows), 1.0), hermite_rule(4)
    factor, v = rng.normal(size=(2, 2)), rng.normal(size=2)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2) @ factor.T

    def mean(at):
        return np.outer(weights, weights).ravel() @ taylor.values(at + grid)

    value, slope, hessian = (k[0] for k in taylor.derivatives(v[None], factor @ factor.T))
    assert value == pytest.approx(mean(v))
    assert slope == pytest.approx(sm.tools.numdiff.approx_fprime(v, mean, centered=True))
    assert hessian == pytest.approx(sm.tools.numdiff.approx_hess(v, mean), rel=1e-5)


@pytest.mark.parametrize("kind", ["skewed", "poisson", "raw"])
@pytest.mark.parametrize("start", [0, 5000])
def test_the_loss_is_within_its_allowance_near_and_far(kind, start):
    cs = sequence(kind)
    own = summary.summarised(cs.family, cs.rows, start)
    thetas = points(own, [0.999 * own.radius, 4 * own.radius])
    exact = np.array([loss(kind, theta, start=start) for theta in thetas])
    ways = own.batch(thetas), own.probe(thetas, own.start)[0], own.derivatives_at(thetas)[0]
    gaps = np.abs([*ways, [*map(own.value, thetas)]] - exact)
    assert own.error / 200 < gaps.max() < own.error / 2 <= summary.MOST_ERROR
    assert min(own.rounding(own.start), own.cancellation(own.start, 0 * own.start)) > own.error


@pytest.mark.parametrize("width", [1.0, 100.0])
def test_the_mean_loss_is_that_of_the_lognormal_within_the_ball_and_beyond(width):
    (_, X, y), own = table("poisson"), sequence("poisson").snapshot.problem.loss
    factor = width * np.linalg.inv(own.matrix)
    variance = ((X @ factor) ** 2).sum(axis=1)
    wanted = loss("poisson", own.start) + np.exp(X @ own.start) @ np.expm1(variance / 2)
    found = own.expectation(own.start, factor, len(y))[0]
    assert found == pytest.approx(wanted, abs=own.error / 2)


@pytest.mark.parametrize("kind", ["skewed", "poisson"])
def test_a_far_profile_is_a_lower_bound_and_a_useful_one(kind):
    found = sequence(kind).confidence_set("exact")
    fit, errors = found.center, np.diff(found.intervals()).ravel() / 2 / (2 * found.radius) ** 0.5
    for j, far in (0, 25), (2, -25), (2, 40), (1, -200):
        value = fit[j] + far * errors[j]

        def profile(rest, j=j, value=value):
            return loss(kind, np.insert(rest, j, value))

        least = optimize.minimize(profile, np.delete(fit, j), tol=1e-2).fun - found.threshold
        assert (0.5 if abs(far) < 100 else 0.1) * least < found.excess(j, value) < least - 1


@pytest.mark.parametrize("kind", ["skewed", "poisson", "raw", "rare", "unseen", "separated"])
def test_the_sets_hold_those_of_the_rows_and_are_hardly_wider(kind, monkeypatch):
    def results(cs):
        sets = cs.confidence_set("exact").intervals(), cs.confidence_set().intervals()
        return np.vstack([*sets, *map(cs.focused_interval, cs.focus)]), cs.evidence

    ends, evidence = results(sequence(kind))
    monkeypatch.setattr(summary, "LEAST_ROWS", np.inf)
    family, X, y = table(kind)
    wanted, plain = results(ep.ConfidenceSequence(family, focus=[1, 2]).update(X, y))
    finite = np.isfinite(wanted)
    assert (np.isfinite(ends) == finite).all()
    widths = np.nan_to_num(np.diff(wanted), posinf=1.0)
    with np.errstate(invalid="ignore"):
        gained = ((ends - wanted) * [-1, 1] / widths)[finite]
    assert gained[:-4].min() > 0 and gained.min() > -5e-4 and gained.max() < 0.005
    assert evidence.estimate == pytest.approx(plain.estimate, abs=5 * plain.se + 1e-3)
    assert plain.lower - 0.05 < evidence.lower < plain.estimate + 3 * plain.se


@pytest.mark.parametrize("kind", ["skewed", "poisson"])
def test_the_kept_bound_on_each_bet_holds_throughout_a_ball_off_the_anchor(kind):
    focused = sequence(kind).statement._focused
    anchor, z = focused.tally.anchor, focused.whole().z
    ball = Ellipsoid(anchor.centre + anchor.spread @ [6, -4, 5], 3 * anchor.spread, 1.0)
    assert focused.tally.within(ball._replace(spread=4 * ball.spread)) is None
    local = local_bounds(focused.bets, ball, AXES[1:], None, focused.tally.within(ball))
    gaps, v = [], np.random.default_rng(0).normal(size=(6, 3))
    for theta in ball.centre + 0.999 * v / np.linalg.norm(v, axis=1)[:, None] @ ball.spread.T:
        for j in 3, 9, 19, 25:
            moved = (loss(kind, theta, focused.bets.steps[0, j] * own) for own in z.T.astype(float))
            true = loss(kind, theta) - np.array([*moved]) + focused.bets.log_weights[:, j]
            alone = replace(local, price=np.where(np.arange(32) == j, local.price, np.inf))
            gaps.append(true - alone.logs(theta[1:], True))
    assert (np.min(gaps, axis=0) > 0).all() and (np.min(gaps, axis=0) < 0.05).all()


@pytest.mark.parametrize("name", ["bernoulli", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_sums_that_are_moved_to_another_centre_still_bound_each_bet(name, seed):
    """With few rows and long steps, every term of the move matters."""
    rng = np.random.default_rng(seed)
    X, y = np.column_stack([np.ones(40), rng.exponential(size=40)]), rng.integers(2, size=40)
    bets = ep.ConfidenceSequence(name, focus=[1]).update(X, y).statement._focused.bets
    z, own = np.ones((40, 1)), bets.loss.rebased(0.1 * np.eye(2), np.array([-2.0, 0.0]))
    origin, basis = rng.choice([-1.0, 1.0], 2), 0.1 * np.eye(2)
    sums = sums_of(own, z, 1.6 * np.linalg.norm(own.X, axis=1)).rebased(basis, origin)
    ball = Ellipsoid([-2.0, 0.0] + 0.1 * origin, 0.1 * basis, 1.0)
    none = bets._replace(loss=own.take(slice(0)), z=z[:0])
    local, exact = local_bounds(none, ball, np.eye(2)[1:], None, sums), bets.loss
    for j, step in enumerate(bets.steps[0]):
        alone = replace(local, price=np.where(np.arange(32) == j, local.price, np.inf))
        for theta in ball.centre + np.array([[0, 0], [0.7, 0.7], [0.7, -0.7]]) @ ball.spread:
            true = exact.value(theta) - exact.value(theta + np.array([step, 0.0]))
            gap = true + bets.log_weights[0, j] - alone.logs(theta[1:], True)[0]
            assert -1e-9 < gap < abs(step)


def frame(kind="skewed", n=N):
    _, X, y = table(kind, n)
    return pd.DataFrame({"arm": np.where(X[:, 1], "b", "a"), "x": X[:, 2], "y": y})


def test_batches_branches_and_a_saved_state_give_the_same_look(tmp_path):
    rows, shown = frame(), ["estimate", "lower", "upper", "log_e_value"]
    whole = ep.Monitor("y ~ arm + x").update(rows).summary()[shown]
    monitor = ep.Monitor("y ~ arm + x").update(rows[:125_001]).update(rows[125_001:132_345])
    monitor.sequence.update(np.ones((9000, 3)), np.ones(9000)).focused_interval(1)
    monitor.save(tmp_path / "a.db")
    for each in monitor, ep.Monitor.load(tmp_path / "a.db"):
        pd.testing.assert_frame_equal(each.catch_up(rows).summary()[shown], whole, rtol=1e-9)


@pytest.mark.parametrize("saved", [False, True])
def test_a_look_reads_far_fewer_rows_than_it_has(saved, monkeypatch, tmp_path):
    rows, cells = frame(n=530_000), []
    monitor = ep.Monitor("y ~ arm + x").update(rows[:526_000])
    if saved:  # twice, since a run with no new rows must hand the sums on
        monitor.save(path := tmp_path / "a.db")
        ep.Monitor.load(path).catch_up(rows[:526_000]).save(path)
        monitor = ep.Monitor.load(path)
    for name in "values", "derivatives":
        work = getattr(Kernel, name)
        monkeypatch.setattr(Kernel, name, lambda k, x, f=work: cells.append(x.size) or f(k, x))
    monitor.update(rows[526_000:527_000]).findings()
    assert 1000 < sum(cells) < 3 * len(rows) and max(cells) < 30_000


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_a_state_file_carries_its_warnings_and_a_correction_drops_its_sums(family, tmp_path):
    rows, path = frame()[: 2**17 + 400].copy(), tmp_path / "a.db"
    rows.loc[:30_000, "y"] *= np.random.default_rng(0).random(30_001) < 0.8
    changed = rows.assign(y=rows.y.mask((rows.arm == "b") & rows.index.isin(range(4000)), 1.0))
    with warnings.catch_warnings(action="ignore"):
        ep.Monitor("y ~ arm + x", family).update(rows[:-200]).save(path)
        for whole in rows, changed:
            found = ep.Monitor.load(path).catch_up(whole).findings(["arm[T.b] + x"])
            wanted = ep.Monitor("y ~ arm + x", family).catch_up(whole[:-200]).catch_up(whole)
            wanted = wanted.findings(["arm[T.b] + x"])
            assert wanted.warnings and {*wanted.warnings} <= {*found.warnings}
            for part in "coefficients", "contrasts":
                for name, effect in getattr(wanted, part).items():
                    assert getattr(found, part)[name][:7] == pytest.approx(effect[:7], rel=1e-9)


@pytest.mark.parametrize("family", ["bernoulli", "gaussian"])
def test_the_newest_rows_are_checked_at_once_if_they_matter(family):
    """The last 1% are all in one arm, and the baseline jumps with them."""
    rows, new = frame()[: 2**17 + 1900].copy(), slice(2**17, None)
    with warnings.catch_warnings(action="error"):
        calm = ep.Monitor("y ~ arm + x", family).update(rows)
    assert calm._record.guard.seen.rows.n == 2**17
    rows.iloc[new, 0], rows.iloc[new, 2] = "b", 1.0
    with pytest.warns(ep.MonitorWarning, match="Drift"):
        jumped = ep.Monitor("y ~ arm + x", family).update(rows[: 2**17]).update(rows[new])
    assert jumped.sequence.focused_interval(1)[0] > 0 > jumped.summary()["lower"].iloc[1]


def test_overdispersed_totals_do_not_hide_an_arm_whose_last_rows_are_missing():
    """The arms are alike, and the rate follows the time of day."""
    rng, minutes = np.random.default_rng(2), np.arange(2**15 + 64).repeat(2)
    rate = special.expit(-2 + 0.5 * np.sin(2 * np.pi * (minutes - 2**15 + 330) / 1440))
    rows = pd.DataFrame({"arm": np.tile(["a", "b"], len(minutes) // 2), "n": 20_000})
    rows = rows.assign(y=rng.binomial(20_000, rate))[(minutes < 2**15) | (rows.arm == "b")]
    with warnings.catch_warnings(action="ignore"):
        monitor = ep.Monitor("y ~ arm", "binomial", trials="n", cumulative=False).update(rows)
    assert monitor.sequence.focused_interval(1)[0] > 0 > monitor.summary()["lower"].iloc[1]


def test_the_newest_rows_may_not_pull_one_estimate_as_far_as_all_together():
    rng, n = np.random.default_rng(0), 2**16
    X = np.column_stack([np.ones(n + 100), rng.integers(2, size=(n + 100, 29))])
    y = rng.normal(size=n + 100)
    X[n:, 1], y[n:] = 1.0, y[n:] + 1
    seen = ep.ConfidenceSequence("gaussian").update(X, y).snapshot.observed
    assert recent.checked_rows(seen, np.eye(30)[2:3]) == n
    assert recent.checked_rows(seen, np.eye(30)[1:3]) == n + 100


def test_a_summarised_sequence_can_go_to_a_worker():
    cs = sequence("skewed")
    wanted = cs.focused_interval(1), cs.confidence_set().interval(2)
    buffer = io.BytesIO()
    joblib.dump(cs, buffer)
    found = joblib.load(buffer)
    assert (found.focused_interval(1), found.confidence_set().interval(2)) == wanted


def test_the_particles_do_not_depend_on_whether_a_summary_would_serve(monkeypatch):
    def paid():
        cs = ep.ConfidenceSequence("bernoulli", method=ep.SMC(64)).update(*table("skewed")[1:])
        return cs.snapshot.certificate().loss

    first = paid()
    monkeypatch.setattr(summary, "LEAST_ROWS", np.inf)
    assert paid() == first


def test_a_fit_that_runs_away_from_the_anchor_reads_the_rows_again():
    _, X, y = table("skewed")
    y = np.where(np.arange(N) < 2**17, y, 1.0)
    cs = ep.ConfidenceSequence("bernoulli").update(X, y)
    assert not isinstance(cs.snapshot.problem.loss, Summarised)
    assert cs.confidence_set().center == pytest.approx(sm.Logit(y, X).fit(disp=0).params)


def test_a_stray_outcome_in_new_rows_is_named_and_blanks_are_counted():
    rows = frame()[:60].assign(y=lambda f: np.where(f.y, "yes", "no"))
    monitor = ep.Monitor("y ~ arm + x", blank="skip").update(rows[:40])
    with pytest.raises(ep.InputError, match="'maybe' is at row 45"):
        monitor.update(rows[40:].assign(y=lambda f: f.y.mask(f.index == 45, "maybe")))
    rows.loc[50, "x"] = np.nan
    with pytest.warns(ep.MonitorWarning, match="Dropped 1 of 60"):
        monitor.update(rows[40:])
    assert (monitor.sequence.rows.X[:, 2] == rows.x.dropna()).all()
