"""The loss that suits a family."""

from ewa_pp.core import Array, qr_rows, tiles
from ewa_pp.data import Rows
from ewa_pp.families import Family
from ewa_pp.likelihood.base import Chunked, Likelihood
from ewa_pp.likelihood.glm import GLM
from ewa_pp.likelihood.softmax import Softmax

CHUNK_BLOCKS = 128  # whole blocks of the QR factorisation, whose signs depend on their number


def kind_of(family: Family) -> type[GLM] | type[Softmax]:
    """The class of the loss. Its `of` has a term for each row, and its `compact` has few."""
    return GLM if family.predictors == 1 else Softmax


def pointwise(
    family: Family, rows: Rows, block: slice, thetas: Array, scales: Array | None
) -> Array:
    """Each row's log likelihood (m, k) at `thetas` (k, p), and at free `scales` (k,) if any."""
    logs = kind_of(family).of(family, rows, block).pointwise(thetas)
    return logs if scales is None else family.rescaled(logs, rows.y[block], scales)


class _Sliced(Chunked):
    """Views of one loss. Rebased, it is one array again, which the system takes back whole."""

    def __init__(self, whole: GLM | Softmax, blocks: list[slice]) -> None:
        self._whole, self._blocks = whole, blocks
        super().__init__(tuple(map(whole.take, blocks)))

    def rebased(self, basis: Array, origin: Array | None = None) -> Chunked:
        return _Sliced(self._whole.rebased(basis, origin), self._blocks)


def likelihood_of(family: Family, rows: Rows) -> Likelihood:
    """The total log loss of `rows`. Long data are cut into chunks, which bounds the work space."""
    whole = kind_of(family).compact(family, rows)
    blocks = list(tiles(whole.terms, CHUNK_BLOCKS * qr_rows(rows.d)))
    return _Sliced(whole, blocks) if len(blocks) > 1 else whole
