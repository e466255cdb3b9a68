"""Proposals, moves, tempering and evidence estimates, for any target density."""

from ewa_pp.sampling.annealing import Annealer, explore
from ewa_pp.sampling.bridge import CHAINS
from ewa_pp.sampling.diagnostics import MIN_ESS, diagnosed, weight_diagnostics
from ewa_pp.sampling.mixture import StudentMixture
from ewa_pp.sampling.population import LEAST_BATCH, PARTICLES, Population
from ewa_pp.sampling.proposal import LogDensity, Sample, StudentT, Target, tune
from ewa_pp.sampling.results import Draws, Evidence
from ewa_pp.sampling.sampler import Effort, Sampler
from ewa_pp.sampling.tempering import Path, next_step, temper
