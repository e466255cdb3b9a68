"""Sequences on Dask partitions, against those in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracles
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from test_shortcuts import FAMILIES, skewed

import ewa_pp as ep


def assert_same(far, near, atol=1e-6):
    assert (far.n, far.names) == (near.n, near.names)
    assert far.evidence.estimate == pytest.approx(near.evidence.estimate, abs=atol)
    assert far.evidence.lower == pytest.approx(near.evidence.lower, abs=10 * atol)
    found, wanted = far.confidence_set(), near.confidence_set()
    np.testing.assert_allclose(found.intervals(), wanted.intervals(), rtol=0, atol=atol)


def test_workers_that_each_hold_a_part_give_the_numbers_of_memory():
    X, y = skewed("bernoulli", 5000, 8, 0)
    frame, local = pd.DataFrame(X).add_prefix("c"), {"dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **local) as cluster,
        Client(cluster) as client,
    ):
        table = dd.from_pandas(frame.assign(y=y), npartitions=4)
        far = ep.DaskSequence("bernoulli").update(table[[*frame]], table.y)
        assert_same(far, ep.ConfidenceSequence("bernoulli").update(frame, y))
        held = client.who_has(far._problem.chunks).values()
        assert [*map(len, held)] == [1] * 4 and len({*map(tuple, held)}) == 2


@pytest.mark.parametrize("name", [*FAMILIES, "gaussian"])
@pytest.mark.parametrize("n", [900, 1500])
def test_uneven_partitions_and_several_updates(name, n):
    (X, y), family = skewed(name, n, 3, n), FAMILIES.get(name, name)
    offset, far = np.sin(np.arange(n)) / 4, ep.DaskSequence(family, seed=3)
    far.update(da.from_array(X[:700], ((0, 1, 699), 2)), da.from_array(y[:700], 99), offset[:700])
    far.update(da.from_array(X[700:], 150), y[700:], da.from_array(offset[700:]))
    assert_same(far, ep.ConfidenceSequence(family, seed=3).update(X, y, offset))


def test_epochs_start_within_the_rows_that_are_fetched(monkeypatch):
    X, y = skewed("bernoulli", 20_000, 6, 0)
    monkeypatch.setattr("ewa_pp.sequences.dask_rows._LEADING_CELLS", 6 * 2500)
    far = ep.DaskSequence("bernoulli").update(da.from_array(X, 1500), y)
    assert_same(far, near := ep.ConfidenceSequence("bernoulli").update(X, y))
    assert far.confidence_set().radius < 0.6 * near.confidence_set("exact").radius


def test_separation_and_classes():
    X, y = skewed("bernoulli", 400, 3, 0)
    X[:, 2] = (X[:, 2] > 200) * (1 - y)
    far = ep.DaskSequence("bernoulli", bound="exact").update(da.from_array(X, 150), y)
    assert_same(far, oracles.exact("bernoulli").update(X, y), 1e-4)
    far, near = ep.DaskSequence("bernoulli"), ep.ConfidenceSequence("bernoulli").update(X, y)
    found = far.update(da.from_array(X, 150), y).confidence_set()  # no row can be passed over
    assert found.interval(1) == pytest.approx(near.confidence_set().outer.interval(1), 1e-4)
    assert far.confidence_set().interval(2)[0] == -np.inf
    family, y = ep.Multinomial(3), y + (np.arange(400) % 3 == 0)
    far = ep.DaskSequence(family).update(da.from_array(X[:, :2], 150), y)
    assert_same(far, ep.ConfidenceSequence(family).update(X[:, :2], y), 0.01)


def test_what_cannot_be_done_on_partitions_is_named():
    X, y = skewed("poisson", 300, 3, 0)
    far = ep.DaskSequence("poisson").update(da.from_array(X, 100), y)
    with pytest.raises(ep.InputError, match="in partition 2: y is -1 at row 5"):
        far.update(da.from_array(X, 100), np.where(np.arange(300) == 205, -1, y))
    with pytest.raises(ep.InputError, match="but there are 300 rows"):
        far.update(da.from_array(X, 100), y[1:])
    assert far.n == 300
    with pytest.raises(ep.InputError, match="x1, x2 are collinear"):
        ep.DaskSequence("poisson").update(da.from_array(X[:, [0, 1, 1]]), y).confidence_set()
    for settings in ("gamma",), ("poisson", ep.SpikeSlab()), ("poisson", None, 0.05, "smc"):
        with pytest.raises(ep.AssumptionError, match=r"on Dask partitions|does not support Dask"):
            ep.DaskSequence(*settings)


def test_columns_of_a_shuffled_frame_keep_their_rows_and_others_are_refused():
    X, y = skewed("poisson", 4000, 2, 0)
    frame = pd.DataFrame({"one": X[:, 0], "x": X[:, 1], "y": y, "key": np.arange(4000) * 7 % 4000})
    table, prior = dd.from_pandas(frame, npartitions=8), ep.Normal(scale=2.0)
    near = oracles.exact("poisson", prior).update(frame[["one", "x"]], y, 0.5)
    joined = table.drop(columns="y").merge(table[["key", "y"]].shuffle("y"), on="key")
    for whole in joined, table.shuffle("key"), table[table.x > 0]:
        assert_same(
            ep.DaskSequence("poisson", prior, bound="exact").update(
                whole[["one", "x"]], whole.y, 0.5
            ),
            near,
        )
    for X, outcome in (table.set_index("key"), table.y), (table, y), (frame.to_numpy(), table.y):
        with pytest.raises(ep.InputError, match="not columns of one Dask data frame"):
            ep.DaskSequence("poisson").update(X, outcome)
    with pytest.raises(ep.InputError, match="different indexes"):
        ep.DaskSequence("poisson").update(frame[::-1], frame.y)
    with pytest.raises(ep.InputError, match="X and y have different rows"):
        ep.DaskSequence("poisson").update(table[table.x > 1].reset_index(drop=True), table.y)
    with pytest.raises(ep.InputError, match="merge or a shuffle"):
        ep.DaskSequence("poisson").update(joined[["one", "x"]].values, joined.y.values)
    kept = joined.persist()
    far = ep.DaskSequence("poisson", prior, names=near.names, bound="exact")
    assert_same(far.update(kept[["one", "x"]].values, kept.y.values, 0.5), near)


@pytest.mark.parametrize("columns", [[0, 2, 3], np.array([True, False, True, True])])
def test_columns_that_are_picked_by_a_list_or_a_mask(columns):
    X, y = skewed("poisson", 600, 4, 0)
    prior, rows = ep.Normal(scale=2.0), da.from_array(X, chunks=(200, 4))
    far = ep.DaskSequence("poisson", prior, bound="exact")
    far.update(rows[:, columns], da.from_array(y, chunks=200))
    assert_same(far, oracles.exact("poisson", prior).update(X[:, columns], y))
