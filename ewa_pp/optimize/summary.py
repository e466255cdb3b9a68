"""What a long stream keeps of its earlier rows, so that a look reads only the new ones.

The anchor is refitted at fixed numbers of rows, and the sums are folded in fixed blocks. So neither
depends on how the rows were batched.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from ewa_pp.core import Array, psd_solve, serial_blas, tiles
from ewa_pp.data import Rows, settled
from ewa_pp.families import Family
from ewa_pp.likelihood import Likelihood
from ewa_pp.likelihood.expectation import cut_radius
from ewa_pp.likelihood.summarised import Deferred, Summarised
from ewa_pp.likelihood.taylor import MOST_COLUMNS, Taylor
from ewa_pp.optimize.anchor import Anchor, anchor_of
from ewa_pp.optimize.newton import minimise

LEAST_ROWS, BLOCK = 2**16, 4096
MOST_ERROR = 0.01  # nats
_BITS = 4  # of the number of rows, at each change of which the anchor is refitted
_WEAKEST = 0.02  # of the information that the anchor expects, in any direction


@dataclass(frozen=True, eq=False)
class Summary:
    """The tame rows' polynomial, the other rows' positions, and the `sizes` that set rounding."""

    taylor: Taylor
    wild: tuple[np.ndarray, ...]
    sizes: Array


def _with(
    family: Family, rows: Rows, anchor: Anchor, sums: Summary | None, block: slice
) -> Summary:
    loss = family.loss(rows, block)
    own, tame = anchor.split(loss)
    psi, slope, _ = own.kernel.derivatives(own.shift)
    size = own.weight @ np.abs(psi) + np.abs(own.target) @ np.abs(own.shift)
    slopes = own.weight * np.abs(slope) + np.abs(own.target)
    squares = slopes @ slopes, loss.shift @ loss.shift, *np.einsum("ij,ij->j", loss.X, loss.X)
    sizes = np.array([size + np.abs(own.constant).sum(), *squares])
    taylor, wild = Taylor.of(own, anchor.reach), (np.flatnonzero(~tame) + block.start,)
    if sums is None:
        return Summary(taylor, wild, sizes)
    return Summary(sums.taylor + taylor, sums.wild + wild[: len(wild[0])], sums.sizes + sizes)


def _noise(sizes: Array, anchor: Anchor) -> tuple[float, float]:
    """The tame rows' allowance for rounding, and the part of it from terms that cancel."""
    slopes, shifts, *columns = np.sqrt(sizes[1:])
    farthest = np.abs(anchor.centre) + anchor.reach * np.linalg.norm(anchor.spread, axis=1)
    cancelled = float(1e-15 * slopes * (farthest @ columns + shifts))
    return 1e-13 * float(sizes[0]) + cancelled, cancelled


def anchor_for(family: Family, rows: Rows) -> Anchor | None:
    """The anchor in force after these rows, if they are summarised."""
    plain = family.predictors == 1 and not (family.free_scale or family.baselines)
    if not (rows.n >= LEAST_ROWS and rows.in_memory and rows.d <= MOST_COLUMNS and plain):
        return None
    if not family.psi.higher:
        return None
    head = rows.head(settled(rows.n, _BITS))
    with serial_blas():
        return head.remembered("anchor", repr(family), partial(anchor_of, family, head))


def _is_centred(loss: Summarised, anchor: Anchor) -> bool:
    """Whether the polynomial's own minimum, and that of all the rows, are well inside its ball."""
    _, slope, hessian = (part[0] for part in loss.taylor.derivatives(0 * loss.offset[None]))
    if not (np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > _WEAKEST):
        return False
    if not np.linalg.norm(psd_solve(hessian, slope)) < loss.radius / 2:
        return False
    if not loss.kept.terms:
        return True
    own = loss.rebased(np.hstack([anchor.spread, np.eye(loss.size)[:, anchor.rare]]), anchor.centre)
    v = minimise(own, np.zeros(loss.size), 0.1).point[: len(slope)]
    return bool(np.linalg.norm(v) < loss.radius / 2)


def summarised(
    family: Family, rows: Rows, start: int = 0, stop: int | None = None
) -> Likelihood | None:
    """The loss of the rows from `start` up to `stop`; None if a summary cannot pay.

    They must be at least half of all. Reading the rows that are left out is all the work, besides
    the new ones.
    """
    stop = rows.n if stop is None else stop
    if 2 * (stop - start) < rows.n or (anchor := anchor_for(family, rows)) is None:
        return None
    step = partial(_with, family, rows, anchor)
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        sums = rows.folded("summary", (repr(family), anchor.n), step, BLOCK)
        taylor, wild = sums.taylor, np.concatenate(sums.wild)
        for first, last in (0, start), (stop, rows.n):
            for block in tiles(last - first, BLOCK):
                taylor -= step(None, slice(first + block.start, first + block.stop)).taylor
        if not (np.isfinite(taylor.bounding).all() and 4 * len(wild) < rows.n):
            return None
        radius = min(anchor.reach, (MOST_ERROR / 2 / max(taylor.worst, 1e-300)) ** 0.2)
        if radius < cut_radius(rows.d) + 1:
            return None
        matrix, kept = (
            anchor.matrix,
            family.compact(rows.take(wild[(start <= wild) & (wild < stop)])),
        )
        whole = Deferred(partial(family.likelihood, rows.head(stop).tail(start)))
        parts = matrix, -matrix @ anchor.centre, radius, kept, whole, stop - start
        found = Summarised(taylor, *parts, _noise(sums.sizes, anchor))
        return found if math.isfinite(found.error) and _is_centred(found, anchor) else None


def likelihood_of(family: Family, rows: Rows) -> Likelihood:
    """The total log loss of `rows`, summarised where that pays."""
    return summarised(family, rows) or family.likelihood(rows)
