"""Users' threads and processes change no number and lose no row."""

import copy
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import oracles
import pandas as pd
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import ewa_pp as ep
from ewa_pp.core import compat, threads


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(work, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, items))


def test_sequences_that_share_a_pymc_prior_keep_their_own_numbers():
    pm = compat.pymc()
    prior = ep.PyMCPrior(lambda d: pm.Laplace("b", 0, pm.HalfNormal("s"), shape=d))
    X, y, _, _ = oracles.problem("bernoulli", 20, 2, 0)

    def threshold(seed):
        cs = ep.ConfidenceSequence("bernoulli", prior, method=ep.SMC(256), seed=seed)
        return cs.update(X, y).confidence_set().threshold

    assert together(threshold, range(4)) == [threshold(seed) for seed in range(4)]


def test_one_monitor_takes_every_threads_rows():
    frames = [oracles.trial_frame(50, seed) for seed in range(10)]
    monitor = ep.Monitor("y ~ treated", method="variational")
    together(monitor.update, frames)
    assert monitor.n == 500 and len(monitor.history()) == 20
    assert monitor.sequence.rows.y.sum() == sum(frame.y.sum() for frame in frames)


@pytest.mark.parametrize("kind", ["smc", "forecaster", "policy"])
def test_one_sequence_takes_every_threads_rows(kind):
    X, y, _, _ = oracles.problem("bernoulli", 120, 2, 0)
    stream = {
        "smc": ep.ConfidenceSequence("bernoulli", method=ep.SMC(64)),
        "forecaster": ep.ForecasterSequence("bernoulli", ep.PlugInForecaster("bernoulli")),
        "policy": ep.OptimisticPolicy("bernoulli"),
    }[kind]
    together(lambda k: stream.update(X[k : k + 3], y[k : k + 3]), range(0, 120, 3))
    assert getattr(stream, "sequence", stream).n == 120


def test_copies_of_a_sequence_go_their_own_ways():
    X, y, _, _ = oracles.problem("bernoulli", 200, 2, 0)

    def start():
        cs = ep.ConfidenceSequence("bernoulli", method=ep.SMC(64))
        return cs.update(X[:99], y[:99]).update(X[99], y[99])

    def path(cs, k):
        return cs.update(X[k : k + 10], y[k : k + 10]).path().assign(y=cs.rows.y)

    shared, starts = start(), range(100, 180, 10)
    for k, found in zip(
        starts, together(lambda k: path(copy.copy(shared), k), starts), strict=True
    ):
        pd.testing.assert_frame_equal(found, path(start(), k))


def test_overlapping_calls_leave_blas_as_they_found_it():
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with threads.serial_blas():
            entered.set()
            leave.wait()

    with threadpool_limits(2, "blas"):
        before, first = threads.available(), threading.Thread(target=hold)
        first.start()
        entered.wait()
        with threads.serial_blas():
            leave.set()
            first.join()
        assert threads.available() == before


def test_a_monitor_goes_to_a_worker_process_and_comes_back():
    first, second = oracles.trial_frame(200, 0), oracles.trial_frame(100, 1)
    monitor = ep.Monitor("y ~ treated + arm + scale(age)", focus="treated", method=ep.SMC(64))
    monitor.update(first).findings(["arm[T.c] - arm[T.b]"])
    (back,) = Parallel(2)([delayed(monitor.update)(second)])
    assert monitor.n == 200
    pd.testing.assert_frame_equal(back.history(), monitor.update(second).history())


@pytest.mark.filterwarnings("ignore:This process")
def test_a_forked_child_does_not_inherit_a_held_lock():
    held = threading.Event()

    def hold():
        with threads.PROCESS_STATE:
            held.set()
            threading.Event().wait(0.3)

    threading.Thread(target=hold).start()
    held.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(not threads.PROCESS_STATE.acquire(blocking=False))
    )
    child.start()
    child.join()
    assert child.exitcode == 0
