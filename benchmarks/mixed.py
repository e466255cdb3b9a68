"""`model_evidence` on models with many latent values, against quadrature and `pm.sample`.

python -m benchmarks.mixed [--seeds N] [--only NAME ...] [--models FILE.py]
"""

import argparse
import logging
import runpy
import warnings
from functools import partial

import numpy as np
import pymc as pm
from scipy import special, stats

import ewa_pp as ep
from benchmarks.harness import once


def _over_logs(prior, low, high, count):
    """Nodes that are evenly spaced in the logarithm, and their log weights under `prior`."""
    logs, step = np.linspace(low, high, count, retstep=True)
    return np.exp(logs), prior.logpdf(np.exp(logs)) + logs + np.log(step)


def random_intercepts(groups=100):
    rng = np.random.default_rng(1)
    counts = rng.poisson(np.exp(rng.normal(1.0, 0.8, groups)))
    with pm.Model() as model:
        logs = pm.Normal("mean", 0, 2) + pm.HalfNormal("sd") * pm.Normal("z", shape=groups)
        pm.Poisson("y", logs.exp(), observed=counts)
    means, z = np.arange(0, 2, 0.02), np.arange(-7, 7, 0.05)
    sds, weights = _over_logs(stats.halfnorm, -1.5, 1, 100)
    rates = np.exp(means[:, None, None] + sds[:, None] * z)
    logs = stats.norm.logpdf(means, 0, 2)[:, None] + np.log(0.02) + weights
    for count, times in zip(*np.unique(counts, return_counts=True), strict=True):
        logs += times * np.log(stats.poisson.pmf(count, rates) @ stats.norm.pdf(z) * 0.05)
    return model, special.logsumexp(logs)


def horseshoe(d):
    """The columns are orthogonal, so each local scale integrates out alone."""
    rng, n = np.random.default_rng(1), 100
    axes = np.linalg.qr(rng.normal(size=(n, d)))[0]
    y = 10 * axes[:, :3] @ [1.0, -0.7, 0.4] + rng.normal(size=n)
    with pm.Model() as model:
        scales = pm.HalfCauchy("local", 1, shape=d) * pm.HalfCauchy("shared", 1)
        pm.Normal("y", 10 * axes @ (scales * pm.Normal("z", shape=d)), 1, observed=y)
    (nodes, weights), seen = _over_logs(stats.halfcauchy, -16, 12, 400), y @ axes
    sds = np.hypot(1, 10 * np.outer(nodes, nodes))[..., None]
    logs = special.logsumexp(stats.norm.logpdf(seen, 0, sds) + weights[:, None], axis=1)
    rest = stats.norm.logpdf(y).sum() - stats.norm.logpdf(seen).sum()
    return model, special.logsumexp(logs.sum(axis=1) + weights) + rest


def latent_process(n=40):
    rng, x = np.random.default_rng(1), np.linspace(0, 10, n)
    y = np.sin(x) + 0.4 * rng.normal(size=n)
    with pm.Model() as model:
        height, length = pm.HalfNormal("height", 1), pm.LogNormal("length", 0.5, 0.5)
        process = pm.gp.Latent(cov_func=height**2 * pm.gp.cov.Matern32(1, length))
        pm.Normal("y", process.prior("f", x[:, None]), 0.4, observed=y)
    logs, apart = [], np.sqrt(3) * np.abs(x - x[:, None])
    heights, weights = _over_logs(stats.halfnorm, -3, 2, 80)
    lengths = _over_logs(stats.lognorm(0.5, scale=np.exp(0.5)), -2, 3, 80)
    for length, weight in zip(*lengths, strict=True):
        values, axes = np.linalg.eigh((1 + apart / length) * np.exp(-apart / length))
        sds = np.sqrt(np.outer(heights**2, values) + 0.16)
        logs.append(stats.norm.logpdf(y @ axes, 0, sds).sum(axis=1) + weights + weight)
    return model, special.logsumexp(logs)


MODELS = {
    "random_intercepts": random_intercepts,
    "horseshoe_10": partial(horseshoe, 10),
    "horseshoe_30": partial(horseshoe, 30),
    "latent_process": latent_process,
}


def row(name, model, truth, seeds):
    """Each sampler runs once before it is timed, so that both have compiled."""
    sample = partial(pm.sample, model=model, progressbar=False)
    nuts = [once(sample, random_seed=seed)[0] for seed in range(2)][1]
    first = once(ep.model_evidence, model, seed=seeds)[0]
    times, found = zip(*(once(ep.model_evidence, model, seed=k) for k in range(seeds)), strict=True)
    errors = np.array([each.estimate - truth for each in found])
    z = np.abs(errors) / [each.se for each in found]
    gaps = [truth - each.lower for each in found]
    cells = (
        name.replace("_", " "),
        f"{np.abs(errors).max():.3f}",
        f"{(z <= 2).sum()} of {seeds}, at most {z.max():.1f}",
        f"{sum(each.reliable for each in found)}",
        f"{min(gaps):.2f} to {max(gaps):.2f}",
        f"{np.median(times):.1f} / {nuts:.1f}",
        f"{first:.0f}",
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", nargs="+", default=list(MODELS))
    parser.add_argument("--models", help="a file of functions that give (model, log evidence)")
    given = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    warnings.simplefilter("ignore")
    models = runpy.run_path(given.models) if given.models else MODELS
    print("| model | largest error | within 2 se | reliable | gap of `lower` | ", end="")
    print("seconds, ours / `pm.sample` | first call |\n" + "|---" * 7 + "|")
    for name in given.only:
        print(row(name, *models[name](), given.seeds), flush=True)
