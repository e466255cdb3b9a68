"""The convex interval, for many foci at once. Each bound is a tangent of G, so it may stop early.

At any point u, G(u') ≥ G(u) + ⟨G'(u), u' − u⟩. A quasi-Newton search makes the part of G' that is
across the focus small, and the joint set bounds what is left of it.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ewa_pp.core import Array, gram, lengths, tiles
from ewa_pp.likelihood.glm import GLM, IN_CACHE
from ewa_pp.optimize import Geometry
from ewa_pp.sets.focused.bets import JOINT_WEIGHT, Bets
from ewa_pp.sets.truth_centred import distance

_TERMS = 4  # of a mixture's bets. To leave out the others only lowers G
_STEPS, _CLOSE = 16, 0.02  # of the search; the nats that it may leave
_LONGEST = 3.0  # standard errors in one step
_HOPE = 1.03, 0.3  # how much worse the sketch may be: as a ratio of widths, and in nats


@dataclass(frozen=True, eq=False)
class Convex:
    """G, at θ = `centre` + `basis` u, where the Hessian of L at u = 0 is the identity.

    The constant of the `bets`' loss is set so that its value is K. The joint set has K ≤ `ceiling`.
    `axes` (k, r) are unit vectors along the foci, which move by `errors` (k,) from `centres` (k,).
    """

    bets: Bets
    basis: Array
    axes: Array
    centres: Array
    errors: Array
    ceiling: float

    @cached_property
    def _fit(self) -> tuple[float, float, Array]:
        """At u = 0: K; ‖K'‖; and the sums (3, k) of z e, z ψ'' ⟨x, axis⟩ and z² ψ''."""
        loss, sums = self.bets.loss, np.zeros((3, len(self.axes)))
        psi, slope, bend = loss.kernel.derivatives(loss.shift)
        for some in tiles(loss.terms):
            z, w = self.bets.z[some].astype(float), loss.weight[some] * bend[some]
            along = loss.X[some] @ (self.basis @ self.axes.T)
            residual = loss.target[some] - loss.weight[some] * slope[some]
            sums += residual @ z, w @ (z * along), w @ z**2
        tilt = float(np.linalg.norm(loss.gradient(slope) @ self.basis))
        return float(loss.total(psi, loss.shift)), tilt, sums

    @cached_property
    def _most(self) -> float:
        return float(lengths(self.bets.loss.X, self.basis).max())

    def _far(self, headroom: float) -> float:
        """The largest ‖u‖ in the joint set, if its threshold were so much higher."""
        least, tilt, _ = self._fit
        return distance(max(self.ceiling - least, 0.0) + headroom, tilt, self._most)

    def _sketch(self, foci: np.ndarray, t: Array) -> Array:
        """A quadratic likeness (p, c, 32) of each term of G, at u = t axis for t (p, c)."""
        least, _, sums = self._fit
        score, slope, information = sums[:, foci, None, None]
        s, damping, _, weights = (part[foci, None] for part in self.bets[2:])
        g = s * (score - slope * t[..., None]) - s**2 * information / 2
        return np.asarray(weights + damping * g + (1 - damping) * (least + t[..., None] ** 2 / 2))

    def _at(self, foci: np.ndarray, terms: np.ndarray, u: Array) -> tuple[Array, Array, Array]:
        """At points u (p, r), with some `terms` (p, J) each: G, its gradient, and K's share."""
        loss, picked = self.bets.loss, (foci[:, None], terms)
        steps, damping = (np.pad(part[picked], ((0, 0), (1, 0))) for part in self.bets[2:4])
        losses, slopes = np.zeros(steps.shape), np.zeros((*steps.shape, u.shape[1]))
        for some in tiles(loss.terms, max(4 * IN_CACHE // steps.size, 128)):
            x, weight, target = loss.X[some] @ self.basis, loss.weight[some], loss.target[some]
            eta = steps[:, :, None] * self.bets.z[some].T[foci, None]
            eta += (u @ x.T + loss.shift[some])[:, None]
            psi, slope, _ = loss.kernel.derivatives(eta := eta.reshape(steps.size, -1))
            losses += (psi @ weight - eta @ target).reshape(steps.shape)
            slopes += (slope @ (x * weight[:, None]) - target @ x).reshape(slopes.shape)
        losses += loss.constant.sum()
        # F = K − (K with its η moved)/(1 + λ).
        weights = np.insert(self.bets.convex_weights[picked], 0, math.log(JOINT_WEIGHT), axis=1)
        logs = weights + losses[:, :1] - damping * losses
        shares = np.exp(logs - (value := np.logaddexp.reduce(logs, axis=1))[:, None])
        gradient = slopes[:, 0] - np.einsum("pj,pjr->pr", shares * damping, slopes)
        return value, gradient, 1 - (shares * damping).sum(axis=1)

    def _search(self, foci: np.ndarray, t: Array, levels: Array, free: bool) -> Array:
        """From u = t axis, for t (p,): the least bounds on |t| if it is `free`, or else on −G."""
        terms = np.argsort(-self._sketch(foci, t[:, None])[:, 0], axis=1)[:, :_TERMS]
        axes = self.axes[foci] * np.where(t < 0, -1.0, 1.0)[:, None]
        u, best, live = np.abs(t)[:, None] * axes, np.full(len(t), math.inf), np.arange(len(t))
        inverse = step = before = np.empty(0)
        for done in range(_STEPS):
            value, gradient, share = self._at(foci[live], terms[live], u)
            rise, place = ((each * axes[live]).sum(axis=1) for each in (gradient, u))
            rest, short = gradient - rise[:, None] * axes[live], levels[live] - value
            room = np.zeros(len(live)) if free else np.nan_to_num(-short, posinf=0.0).clip(0)
            loose = np.linalg.norm(rest, axis=1) * [*map(self._far, room.tolist())]
            loose += (rest * u).sum(axis=1)
            found = np.where(rise > 0, place + (short + loose) / rise, math.inf)
            best[live] = np.fmin(best[live], found if free else loose - value)
            if done:
                inverse = _updated(inverse, step, gradient - before)
            else:
                inverse = np.eye(u.shape[1]) / share.clip(1e-6)[:, None, None]
            ahead = np.where(rise > 0, short / rise, 1.0) * free
            step = _step(inverse, gradient, axes[live], ahead.clip(-_LONGEST, _LONGEST))
            left = loose + free * np.abs(short) / 10
            going = (left > _CLOSE * (1 + room)) & np.isfinite(step).all(axis=1)
            live, u, inverse, step, before = (
                each[going] for each in (live, u + step, inverse, step, gradient)
            )
            if not len(live):
                break
        return best

    def narrowed(self, intervals: Array, levels: Array) -> Array:
        """The `intervals` (k, 2), cut by the convex ones wherever a sketch promises a gain."""
        foci, sides = np.repeat(np.arange(len(levels)), 2), np.tile([-1.0, 1.0], len(levels))
        known = sides * (intervals.ravel() - self.centres[foci]) / self.errors[foci]
        widest = math.sqrt(2 * max(self.ceiling - self._fit[0], 0.0))
        grid = np.fmin(known * _HOPE[0], 2 * widest)[:, None] * np.linspace(0, 1, 65)[1:]
        beyond = (
            np.logaddexp.reduce(self._sketch(foci, sides[:, None] * grid), axis=2)
            > levels[foci, None]
        )
        if (hopeful := np.flatnonzero(beyond.any(axis=1) & (known > 0))).size:
            start = (sides * grid[np.arange(len(grid)), beyond.argmax(axis=1)])[hopeful]
            found = self._search(foci[hopeful], start, levels[foci[hopeful]], True)
            ends = sides[hopeful] * found * self.errors[foci[hopeful]] + self.centres[foci[hopeful]]
            intervals = intervals.copy()
            intervals.flat[hopeful[found < known[hopeful]]] = ends[found < known[hopeful]]
        return intervals

    def raised(self, logs: Array, values: Array, levels: Array) -> Array:
        """Lower bounds `logs` (k,) on log M at `values` (k,), raised likewise.

        Where one is h above its level, it holds in the joint set whose threshold is h higher.
        """
        foci, t = np.arange(len(logs)), ((values - self.centres) / self.errors).clip(-1e6, 1e6)
        hoped = np.logaddexp.reduce(self._sketch(foci, t[:, None])[:, 0], axis=1)
        if (hopeful := np.flatnonzero((hoped > logs - _HOPE[1]) & (np.abs(t) < 1e6))).size:
            logs = logs.copy()
            found = -self._search(hopeful, t[hopeful], levels[hopeful], False)
            logs[hopeful] = np.fmax(logs[hopeful], found)
        return logs


def _updated(inverse: Array, step: Array, change: Array) -> Array:
    """The BFGS update of inverse Hessians (p, r, r), by a `step` and its gradient's `change`."""
    product = (step * change).sum(axis=1)
    scaled = step * np.where(product > 0, 1 / product, 0.0)[:, None]
    moved = np.einsum("pij,pj->pi", inverse, change)
    half = (moved - (step + scaled * (moved * change).sum(axis=1)[:, None]) / 2)[:, :, None]
    return inverse - half * scaled[:, None] - scaled[:, :, None] * half.swapaxes(1, 2)


def _step(inverse: Array, gradient: Array, axes: Array, ahead: Array) -> Array:
    """Newton's steps (p, r) that go `ahead` (p,) along the `axes`, shortened across them."""
    down, along = (np.einsum("pij,pj->pi", inverse, each) for each in (gradient, axes))
    pull = (ahead + (down * axes).sum(axis=1)) / (along * axes).sum(axis=1)
    rest = pull[:, None] * along - down - ahead[:, None] * axes
    length = np.linalg.norm(rest, axis=1, keepdims=True)
    return ahead[:, None] * axes + rest * (_LONGEST / np.maximum(length, _LONGEST))


def _unfitted(loss: GLM, theta: Array) -> np.ndarray:
    """Which terms (m,) are not fitted perfectly. The others add no less than 0 to each F."""
    return loss.recession(theta)[0].weight > 0


def convex_bounds(
    bets: Bets, geometry: Geometry, directions: Array, certified: float, threshold: float
) -> tuple[Convex, np.ndarray] | None:
    """G for those of the foci `directions` (k, d) that the rows determine, and their positions.

    The joint set has the `threshold`, and K is L less the `certified` loss.
    """
    loss, theta = bets.loss, geometry.moving_basis @ geometry.minimum.point
    slack = 3 * geometry.slack  # F is a difference of two losses
    if not (kept := _unfitted(loss, theta)).all():
        loss, bets = loss.take(kept), bets._replace(z=bets.z[kept])
        geometry = Geometry(loss) if geometry.separation and kept.any() else geometry
    which = np.flatnonzero([*map(geometry.estimable, directions)])
    if not (kept.any() and geometry.rank and which.size):
        return None
    basis, eta = geometry.basis[:, : geometry.rank], loss.predictor(theta)
    curvature = loss.weight * loss.kernel.derivatives(eta)[2]
    values, turn = np.linalg.eigh(gram(loss.X, curvature, basis))
    if not values[0] > 1e-12 * values[-1]:
        return None
    basis = basis @ turn / np.sqrt(values)
    errors = np.linalg.norm(axes := directions[which] @ basis, axis=1)
    loss = replace(loss, shift=eta, constant=loss.constant - certified / loss.terms)
    bets = bets._replace(loss=loss, convex_weights=bets.convex_weights - slack).of(which)
    foci = axes / errors[:, None], directions[which] @ theta, errors
    return Convex(bets, basis, *foci, threshold - certified + slack), which
