"""Bad input names its cause, and costs nothing."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ewa_pp as ep
from ewa_pp import progress

X, Y = np.array([[1.0, 0], [1, 1], [1, 2]]), np.array([0, 1, 1])


@pytest.mark.parametrize("method", ["bridge", ep.SMC(32)], ids=str)
@pytest.mark.parametrize(
    ("family", "bad", "cause"),
    [
        ("bernoulli", {"y": [0, 2, 1]}, "y is 2 at row 1 .* 0 or 1"),
        ("bernoulli", {"y": [0, np.nan, 1]}, "y is nan at row 1"),
        ("bernoulli", {"y": np.ma.array(Y, mask=[0, 0, 1])}, "y is nan at row 2"),
        ("bernoulli", {"y": ["no", "yes", "no"]}, "y must hold real numbers"),
        ("bernoulli", {"y": [0, 1]}, "X has 3 rows, but y has 2"),
        ("bernoulli", {"y": np.ones((3, 2))}, "y has shape"),
        ("bernoulli", {"X": [[1, 0], [1, 1], [1, np.inf]]}, "X is inf at row 2, column 1"),
        ("bernoulli", {"X": np.ones((3, 3))}, "3 columns, but the model has 2"),
        ("bernoulli", {"X": np.ones((3, 1001))}, "from 1 to 1000"),
        ("bernoulli", {"X": [1, 2, 3]}, r"x\[:, None\]"),
        ("bernoulli", {"X": X + 1j}, "complex"),
        ("bernoulli", {"trials": 3}, "takes no trials"),
        ("bernoulli", {"offset": [0, 1]}, "offset has shape"),
        ("binomial", {"trials": None}, "needs trials"),
        ("binomial", {"y": [0, 11, 1]}, "y is 11 at row 1"),
        ("binomial", {"trials": [10, 2.5, 10]}, "trials is 2.5 at row 1"),
        ("poisson", {"y": [0, 2.7, 3.0]}, "y is 2.7 at row 1"),
        ("poisson", {"y": [-1, 2, 3]}, "y is -1 at row 0"),
        ("poisson", {"offset": [0, -np.inf, 0]}, "exposure is zero"),
        ("poisson", {"offset": [0, 5000, 0]}, "log of the exposure"),
    ],
)
def test_bad_rows_leave_the_sequence_as_it_was(family, bad, cause, method):
    good = {"X": X, "y": Y} | ({"trials": 10} if family == "binomial" else {})
    cs, twin = (ep.ConfidenceSequence(family, method=method).update(**good) for _ in range(2))
    with pytest.raises(ep.InputError, match=cause):
        cs.update(**good | bad)
    assert (
        cs.update(**good).confidence_set().threshold
        == twin.update(**good).confidence_set().threshold
    )


def test_an_interrupted_update_leaves_the_sequence_as_it_was():
    def interrupt(task, done, total):
        if task == "forecasting rows" and done > 20:
            raise KeyboardInterrupt

    cs, twin = (ep.ConfidenceSequence("poisson", method=ep.SMC(32)).update(X, Y) for _ in range(2))
    with pytest.raises(KeyboardInterrupt), progress.listening(interrupt):
        cs.update(np.tile(X, (20, 1)), np.tile(Y, 20))
    assert cs.update(X, 2 * Y).path().equals(twin.update(X, 2 * Y).path())


def fitted(family="bernoulli", **settings):
    return ep.ConfidenceSequence(family, **settings).update(X, Y)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: fitted("logistic"), "unknown family 'logistic'"),
        (lambda: fitted(delta=95), "delta must lie"),
        (lambda: fitted(method="nuts"), "unknown method"),
        (lambda: fitted(seed=-1), "seed"),
        (lambda: fitted(norm_bound=0), "norm_bound"),
        (lambda: fitted(prior=2.5), "prior must be a prior"),
        (lambda: fitted(prior=ep.Normal(scale=[1, 2, 3])), "the model has 3"),
        (lambda: fitted(prior=ep.NormalInverseGamma(0, 1, 1, 1)), "unknown variance"),
        (lambda: fitted(focus=[2]), "no coefficient 2"),
        (lambda: fitted(focus=[1, -1]), "twice"),
        (lambda: fitted(focus=[1]).focused_interval(0), "not in focus"),
        (lambda: fitted(names=["a", "a"]), "distinct"),
        (lambda: fitted().confidence_set("tight"), "bound must be"),
        (lambda: fitted("poisson").confidence_set("logdet"), "poisson"),
        (lambda: fitted().confidence_set().interval([1, 2, 3]), "2 coefficients"),
        (lambda: fitted().confidence_set().contains([np.nan, 0]), "finite"),
        (lambda: ep.Normal(scale=0), "above 0"),
        (lambda: ep.Normal(scale=1, cov=np.eye(2)), "not both"),
        (lambda: ep.Normal(cov=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: ep.Normal(cov=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: ep.Normal([0, 0], [1, 1, 1]), "2 entries"),
        (lambda: ep.Gaussian(-1), "sigma"),
        (lambda: ep.SMC(1), "particles"),
    ],
)
def test_bad_settings_are_named(attempt, cause):
    with pytest.raises(ep.InputError, match=cause):
        attempt()


def test_rows_are_copied_and_unexposed_ones_left_out():
    mine = X.copy()
    cs = ep.ConfidenceSequence("poisson").update(mine, Y, offset=[-np.inf, 0, 0])
    mine[:] = 7
    assert cs.evidence == ep.log_evidence(X[1:], Y[1:], "poisson")


def test_a_frames_columns_name_the_coefficients_and_keep_their_order():
    frame = pd.DataFrame(X, columns=["one", "dose"])
    cs = ep.ConfidenceSequence("poisson").update(frame, Y)
    assert cs.confidence_set().interval("dose") == cs.confidence_set().interval(1)
    with pytest.raises(ep.InputError, match="are expected"):
        cs.update(frame[["dose", "one"]], Y)


def test_every_public_name_resolves_and_importing_is_light():
    assert all(getattr(ep, name).__doc__ for name in dir(ep))
    heavy = "{'pymc', 'arviz', 'pandas', 'matplotlib', 'pytensor'}"
    code = f"import sys, ewa_pp; ewa_pp.ConfidenceSequence; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_series_is_read_by_its_labels():
    cs = ep.ConfidenceSequence(ep.Gaussian(1.0), names=["a", "b"]).update([1, 0], 0.5)
    found = cs.update(pd.Series({"b": 5.0, "a": 1.0}), 9.0).confidence_set()
    assert cs.rows.X[1].tolist() == [1, 5]
    assert found.interval(pd.Series({"b": 1, "a": 0})) == found.interval("b")
    assert pd.Series({"b": 2.5, "a": -3.5}) in found and [2.5, -3.5] not in found
