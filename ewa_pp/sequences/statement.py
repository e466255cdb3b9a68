"""The joint set and the focused intervals of one look, as one statement at level δ."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ewa_pp.core import Array, Basis, Certificate, serial_blas
from ewa_pp.likelihood.summarised import Summarised
from ewa_pp.optimize.summary import anchor_for
from ewa_pp.sequences.snapshot import Snapshot
from ewa_pp.sets import ConfidenceSet, likelihood_set
from ewa_pp.sets.adaptive import loosened
from ewa_pp.sets.focused.bets import JOINT_WEIGHT, Bets, bets_on, sized
from ewa_pp.sets.focused.huber import Huber
from ewa_pp.sets.focused.intervals import Focus, Focused, outcomes_are_sorted
from ewa_pp.sets.focused.sequential_t import SequentialT, sequential_t
from ewa_pp.sets.focused.steering import Steering
from ewa_pp.sets.focused.tally import tally_of


@dataclass(frozen=True, eq=False)
class Statement:
    """The sets of a `snapshot`, where the joint set has a `share` of δ and the `foci` the rest.

    Foci that stand `apart` have all of δ, and take nothing from the joint set: that makes two
    statements. `earlier` is the steering of fewer rows, which only saves work.
    """

    snapshot: Snapshot
    bound: str
    closed_form: bool
    share: float
    foci: tuple[Focus, ...]
    apart: bool
    earlier: Steering | Huber
    _sets: dict[float, ConfidenceSet] = field(default_factory=dict, init=False)

    @cached_property
    def joint(self) -> ConfidenceSet:
        """The joint set, at its share."""
        whole, nats = self.snapshot.confidence_set(self.bound), -math.log(self.share)
        return loosened(whole, self.snapshot.observed, nats) if nats else whole

    @cached_property
    def _directions(self) -> Array:
        return np.array([focus.direction for focus in self.foci])

    @cached_property
    def steering(self) -> Steering | Huber:
        problem, blocks = self.snapshot.problem, self.snapshot.blocks
        with serial_blas():
            return self.earlier.advanced(problem.family, problem.rows, self._directions, blocks)

    @cached_property
    def _around(self) -> ConfidenceSet:
        """The set in which the foci take θ to lie."""
        if not self.apart:
            return self.joint
        certificate = self.snapshot.beside_bets(self.bound)
        loss = certificate.loss + math.log(len(self.foci) / JOINT_WEIGHT)  # their mixtures imply it
        seen, budget = self.snapshot.observed, self.snapshot.problem.budget
        return likelihood_set(seen, certificate._replace(loss=loss), budget)

    def _raised_by(self, nats: float) -> ConfidenceSet:
        if nats and nats not in self._sets:
            self._sets[nats] = loosened(self._around, self.snapshot.observed, nats)
        return self._sets[nats] if nats else self._around

    def _closed(self, focus: Focus) -> SequentialT:
        problem, family = self.snapshot.problem, self.snapshot.problem.family
        precision = problem.prior.focus_precision(family, problem.rows, focus.direction)
        precision = (family.predictor_unit / focus.effect) ** 2 if focus.effect else precision
        basis = Basis.BOUND if self.apart else self.snapshot.beside_bets(self.bound).basis
        level = problem.budget.level(basis, 1) - math.log(focus.share)
        return sequential_t(self.snapshot.observed, focus.direction, precision, level)

    def _levels(self, certificate: Certificate) -> Array:
        """Ville's, for each focus's martingale, (k,)."""
        level = self.snapshot.problem.budget.level(certificate.basis, 1)
        return level - np.log([focus.share for focus in self.foci])

    @cached_property
    def _focused(self) -> Focused:
        problem, certificate = self.snapshot.problem, self.snapshot.beside_bets(self.bound)
        family, rows, seen = problem.family, problem.rows, self.snapshot.observed
        levels, effects = self._levels(certificate), [focus.effect for focus in self.foci]
        closed = tuple(map(self._closed, self.foci if self.closed_form else ()))
        parts = seen, self._raised_by, self._directions, certificate.loss, levels
        if closed or outcomes_are_sorted(rows.y):
            return Focused(*parts, None, closed)
        plain = isinstance(self.steering, Steering) and self.snapshot.blocks is None
        anchor = anchor_for(family, rows) if plain and isinstance(seen.loss, Summarised) else None
        if anchor is None:
            return Focused(*parts, self._all_bets())
        tally = tally_of(family, rows, anchor, self._along, (*self._directions.flat, *effects))
        wild, z = rows.take(np.concatenate(tally.wild)), np.concatenate(tally.z)
        bets = bets_on(family, wild, z, effects, tally.largest)
        return Focused(*parts, bets, tally=tally, whole=self._all_bets)

    def _along(self, *block: slice) -> np.ndarray:
        """z (·, k) for all the rows, or for a `block` of them."""
        problem, effects = self.snapshot.problem, [focus.effect for focus in self.foci]
        steered = self.steering.directions(problem.rows, len(effects), *block)
        return sized(problem.family, steered, effects)

    def _all_bets(self) -> Bets:
        problem, effects = self.snapshot.problem, [focus.effect for focus in self.foci]
        return bets_on(problem.family, problem.rows, self._along(), effects)

    @cached_property
    def _whole(self) -> tuple[Array, Array]:
        return self.joint.intervals(), self.joint.excesses()

    def of_joint(self, direction: Array, every: bool = False) -> tuple[Array, float]:
        """The joint set's interval (2,) along a `direction` (d,), and its excess at zero.

        If `every` coefficient will be asked for, they are solved together.
        """
        if np.count_nonzero(direction) == 1 == direction.max() and (
            every or "_whole" in vars(self)
        ):
            return self._whole[0][direction.argmax()], self._whole[1][direction.argmax()]
        return np.array(self.joint.interval(direction)), self.joint.excess(direction)

    @property
    def _shares_joint(self) -> bool:
        """Whether what has been solved for every coefficient serves the foci too."""
        return not self.apart and "_whole" in vars(self)

    @cached_property
    def intervals(self) -> Array:
        """Those of the foci, (k, 2)."""
        if self.apart and self.closed_form:
            ends = np.tile([-math.inf, math.inf], (len(self.foci), 1))
        elif self._shares_joint:
            ends = np.array([self.of_joint(direction)[0] for direction in self._directions])
        else:
            both = self._around.support(np.vstack([-self._directions, self._directions]))
            ends = both.reshape(2, -1).T * [-1, 1]
        return self._focused.narrowed(ends)

    def _excess_around(self, direction: Array, value: float) -> float:
        if math.isnan(value):
            return math.inf
        if self.apart and self.closed_form:
            return -math.inf
        if self._shares_joint and not value:
            return self.of_joint(direction)[1]
        return self._around.excess(direction, value)

    def excesses(self, values: Array) -> Array:
        """Each focus's log e-value against its value (k,), less log(1/δ). NaN asks for none.

        It is positive exactly where the interval excludes the value.
        """
        joint = np.array([*map(self._excess_around, self._directions, values.tolist())])
        found, (lower, upper) = self._focused.raised(joint, values), self.intervals.T
        held = (lower <= values) & (values <= upper)
        return np.where(held, np.minimum(found, -1e-9), np.maximum(found, 1e-9))
