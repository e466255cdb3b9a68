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


def fitted(kind):
    X, y, extra, _ = oracles.problem("binomial" if kind == "binomial" else "poisson", 60, 2, 0)
    family, prior = {
        "binomial": ("binomial", ep.Normal(scale=2.0)),
        "gaussian": ("gaussian", None),
        "gamma": ("gamma", None),
        "classes": (ep.Multinomial(3), None),
        "sparse": ("poisson", ep.SpikeSlab()),
        "pymc": ("poisson", ep.PyMCPrior(lambda d: compat.pymc().Laplace("beta", 0, 1, shape=d))),
    }[kind]
    y = {"gamma": y + 0.5, "classes": np.minimum(y, 2)}.get(kind, y)
    return ep.ConfidenceSequence(family, prior).update(X, y, **extra), extra


@pytest.mark.parametrize("kind", ["binomial", "gaussian", "gamma", "classes", "sparse", "pymc"])
def test_pymc_agrees_with_the_groups_and_predicts_new_rows(kind):
    pm, (cs, extra), light = compat.pymc(), fitted(kind), {"mode": "FAST_COMPILE"}
    idata, model = cs.to_arviz(), cs.model
    few, quiet = idata.isel(draw=slice(50)), {"progressbar": False, "compile_kwargs": light}
    logs = pm.compute_log_likelihood(few, model=model, extend_inferencedata=False, **quiet)
    np.testing.assert_allclose(logs["y"], few.log_likelihood["y"], rtol=1e-7, atol=1e-9)
    priors = pm.stats.compute_log_prior(few, model=model, extend_inferencedata=False, **quiet)
    for name in set(priors.data_vars) - {"included"}:  # its weights are in a Potential
        total = priors[name].to_numpy().reshape(4, 50, -1).sum(axis=-1)
        np.testing.assert_allclose(total, few.log_prior[name], rtol=1e-6)
    own = idata.posterior_predictive["y"]
    drawn = pm.sample_posterior_predictive(few, model, random_seed=0, **quiet).posterior_predictive
    assert drawn["y"].mean() == pytest.approx(float(own.mean()), rel=0.06)
    assert drawn["y"].std() == pytest.approx(float(own.std()), rel=0.1)
    assert own.mean() == pytest.approx(cs.rows.y.mean(), rel=0.2)
    pm.set_data({"X": cs.rows.X[:3]} | {k: 1.0 * v[:3] for k, v in extra.items()}, model=model)
    new = pm.sample_posterior_predictive(few, model, predictions=True, random_seed=0, **quiet)
    assert new.predictions["y"].shape == (4, 50, 3)


def test_predictive_plots_and_prior_sensitivity():
    idata = fitted("gamma")[0].to_arviz()
    (az.plot_ppc if compat.old_arviz() else az.plot_ppc_dist)(idata)
    assert pyplot.gcf().axes[0].get_lines()
    pyplot.close("all")
    prior, likelihood = (
        az.psens(idata, component=part) if compat.old_arviz() else az.psense(idata, group=part)
        for part in ("prior", "likelihood")
    )
    assert prior["theta"].max() < 0.05 < likelihood["theta"].min()
