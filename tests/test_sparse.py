import itertools
import math

import numpy as np
import oracles
import pytest
from scipy import special, stats

import ewa_pp as ep


def sparse_problem(family, n, d, seed, values=(1.0, -0.8, 0.3)):
    rng = np.random.default_rng(seed)
    X, theta = oracles.design(rng, n, d + 1)[:, 1:], np.zeros(d)
    theta[rng.choice(d, len(values), replace=False)] = values
    return X, oracles.outcomes(rng, family, X @ theta), theta


def enumerated(d, log_evidence_on):
    terms = [
        log_evidence_on(list(support)) - k * math.log(2) - math.log(math.comb(d, k))
        for k in range(d + 1)
        for support in itertools.combinations(range(d), k)
    ]
    return special.logsumexp(terms) - math.log(sum(0.5**k for k in range(d + 1)))


def gaussian_evidence(X, y):
    return enumerated(
        X.shape[1],
        lambda S: stats.multivariate_normal.logpdf(y, cov=np.eye(len(y)) + X[:, S] @ X[:, S].T),
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_search_agrees_with_full_enumeration(seed):
    X, y, _ = sparse_problem("gaussian", 40, 10, seed)
    if seed == 3:  # two columns that matter together, and not alone
        X[:, 1] = X[:, 0] + 0.3 * X[:, 1]
        y = y + 3 * (X[:, 1] - X[:, 0])
    found, exact = ep.log_evidence(X, y, ep.Gaussian(1.0), ep.SpikeSlab()), gaussian_evidence(X, y)
    assert exact - 0.03 < found.lower <= exact
    assert abs(found.estimate - exact) < min(0.03, 4 * found.se)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_other_families_agree_with_enumeration(family):
    X, y, _ = sparse_problem(family, 120, 6, 0)

    def on(S):
        if not S:
            return oracles.log_likelihood(family, X, y, np.zeros(6))
        return ep.log_evidence(X[:, S], y, family, ep.Normal(scale=1.5)).estimate

    found, exact = ep.log_evidence(X, y, family, ep.SpikeSlab(1.5)), enumerated(6, on)
    assert exact - 0.05 < found.lower < exact + 0.01
    assert found.estimate == pytest.approx(exact, abs=0.03)


def test_particles_follow_a_sparse_posterior():
    X, y, _ = sparse_problem("gaussian", 40, 5, 1)
    cs = oracles.exact(ep.Gaussian(1.0), ep.SpikeSlab(), method="smc").update(X, y)
    assert cs.evidence.estimate == pytest.approx(gaussian_evidence(X, y), abs=0.1)
    assert cs.path().forecaster_loss.sum() == pytest.approx(-gaussian_evidence(X, y), abs=1.5)


def test_sparsity_pays_at_a_hundred_columns():
    X, y, theta = sparse_problem("bernoulli", 2000, 100, 0, (1.0, -1.0, 0.8))
    sparse = oracles.exact("bernoulli", ep.SpikeSlab()).update(X, y)
    dense = oracles.exact("bernoulli", ep.Normal(scale=1.0), method="variational").update(X, y)
    at_truth = -oracles.log_likelihood("bernoulli", X, y, theta)
    room = [cs.confidence_set().threshold - at_truth for cs in (sparse, dense)]
    assert 0 < room[0] < room[1] / 5

    report, own = sparse.regret(theta), X[:, theta != 0]
    bound = np.linalg.slogdet(np.eye(3) + own.T @ own / 4)[1] / 2 + theta @ theta / 2
    bound += 3 * math.log(2 * math.e * 100 / 3) + math.log(2)
    assert report.penalty + report.gain_logdet == pytest.approx(bound)
    assert report.holds and report.regret < bound
    assert sparse.radii()["exact"] < sparse.radii()["logdet"] < dense.radii()["exact"]


def test_the_pymc_model_has_the_same_prior():
    model = oracles.exact("poisson", ep.SpikeSlab(2.0), names=list("abc")).model
    logp = model.compile_logp(mode="FAST_COMPILE")({"included": [1, 0, 0], "slab": np.zeros(3)})
    assert logp == pytest.approx(math.log(0.5 / 3 / 1.875) + 3 * stats.norm.logpdf(0, scale=2))


def test_the_bridge_settings_set_the_effort():
    X, y, _, _ = oracles.problem("bernoulli", 200, 9, 0)
    settings = ep.Bridge(), ep.Bridge(target_se=0.001), ep.Bridge(max_draws=500)
    usual, finer, capped = (ep.log_evidence(X, y, "bernoulli", ep.SpikeSlab(), s) for s in settings)
    assert [found.diagnostics["draws"] for found in (usual, finer, capped)] == [8192, 65536, 500]
    assert finer.diagnostics["supports"] > usual.diagnostics["supports"]
    assert finer.se < usual.se < capped.se
