"""Linear combinations of coefficients, as users write them."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ewa_pp.core import Array, InputError
from ewa_pp.sets.base import Target, as_direction, as_vectors
from ewa_pp.tables.cells import listing
from ewa_pp.tables.design import Design

Weights = str | Mapping[str, float]


def _pairs(text: str, names: Sequence[str]) -> list[tuple[str, float]]:
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    term = re.compile(rf"\s*([-+]|^)\s*(?:(\d+\.?\d*|\.\d+)\s*\*\s*)?({known})\s*(?=[-+]|$)")
    pairs, at, text = [], 0, text.strip()
    while at < len(text):
        found = term.match(text, at)
        if found is None:
            raise InputError(
                f"the contrast {text!r} cannot be read from {text[at:]!r} on. Write a sum such as "
                f"'a - 0.5 * b' of the coefficients {listing(names, 25)}"
            )
        pairs.append((found[3], float(found[1] + (found[2] or "1"))))
        at = found.end()
    return pairs


def direction_of(weights: Weights, names: Sequence[str]) -> Array:
    """The vector (d,) for text such as "a - 0.5 * b", or for a mapping from names to weights."""
    if not isinstance(weights, str | Mapping):
        raise InputError("a contrast is text such as 'a - b', or a mapping from names to weights")
    direction = np.zeros(len(names))
    for name, weight in _pairs(weights, names) if isinstance(weights, str) else weights.items():
        direction += as_vectors("a contrast's weight", weight, 1) * as_direction(name, names)
    if not direction.any():
        raise InputError(f"the contrast {weights!r} is zero")
    return direction


def targets_of(design: Design, focus: Sequence[str]) -> dict[str, Target]:
    """By name, the coefficients and the contrasts that a focus stands for.

    Until the design is frozen a contrast cannot be read, and has no weights.
    """
    found: dict[str, Target] = {}
    for term in focus:
        try:
            found |= {design.names[j]: j for j in design.positions([term])}
        except InputError:
            if not re.search(r"\S\s*[-+*]", term):
                raise
            found[term] = tuple(direction_of(term, design.names).tolist()) if design.columns else ()
    return found
