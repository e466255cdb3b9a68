"""Rows that stay where Dask holds them, and the little that is known of them here."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.utils import key_split

from ewa_pp.core import Array, InputError, triangle
from ewa_pp.data import Rows, require_aligned
from ewa_pp.evidence import Problem
from ewa_pp.families import Family, validate
from ewa_pp.likelihood import Likelihood
from ewa_pp.likelihood.partitioned import Partitioned, mapped

_LEADING_CELLS = 2**22  # of X, in the first rows, which are fetched to start the epochs
_TAKING = re.compile("shuffle(-(split|sorter|taker))?-?")  # how an array picks rows or columns


class _Part(NamedTuple):
    loss: Likelihood | None
    n: int
    first: Array
    squares: Array | None
    rows: Rows | None


def _part(family: Family, d: int | None, keep: bool, number: int, *columns: Any) -> _Part:
    X, y, offset, trials = columns
    try:
        rows = validate(family, X, y, offset, trials, d)
    except InputError as error:
        raise InputError(f"in partition {number}: {error}") from None
    squares = rows.least_squares() if family.least_squares else None
    loss = family.likelihood(rows) if rows.n and squares is None else None
    return _Part(loss, rows.n, rows.X[:1].copy(), squares, rows if keep else None)


def _array(values: Any) -> Any:
    array = da.asarray(values)
    steps = {*map(key_split, array.__dask_graph__())}
    if any(re.search("shuffle|hash.?join", k) and not _TAKING.fullmatch(k) for k in steps):
        raise InputError(
            "an array comes from a merge or a shuffle, whose rows can come in another order each "
            "time. Give columns of the frame itself, or persist() it before you take arrays from it"
        )
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _blocks(name: str, values: Any, lengths: tuple[int, ...]) -> list[Any]:
    """A value for each row, cut as X is; or one value, for every block."""
    if not dask.is_dask_collection(values) and not np.ndim(values):
        return [values] * len(lengths)
    if (array := _array(values)).shape != (sum(lengths),):
        raise InputError(f"{name} has shape {array.shape}, but there are {sum(lengths)} rows")
    return [*array.rechunk((lengths,)).to_delayed()]


def _of_arrays(X: Any, others: dict[str, Any]) -> list[tuple[Any, ...]]:
    require_aligned({"X": X, **others})
    if (X := _array(X)).ndim != 2:
        raise InputError(f"X has shape {X.shape}, but must be (rows, columns)")
    columns = [_blocks(name, values, X.chunks[0]) for name, values in others.items()]
    return [*zip(X.rechunk({1: -1}).to_delayed().ravel(), *columns, strict=True)]


def _of_frames(X: Any, others: dict[str, Any]) -> list[tuple[Any, ...]]:
    """They are computed as one frame. Apart, each would repeat a shuffle, in another order."""
    from dask.dataframe import DataFrame, Series
    from dask.dataframe.dask_expr._expr import are_co_aligned

    series = {k: v for k, v in others.items() if dask.is_dask_collection(v) or np.ndim(v)}
    for name, values in series.items():
        kinds = isinstance(X, DataFrame) and isinstance(values, Series)
        if not (kinds and are_co_aligned(X.expr, values.expr)):
            raise InputError(
                f"X and {name} are not columns of one Dask data frame, so their rows may not "
                "belong together. Join them into one, and take both from that"
            )

    def joined(part: Any, *columns: Any) -> Any:
        for name, column in zip(series, columns, strict=True):
            if not part.index.equals(column.index):
                raise InputError(f"X and {name} have different rows: filter their frame as a whole")
        return part.assign(**{f"({k})": v.to_numpy() for k, v in zip(series, columns, strict=True)})

    def split(part: Any) -> tuple[Any, ...]:
        own = {name: part[f"({name})"].to_numpy() for name in series}
        return part.drop(columns=[f"({name})" for name in series]), *(others | own).values()

    whole = X.map_partitions(joined, *series.values(), enforce_metadata=False)
    others = others | dict.fromkeys(series)
    return [tuple(dask.delayed(split, nout=1 + len(others))(part)) for part in whole.to_delayed()]


@dataclass(frozen=True, eq=False)
class DistantRows(Rows):
    """n rows of which `X` has only the first, for the prior. There are no outcomes here.

    If the workers keep them, they are in `parts`, of these `lengths`.
    """

    squares: Array | None = None
    parts: tuple[Any, ...] = ()
    lengths: tuple[int, ...] = ()
    in_memory = False

    def __getitem__(self, name: str) -> Array:
        if name != "X":
            raise InputError("this needs the rows in memory: use a ConfidenceSequence")
        return super().__getitem__(name)

    def _from(self, row: int) -> list[int]:
        """How many of each part's rows come before `row`."""
        return np.clip(row - np.cumsum([0, *self.lengths[:-1]]), 0, self.lengths).tolist()

    @cached_property
    def leading(self) -> Rows:  # type: ignore[override]
        pairs = zip(self.parts, self._from(_LEADING_CELLS // self.d), strict=True)
        return reduce(Rows.extend, dask.compute(*(part.take(slice(k)) for part, k in pairs if k)))

    def each(self, work: Callable[[Rows], Any]) -> Sequence[Any]:
        return dask.compute(*mapped(work, self.parts))

    def summed(self, loss: Callable[[Rows], Any]) -> Likelihood:
        return Partitioned(dask.persist(*mapped(loss, self.parts)))

    def tail(self, start: int, shorter: Rows | None = None) -> "DistantRows":
        each = zip(self.parts, self._from(start), self.lengths, strict=True)
        parts, lengths = zip(*((part.tail(k), n - k) for part, k, n in each if k < n), strict=True)
        return DistantRows(self._store, self.n - start, None, parts, lengths)

    def least_squares(self) -> Array:
        if self.squares is None:
            return triangle(np.vstack(self.each(Rows.least_squares)))
        return self.squares


@dataclass(frozen=True, eq=False)
class DistantProblem(Problem):
    """A problem whose loss is the sum of persisted `chunks`, unless it is one of least squares."""

    chunks: tuple[Any, ...] = ()

    @cached_property
    def loss(self) -> Likelihood:
        return Partitioned(self.chunks) if self.chunks else self.family.likelihood(self.rows)

    def extended(self, d: int | None, keep: bool, X: Any, **others: Any) -> "DistantProblem":
        """With more rows, of `d` columns if that is known. The workers may `keep` them whole."""
        framed = any(hasattr(values, "to_dask_array") for values in (X, *others.values()))
        blocks = (_of_frames if framed else _of_arrays)(X, others)
        task = dask.delayed(partial(_part, self.family, d, keep))
        held = dask.persist(*(task(k, *block) for k, block in enumerate(blocks)))
        parts = dask.compute(*mapped(lambda part: part._replace(loss=None, rows=None), held))
        if not (used := [k for k, part in enumerate(parts) if part.n]):
            return self
        first, squares, chunks = self.rows.X if self.rows.n else parts[used[0]].first, None, ()
        if self.family.least_squares:
            start = self.rows.least_squares() if self.rows.n else None
            squares = triangle(np.vstack([part.squares for part in parts]), start=start)
        else:
            chunks = dask.persist(*mapped(lambda part: part.loss, tuple(held[k] for k in used)))
        store = Rows.of(first, *np.zeros((3, 1)))._store
        whole = dask.persist(*(held[k].rows for k in used)) if keep else ()
        before = self.rows if isinstance(self.rows, DistantRows) else DistantRows(store, 0)
        lengths = before.lengths + tuple(parts[k].n for k in used)
        rows = DistantRows(store, sum(lengths), squares, before.parts + whole, lengths)
        return replace(self, rows=rows, chunks=self.chunks + chunks)
