"""Numbers as text, and as strict JSON."""

import math
from collections.abc import Sequence
from typing import Any


def number(value: float, digits: int = 3) -> str:
    """A number to a few significant digits, without an exponent unless it needs one."""
    if not math.isfinite(value):
        return "n/a" if math.isnan(value) else str(value)
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    places = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(places, 0)}f}"


def digits_for(lower: float, upper: float) -> int:
    """Enough significant digits to show an interval's width."""
    if not 0 < upper - lower < math.inf:
        return 3
    return min(max(3, 2 + math.ceil(math.log10(max(-lower, upper) / (upper - lower)))), 12)


def exp(value: float) -> float:
    """A ratio from its logarithm; infinite where it would overflow."""
    return math.inf if value > 709 else math.exp(value)


def interval(lower: float, upper: float, ratio: bool = False) -> str:
    """An interval as text, on the scale of the ratio if asked."""
    if math.isnan(lower):
        return "empty"
    ends = (exp(lower), exp(upper)) if ratio else (lower, upper)
    return " to ".join(number(end, digits_for(*ends)) for end in ends)


def estimate(value: float, lower: float, upper: float, ratio: bool = False) -> str:
    """An estimate, to the digits that its interval warrants."""
    value, *ends = map(exp if ratio else float, (value, lower, upper))
    return number(value, digits_for(*ends))


def p_value(value: float) -> str:
    """A p-value as text. It is rounded up, so that it never looks stronger than it is."""
    if value < 1e-300:
        return "<1e-300"
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return f"{math.ceil(value / unit - 1e-12) * unit:.2g}"


def level(delta: float) -> str:
    """The confidence level, as in 95%."""
    return f"{100 * (1 - delta):.10g}%"


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in 1,200 rows."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def strict(value: Any) -> Any:
    """The same values for strict JSON, with null for a number that is infinite or missing."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def joined(items: Sequence[str]) -> str:
    """A list in words, as in a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
