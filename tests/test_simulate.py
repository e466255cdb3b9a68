"""Studies and plots."""

import joblib
import numpy as np
import oracles
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from matplotlib.figure import Figure
from matplotlib.path import Path
from scipy import stats

import ewa_pp as ep
from ewa_pp import plots, simulate


def test_wald_holds_at_one_look_and_fails_under_stopping():
    table = simulate.study(
        ["independent", "stopping"], ep.Gaussian(1.0), ["exact", "wald"], n=100, looks=10
    ).set_index(["design", "construction"])
    once, peeking = table.loc["independent", "wald"], table.loc["stopping", "wald"]
    assert once.coverage_lower < 0.95 < once.coverage_upper
    assert once.width == pytest.approx(2 * 1.96 * np.sqrt(3 / 100), rel=0.03)
    assert peeking.coverage_upper < 0.95 and peeking.n < 100
    assert table.loc["stopping", "exact"].coverage >= 0.95
    hits = round(200 * peeking.coverage)
    assert peeking.coverage_lower == pytest.approx(stats.beta.ppf(0.025, hits, 201 - hits))


def test_every_construction_runs_or_is_refused_by_name():
    families = ["bernoulli", "binomial", "poisson", "gaussian", ep.NegativeBinomial(3.0)]
    table = simulate.study("oblivious", families, simulate.CONSTRUCTIONS, n=30, replications=3)
    assert len(table) == 5 * len(simulate.CONSTRUCTIONS)
    assert ((table.refusal == "") == (table.replications == 3)).all()
    assert (table[table.family == "bernoulli"].refusal == "").all()
    assert (
        "poisson" in table.query("family == 'poisson' and construction == 'logdet'").refusal.item()
    )
    assert table.query("construction != 'wald'").coverage.mean() > 0.95


def test_the_greedy_design_follows_the_outcomes():
    rows = [
        simulate.generate("greedy", "poisson", [0, s], 300, np.random.default_rng(0))
        for s in (1, -1)
    ]
    assert rows[0].X[:, 1].mean() > 0.4 and rows[1].X[:, 1].mean() < -0.4


def test_a_dask_cluster_gives_the_same_table():
    settings, ticks = {"designs": ["greedy"], "n": 40, "replications": 25, "seed": 5}, []
    with ep.progress.listening(lambda *tick: ticks.append(tick)):
        serial = simulate.study(**settings)
    assert ticks == [("replications", done, 25) for done in (10, 20, 25)]
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        pd.testing.assert_frame_equal(
            simulate.study(**settings, n_jobs=-1), serial, check_exact=True
        )
    assert not simulate.study(**settings | {"seed": 6}).equals(serial)


@pytest.fixture(scope="module")
def sequence():
    X, y, _, _ = oracles.problem("bernoulli", 150, 3, 0)
    return ep.ConfidenceSequence("bernoulli", ep.Normal(), method=ep.SMC(256)).update(X, y)


def lines(ax):
    return {line.get_label(): np.asarray(line.get_ydata()) for line in ax.get_lines()}


def test_line_plots_draw_the_sequences_numbers_on_the_given_axes(sequence):
    axes, at = Figure().subplots(4), [20, 80, 150]
    assert plots.radius(sequence, at, axes[0]) is axes[0]
    assert {k.replace(" ", "_"): v[-1] for k, v in lines(axes[0]).items()} == sequence.radii()
    report, drawn = sequence.regret(), lines(plots.regret(sequence, at=at, ax=axes[1]))
    assert drawn["penalty + logdet gain"][-1] == report.penalty + report.gain_logdet
    band = plots.intervals(sequence, "x1", at, ax=axes[2]).collections[0].get_paths()[0].vertices
    assert set(band[band[:, 0] == 150, 1]) == set(sequence.confidence_set().interval(1))
    health = lines(plots.smc_health(sequence, axes[3]))
    assert len(health["effective sample size"]) == 150 and (health["refresh"] < 128).all()


def test_drawn_sets_nest_and_reach_their_intervals(sequence):
    found = {bound: sequence.confidence_set(bound) for bound in ("exact", "logdet")}
    inner, outer = (p.get_xy() for p in plots.sets(found, (0, 2), ax=Figure().subplots()).patches)
    assert Path(outer).contains_points(inner).all()
    ends = np.column_stack([inner.min(axis=0), inner.max(axis=0)])
    np.testing.assert_allclose(ends, found["exact"].intervals()[[0, 2]], atol=1e-6)


@pytest.mark.parametrize("draw", [plots.radius, plots.regret, plots.smc_health])
def test_a_plot_of_no_rows_says_so(draw):
    with pytest.raises(ep.InputError, match="no rows"):
        draw(ep.ConfidenceSequence("bernoulli", names=["a"]), ax=Figure().subplots())
