"""Errors and warnings, their messages, and the checks on single settings that raise them."""

import math
from numbers import Integral, Real


class InputError(ValueError):
    """Data or settings that cannot be used. The message names the cause."""


class AssumptionError(InputError):
    """A construction was asked for where its assumptions do not hold."""


class PrecisionError(InputError):
    """Floating point cannot resolve these rows, so no set is given."""


class ReliabilityWarning(UserWarning):
    """A Monte Carlo estimate failed a diagnostic. Confidence sets remain valid."""


class SearchWarning(UserWarning):
    """An interval or e-value comes from a local search, which may stop short of the set's end."""


class MonitorWarning(UserWarning):
    """A check of the data or of the model has failed. `warnings` lists all the current ones."""


def only_if(condition: object, text: str) -> str:
    """A part of a message that is left out unless the `condition` holds."""
    return text if condition else ""


def check_positive(name: str, value: object) -> float:
    """Return `value` as a float, if it is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def check_integer(name: str, value: object, least: int) -> int:
    """Return `value` as an int, if it is a whole number no smaller than `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_delta(delta: object) -> float:
    """Return the error probability as a float, if it lies strictly between 0 and 1."""
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise InputError(f"delta must lie strictly between 0 and 1 (0.05 gives 95%), not {delta!r}")
    return float(delta)
