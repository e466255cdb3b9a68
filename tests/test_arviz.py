import numpy as np
import oracles
import pytest
from matplotlib import pyplot
from scipy import stats

import ewa_pp as ep
from ewa_pp.core import compat

az = compat.arviz()
NAMES = ["level", "dose"]


def test_arviz_reads_everything(tmp_path):
    X, y, extra, _ = oracles.problem("binomial", 50, 2, 0)
    cs = ep.ConfidenceSequence("binomial", ep.Normal(scale=2.0), method="smc", names=NAMES)
    idata = cs.update(X, y, **extra).to_arviz()
    assert type(idata).__name__ == ("InferenceData" if compat.old_arviz() else "DataTree")
    assert list(az.summary(idata).index) == ["theta[level]", "theta[dose]"]
    assert az.rhat(idata)["theta"].max() < 1.01 and az.ess(idata)["theta"].min() > 1000

    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 301)] * 2), axis=-1).reshape(-1, 2)
    weights = np.exp(oracles.log_likelihood("binomial", X, y, grid, **extra) - (grid**2).sum(1) / 8)
    thetas = idata.posterior["theta"].to_numpy()
    assert thetas.mean(axis=(0, 1)) == pytest.approx(weights @ grid / weights.sum(), abs=0.015)
    assert idata.prior["theta"].std() == pytest.approx(2.0, rel=0.05)
    totals = oracles.log_likelihood("binomial", X, y, thetas, **extra)
    np.testing.assert_allclose(idata.log_likelihood["y"].sum("row"), totals)
    loo = az.loo(idata)
    assert totals.mean() - 3 < (loo.elpd_loo if compat.old_arviz() else loo.elpd) < totals.mean()

    record = idata.sample_stats
    assert -float(record["log_loss"].sum()) == pytest.approx(cs.evidence.estimate)
    assert record["refreshed"].sum() > 0 and {"ess", "acceptance", "accepted"} <= set(record)
    az.plot_trace(idata)
    assert pyplot.gcf().axes[-1].get_lines()
    pyplot.close("all")
    idata.to_netcdf(str(tmp_path / "draws.nc"))
    restored = az.from_netcdf(str(tmp_path / "draws.nc"))
    np.testing.assert_array_equal(restored.posterior["theta"], thetas)
    np.testing.assert_array_equal(restored.observed_data["y"], y)
    assert not hasattr(cs.to_arviz(log_likelihood=False), "log_likelihood")


def test_an_unknown_variance_is_a_variable_too():
    X, y, _, _ = oracles.problem("gaussian", 30, 2, 1)
    idata = ep.ConfidenceSequence("gaussian").update(X, 5 * y).to_arviz()
    theta, variance = (idata.posterior[name].to_numpy()[2, 7] for name in ("theta", "variance"))
    expected = stats.norm.logpdf(5 * y, X @ theta, np.sqrt(variance))
    np.testing.assert_allclose(idata.log_likelihood["y"][2, 7], expected)


def test_sparse_draws_hold_exact_zeros():
    X, y, _, _ = oracles.problem("poisson", 40, 3, 1)
    thetas = (
        ep.ConfidenceSequence("poisson", ep.SpikeSlab()).update(X, y).to_arviz().posterior["theta"]
    )
    assert 0.05 < (thetas == 0).mean() < 0.95
