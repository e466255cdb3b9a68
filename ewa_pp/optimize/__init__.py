"""Convex optimisation: minima, and support functions of sublevel sets."""

from ewa_pp.optimize.geometry import Geometry
from ewa_pp.optimize.newton import Convex, Minimum, Penalised, Restricted, minimise, shrunk_fit
from ewa_pp.optimize.region import Region, minimise_in_ball
from ewa_pp.optimize.variational import laplace
