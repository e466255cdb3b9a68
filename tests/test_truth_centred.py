"""The epochs of the adaptive bound, against quadrature and simulation."""

import numpy as np
import oracles
import pytest
from hypothesis import given, strategies as st
from scipy import optimize, special, stats

import ewa_pp as ep
from ewa_pp.core import THIRD, epoch_weight
from ewa_pp.data import Rows
from ewa_pp.sets import epochs, truth_centred
from ewa_pp.sets.adaptive import cut_by

LEVEL = np.log(20)
FAMILIES = {
    "bernoulli": ep.Bernoulli(),
    "binomial": ep.Binomial(),
    "poisson": ep.Poisson(),
    "negative_binomial": ep.NegativeBinomial(1.5),
    "gaussian": ep.Gaussian(40.0),
}


def log_likelihood(name, rows, thetas):
    eta = np.asarray(thetas) @ rows.X.T + rows.offset
    if name == "gaussian":
        return stats.norm.logpdf(rows.y, eta, 40.0).sum(axis=-1)
    if name == "negative_binomial":
        chance = special.expit(np.log(1.5) - eta.clip(-30, 300))
        return stats.nbinom.logpmf(rows.y, 1.5, chance).sum(axis=-1)
    return oracles.log_likelihood(name, rows.X, rows.y, thetas, rows.offset, rows.trials)


def sequence(family, n, d, seed, collinear=False):
    """Skewed columns in raw units."""
    rng, units = np.random.default_rng(seed), np.array([1.0, 300.0])[:d]
    X, offset = oracles.design(rng, n, d) * units, rng.normal(0, 0.3, n)
    y = family.sample(
        X @ (np.array([-1.0, 0.6])[:d] / units) + offset, 4 if family.has_trials else 1, rng
    )
    X = np.column_stack([X[:, 0], 2 * X[:, 0]]) if collinear else X
    cs = ep.ConfidenceSequence(family, method="variational", bound="adaptive")
    return cs.update(X, y, offset, 4 if family.has_trials else None)


def cuts(cs):
    snapshot, outer = cs.snapshot, cs.confidence_set().outer
    found = [cut_by(epoch, snapshot.observed, outer, LEVEL) for epoch in snapshot.epochs]
    assert any(found)
    return filter(None, found)


def edge(cut, direction, excess):
    """The point along `direction` from the epoch's fit at which its loss has risen by `excess`."""
    region, centre = cut.inner.region, cut.inner.center
    goal, step = region.minimum.value + excess, region.geometry.moving_basis @ direction
    return centre + step * optimize.brentq(lambda t: region.value(centre + t * step) - goal, 0, 300)


def test_the_weights_add_up_to_one():
    total = 2 * np.exp(THIRD) + sum(np.exp(epoch_weight(j)) for j in range(100_000))
    assert 1 - 1e-5 < total <= 1


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(("d", "collinear"), [(1, False), (2, False), (1, True)])
def test_the_bound_lies_under_the_martingale_by_quadrature(name, d, collinear):
    cs = sequence(FAMILIES[name], 300, d, seed=d, collinear=collinear)
    rng, outer, gaps = np.random.default_rng(0), cs.confidence_set().outer, []
    for cut in cuts(cs):
        rows, factor = cut.epoch.scored, cut.epoch.factor
        for excess in cut.inner.radius * np.array([0.2, 1.0, 1.0, 1.2, 3.0]):
            theta = edge(cut, rng.normal(size=rows.d), excess)

            def integrand(z, theta=theta, rows=rows, factor=factor):
                prior = stats.norm.logpdf(z).sum(axis=-1)
                return log_likelihood(name, rows, theta + z @ factor.T) + prior

            log_e = oracles.log_integral(integrand, factor.shape[1], points=61, smooth=True)
            log_e += epoch_weight(cut.epoch.number) - log_likelihood(name, rows, theta)
            K = -log_likelihood(name, cs.rows, theta) - outer.threshold + LEVEL
            assert cut.growth(excess) <= max(log_e, K) + 1e-4
            gaps += [max(log_e, K) - LEVEL] * bool(excess == cut.inner.radius)
    assert 0 <= min(gaps) + 1e-4 < 1.5


@pytest.mark.parametrize("noise", [1e-3, 500.0])
def test_with_unknown_variance_the_bound_is_the_least_martingale_over_sigma(noise):
    rng = np.random.default_rng(0)
    X = rng.gamma(2, 30, (60, 1))
    y = noise * (0.01 * X[:, 0] + rng.normal(size=60))
    cs = ep.ConfidenceSequence("gaussian", bound="adaptive").update(X, y)
    for cut in cuts(cs):
        rows, factor, shape = cut.epoch.scored, cut.epoch.factor[0, 0], cut.growth.shape
        for excess in cut.inner.radius * np.array([0.3, 1.0, 2.0]):
            (theta,) = edge(cut, np.ones(1), excess)

            def log_e(log_sigma, theta=theta, rows=rows, factor=factor, shape=shape):
                def integrand(point):
                    z, t = point[..., :1], point[..., 1:]  # t is the log of the Gamma variable
                    sigma = np.exp(log_sigma - t.clip(-50, 50) / 2)
                    fit = stats.norm.logpdf(
                        rows.y, (theta + sigma * factor * z) * rows.X.T[0], sigma
                    )
                    prior = stats.norm.logpdf(z) + stats.loggamma.logpdf(t + np.log(shape), shape)
                    return fit.sum(axis=-1) + prior[..., 0]

                truth = stats.norm.logpdf(rows.y, theta * rows.X[:, 0], np.exp(log_sigma)).sum()
                return oracles.log_integral(integrand, 2, points=61) - truth

            span = np.log(noise) + np.array([-0.5, 1.0])
            least = optimize.minimize_scalar(log_e, bounds=span, options={"xatol": 1e-3}).fun
            wanted = least + epoch_weight(cut.epoch.number)
            assert cut.growth(excess / cut.scale) == pytest.approx(wanted, abs=2e-3)
        assert cut.growth(cut.inner.radius / cut.scale) == pytest.approx(LEVEL, abs=1e-6)


@pytest.mark.parametrize("name", ["bernoulli", "poisson"])
@pytest.mark.parametrize("error", [0.0, -0.15, 0.15])
def test_every_rung_absorbs_the_prior_where_the_loss_is_far_from_quadratic(name, error):
    """Twelve events, so the loss flattens to the left. The fit m is off by `error`."""
    y, scale = 1.0 * (np.arange(400) < 12), 1.2
    rows = Rows.of(np.ones((400, 1)), y, np.zeros(400), np.ones(400))
    m = (np.log(0.03) if name == "poisson" else special.logit(0.03)) + error
    loss = FAMILIES[name].loss(rows).rebased(np.array([[scale]]), np.array([m]))
    ladder = truth_centred.absorbed(loss, -1.0, LEVEL, 12.0)

    def excess(z):
        return log_likelihood(name, rows, [m]) - log_likelihood(name, rows, m + scale * z[:, None])

    variance = 1 / (1 + loss.derivatives(np.zeros(1))[2].item())
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    cost = 1 + weights @ excess(nodes * variance**0.5) / weights.sum()
    cost += (variance - 1 - np.log(variance)) / 2
    x = excess(z := np.linspace(-4, 3, 2001))
    assert len(ladder.tops) > 2
    for top, slope, paid in zip(ladder.tops[1:], ladder.slopes[1:], ladder.costs[1:], strict=True):
        assert (slope * x - paid <= x - cost - z**2 / 2)[x <= top].all()
    x = excess(z := np.linspace(-40, 3, 400))
    assert (np.array([*map(ladder, x)]) <= np.maximum(x - cost - z**2 / 2, x - 12)).all()


@given(st.integers(0, 10**6))
def test_a_ladder_never_falls_and_crosses_the_level_at_its_reach(seed):
    for cut in cuts(sequence(ep.Poisson(), 500, 2, seed)):
        values = np.array([cut.growth(x) for x in np.linspace(0, 80, 200)])
        assert (np.diff(values) >= 0).all()
        assert cut.growth(cut.inner.radius - 1e-6) < LEVEL < cut.growth(cut.inner.radius + 1e-6)


@given(st.integers(20, 299), st.sampled_from(list(FAMILIES)))
def test_nothing_that_scores_a_row_has_seen_its_outcome(t, name):
    family = FAMILIES[name]
    rows = sequence(family, 300, 2, t).rows
    plan = epochs.schedule(epochs.sizes(family, rows), 2)
    t = min((start for start, _ in plan), key=lambda start: abs(start - t))
    X, y = rows.X.copy(), rows.y.copy()
    y[t:], X[t + 1 :] = y[t:] == 0, -X[t + 1 :]
    other = Rows.of(X, y, rows.offset, rows.trials)

    def begun(rows):
        plan = epochs.schedule(size := epochs.sizes(family, rows), 2)
        made = [epochs.begin(family, rows, j, plan[j], size) for j in range(len(plan))]
        made = [epoch.advanced(rows.head(t + 1)) for epoch in made if epoch.start <= t]
        return [(e.start, e.factor.tolist(), e.planned, e.scored.X.tolist()) for e in made]

    assert begun(rows) == begun(other) != []


def abrupt(rows, rng):
    """One column is asleep at first. Later, a run of high outcomes puts another one to sleep."""
    x = np.append(1.0, rng.uniform(-1, 1, 3))
    x[1] *= 0.3 if rows.n < 40 else 1.5
    x[2] *= 0.2 if rows.n > 100 and rows.y[90:100].mean() > rows.y[:90].mean() else 1.0
    return x


@pytest.mark.parametrize("design", ["greedy", abrupt])
@pytest.mark.parametrize("family", ["bernoulli", "poisson", "gaussian"])
def test_each_epoch_alone_covers_at_a_large_delta(design, family):
    theta, delta, missed, made = np.array([0.2, 0.5, -0.4, 0.3]), 0.5, np.zeros((30, 12)), 0
    for seed in range(30):
        rows = ep.simulate.generate(design, family, theta, 1000, np.random.default_rng(seed))
        cs = ep.ConfidenceSequence(family, delta=1e-3, method="variational")
        for n in 150, 300, 550, 1000:
            snapshot = cs.update(rows.X[cs.n : n], rows.y[cs.n : n]).snapshot
            for epoch in snapshot.epochs:
                level = epoch_weight(epoch.number) - np.log(delta)  # as if it had all the weight
                if cut := cut_by(epoch, snapshot.observed, cs.confidence_set(), level):
                    made += cut.inner.radius < 10
                    missed[seed, epoch.number] += theta not in cut.inner
    assert made > 50 and (missed > 0).mean(axis=0).max() <= delta
