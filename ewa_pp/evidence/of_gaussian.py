"""The posterior that suits a family, under a Gaussian prior."""

from ewa_pp.evidence.conjugate import ConjugatePosterior
from ewa_pp.evidence.free_shape import ShapePosterior
from ewa_pp.evidence.gaussian_prior import GaussianPosterior
from ewa_pp.evidence.posterior import Posterior, posterior_under
from ewa_pp.evidence.problem import Problem
from ewa_pp.priors import GaussianPrior


@posterior_under.register
def _(prior: GaussianPrior, problem: Problem) -> Posterior:
    family = problem.family
    if family.least_squares and (family.free_scale or problem.method.closed_form):
        return ConjugatePosterior(problem, family, prior)
    kind = ShapePosterior if family.free_scale else GaussianPosterior
    return kind(problem, prior.law(family, problem.rows))
