"""Every difference between ArviZ 0.23 (with PyMC 5) and ArviZ 1 (with PyMC 6)."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

from ewa_pp.core.linalg import Array
from ewa_pp.core.threads import PROCESS_STATE


@cache
def old_arviz() -> bool:
    """Whether the installed ArviZ is from before version 1."""
    return version("arviz").startswith("0.")


@cache
def arviz() -> Any:
    """Import ArviZ without its daily notice."""
    with PROCESS_STATE, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            return import_module("arviz")
        except FileNotFoundError:
            # ArviZ 0.23 dates that notice through one temporary file, which processes starting
            # together take from each other. The winner has written the date by now.
            return import_module("arviz")


@contextmanager
def building(precision: str = "float64") -> Iterator[None]:
    """Within the block, one thread makes graphs, in `precision` whatever floatX says."""
    with PROCESS_STATE, import_module("pytensor").config.change_flags(floatX=precision):
        yield


def pymc() -> Any:
    """Import PyMC, whose version 5 imports ArviZ."""
    if old_arviz():
        arviz()
    return import_module("pymc")


def tensor() -> Any:
    """Import `pytensor.tensor`, which is slow enough to be left until a graph is built."""
    return import_module("pytensor.tensor")


def inference_data(groups: Mapping[str, Any]) -> Any:
    """ArviZ's own container, InferenceData or DataTree, of an `xarray.Dataset` for each group."""
    if old_arviz():
        return arviz().InferenceData(**groups)
    return import_module("xarray").DataTree.from_dict(groups)


def _statistics() -> Any:
    return arviz() if old_arviz() else import_module("arviz_stats.base").array_stats


def pareto_k(log_weights: Array) -> float:
    """ArviZ's Pareto shape of the upper tail of importance weights, from their logs (draws,)."""
    centred = np.maximum(log_weights - log_weights.max(), -700.0)
    with np.errstate(all="ignore"), PROCESS_STATE, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # ArviZ 1 takes the pointwise log likelihood, which is minus the log weight.
        return float(_statistics().psislw(centred if old_arviz() else -centred)[1])
