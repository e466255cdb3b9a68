"""What is recorded at each look, and the running values that follow from the record."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ewa_pp.core import Array
from ewa_pp.sequences.bayes import ConfidenceSequence

READING = ("estimate", "lower", "upper", "log_e_value")
NOTHING_KNOWN = (math.nan, -math.inf, math.inf, 0.0)

Reading = tuple[float, ...]  # in the order of READING


@dataclass(frozen=True, eq=False)
class Look:
    """The results after `rows` rows of the table, of which `n` were used.

    `joint` and `focused` are keyed by coefficient. Like `radius`, they are empty at a look that
    came before the design was frozen, or whose columns could not be told apart. Their intervals
    have been `widened` by so many times, or `withdrawn`. `dispersed` has each variance that is
    surely above the model's, as a ratio, and `checked` names those that many rows showed.
    `blanks` has the least and the greatest estimate that blank cells allow; see `blanks.holding`.
    """

    rows: int
    n: int
    radius: dict[str, float] = field(default_factory=dict)
    joint: dict[str, Reading] = field(default_factory=dict)
    focused: dict[str, Reading] = field(default_factory=dict)
    widened: dict[str, float] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()
    dispersed: dict[str, float] = field(default_factory=dict)
    checked: tuple[str, ...] = ()
    blanks: dict[str, tuple[float, ...]] = field(default_factory=dict)


def reading_of(estimate: float, ends: Sequence[float], log_e: float, delta: float) -> Reading:
    """Two solvers are asked about zero. Within their tolerance, the interval wins.

    A norm bound can shut out the maximum likelihood, and the estimate is then the nearest end.
    """
    level, (lower, upper) = -math.log(delta), ends
    log_e = min(log_e, level - 1e-9) if lower <= 0 <= upper else max(log_e, level + 1e-9)
    estimate = np.clip(estimate, lower, upper) if lower <= upper else estimate
    return float(estimate), float(lower), float(upper), float(log_e)


def withdrawn(reading: Reading) -> Reading:
    """The estimate, with nothing concluded from it."""
    return reading[0], *NOTHING_KNOWN[1:]


def read_contrast(sequence: ConfidenceSequence, direction: Array, every: bool = False) -> Reading:
    """The model's reading of the joint set along `direction` (d,)."""
    statement, delta = sequence.statement, sequence.delta
    ends, excess = statement.of_joint(direction, every)
    estimate = statement.joint.estimate(direction)
    return reading_of(estimate, ends.tolist(), excess - math.log(delta), delta)


def take_look(sequence: ConfidenceSequence, rows: int, focus: Mapping[str, Array]) -> Look:
    """Every interval and e-value that the model gives. `focus` has the weights (d,) of its foci."""
    statement, delta, names = sequence.statement, sequence.delta, sequence.names
    axes = zip(names, np.eye(len(names)), strict=True)
    joint = {name: read_contrast(sequence, axis, True) for name, axis in axes}
    if not statement.foci:
        focused = {name: read_contrast(sequence, axis) for name, axis in focus.items()}
    else:
        log_es = statement.excesses(np.zeros(len(focus))) - math.log(delta)
        found = zip(focus.items(), statement.intervals.tolist(), log_es, strict=True)
        focused = {
            name: reading_of(statement.joint.estimate(axis), ends, log_e, delta)
            for (name, axis), ends, log_e in found
        }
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
