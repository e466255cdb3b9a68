"""Which of many directions reaches furthest in {θ : L(θ) ≤ level, ‖θ‖ ≤ radius}.

All directions take Newton steps together. Each step bounds a direction's support from above, by
duality, and a feasible point bounds the leader's from below. A direction is eliminated as soon as
it is dominated, as in branch and bound; most are before the loss has been evaluated for them.
"""

import numpy as np

from ewa_pp.core import Array
from ewa_pp.likelihood import Likelihood

TIE = 1e-4  # supports closer than this share of the set's reach count as equal
_GRID = np.linspace(0, 1, 33)


def _model_optimum(
    c: Array, b: Array, e: Array, constant: Array, pull: Array, radius: float
) -> tuple[Array, Array]:
    """Maximise ⟨c, θ⟩ subject to ½ Σ (e + pull) θ² − ⟨b, θ⟩ + constant − ½ pull radius² ≤ 0.

    The last axis of c, b and e runs over θ. Returns θ and the multiplier.
    """
    inverse = 1 / (e + pull[..., None])
    centre, along = b * inverse, c * inverse
    room = (b * centre).sum(axis=-1) - 2 * constant + pull * radius**2
    multiplier = np.sqrt(np.maximum(room, 0) / (c * along).sum(axis=-1))
    return centre + multiplier[..., None] * along, multiplier


def _ball_pull(c: Array, b: Array, e: Array, constant: Array, radius: float) -> Array:
    """The multiple of the ball's constraint that puts each model's optimum in the ball, (k,)."""
    low, span = np.full(len(c), -20.0), 40.0
    free = _model_optimum(c, b, e, constant, np.exp(low) / radius**2, radius)[0]
    if ((free * free).sum(axis=1) <= radius**2).all():
        return np.exp(low) / radius**2
    each = np.arange(len(c))
    for _ in range(2):
        pulls = np.exp(low[:, None] + span * _GRID) / radius**2
        theta, _ = _model_optimum(
            c[:, None], b[:, None], e[:, None], constant[:, None], pulls, radius
        )
        over = (theta * theta).sum(axis=-1) - radius**2
        step = np.minimum((over[:, 1:] > 0).sum(axis=1), len(_GRID) - 2)
        span /= len(_GRID) - 1
        low = low + span * step
    left, right = over[each, step], over[each, step + 1]
    share = np.clip(left / np.maximum(left - right, 1e-300), 0, 1)
    return np.exp(low + span * share) / radius**2


def _advance(
    directions: Array,
    points: Array,
    local: tuple[Array, ...],
    level: float,
    radius: float | None,
    roughness: float,
) -> tuple[Array, Array]:
    """The next points (k, d), and upper bounds (k,), from derivatives at `points` (k, d) or (1, d).

    A function with Newton decrement ν and κ = roughness/√λ_min is within 2ν²/(1 + √(1 − κν))² of
    its minimum, while κν < 1: a consequence of generalised self-concordance (Bach, 2010).
    """
    value, gradient, hessian = local
    e, axes = np.linalg.eigh(hessian)
    c, at, g = ((vectors[:, None] @ axes)[:, 0] for vectors in (directions, points, gradient))
    e = np.maximum(e, 0)
    b = e * at - g
    constant = value - level + ((0.5 * e * at - g) * at).sum(axis=1)
    pull = np.zeros(len(c)) if radius is None else _ball_pull(c, b, e, constant, radius)
    theta, multiplier = _model_optimum(c, b, e, constant, pull, radius or 0.0)
    e = e + pull[:, None]
    square = (e * (theta - at) ** 2).sum(axis=1)
    bend = np.where(square < 1e-7, 0.0, roughness * np.sqrt(square / e[:, 0]))
    excess = value - level + 0.5 * pull * ((at * at).sum(axis=1) - (radius or 0.0) ** 2)
    upper = (c * at).sum(axis=1) + (2 * square / (1 + np.sqrt(1 - bend)) ** 2 - excess) / multiplier
    trusted = (bend < 1) & (multiplier > 0) & (e[:, 0] > 1e-11 * e[:, -1])
    return (axes @ theta[:, :, None])[:, :, 0], np.where(trusted, upper, np.inf)


def undominated(
    loss: Likelihood,
    level: float,
    radius: float | None,
    directions: Array,
    start: Array,
    ties: bool = False,
) -> np.ndarray:
    """The indices of those `directions` (k, d) that may have the largest support.

    `start` (d,) should lie well inside the set. Usually one index is left; more remain where the
    set is unbounded, or too far from an ellipsoid for a few Newton steps. With `ties`, so do those
    that are as good as the best.
    """
    lengths = np.linalg.norm(directions, axis=1)
    live, upper = np.arange(len(directions)), lengths * (radius or 1.0)
    if radius is None:
        upper[lengths > 0] = np.inf
    elif (norm := float(np.linalg.norm(start))) > radius:
        start = start * (radius / norm)
    local, points = loss.derivatives_at(start[None]), start[None]
    room = level - local[0][0]
    if not room > 0:
        return live
    roughness, holder = loss.roughness, int(np.argmax(directions @ start))
    floor, tie = float(directions[holder] @ start), 0.0
    live = live[lengths > 0]
    with np.errstate(all="ignore"):
        for _ in range(6):
            points, bounds = _advance(directions[live], points, local, level, radius, roughness)
            upper[live] = np.fmin(upper[live], bounds)
            if not len(live) or not np.isfinite(points).all():
                break
            far = points[np.argmax((points * directions[live]).sum(axis=1))]
            if radius is not None:
                far = far * min(1.0, radius / float(np.linalg.norm(far)))
            # By convexity, the chord from `start` says how much of the way is surely in the set.
            rise = loss.value(far) - (level - room)
            far = start + (far - start) * (1.0 if rise <= room else room / rise)
            reach = directions @ far
            if reach.max() > floor:
                holder, floor = int(np.argmax(reach)), float(reach.max())
                tie = TIE * min(abs(float(directions[holder] @ (far - start))), 1e3)
                tie *= -1 if ties else 1
            keep = (upper[live] > floor + tie) | (live == holder)
            live, points = live[keep], points[keep]
            if (live == holder).all():
                break
            local = loss.derivatives_at(points)
            if not np.isfinite(local[2]).all():
                break
    return np.union1d(np.flatnonzero(upper > floor + (tie or -TIE * ties)), [holder])
