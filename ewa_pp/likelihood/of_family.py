"""The loss that suits a family."""

from ewa_pp.core import qr_rows, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood.base import Chunked, Likelihood
from ewa_pp.likelihood.glm import GLM

CHUNK_BLOCKS = 128  # whole blocks of the QR factorisation, whose signs depend on their number


def likelihood_of(family: Family, rows: Rows) -> Likelihood:
    """The total log loss of `rows`. Long data are cut into chunks, which bounds the work space."""
    whole = GLM.compact(family, rows)
    blocks = list(tiles(whole.terms, CHUNK_BLOCKS * qr_rows(rows.d)))
    return Chunked(tuple(map(whole.take, blocks))) if len(blocks) > 1 else whole
