"""exp and softplus from arithmetic alone, which Numba turns into SIMD code.

A call to the C library's exp or log stops a loop from being vectorised, and costs several times
as much. Truncation errors here are below the rounding errors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ewa_pp.core import compat

EXP_CEILING = 500.0  # larger arguments give e^500: a loss that no threshold can reach


def _horner(x: Any, coefficients: Sequence[float]) -> Any:
    total = np.float64(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + np.float64(coefficient)
    return total


def decay(eta: Any) -> Any:
    """e^−|η| to a relative error of 2e-14, down to a floor of e^−40."""
    pt, size, centre = compat.tensor(), abs(eta), 40 / 128
    x = centre - pt.switch(size < 40.0, size, 40.0) * (1 / 64)
    value = _horner(x, [math.exp(-centre) / math.factorial(k) for k in range(13)])
    for _ in range(6):
        value = pt.sqr(value)
    return value


def positive_part(eta: Any) -> Any:
    """max(η, 0)."""
    return compat.tensor().switch(eta > 0, eta, 0.0)


def deep_decay(eta: Any) -> Any:
    """e^−|η| down to e^−500: slower than `decay`, for weights that would magnify its floor."""
    return exp(-abs(eta))


def softplus(eta: Any, decay: Callable[[Any], Any] = decay) -> Any:
    """log(1 + e^η), by the series log(1 + u) = 2 artanh(u / (2 + u))."""
    u = decay(eta)
    z = u / (2 + u)
    return positive_part(eta) + z * _horner(z * z, [2 / (2 * k + 1) for k in range(15)])


def softplus_total(eta: Any) -> Any:
    """Σ softplus over the first axis, with one logarithm. 256 factors in (1, 2] cannot overflow."""
    return compat.tensor().log((1 + decay(eta)).prod(axis=0)) + positive_part(eta).sum(axis=0)


def softplus_slopes(eta: Any, decay: Callable[[Any], Any] = decay) -> tuple[Any, Any]:
    """The first and second derivatives of softplus."""
    u = decay(eta)
    large = 1 / (1 + u)
    small = u * large
    return compat.tensor().switch(eta > 0, large, small), small * large


def _expm1(size: Any) -> Any:
    """e^size − 1, for a size from 0 up."""
    x = compat.tensor().switch(size < EXP_CEILING, size, EXP_CEILING) * (1 / 1024)
    # Doubling e^x − 1 keeps the small digits that squaring e^x would lose.
    excess = x * _horner(x, [1 / math.factorial(k + 1) for k in range(13)])
    for _ in range(10):
        excess = excess * (excess + 2)
    return excess


def exp(eta: Any) -> Any:
    """e^η to a relative error of about 1e-15 max(1, |η|), between e^−500 and e^500."""
    excess = _expm1(abs(eta))
    return compat.tensor().switch(eta < 0, 1 / (1 + excess), 1 + excess)


def deviance_slopes(eta: Any) -> tuple[Any, Any]:
    """1 − e^−η, exact near 0, and e^−η."""
    excess = _expm1(abs(eta))
    return compat.tensor().switch(eta < 0, -excess, excess / (1 + excess)), exp(-eta)


def deviance(eta: Any) -> Any:
    """e^−η + η − 1. It is taken to be flat past e^500, so that it is never negative."""
    return compat.tensor().switch(eta < -EXP_CEILING, 0.0, eta) - deviance_slopes(eta)[0]
