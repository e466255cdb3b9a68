"""Coverage, width and power of Experiment, by simulation through its public interface."""

import numpy as np
import pandas as pd
import pytest
import streams
from scipy import stats
from scipy.special import expit
from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

import ewa_pp as ep
from ewa_pp.experiment.regression import Regression

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.MonitorWarning")
STREAMS = "ramp", "unequal_variances", "rare_revenue", "fading", "thompson"


def misses(stream, runs, **options):
    found = 0
    for seed in range(runs):
        frame, means = stream(np.random.default_rng(seed))
        split = {0: None, 1: "p" if frame["p"].nunique() > 1 else frame["p"][0]}
        metric = ep.Metric("y", streams.BOUNDS.get(stream), means.mean())
        x = ep.Experiment("arm", split, metric, delta=0.5, horizon=2000, **options)
        found += streams.missed(x.catch_up(frame, 400).history(), means)
    return found


@pytest.mark.parametrize("name", STREAMS)
def test_misses_are_at_most_delta(name):
    """δ is large, so that few runs tell. benchmarks/experiments.py does the same at 0.05."""
    assert misses(getattr(streams, name), 60) <= 30


def test_misses_are_at_most_delta_under_a_forecaster_that_does_its_worst(monkeypatch):
    def worst(self, terms, binary, rows, plain):
        return np.outer(np.where(rows.traits["x"] > -1, 9, -9), [1, -1])

    monkeypatch.setattr(Regression, "adjustment", worst)
    assert misses(streams.fading, 40, covariates="x") <= 20


def half_width(frame, share, **options):
    """In standard errors of the plain difference in means."""
    metric = ep.Metric("y", options.pop("bounds", None), frame["y"].mean(), frame["y"].std())
    x = ep.Experiment("arm", {0: 1 - share, 1: share}, metric, **options).update(frame)
    found, arms = x.summary().iloc[0], frame.groupby("arm")["y"]
    return (found.upper - found.lower) / 2 / np.sqrt((arms.var() / arms.size()).sum())


def logistic(seed, share, slope, n=20_000):
    rng = np.random.default_rng(seed)
    X, arm = rng.normal(size=(n, 10)), 1 * (rng.random(n) < share)
    mean = expit(-1 + 0.1 * arm + slope * X.sum(axis=1))
    frame = pd.DataFrame(X).add_prefix("x").assign(arm=arm, y=1 * (rng.random(n) < mean))
    return frame, np.sqrt(np.mean(mean * (1 - mean)) / frame["y"].var())


TEN = " + ".join(f"x{k}" for k in range(10))


@pytest.mark.parametrize("share", [0.5, 0.1])
@pytest.mark.parametrize("seed", range(2))
def test_half_widths_and_the_gain_from_covariates(seed, share):
    frame, ideal = logistic(seed, share, 0.35)
    tuned = half_width(frame, share, horizon=len(frame))
    assert 2.5 < tuned < 3.05 and tuned < half_width(frame, share) < 3.54 * 1.03
    assert half_width(frame, share, horizon=len(frame), covariates=TEN) < 1.02 * ideal * tuned


def test_useless_covariates_cost_little_and_raw_units_cost_nothing():
    frame = logistic(0, 0.5, 0.0, 3000)[0].assign(id=lambda f: "u" + f.index.astype(str))
    junk = half_width(frame, 0.5, covariates=f"({TEN})**2 + id + log(x0)")
    assert junk < 1.02 * half_width(frame, 0.5)
    frame = logistic(0, 0.5, 0.0)[0].assign(y=lambda f: 50 + 8 * f["x0"] + 6 * f["x1"])
    options = {"bounds": (0, 100), "covariates": "x0"}
    plain = half_width(frame, 0.5, **options)
    assert plain == pytest.approx(0.6 * half_width(frame, 0.5, bounds=(0, 100)), 0.05)
    for raw in 1.7e9 + 3600 * frame["x0"], 1e-9 * frame["x0"]:
        assert half_width(frame.assign(x0=raw), 0.5, **options) == pytest.approx(plain, 1e-4)


def stopping_sizes(found, runs, wanted, shares=(0.5, 0.5), **declared):
    """Through Experiment itself, on totals, with the plan's own horizon and looks."""
    rng, sizes, arms = np.random.default_rng(1), [], len(shares)
    metric = ep.Metric("y", baseline=found.baseline, trials="n", **declared)
    steps = np.diff(np.linspace(0, found.n, found.looks + 1).round()).astype(int)
    for _ in range(runs):
        n = rng.multinomial(steps, shares)
        y = rng.binomial(n, found.baseline + found.difference * (np.arange(arms) > 0))
        frame = pd.DataFrame({"arm": np.tile(range(arms), len(n)), "n": n.ravel(), "y": y.ravel()})
        x = ep.Experiment("arm", dict(enumerate(shares)), metric, horizon=found.n)
        looks = x.catch_up(frame, 1).history().query("arm == '1'")
        sizes.append(looks["units"][looks["decision"].isin(wanted)].min())
    return np.nan_to_num(sizes, nan=np.inf)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({"baseline": 0.1, "lift": 0.1}, ["better"]),
        ({"baseline": 0.02, "lift": -0.5, "power": 0.6, "arms": [0.6, 0.1, 0.3]}, ["worse"]),
        (
            {"baseline": 0.5, "margin": 0.05, "better": "lower"},
            ["not worse", "equivalent", "better"],
        ),
    ],
)
def test_a_plan_has_its_power_and_its_median(given, wanted):
    found, runs = ep.plan(**given, looks=8), 300
    declared = {key: given[key] for key in ("margin", "better") if key in given}
    sizes = stopping_sizes(found, runs, wanted, given.get("arms", (0.5, 0.5)), **declared)
    assert stats.binomtest(int(np.isfinite(sizes).sum()), runs, found.power).pvalue > 0.01
    assert np.median(sizes) == pytest.approx(found.median_stop, abs=1.01 * found.n / 8)


def test_the_standard_plan_and_its_inverses():
    found = ep.plan(baseline=0.1, lift=0.1)
    one_look = 2 * samplesize_proportions_2indep_onetail(0.01, 0.1, 0.8)
    assert found.fixed_n == pytest.approx(one_look, 1e-3)
    assert found.fixed_n < found.n <= 1.7 * found.fixed_n
    assert found.median_stop <= 1.05 * found.fixed_n
    assert ep.plan(0.1, n=found.n).lift == pytest.approx(0.1, 2e-3)
    assert ep.plan(0.1, difference=0.01, n=found.n).power == pytest.approx(0.8, abs=2e-3)
    assert ep.plan(0.1, 0.1, metrics=3).n == ep.plan(0.1, 0.1, delta=0.05 / 3).n > found.n
    assert ep.plan(0.9, n=found.n, better="lower").difference == pytest.approx(-0.01, 2e-3)
    scaled = ep.plan(20, 0.1, bounds=(10, 110), sd=8)
    assert scaled.n == ep.plan(0.1, difference=0.02, bounds=(0, 1), sd=0.08).n
    assert scaled.fixed_n == pytest.approx(4 * (2.8016 * 8 / 2) ** 2, abs=1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"baseline": 10, "lift": 0.1}, "10% is 0.1"),
        ({"baseline": 0.1, "lift": 10}, "lift of 10% is 0.1"),
        ({"baseline": 0.1, "lift": 0}, "effect of zero"),
        ({"baseline": 0.1}, "give a lift"),
        ({"baseline": 0.1, "lift": 0.1, "power": 80}, "power"),
        ({"baseline": 0.1, "lift": 1e-9}, "would take over"),
        ({"baseline": 0.9, "n": 5}, "cannot detect"),
        ({"baseline": 5, "lift": 0.1, "bounds": (0, 10)}, "bounds and sd"),
    ],
)
def test_a_bad_plan_is_refused(given, message):
    with pytest.raises(ep.InputError, match=message):
        ep.plan(**given)


def test_the_projected_units_are_about_those_that_it_takes():
    metric = ep.Metric("y", trials="n", baseline=0.1)
    days = pd.DataFrame({"arm": [0, 1] * 100, "n": 1000, "y": [100, 108] * 100})
    x = ep.Experiment("arm", [0, 1], metric).catch_up(days[:20])
    more, looks = x.summary()["more_units"].iloc[0], x.catch_up(days, 1).history()
    assert 20_000 + more == pytest.approx(looks["units"][looks["decision"] == "better"].min(), 0.06)
