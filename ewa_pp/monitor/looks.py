"""What is recorded at each look, and the running values that follow from the record."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ewa_pp.core import Array
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets import ConfidenceSet
from ewa_pp.sets.base import as_direction

READING = ("estimate", "lower", "upper", "log_e_value")
NOTHING_KNOWN = (math.nan, -math.inf, math.inf, 0.0)

Reading = tuple[float, ...]  # in the order of READING


@dataclass(frozen=True, eq=False)
class Look:
    """The results after `rows` rows of the table, of which `n` were used.

    `joint` and `focused` are keyed by coefficient. Like `radius`, they are empty at a look that
    came before the design was frozen, or whose columns could not be told apart.
    """

    rows: int
    n: int
    radius: dict[str, float] = field(default_factory=dict)
    joint: dict[str, Reading] = field(default_factory=dict)
    focused: dict[str, Reading] = field(default_factory=dict)


def _reading(estimate: float, ends: Sequence[float], log_e: float, delta: float) -> Reading:
    """Two solvers are asked about zero. Within their tolerance, the interval wins."""
    level, (lower, upper) = -math.log(delta), ends
    log_e = min(log_e, level - 1e-9) if lower <= 0 <= upper else max(log_e, level + 1e-9)
    return float(estimate), float(lower), float(upper), float(log_e)


def read_contrast(joint: ConfidenceSet, direction: Array, delta: float) -> Reading:
    """The reading of the joint set along `direction` (d,)."""
    log_e = joint.excess(direction) - math.log(delta)
    return _reading(joint.estimate(direction), joint.interval(direction), log_e, delta)


def take_look(sequence: ConfidenceSequence, rows: int, focus: Sequence[str], narrows: bool) -> Look:
    """Every interval and e-value, from the sequence as it stands. `focus` names its focus.

    Unless that `narrows`, it is read from the joint set.
    """
    whole, delta, names = sequence.confidence_set(), sequence.delta, sequence.names
    log_es = whole.excesses() - math.log(delta)
    joint = {
        name: _reading(whole.estimate(j), ends, log_es[j], delta)
        for j, (name, ends) in enumerate(zip(names, whole.intervals(), strict=True))
    }
    focused = {}
    for name, j in zip(focus, sequence.focus, strict=True):
        if not narrows:
            focused[name] = read_contrast(whole, as_direction(j, names), delta)
            continue
        log_e, estimate = sequence.log_e_value(j, focused=True), whole.estimate(j)
        focused[name] = _reading(estimate, sequence.focused_interval(j), log_e, delta)
    return Look(rows, sequence.n, sequence.radii(), joint, focused)


def track(readings: Sequence[Reading]) -> dict[str, np.ndarray]:
    """Current and running values at each of k looks, each (k,). An empty interval is NaN."""
    estimate, lower, upper, log_e = np.array(readings, dtype=float).reshape(-1, len(READING)).T
    floor, ceiling = np.maximum.accumulate(lower), np.minimum.accumulate(upper)
    empty = floor > ceiling
    return {
        "estimate": estimate,
        "lower": np.where(lower > upper, np.nan, lower),
        "upper": np.where(lower > upper, np.nan, upper),
        "running_lower": np.where(empty, np.nan, floor),
        "running_upper": np.where(empty, np.nan, ceiling),
        "p_value": np.exp(-np.maximum(np.maximum.accumulate(log_e), 0.0)),
        "log_e_value": log_e,
        "running_empty": empty,
    }
