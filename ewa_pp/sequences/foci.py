"""Which coefficients of a confidence sequence are in focus, and how they share δ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from ewa_pp.core import AssumptionError, InputError, shares
from ewa_pp.families import Family
from ewa_pp.sequences.arguments import as_effects, as_focus, positions_of, target_of
from ewa_pp.sequences.baselined import BaselinedStatement
from ewa_pp.sequences.dispersed import DispersedSnapshot, DispersedStatement
from ewa_pp.sequences.snapshot import Snapshot
from ewa_pp.sequences.statement import Statement
from ewa_pp.sets.base import Contrast, Target, as_direction
from ewa_pp.sets.focused.huber import Huber
from ewa_pp.sets.focused.intervals import Focus
from ewa_pp.sets.focused.steering import Steering

_INTERCEPT = 0.1  # its share of δ against a slope's, under focus="all"


@dataclass(frozen=True, eq=False)
class Foci:
    """Those that are `named`, with the sizes of their `effects`, or else `every` coefficient.

    A table's other `slopes` are focused too, with a smaller share.
    """

    family: Family
    named: tuple[Any, ...]
    every: bool
    effects: tuple[float, ...] | None
    oblivious: bool
    slopes: tuple[int, ...] | None = None

    @classmethod
    def of(cls, family: Family, focus: Any, effect_size: Any, oblivious: bool) -> "Foci":
        """From the arguments of `ConfidenceSequence`."""
        every = isinstance(focus, str) and focus == "all"
        named = () if every else as_focus(focus)
        if effects := as_effects(effect_size, len(named) + every):
            family.require("focus")
        if effects and oblivious and family.free_variance:
            raise AssumptionError(
                "with oblivious and an unknown variance, the interval is tuned by the prior's "
                "scale, which counts in noise standard deviations: leave out effect_size, or "
                "oblivious"
            )
        return cls(family, named, every, effects, oblivious)

    def targets(self, names: Sequence[str]) -> tuple[Target, ...]:
        """Their positions and contrasts, among coefficients with these `names`."""
        named = positions_of(self.named, names) if names else ()
        slopes = len(names) - len(self.family.baselines)
        others = range(max(slopes, 0)) if self.every else self.slopes or ()
        return (*named, *(j for j in others if j not in named))

    def position(self, coefficient: Contrast, names: Sequence[str]) -> int | None:
        """Among the `targets`; None if every one is in focus, and there are no `names` yet."""
        j: Any = target_of(coefficient, names) if names else coefficient
        matches = [np.array_equal(j, each) for each in self.targets(names) or self.named]
        if any(matches):
            return matches.index(True)
        if names or not self.every:
            focus = "all" if self.every else list(self.named)
            raise InputError(
                f"coefficient {coefficient!r} is not in focus={focus!r}; a focus has to be "
                "chosen before the outcomes are seen"
            )
        return None

    def statement(self, snapshot: Snapshot, bound: str, steering: Steering | Huber) -> Statement:
        """The joint set and the foci at their shares of δ."""
        family, names, named = self.family, snapshot.names, len(self.named)
        targets = self.targets(names) if family.supports("focus") else ()
        closed_form = self.oblivious and family.least_squares
        apart = isinstance(steering, Huber) or (closed_form and self.slopes is None and named > 0)
        named, others = min(named, len(targets)), [1.0] * len(targets[named:])
        several = self.every and len(others) > 1
        if several and snapshot.problem.rows.X[0, 0] == 1 and not family.baselines:
            others[0] = _INTERCEPT
        joint, each = (1.0, [1 / len(targets) for _ in targets]) if apart else shares(named, others)
        sizes = (self.effects or ()) * (len(targets) if self.every else 1)
        directions = (as_direction(j, names) for j in targets)
        foci = tuple(map(Focus._make, zip_longest(directions, each, sizes)))
        kind: Any = BaselinedStatement if family.baselines else Statement
        kind = DispersedStatement if isinstance(snapshot, DispersedSnapshot) else kind
        return kind(snapshot, bound, closed_form, joint, foci, apart, steering)
