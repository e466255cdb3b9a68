"""Radii and interval widths under each bound, and beside the published sets.

Run as ``python -m benchmarks.widths``. A simulated figure is the mean over three seeds. With
``--data FOLDER``, ist.csv and penguins.csv are read from there too.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

import ewa_pp as ep
from benchmarks.bandits import POLICIES, bound_of

SEEDS = range(3)
LAWS = {"bernoulli": sm.families.Binomial, "poisson": sm.families.Poisson}


def simulated(family, n, d, seed, column=lambda rng, n: rng.random(n) < 0.5):
    """An intercept of −1, an arm with an effect of 0.1, and normal columns with small slopes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    X[:, 0], X[:, 1] = 1, column(rng, n)
    theta = np.r_[-1, 0.1, rng.normal(0, 0.3, d - 2)]
    y = 1.0 * ep.ConfidenceSequence(family).family.sample(X @ theta, 1, rng)
    return family, ep.Normal(scale=2.5), X, y, theta


DESIGNS = {
    "n = 2,000, d = 5": partial(simulated, "bernoulli", 2000, 5),
    "n = 20,000, d = 12": partial(simulated, "bernoulli", 20_000, 12),
    "n = 100,000, d = 12": partial(simulated, "bernoulli", 100_000, 12),
    "n = 20,000, d = 40": partial(simulated, "bernoulli", 20_000, 40),
    "Poisson": partial(simulated, "poisson", 20_000, 12),
    "negative binomial": partial(simulated, ep.NegativeBinomial(2.0), 20_000, 12),
    "Gaussian, unknown variance": partial(simulated, "gaussian", 20_000, 12),
    "90/10 allocation": partial(
        simulated, "bernoulli", 20_000, 12, column=lambda rng, n: rng.random(n) < 0.1
    ),
    "a normal focus column": partial(
        simulated, "bernoulli", 20_000, 12, column=lambda rng, n: rng.normal(size=n)
    ),
}


def real(folder):
    ist, birds = pd.read_csv(folder / "ist.csv"), pd.read_csv(folder / "penguins.csv").dropna()
    levels = pd.get_dummies(ist[["sex", "conscious"]], drop_first=True)
    columns = [ist.aspirin, (ist.age - 70) / 10, (ist.sbp - 160) / 25, levels]
    X = np.column_stack([np.ones(len(ist)), *columns]).astype(float)
    for outcome in "recurrent_ischaemic_14d", "dead_14d":
        yield outcome, ("bernoulli", ep.Normal(scale=2.5), X, ist[outcome].to_numpy(float), None)
    sizes = birds[["flipper_length_mm", "bill_length_mm", "bill_depth_mm"]]
    X = np.column_stack([np.ones(len(birds)), birds.sex == "male", sizes]).astype(float)
    yield "penguins", ("gaussian", None, X, birds.body_mass_g.to_numpy(float), None)


def standard_error(family, X, y):
    if isinstance(family, ep.NegativeBinomial):
        return sm.GLM(y, X, sm.families.NegativeBinomial(alpha=1 / family.dispersion)).fit().bse[1]
    return sm.GLM(y, X, LAWS.get(family, sm.families.Gaussian)()).fit().bse[1]


def own_bounds(family, prior, X, y, _):
    """Radii, and half-widths of coefficient 1 in Wald standard errors."""
    se, found = standard_error(family, X, y), {}
    for bound in "exact", "adaptive":
        joint = ep.ConfidenceSequence(family, prior, bound=bound).update(X, y).confidence_set()
        found[f"radius {bound}"] = joint.radius
        found[f"joint {bound}"] = np.diff(joint.interval(1))[0] / 2 / se
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    formula = "y ~ " + " + ".join(frame.columns[1:-1])
    tuned = {"focus": "x1", "effect_size": 3 * se}
    for name, options in ("every slope", {}), ("one focus", {"focus": "x1"}), ("tuned", tuned):
        row = ep.Monitor(formula, family, prior, **options).update(frame).summary().loc["x1"]
        found[name] = (row["upper"] - row["lower"]) / 2 / se
    return found


def rivals(family, _, X, y, theta):
    """Half-widths from each joint set. All know that ‖θ‖ ≤ S, and share the prior N(0, S²/d)."""
    S, se, found = np.linalg.norm(theta) + 1, standard_error(family, X, y), {}
    prior = ep.Normal(scale=S / len(theta) ** 0.5)
    cs = ep.ConfidenceSequence(family, prior, norm_bound=S, bound="adaptive").update(X, y)
    for name in POLICIES[: -2 if family == "bernoulli" else -1]:
        bound = bound_of(name, family, prior, S)
        made = bound(cs) if callable(bound) else cs.confidence_set(bound)
        found[name] = np.diff(made.interval(1))[0] / 2 / se
    return found


def show(measure, problems):
    means = {
        name: pd.DataFrame(measure(*problem) for problem in several).mean()
        for name, several in problems
    }
    print(pd.DataFrame(means).T.round(2).to_string(), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ep.MonitorWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    if folder := parser.parse_args().data:
        show(own_bounds, ((name, [problem]) for name, problem in real(folder)))
    show(own_bounds, ((name, map(design, SEEDS)) for name, design in DESIGNS.items()))
    sizes = [("bernoulli", 300, 2), ("bernoulli", 5000, 2), ("bernoulli", 5000, 12)]
    sizes.append((ep.Gaussian(1.0), 5000, 12))
    show(rivals, ((str(size), map(partial(simulated, *size), SEEDS)) for size in sizes))
