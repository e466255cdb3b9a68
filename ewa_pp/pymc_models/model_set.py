"""The confidence set of a PyMC model's latent variables."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from ewa_pp.core import Array, InputError, only_if
from ewa_pp.core.errors import SearchWarning
from ewa_pp.optimize.climb import Peak
from ewa_pp.optimize.descent import Low, Surface
from ewa_pp.pymc_models.convex import Bowl
from ewa_pp.pymc_models.problem import ModelProblem
from ewa_pp.pymc_models.quantities import Interval, Quantity
from ewa_pp.pymc_models.terrain import Terrain

if TYPE_CHECKING:
    import pandas as pd

_RARE = 1e-5  # the chance of a fit so much better outside the support, if the truth is inside
_OPEN = (
    "An end could not be certified, and is left open: the loss has a wall or a kink there, or is "
    "not convex. With convex=False, a search gives a finite end."
)
_SPIKES = (
    " If a mixture's component can shrink onto one outcome, the set has such spikes everywhere, "
    "and the search leaves them out: give that scale a lower limit."
)
_OUTSIDE = (
    "The rows are fitted far better outside the range that the prior allows (see {}), so they "
    "contradict the model, and every interval is withdrawn. Give that variable a wider range."
)


def searched(cause: str) -> str:
    """The words for ends that are not certified, for some `cause`."""
    return (
        f"Intervals and their e-values come from a numerical search, because {cause}. It starts "
        "from every peak of the likelihood that it finds, but may miss one, and so give too narrow "
        "an interval."
    )


def table_of(rows: Iterable[tuple[Any, float, Interval]]) -> "pd.DataFrame":
    """Labels, estimates and intervals, as a table."""
    import pandas as pd

    columns = ["estimate", "lower", "upper", "certified", "lower_certified", "upper_certified"]
    found = {k: (at, *ends, all(ends.certified), *ends.certified) for k, at, ends in rows}
    return pd.DataFrame.from_dict(found, "index", columns=columns)


class ModelSet:
    """The immutable set of the values in the prior's support whose loss is within a threshold.

    Membership is exact. Intervals are `certified` only for a convex loss. Otherwise they come from
    a search, and each issues a `SearchWarning`.

    Attributes
    ----------
    threshold : float
    shapes : dict
        Of each latent variable, by name.
    """

    def __init__(self, problem: ModelProblem, convex: bool) -> None:
        self._problem, self._convex, self._names = problem, convex, problem.model.quantities
        self.threshold = problem.budget.threshold(problem.certificate)
        self._peaks: dict[tuple[Quantity, float, float], Peak | None] = {}
        self.shapes = dict(problem.model.prior.shapes)

    def __repr__(self) -> str:
        return f"ModelSet(threshold={self.threshold:.6g}, certified={self.certified})"

    @cached_property
    def terrain(self) -> Terrain:
        """The search on the real line. Internal."""
        return Terrain(self._problem)

    @cached_property
    def _bowl(self) -> Bowl:
        problem = self._problem
        return Bowl(problem, Surface(problem.loss, problem.slopes), problem.model.likelihood.read)

    @cached_property
    def doubt(self) -> str:
        """Why the loss is not taken to be convex, if it is not."""
        if not self._convex:
            return "the loss was not declared convex"
        seen = self._bowl.doubt if self._problem.n else ""
        return seen and f"the loss was declared convex, but {seen}"

    @property
    def certified(self) -> bool:
        """Whether the loss was declared convex, and is not seen to be otherwise."""
        return not self.doubt

    @cached_property
    def _lowest(self) -> Low:
        """The least loss that is found in the support, with its point on the variables' scale."""
        prior = self._problem.model.prior
        if self.certified and not prior.outside((found := self._bowl.valleys[0]).point):
            return found
        found = self.terrain.valleys[0]
        return found._replace(point=self.terrain.own(found.point[None])[0])

    @cached_property
    def withdrawn(self) -> str:
        """Why nothing is concluded, if the rows contradict the prior's support."""
        problem, prior = self._problem, self._problem.model.prior
        if not (problem.n and prior.bounded.intersection(problem.model.likelihood.read)):
            return ""
        bowl, best = self._bowl, self._lowest
        if not np.linalg.norm(problem.slopes(best.point[None]) @ bowl.frame) > 1:
            return ""
        free = bowl.surface.descend(best.point, bowl.frame)
        names = prior.outside(free.point)
        far = 2 * (best.value - free.value) > chdtri(bowl.frame.shape[1], _RARE)
        return _OUTSIDE.format(", ".join(map(repr, names))) if names and far else ""

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why the intervals are withdrawn, or are not certified."""
        if self.withdrawn:
            return (self.withdrawn,)
        prior = self._problem.model.prior
        spikes = only_if(prior.components and prior.bounded - prior.simplexes, _SPIKES)
        return () if self.certified else (f"{searched(self.doubt)}{spikes} contains() is exact.",)

    @property
    def guarantee(self) -> str:
        """In words, what holds and what it assumes."""
        promise = (
            f"With probability at least {100 * (1 - self._problem.budget.delta):.10g}%, the set "
            "holds the true values of the latent variables at every sample size at once, under any "
            "adaptive design and any stopping rule. This assumes that each row's outcomes, given "
            "its covariates and the past, follow the model with those same values, which lie in "
            "the prior's support, and that the model, its priors, δ and the seed were fixed before "
            "the outcomes were seen."
        )
        return " ".join([promise, *(self.warnings or ["The intervals assume a convex loss."])])

    @property
    def radius(self) -> float:
        """The threshold less the least loss that was found."""
        return self.threshold - (self._lowest.value if self._problem.n else 0.0)

    @property
    def center(self) -> dict[str, Array]:
        """The maximum likelihood values that were found, of the variables that the rows bear on."""
        if not self._problem.n:
            return {}
        model = self._problem.model
        parts = zip(self.shapes, model.prior.split(self._lowest.point[None]), strict=True)
        return {name: part[0].copy() for name, part in parts if name in model.likelihood.read}

    def loss(self, values: Mapping[str, ArrayLike]) -> float:
        """The total log loss at `values`, which has each variable that the likelihood reads."""
        return float(self._problem.loss(self._problem.model.parameter(values)[None])[0])

    def contains(self, values: Mapping[str, ArrayLike]) -> bool:
        """Whether these values of the latent variables, on their own scale, lie in the set."""
        model = self._problem.model
        outside = model.prior.outside(model.parameter(values), values)
        return (self.loss(values) <= self.threshold and not outside) or bool(self.withdrawn)

    __contains__ = contains

    def _is_open(self, quantity: Quantity) -> bool:
        return not self._problem.n or quantity.reads.isdisjoint(self._problem.model.likelihood.read)

    def top(self, quantity: Quantity, sign: float, threshold: float) -> tuple[float, bool]:
        """The most of `sign` × a quantity under a threshold, and if that is certified. Internal."""
        edge = sign * self._names.edges(quantity)[sign > 0]
        if self.withdrawn:
            return math.inf, True
        if self._is_open(quantity):
            found = math.inf
        elif self.certified and quantity.direction is not None:
            if math.isnan(found := self._bowl.support(sign * quantity.direction, threshold)):
                warnings.warn(_OPEN, SearchWarning, stacklevel=4)
            return float(np.fmin(found, edge)), True
        else:
            peak = self._peak(quantity, sign, threshold)
            pole = quantity.direction is None and self._peak(quantity, -sign, threshold)
            found = peak.height if peak and not (pole and pole.pole) else math.inf
        return min(found, edge), found >= edge

    def _peak(self, quantity: Quantity, sign: float, threshold: float) -> Peak | None:
        if (key := (quantity, sign, threshold)) not in self._peaks:
            self._peaks[key] = self.terrain.end(self.terrain.height(quantity, sign), threshold)
        return self._peaks[key]

    def interval_of(self, quantity: Quantity) -> Interval:
        """`interval`, with no warning. Internal."""
        (lower, upper), sure = zip(
            *(self.top(quantity, sign, self.threshold) for sign in (-1.0, 1.0)), strict=True
        )
        return Interval((-lower + 0.0, upper), sure)

    def say(self, sure: bool, cause: str = "a Deterministic need not be convex") -> None:
        """Warn the caller's caller of a withdrawal, or unless a result is `sure`. Internal."""
        if self.withdrawn or not sure:
            text = self.warnings[0] if self.warnings else searched(cause)
            warnings.warn(text, SearchWarning, stacklevel=3)

    def interval(self, name: str, index: Any = None) -> Interval:
        """The range over the set of one entry of a latent variable, or of a Deterministic.

        The result is a pair, whose `certified` says of each end whether it is.

        Parameters
        ----------
        name : str
            A variable, or an entry as in "beta[1]".
        index : optional
            A position or a coordinate's label, or a tuple of them. A list or an array holds the
            weights of a contrast, in the variable's shape.
        """
        found = self.interval_of(self._names.find(name, index))
        self.say(all(found.certified))
        return found

    def estimate_of(self, quantity: Quantity, ends: Interval) -> float:
        """Its value at the `center`; NaN if its `ends` show that nothing is known. Internal."""
        unknown = ends == self._names.edges(quantity) or not np.isfinite(ends).any()
        return math.nan if unknown else float(quantity.of(self._lowest.point[None])[0])

    def intervals(self) -> "pd.DataFrame":
        """The `estimate`, `lower` and `upper` of each latent entry, and if they are `certified`."""
        entries = (each for name in self.shapes for each in self._names.entries(name))
        pairs = [(each, self.interval_of(each)) for each in entries]
        self.say(all(all(ends.certified) for _, ends in pairs))
        return table_of((each.label, self.estimate_of(each, ends), ends) for each, ends in pairs)

    def shadow(self, first: str, second: str) -> "Shadow":
        """Its projection on two entries, for `plots.sets`."""
        self.say(self.certified)
        return Shadow(self, self._names.find(first), self._names.find(second))

    def side_of(self, quantity: Quantity, value: float) -> float:
        """+1 if a `value` is above the estimate, and else −1. Internal."""
        if not math.isfinite(value):
            raise InputError("a hypothesis needs a finite value")
        return -1.0 if self._problem.n and value < quantity.of(self._lowest.point[None])[0] else 1.0

    def excess_of(self, quantity: Quantity, value: float) -> float:
        """`excess`, with no warning. Internal."""
        sign, (low, high) = self.side_of(quantity, value), self._names.edges(quantity)
        if self.withdrawn:
            return math.log(self._problem.budget.delta)
        if not low <= value <= high:
            return math.inf
        if self._is_open(quantity):
            return -self.radius
        if self.certified and quantity.direction is not None:
            return self._bowl.least(quantity.direction, value, self.threshold) - self.threshold
        terrain, height = self.terrain, self.terrain.height(quantity, sign)
        found = terrain.least(height, sign * value, terrain.surface)
        return agreeing(
            found - self.threshold, sign * value, self.top(quantity, sign, self.threshold)[0]
        )

    def excess(self, name: str, index: Any = None, value: float = 0.0) -> float:
        """How far above the threshold the loss stays where an entry or a contrast equals `value`.

        The arguments are as for `interval`. Adding log(1/δ) gives the log e-value.
        """
        found = self.excess_of(quantity := self._names.find(name, index), value)
        self.say(self.certified and quantity.direction is not None)
        return found


class Shadow:
    """The convex hull of a set's projection on two quantities, which are its `names`."""

    sides = 32

    def __init__(self, whole: ModelSet, first: Quantity, second: Quantity) -> None:
        self._whole, self._pair, self.names = whole, (first, second), (first.label, second.label)

    def _mixed(self, weights: Array) -> Quantity:
        (a, b), (first, second) = weights, self._pair
        if not a or not b:
            first = second = self._pair[not a]
        alone = first is second
        linear = first.direction is not None and second.direction is not None
        return replace(
            first,
            variable=first.variable if alone else f"{first.label}, {second.label}",
            weights=tuple((a + b) * np.array(first.weights)) if alone else (a, b),
            of=lambda parameters: a * first.of(parameters) + b * second.of(parameters),
            direction=a * first.direction + b * second.direction if linear else None,
            reads=first.reads | second.reads,
        )

    def support(self, directions: Array) -> Array:
        """The largest ⟨direction, ·⟩ in it, for directions (k, 2)."""
        whole = self._whole
        return np.array([whole.top(self._mixed(k), 1.0, whole.threshold)[0] for k in directions])

    def interval(self, direction: Array) -> Interval:
        """The range of ⟨direction, ·⟩, for a direction (2,)."""
        return self._whole.interval_of(self._mixed(direction))


def agreeing(excess: float, height: float, end: float) -> float:
    """An `excess`, which may be NaN, made positive just where a `height` is beyond the `end`."""
    return float(np.fmin(excess, -1e-9) if height <= end else np.fmax(excess, 1e-9))
