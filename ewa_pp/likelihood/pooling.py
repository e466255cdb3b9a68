"""Which rows of a design repeat, so that a loss can take each kind once."""

import numpy as np

from ewa_pp.core import Array, tiles

_POOL_FROM = 64
_POOL_SHARE = 0.6  # unequal weights cost the Bernoulli kernel its shortcut, so pooling must pay


def repeats(X: Array, shift: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """One row (k,) of each kind in X (m, d) and `shift` (m,), and each row's kind (m,).

    None if too few repeat for pooling to pay.
    """
    m = len(X)
    if m < _POOL_FROM:
        return None
    mix = np.sqrt(np.arange(X.shape[1]) + np.pi)
    # A few thousand rows that repeat enough all but surely show it among their last 256.
    if m < 8192 and len(np.unique(X[-256:] @ mix + shift[-256:])) == min(m, 256):
        return None
    key = np.einsum("ij,j->i", X, mix) + shift
    distinct = np.unique(key)
    if len(distinct) > _POOL_SHARE * m:
        return None
    group = np.searchsorted(distinct, key)
    member = np.empty(len(distinct), dtype=np.intp)
    member[group] = np.arange(m)
    for rows in tiles(m):  # equal keys only suggest equal rows
        own = member[group[rows]]
        if (X[rows] != X.take(own, axis=0)).any() or (shift[rows] != shift[own]).any():
            return None
    return member, group
