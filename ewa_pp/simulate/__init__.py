"""Coverage and width studies, over designs, families and set constructions."""

from ewa_pp.simulate.constructions import CONSTRUCTIONS
from ewa_pp.simulate.designs import DESIGNS, generate
from ewa_pp.simulate.studies import study

__all__ = ["CONSTRUCTIONS", "DESIGNS", "generate", "study"]
