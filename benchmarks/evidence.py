"""Evidence against `pm.sample_smc`, BlackJAX and the `particles` package."""

import json
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np

import ewa_pp as ep
from benchmarks import harness
from benchmarks.harness import ROOT, Row, once, rms, warm
from ewa_pp.core import compat

PRIOR = ep.Normal(scale=10.0)
RIVALS = {"blackjax": "BlackJAX tempered SMC", "particles": "`particles` tempered SMC"}


def _model(X, y):
    pm = compat.pymc()
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("theta", 0, 10, shape=X.shape[1]), observed=y)
    return model


def _chain(model, seed, draws=2000):
    logging.getLogger("pymc").setLevel(logging.ERROR)
    settings = {"chains": 1, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    with warnings.catch_warnings(action="ignore"):
        idata = compat.pymc().sample_smc(draws, model=model, random_seed=seed, **settings)
    values = np.hstack(idata.sample_stats["log_marginal_likelihood"].to_numpy().ravel()).astype(
        float
    )
    return values[np.isfinite(values)][-1]


def _rival(name, X, y, repeats):
    """Seconds and estimates from a rival's own environment, or None if `make bench` made none."""
    python = ROOT / f".venv-{name}" / "bin" / "python"
    if not python.exists():
        return None
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder) / "data.npz", X=X, y=y)
        script = ROOT / "benchmarks" / "rivals" / f"run_{name}.py"
        flags = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
        runs = json.loads(harness.process(python, script, data, str(repeats), XLA_FLAGS=flags))
    times, estimates = np.array(runs).T
    return float(np.median(times[1:])), estimates  # the first run compiles


def _compare(label, X, y, repeats, target):
    truth = ep.log_evidence(X, y, "bernoulli", PRIOR, ep.Bridge(5e-4, 2**18), seed=99).estimate
    model = _model(X, y)
    fixed = warm(lambda seed: _chain(model, seed, 50), 1)[0]
    times, values = zip(*(once(_chain, model, seed) for seed in range(repeats)), strict=True)
    chain, beside = float(np.median(times)), f"`pm.sample_smc`, error {rms(values, truth)}"

    def ours(method):
        seconds, found = warm(
            lambda s: ep.log_evidence(X, y, "bernoulli", PRIOR, method, seed=s), 9
        )
        return seconds, f"error {rms([e.estimate for e in found], truth)}"

    bridge, note = ours("bridge")
    yield Row(f"bridge and certified bound, {label}", beside, bridge, chain, target, note=note)
    smc, note = ours("smc")
    work = f"SMC, all {len(X):,} log losses"
    yield Row(work, beside, smc, chain, 60, note=note)
    if len(X) == 10_000:
        fewer, error = ours(ep.SMC(particles=512))
        yield Row("the same with 512 particles", beside, fewer, chain, note=error)
    for name, title in RIVALS.items():
        if found := _rival(name, X, y, repeats):
            yield Row(work, f"{title}, error {rms(found[1], truth)}", smc, found[0], note=note)
    if len(X) < 10_000:
        first = once(ep.model_evidence, model)[0]
        seconds, found = warm(lambda seed: ep.model_evidence(model, seed=seed).estimate, 9)
        note = (
            f"error {rms(found, truth)}; the first call takes {first:.1f} s, and "
            f"{fixed:.2f} s of the chain's time is set-up"
        )
        yield Row(f"`model_evidence`, {label}", beside, seconds, chain, 5, note=note)


def run(frame):
    yield from _compare("Pima", *harness.pima_arrays(frame), repeats=5, target=500)
    yield from _compare("n = 10,000, d = 10", *harness.logistic(10_000, 10), repeats=2, target=500)
