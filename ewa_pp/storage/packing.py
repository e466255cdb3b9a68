"""Nested values of numbers and arrays, as a JSON outline and one column. Nothing read is run."""

import math
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from ewa_pp.storage.values import Json

_TYPES = "float64", "float32", "int64", "bool"


def packed(value: Any) -> Json:
    """For tuples, named tuples and dataclasses of arrays, numbers and text."""
    column = [np.empty(0)]

    def outline(part: Any) -> Any:
        if isinstance(part, float | np.ndarray | np.generic):
            column.append((array := np.asarray(part)).ravel())
            return {"type": _TYPES.index(array.dtype.name), "shape": array.shape}
        if is_dataclass(part) or hasattr(part, "_fields"):
            own = [getattr(part, k.name) for k in fields(part)] if is_dataclass(part) else [*part]
            return {"kind": type(part).__name__, "parts": outline(own)}
        return [*map(outline, part)] if isinstance(part, tuple | list) else part

    return {"outline": outline(value), "numbers": np.concatenate(column, dtype=float)}


def unpacked(found: Json, kinds: Iterable[type]) -> Any:
    """The inverse of `packed`, for classes among these `kinds`. Lists become tuples."""
    classes, done = {kind.__name__: kind for kind in kinds}, 0

    def value(part: Any) -> Any:
        nonlocal done
        if not isinstance(part, dict):
            return tuple(map(value, part)) if isinstance(part, list) else part
        if "kind" in part:
            return classes[part["kind"]](*value(part["parts"]))
        numbers = found["numbers"][done : (done := done + math.prod(part["shape"]))]
        array = numbers.astype(_TYPES[part["type"]]).reshape(part["shape"])
        return array if array.ndim else array.item()

    return value(found["outline"])
