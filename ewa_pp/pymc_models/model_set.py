"""The confidence set of a PyMC model's latent variables."""

import math
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ewa_pp.core import Array, InputError, as_floats, only_if
from ewa_pp.core.errors import SearchWarning
from ewa_pp.optimize.descent import Low
from ewa_pp.optimize.profile import Profile
from ewa_pp.pymc_models.problem import ModelProblem
from ewa_pp.pymc_models.search import Landscape

if TYPE_CHECKING:
    import pandas as pd

_RESTARTS = 4
_OPEN = (
    "An end could not be certified, and is given as infinite: the loss has a wall or a kink there, "
    "or is not convex. With convex=False, a search gives a finite end."
)


class ModelSet:
    """The immutable set of all values of the latent variables whose log loss is within a threshold.

    Membership is exact. Intervals are `certified` only for a convex loss. Otherwise they come from
    a search, which may stop short, and each issues a `SearchWarning`.

    Attributes
    ----------
    threshold : float
    shapes : dict
        Of each latent variable, by name.
    """

    def __init__(self, problem: ModelProblem, convex: bool, labels: Mapping[str, Any]) -> None:
        self._problem, self._convex, self._labels = problem, convex, labels
        self.threshold = problem.budget.threshold(problem.certificate)
        self.shapes = dict(problem.model.prior.shapes)

    def __repr__(self) -> str:
        return f"ModelSet(threshold={self.threshold:.6g}, certified={self.certified})"

    @cached_property
    def _land(self) -> Landscape:
        return Landscape(self._problem)

    @cached_property
    def _doubt(self) -> str:
        if not self._convex:
            return "the loss was not declared convex"
        seen = self._land.doubt if self._problem.n else ""
        return seen and f"the loss was declared convex, but {seen}"

    @property
    def certified(self) -> bool:
        """Whether the loss was declared convex, and is not seen to be otherwise."""
        return not self._doubt

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why the intervals are not certified, if they are not."""
        text = (
            f"Intervals and their e-values come from a local search, because {self._doubt}. It may "
            "stop short, and so give too narrow an interval. contains() is exact."
        )
        return () if self.certified else (text,)

    @property
    def guarantee(self) -> str:
        """In words, what holds and what it assumes."""
        promise = (
            f"With probability at least {100 * (1 - self._problem.budget.delta):.10g}%, the set "
            "holds the true values of the latent variables at every sample size at once, under any "
            "adaptive design and any stopping rule. This assumes that each row's outcomes, given "
            "its covariates and the past, follow the model with those same values, and that the "
            "model, its priors, δ and the seed were fixed before the outcomes were seen."
        )
        return " ".join([promise, *(self.warnings or ["The intervals assume a convex loss."])])

    @property
    def radius(self) -> float:
        """The threshold less the least loss that was found."""
        return self.threshold - (self._land.lowest.value if self._problem.n else 0.0)

    @property
    def center(self) -> dict[str, Array]:
        """The maximum likelihood values that were found, of the variables that the rows bear on."""
        if not self._problem.n:
            return {}
        model = self._problem.model
        parts = zip(self.shapes, model.prior.split(self._land.lowest.point[None]), strict=True)
        return {name: part[0].copy() for name, part in parts if name in model.likelihood.read}

    def _known(self, name: object) -> None:
        if not isinstance(name, str) or name not in self.shapes:
            raise InputError(
                f"there is no latent variable {name!r}: give one of {list(self.shapes)}. A "
                "Deterministic cannot be asked for, so make what you need a variable of its own"
            )

    def loss(self, values: Mapping[str, ArrayLike]) -> float:
        """The total log loss at `values`, which has each variable that the likelihood reads."""
        if not isinstance(values, Mapping):
            raise InputError(f"give the values as a dict, by the names {list(self.shapes)}")
        for name in values:
            self._known(name)
        parts = []
        for name, shape in self.shapes.items():
            if name not in values and name in self._problem.model.likelihood.read:
                raise InputError(f"a value of {name!r} is needed too")
            parts.append(as_floats(name, values.get(name, np.zeros(shape))))
            if parts[-1].shape != shape or not np.isfinite(parts[-1]).all():
                raise InputError(f"{name!r} must be finite, and of shape {shape}")
        return float(self._problem.loss(np.concatenate([*map(np.ravel, parts)])[None])[0])

    def contains(self, values: Mapping[str, ArrayLike]) -> bool:
        """Whether these values of the latent variables, on their own scale, lie in the set."""
        return self.loss(values) <= self.threshold

    __contains__ = contains

    def _direction(self, name: str, index: Any) -> Array:
        self._known(name)
        shape, weights = self.shapes[name], {k: np.zeros(s) for k, s in self.shapes.items()}
        if isinstance(index, list | np.ndarray):
            weights[name] = as_floats("a contrast", index)
        else:
            parts = () if index is None else index if isinstance(index, tuple) else (index,)
            try:
                axes = zip(parts or (0,) * len(shape), self._labels[name], strict=True)
                place = tuple(k.index(i) if isinstance(i, str) else i for i, k in axes)
                weights[name][place] = bool(parts) or math.prod(shape) == 1
            except (ValueError, IndexError):
                pass
        found = weights[name]
        if found.shape != shape or not np.isfinite(found).all() or not found.any():
            raise InputError(
                f"{name!r} has the shape {shape}, and no entry {index!r}: give a position, a "
                "label, a tuple of those, or a list of weights in that shape"
            )
        return np.concatenate([part.ravel() for part in weights.values()])

    def _profile(self, direction: Array) -> Profile | None:
        """None where the rows say nothing of this direction."""
        if not self._problem.n or not (direction @ self._land.frame).any():
            return None
        return self._land.profile(direction, self.certified)

    def _support(self, direction: Array) -> float:
        profile, level, found = self._profile(direction), self.threshold, -math.inf
        bases = [low for low in self._land.valleys if low.value <= level] if profile else []
        for _ in range(_RESTARTS):
            if profile is None or not bases:
                break
            for end in (profile.end(base, level) for base in bases):
                if end and self.certified and not end.settled:
                    warnings.warn(_OPEN, SearchWarning, stacklevel=3)
                if end is None or (self.certified and not end.settled):
                    return math.inf
                found = max(found, profile.place(end))
            beyond = found + 1e-3 * profile.se  # another valley may reach further
            others = self._land.starts[: 0 if self.certified else None]
            bases = [low for x in others if (low := profile.at(beyond, [x])).value <= level][:1]
        return math.inf if bases or found == -math.inf else found

    def _say(self) -> None:
        for text in self.warnings:
            warnings.warn(text, SearchWarning, stacklevel=3)

    def interval(self, name: str, index: Any = None) -> tuple[float, float]:
        """The range over the set of one entry of a latent variable, with the rest profiled out.

        Parameters
        ----------
        name : str
        index : optional
            A position or a coordinate's label, or a tuple of them. A list or an array holds the
            weights of a contrast, in the variable's shape.
        """
        direction = self._direction(name, index)
        self._say()
        return -self._support(-direction), self._support(direction)

    def intervals(self) -> "pd.DataFrame":
        """The `estimate`, `lower` and `upper` of every entry, and whether they are `certified`."""
        import pandas as pd

        self._say()
        rows, centre = {}, self.center
        for name, shape in self.shapes.items():
            for place in np.ndindex(shape):
                labels = (str(k[i]) for i, k in zip(place, self._labels[name], strict=True))
                axis = self._direction(name, place)
                ends = -self._support(-axis), self._support(axis)
                estimate = centre[name][place] if np.isfinite(ends).any() else math.nan
                rows[name + only_if(shape, f"[{', '.join(labels)}]")] = estimate, *ends
        table = pd.DataFrame.from_dict(rows, "index", columns=["estimate", "lower", "upper"])
        return table.assign(certified=self.certified)

    def _least(self, direction: Array, value: float, base: Low) -> Low:
        sign = 1.0 if value >= direction @ base.point else -1.0
        profile = self._land.profile(sign * direction, self.certified)
        inner, outer = profile.walk(base, np.finfo(float).max, sign * value)
        return outer or inner

    def excess(self, name: str, index: Any = None, value: float = 0.0) -> float:
        """How far above the threshold the loss stays where an entry or a contrast equals `value`.

        The arguments are as for `interval`. Adding log(1/δ) gives the log e-value.
        """
        direction = self._direction(name, index)
        if not math.isfinite(value):
            raise InputError("a hypothesis needs a finite value")
        self._say()
        if (profile := self._profile(direction)) is None:
            return -self.radius
        found = [self._least(direction, value, base) for base in self._land.valleys]
        if not self.certified:
            found += [profile.at(value, [start]) for start in self._land.starts]
        if not self.certified or found[0].settled:
            return min(low.value for low in found) - self.threshold
        # A convex profile lies above its chord from the minimum through the interval's end.
        gap = value - profile.place(self._land.valleys[0])
        sign = math.copysign(1.0, gap)
        share = abs(gap) / (self._support(sign * direction) - sign * (value - gap))
        return self.radius * (share - 1 if share > 1 else -1)
