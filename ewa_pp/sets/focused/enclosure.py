"""An ellipsoid that holds a likelihood-ratio set."""

import math
from typing import NamedTuple

import numpy as np

from ewa_pp.core import Array
from ewa_pp.likelihood import Likelihood
from ewa_pp.optimize import Region
from ewa_pp.sets.truth_centred import distance, omega

_ROUNDS, _SETTLED = 6, 1.01


class Ellipsoid(NamedTuple):
    """{centre + spread v : ‖v‖ ≤ 1}, for `centre` (d,) and `spread` (d, r).

    It leaves out the directions that move no linear predictor. A smaller set lies in ‖v‖ ≤ `core`.
    """

    centre: Array
    spread: Array
    core: float


def _room(region: Region) -> float:
    return region.level + region.geometry.slack - region.minimum.value + region.minimum.gap


def _spread(hessian: Array) -> Array:
    values, axes = np.linalg.eigh(hessian)
    return axes / np.sqrt(np.maximum(values - 1e-13 * values[-1], 1e-100))


def _unit(region: Region) -> Array:
    """The axes (d, r) on which the Hessian at the minimum is the identity."""
    rank = region.geometry.rank
    return region.geometry.basis[:, :rank] @ _spread(region.minimum.hessian[:rank, :rank])


def enclose(region: Region, core: Region, loss: Likelihood | None) -> Ellipsoid | None:
    """An ellipsoid about a set of the `loss`, and about a smaller set `core` of the same loss.

    With no `loss`, they are sets of a quadratic. None if no ellipsoid is found.
    """
    geometry, fit, room = region.geometry, region.minimum, _room(region)
    if not (geometry.rank and _room(core) > 0 and room < math.inf) or geometry.separation:
        return None
    centre, unit, tilt = geometry.moving_basis @ fit.point, _unit(region), math.sqrt(fit.gap)
    if loss is None:
        reach, inner = (_unit(each) * math.sqrt(2 * _room(each)) for each in (region, core))
        return Ellipsoid(centre, reach, float(np.linalg.norm(inner) / np.linalg.norm(reach)))
    # L − L(centre) ≥ ½ Σ ψ'' ω(|Δ|) Δ², so a bound on each |Δ| gives an ellipsoid, and better ones.
    loss = loss.rebased(unit, centre)
    curvature, moves = loss.curvature(), loss.moves(np.eye(loss.size))
    if not (far := distance(room, tilt, float(moves.max()))) < math.inf:
        return None
    moves, slack, size = moves * far, tilt * far, math.inf
    for _ in range(_ROUNDS):
        lower = curvature(omega(moves))
        spread = _spread(lower) * math.sqrt(2 * (room + slack))
        size, last = float(np.linalg.norm(spread)), size
        if size * _SETTLED > last:
            break
        moves = np.minimum(moves, loss.moves(spread))
    return Ellipsoid(centre, unit @ spread, math.sqrt((_room(core) + slack) / (room + slack)))
