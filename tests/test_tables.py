"""From DataFrames and formulas to rows."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, strategies as st
from oracles import trial_frame

import ewa_pp as ep

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.monitor.MonitorWarning")


def monitor(formula, frame, *args, **kwargs):
    return ep.Monitor(formula, *args, method="variational", **kwargs).update(pd.DataFrame(frame))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ arm + age",
        "y ~ arm * treated + I((age - 60) / 10)",
        "y ~ 0 + arm + np.log(age)",
        "y ~ C(treated) + arm:age",
        "y ~ treated + I(age ** 2 / 1000) + C(arm, Treatment('b'))",
    ],
)
def test_estimates_match_statsmodels(formula):
    frame = trial_frame(600, 1)
    fit = smf.glm(formula, frame, family=sm.families.Binomial()).fit(tol=1e-12)
    found = monitor(formula, frame)
    assert np.sort(found.summary()["estimate"]) == pytest.approx(np.sort(fit.params), abs=1e-6)
    assert found.sequence.confidence_set().region.minimum.value == pytest.approx(-fit.llf)


@pytest.mark.parametrize(
    ("yes", "no"), [(1, 0), (True, False), (1.0, 0.0), ("yes", "no"), ("Yes", "NO"), (" 1", "0 ")]
)
def test_every_coding_of_a_binary_outcome_gives_the_same_odds_ratio(yes, no):
    y = [no] * 70 + [yes] * 30 + [yes] * 10 + [no] * 90
    found = monitor("y ~ t", {"y": y, "t": [1] * 100 + [0] * 100})
    assert found.summary().loc["t", "estimate"] == pytest.approx(1.350, abs=5e-4)
    assert f"success is y = {str(yes).strip().removesuffix('.0')}" in str(found)


@pytest.mark.parametrize("labels", [(1, 2), ("cat", "dog")])
def test_an_outcome_with_no_obvious_success_must_name_one(labels):
    frame = {"y": [labels[0]] * 9 + [labels[1]] * 3}
    with pytest.raises(ep.InputError, match="success="):
        monitor("y ~ 1", frame)
    estimate = monitor("y ~ 1", frame, success=labels[1]).summary()["estimate"].item()
    assert estimate == pytest.approx(math.log(3 / 9))


@pytest.mark.parametrize(
    ("family", "cells", "message"),
    [
        ("poisson", {"y": [1, 2.7]}, "'y' is 2.7 at row 1"),
        ("poisson", {"y": [-1, 2]}, "'y' is -1 at row 0"),
        ("binomial", {"y": [1, 11]}, "'y' is 11 at row 1"),
        ("poisson", {"x": [0, math.inf]}, "'x' is inf at row 1"),
        ("poisson", {"x": ["1.5", "oops"]}, "'x' has 'oops' at row 1"),
        ("poisson", {"m": [0, 10]}, "'y' is 3 at row 0.*'m' is zero"),
    ],
)
def test_a_bad_cell_is_named(family, cells, message):
    size = {"trials" if family == "binomial" else "exposure": "m"}
    with pytest.raises(ep.InputError, match=message):
        monitor("y ~ x", {"y": [3.0, 1.0], "x": [0, 1], "m": [10, 10]} | cells, family, **size)


def test_a_new_level_is_refused_unless_it_was_declared():
    frame = trial_frame(300, 2)
    early, late = frame[frame.arm != "c"], frame[frame.arm == "c"]
    found = monitor("y ~ arm", early)
    before = found.summary()
    with pytest.raises(ep.InputError, match="new level 'c'"):
        found.update(late)
    pd.testing.assert_frame_equal(found.summary(), before)
    assert "learnt from the first batch" in found.guarantee

    declared = monitor("y ~ C(arm, levels=['a', 'b', 'c'])", early[:1]).update(early[1:])
    kind = {"arm": pd.CategoricalDtype(["a", "b", "c"])}
    typed = monitor("y ~ arm", early.astype(kind))
    assert "learnt" not in declared.guarantee + typed.guarantee
    np.testing.assert_allclose(
        declared.update(late).summary()[["lower", "upper"]],
        typed.update(late).summary()[["lower", "upper"]],
    )


def test_rows_of_one_arm_wait_for_the_other():
    found = monitor("y ~ arm", {"y": [0, 1, 0, 0, 1], "arm": "a"}, focus="arm")
    assert found.summary()[["lower", "upper", "p_value"]].values.tolist()[1] == [-np.inf, np.inf, 1]
    found.update(pd.DataFrame({"y": [1, 1, 0], "arm": "b"}))
    assert found.summary().loc["arm[T.b]", "estimate"] == pytest.approx(math.log(3))


def test_awkward_labels_are_kept_and_not_split():
    found = monitor("y ~ g", {"y": [0, 1] * 6, "g": ["NA", "NA ", "None", " None", "x", "x"] * 2})
    assert (found.n, list(found.summary().index)) == (12, ["Intercept", "g[T.None]", "g[T.x]"])
    accents = monitor("y ~ g", {"y": [0, 1, 0], "g": ["caf\u00e9", "cafe\u0301", "bar"]})
    assert len(accents.summary()) == 2
    for twin in ("Male", "male.", "ｍａｌｅ", "male\u200b"):
        with pytest.warns(ep.MonitorWarning, match="in 'g' as 'male'"):
            found = monitor("y ~ g", {"y": [0, 1, 0, 1], "g": ["male", twin, "female", "male"]})
        assert found.sequence.rows.X[:, 1].tolist() == [1, 1, 0, 1]


def test_blanks_drop_rows_only_in_used_columns_and_leave_the_rest_aligned():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=30), "m": rng.integers(5, 50, 30), "unused": None})
    frame["y"] = rng.binomial(frame.m, 0.3)
    messy = frame.astype({"x": "Float64", "m": "Int64", "y": "Int64"})
    messy.loc[4, "x"] = pd.NA
    messy.index = [0, 1, 2] * 10
    with pytest.warns(ep.MonitorWarning, match="Dropped 1 of 30"):
        found = monitor("y ~ x", messy, "binomial", trials="m", blank="skip")
    clean = monitor("y ~ x", frame.drop(4), "binomial", trials="m")
    pd.testing.assert_frame_equal(found.summary(), clean.summary())


def test_na_among_numbers_is_a_blank_that_is_counted():
    with pytest.warns(ep.MonitorWarning, match="Dropped 2 of 5"):
        found = monitor("y ~ x", {"y": [0, 1, 1, 0, 1], "x": ["1.5", "NA", "2", "NaN", "0"]})
    assert found.sequence.rows.X[:, 1].tolist() == [1.5, 2, 0]


def test_transforms_freeze_at_the_first_batch():
    found = monitor("y ~ center(x)", {"y": [0, 1], "x": [1, 3]})
    found.update(pd.DataFrame({"y": [1], "x": [10]}))
    assert found.sequence.rows.X[:, 1].tolist() == [-1, 1, 8]
    assert "center(x)" in found.guarantee
    with pytest.raises(ep.InputError, match="scale"):
        monitor("y ~ scale(x)", {"y": [0], "x": [1]})


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "np.cumsum(x)", "poly(x, 2)", "I(x[0])", "print(x)", "{sorted(x)}"]
)
def test_only_documented_row_wise_functions_run(term):
    with pytest.raises(ep.InputError, match="refused"):
        ep.Monitor(f"y ~ {term}")


def test_rows_with_no_exposure_and_no_events_change_nothing():
    frame = pd.DataFrame({"y": [3, 0, 9, 4, 0], "x": [0, 1, 1, 0, 0], "t": [2, 0, 3, 1.5, 0]})
    found, clean = (
        monitor("y ~ x", f, "poisson", exposure="t") for f in (frame, frame[frame.t > 0])
    )
    pd.testing.assert_frame_equal(found.summary(), clean.summary())
    assert found.summary().loc["x", "rate_ratio"] == pytest.approx((9 / 3) / (7 / 3.5))


def test_an_identifier_is_refused_as_a_factor():
    frame = {"y": [0, 1] * 5000, "id": [f"p{k}" for k in range(10000)]}
    with pytest.raises(ep.InputError, match=r"10,000 levels.*limit is 100"):
        monitor("y ~ id", frame)


@given(st.lists(st.integers(1, 119), max_size=3, unique=True))
def test_the_last_look_does_not_depend_on_the_batches(cuts):
    frame, formula = trial_frame(120, 5), "y ~ treated + C(arm, levels=['a', 'b', 'c'])"
    edges = [0, *sorted(cuts), 120]
    split = ep.Monitor(formula, method="variational")
    for start, stop in itertools.pairwise(edges):
        split.update(frame[start:stop], allow_repeat=True)
    columns = ["estimate", "lower", "upper", "log_e_value"]
    np.testing.assert_array_equal(
        split.summary()[columns], monitor(formula, frame).summary()[columns]
    )
