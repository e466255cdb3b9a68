"""The sums behind the local interval, kept as a long stream grows.

They are taken at the anchor of its summary, with each row's move bounded over the anchor's whole
reach. So they serve every later ellipsoid that lies within it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ewa_pp.core import Array
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.optimize.anchor import Anchor
from ewa_pp.optimize.summary import BLOCK
from ewa_pp.sets.focused.enclosure import Ellipsoid
from ewa_pp.sets.focused.local import Sums, sums_of


@dataclass(frozen=True, eq=False)
class Tally:
    """For k foci: the tame rows' `sums`, the other rows and their z, and the `largest` |z| (k,)."""

    anchor: Anchor
    sums: Sums
    wild: tuple[np.ndarray, ...]
    z: tuple[np.ndarray, ...]
    largest: Array

    def within(self, ball: Ellipsoid) -> Sums | None:
        """The sums in the coordinates of a `ball`; None if it reaches too far."""
        matrix = self.anchor.matrix
        origin, basis = matrix @ (ball.centre - self.anchor.centre), matrix @ ball.spread
        inside = np.linalg.norm(origin) + np.linalg.norm(basis, 2) <= self.anchor.reach
        return self.sums.rebased(basis, origin) if inside else None


def _with(
    family: Family,
    rows: Rows,
    anchor: Anchor,
    directions: Callable[[slice], np.ndarray],
    tally: Tally | None,
    block: slice,
) -> Tally:
    (loss, tame), z = anchor.split(family.loss(rows, block)), directions(block)
    moves = anchor.reach * np.sqrt(np.einsum("ij,ij->i", loss.X, loss.X))
    sums = sums_of(loss, z if tame.all() else z[tame], moves * family.psi.self_concordance)
    wild, largest = np.flatnonzero(~tame), np.abs(z).max(axis=0, initial=0.0)
    if tally is None:
        return Tally(anchor, sums, (wild + block.start,), (z[wild],), largest)
    others = (tally.wild + (wild + block.start,)[: len(wild)], tally.z + (z[wild],)[: len(wild)])
    return Tally(anchor, tally.sums.plus(sums), *others, np.maximum(tally.largest, largest))


def tally_of(
    family: Family, rows: Rows, anchor: Anchor, directions: Callable[[slice], np.ndarray], tag: Any
) -> Tally:
    """`directions` gives z (·, k) for a block of rows. With those, a plain `tag` fixes it."""
    step = partial(_with, family, rows, anchor, directions)
    with np.errstate(over="ignore", invalid="ignore"):
        return rows.folded("tally", (repr(family), anchor.n, tag), step, BLOCK)
