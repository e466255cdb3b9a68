"""Anytime-valid inference in generalised linear models, from the exact Bayesian evidence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ewa_pp.bandit import OptimisticPolicy as OptimisticPolicy
    from ewa_pp.errors import AssumptionError as AssumptionError
    from ewa_pp.errors import InputError as InputError
    from ewa_pp.errors import ReliabilityWarning as ReliabilityWarning
    from ewa_pp.evidence import SMC as SMC
    from ewa_pp.evidence import Bridge as Bridge
    from ewa_pp.evidence import Evidence as Evidence
    from ewa_pp.evidence import Variational as Variational
    from ewa_pp.evidence.any_model import model_evidence as model_evidence
    from ewa_pp.families import Bernoulli as Bernoulli
    from ewa_pp.families import Binomial as Binomial
    from ewa_pp.families import ExponentialFamily as ExponentialFamily
    from ewa_pp.families import Gaussian as Gaussian
    from ewa_pp.families import NegativeBinomial as NegativeBinomial
    from ewa_pp.families import Poisson as Poisson
    from ewa_pp.forecasters import EWAForecaster as EWAForecaster
    from ewa_pp.forecasters import Forecaster as Forecaster
    from ewa_pp.forecasters import PlugInForecaster as PlugInForecaster
    from ewa_pp.monitor import Monitor as Monitor
    from ewa_pp.monitor import MonitorWarning as MonitorWarning
    from ewa_pp.otcs import ForecasterSequence as ForecasterSequence
    from ewa_pp.priors import DefaultPrior as DefaultPrior
    from ewa_pp.priors import Normal as Normal
    from ewa_pp.priors import NormalInverseGamma as NormalInverseGamma
    from ewa_pp.priors import PyMCPrior as PyMCPrior
    from ewa_pp.priors import SpikeSlab as SpikeSlab
    from ewa_pp.regret import Regret as Regret
    from ewa_pp.sequence import ConfidenceSequence as ConfidenceSequence
    from ewa_pp.sequence import log_evidence as log_evidence
    from ewa_pp.sets import ConfidenceSet as ConfidenceSet
    from ewa_pp.sets import MembershipSet as MembershipSet
    from ewa_pp.sets.fixed_design import fixed_design_set as fixed_design_set

__version__ = "0.1.0"

# Modules are imported on first use, so that `ewa-pp --help` does not wait for NumPy.
_EXPORTS = {
    "bandit": "OptimisticPolicy",
    "errors": "AssumptionError InputError ReliabilityWarning",
    "evidence": "SMC Bridge Evidence Variational",
    "evidence.any_model": "model_evidence",
    "families": "Bernoulli Binomial ExponentialFamily Gaussian NegativeBinomial Poisson",
    "forecasters": "EWAForecaster Forecaster PlugInForecaster",
    "monitor": "Monitor MonitorWarning",
    "otcs": "ForecasterSequence",
    "priors": "DefaultPrior Normal NormalInverseGamma PyMCPrior SpikeSlab",
    "regret": "Regret",
    "sequence": "ConfidenceSequence log_evidence",
    "sets": "ConfidenceSet MembershipSet",
    "sets.fixed_design": "fixed_design_set",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_SUBMODULES = ("plots", "progress", "simulate")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"ewa_pp.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'ewa_pp' has no attribute {name!r}")
    return getattr(import_module(f"ewa_pp.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
