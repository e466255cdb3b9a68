"""A loss at many draws about its peak, from a polynomial that takes one pass over the rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ewa_pp.core import Array, MultivariateNormal
from ewa_pp.likelihood.base import Chunked, Likelihood
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.taylor import MOST_COLUMNS, Taylor

TOLERANCE = 0.05  # nats, for the remainder's bound, of which the true error is a small share
LEAST_TERMS = 80  # for each column. With fewer, few draws are within the tolerance


def _taylor(loss: Likelihood, law: MultivariateNormal) -> Taylor | None:
    if isinstance(loss, Chunked):
        first, *others = parts = [*loss.each(partial(_taylor, law=law))]
        return None if None in parts else sum(others, first)
    if not isinstance(loss, GLM) or not loss.kernel.psi.higher:
        return None
    return Taylor.of(loss.rebased(law.factor, law.mean), loss.size**0.5 + 1)


@dataclass(frozen=True, eq=False)
class Expansion:
    """Of a `loss` about the mean of a `law`, in whose standard coordinates the polynomial is."""

    loss: Likelihood
    law: MultivariateNormal
    taylor: Taylor

    @classmethod
    def of(cls, loss: Likelihood, law: MultivariateNormal) -> "Expansion | None":
        """None where it would not pay, or the family's higher derivatives are not known."""
        pays = (
            loss.size <= MOST_COLUMNS and loss.terms >= max(LEAST_TERMS, loss.size**2) * loss.size
        )
        return cls(loss, law, taylor) if pays and (taylor := _taylor(loss, law)) else None

    def batch(self, thetas: Array, above: bool = False) -> Array:
        """The loss (k,) at `thetas` (k, d), to within `TOLERANCE`; from `above`, if so asked."""
        v = self.law.standardise(thetas)
        errors = self.taylor.remainders(v)
        values = self.taylor.values(v) + (errors if above else 0.0)
        if (far := ~(errors <= TOLERANCE)).any():
            values[far] = self.loss.batch(thetas[far])
        return np.asarray(values)
