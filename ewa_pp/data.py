"""Validated rows, held so that adding one does not copy the others."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from ewa_pp.core import APPENDING, Array, InputError, triangle

MAX_MAGNITUDE = 1e50
_FOLD = 256
MAX_COUNT = 1e10  # beyond it, rounding in the loss is no longer small against one nat
COUNT = f"a whole number from 0 to {MAX_COUNT:.0e}"

Value = TypeVar("Value")


def settled(n: int, bits: int) -> int:
    """A number of rows, rounded down to so many leading `bits`."""
    dropped = max(n.bit_length() - bits, 0)
    return n >> dropped << dropped


def is_count(y: Array) -> np.ndarray:
    """Which of the values y (n,) are `COUNT`."""
    return (y >= 0) & (y <= MAX_COUNT) & (y == np.round(y))


class _Store:
    """Named arrays, perhaps with spare capacity. The first `used` rows never change."""

    def __init__(self, columns: dict[str, Array], used: int) -> None:
        self.columns, self.used = columns, used
        self.known: dict[str, tuple[Any, int, Any]] = {}  # a tag, a number of rows, and their value

    @classmethod
    def of(cls, columns: Mapping[str, Array], capacity: int) -> "_Store":
        store = cls({k: np.empty((capacity, *v.shape[1:])) for k, v in columns.items()}, 0)
        store.write(columns)
        return store

    def write(self, columns: Mapping[str, Array]) -> None:
        rows = slice(self.used, self.used + len(columns["X"]))
        for name, column in self.columns.items():
            column[rows] = columns[name]
        self.used = rows.stop


@dataclass(frozen=True, eq=False)
class Rows:
    """An immutable run of n rows: `X` (n, d), and `y`, `offset` and `trials`, each (n,).

    A family may have other columns too, which are read as in ``rows["duration"]``.
    """

    _store: _Store
    n: int
    in_memory = True

    @classmethod
    def empty(cls, d: int) -> "Rows":
        """No rows, of d columns."""
        return cls.of(np.empty((0, d)), *np.empty((3, 0)))

    @classmethod
    def of(cls, X: Array, y: Array, offset: Array, trials: Array, **others: Array) -> "Rows":
        """A copy of arrays that are known to be valid."""
        columns = {"X": X, "y": y, "offset": offset, "trials": trials, **others}
        return cls(_Store.of(columns, len(X)), len(X))

    @classmethod
    def over(cls, X: Array, y: Array, offset: Array, trials: Array, **others: Array) -> "Rows":
        """The same without a copy, of arrays that nothing will change."""
        columns = {"X": X, "y": y, "offset": offset, "trials": trials, **others}
        columns["offset"] = offset if offset.any() else np.zeros(len(X))  # which takes no memory
        return cls(_Store({k: np.ascontiguousarray(v) for k, v in columns.items()}, len(X)), len(X))

    def __getitem__(self, name: str) -> Array:
        view = self._store.columns[name][: self.n] if self.n or name == "X" else np.empty(0)
        view.flags.writeable = False
        return view

    @property
    def columns(self) -> dict[str, Array]:
        """All of them, by name."""
        return {name: self[name] for name in self._store.columns}

    @property
    def d(self) -> int:
        return self._store.columns["X"].shape[1]

    @property
    def X(self) -> Array:
        return self["X"]

    @property
    def y(self) -> Array:
        return self["y"]

    @property
    def offset(self) -> Array:
        return self["offset"]

    @property
    def trials(self) -> Array:
        return self["trials"]

    @property
    def leading(self) -> "Rows":
        """As many of the first rows as are in this process's memory."""
        return self

    def each(self, work: Callable[["Rows"], Any]) -> Sequence[Any]:
        """The results of `work` on each part of the rows, where it is held."""
        return [work(self)]

    def summed(self, loss: Callable[["Rows"], Any]) -> Any:
        """The sum of the `loss` of each part."""
        return loss(self)

    def head(self, n: int) -> "Rows":
        """The first n rows, without a copy."""
        return Rows(self._store, min(n, self.n))

    def tail(self, start: int, shorter: "Rows | None" = None) -> "Rows":
        """The rows from `start` on, without a copy. A `shorter` such tail only saves work."""
        n = max(self.n - start, 0)
        store = _Store({name: column[start:] for name, column in self.columns.items()}, n)
        if shorter is not None:
            store.known = shorter._known
        return Rows(store, n)

    def take(self, which: slice | np.ndarray) -> "Rows":
        """A copy of some rows."""
        return Rows.of(**{name: column[which] for name, column in self.columns.items()})

    def changed(self, **columns: Array) -> "Rows":
        """The same rows, but for some columns. Nothing is copied."""
        return Rows(_Store(self.columns | columns, self.n), self.n)

    def extend(self, more: "Rows") -> "Rows":
        """These rows and then `more`, in amortised time proportional to ``more.n``."""
        if self.n == 0 or more.n == 0:
            return self if self.n else more
        store, n = self._store, self.n + more.n
        with APPENDING:
            if store.used != self.n or n > len(store.columns["X"]):
                store = _Store.of(self.columns, max(n, 2 * self.n))
                store.known = self._known
            store.write(more.columns)
        return Rows(store, n)

    @property
    def _known(self) -> dict[str, tuple[Any, int, Any]]:
        """What is remembered of these rows, and rests on no later one."""
        return {name: each for name, each in [*self._store.known.items()] if each[1] <= self.n}

    def remembered(self, name: str, tag: Any, work: Callable[[], Value]) -> Value:
        """The result of some `work` that only these rows and a `tag` determine.

        The last one of each `name` is kept with the rows, and with those that extend them.
        """
        if (found := self._store.known.get(name)) is None or found[:2] != (tag, self.n):
            found = self._store.known[name] = tag, self.n, work()
        return cast(Value, found[2])

    def folded(
        self, name: str, tag: Any, step: Callable[[Value | None, slice], Value], size: int
    ) -> Value:
        """The value after a `step` from None over each block of `size` rows, and over the rest.

        That after the whole blocks is kept likewise, so the cost of a call does not grow with n,
        and the rounding does not depend on when calls were made.
        """
        found = self._store.known.get(name)
        _, done, value = found if found and found[0] == tag and found[1] <= self.n else (0, 0, None)
        while done + size <= self.n:
            value = step(value, slice(done, done := done + size))
        self._store.known[name] = tag, done, value
        return step(value, slice(done, self.n))

    def augmented(self, rows: slice) -> Array:
        """[X, y − offset] for some rows, (k, d + 1)."""
        return np.column_stack([self.X[rows], self.y[rows] - self.offset[rows]])

    def least_squares(self) -> Array:
        """The triangular factor of [X, y − offset], (d + 1, d + 1): all a Gaussian model needs."""
        return self.folded(
            "squares", None, lambda R, rows: triangle(self.augmented(rows), start=R), _FOLD
        )


def require(good: np.ndarray, values: Array, name: str, wanted: str) -> None:
    """Refuse the first of `values` that is not `good`, naming its row and column."""
    if not good.all():
        where = np.unravel_index(np.argmin(good), good.shape)
        place = f"row {where[0]}" + (f", column {where[1]}" if len(where) > 1 else "")
        raise InputError(
            f"{name} is {values[where]:.12g} at {place} (counting from 0), but must be {wanted}"
        )


def require_finite(values: Array, name: str) -> None:
    """Refuse values that are undefined, infinite or too large to work with."""
    if values.size and not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        wanted = f"a finite number, of size at most {MAX_MAGNITUDE:g}"
        require(np.abs(values) <= MAX_MAGNITUDE, values, name, wanted)


def require_aligned(parts: Mapping[str, object]) -> None:
    """Refuse pandas objects whose rows are labelled differently.

    One whose index was reset may stand beside one whose labels still rise.
    """
    indexes: dict[str, Any] = {name: getattr(part, "index", None) for name, part in parts.items()}
    labelled = [(name, index) for name, index in indexes.items() if hasattr(index, "equals")]
    for (name, index), (other, second) in itertools.combinations(labelled, 2):
        pair = index, second
        reset = any(list(each[:1]) == [0] and each[-1] == len(each) - 1 for each in pair)
        rising = all(each.is_monotonic_increasing for each in pair)
        if len(index) == len(second) and not (index.equals(second) or (reset and rising)):
            raise InputError(
                f"{name} and {other} have different indexes, so their rows may not belong "
                f"together. Align them, as with {other}.loc[{name}.index], or pass .to_numpy() to "
                "pair them by position"
            )
