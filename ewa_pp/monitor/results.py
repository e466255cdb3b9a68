"""What a monitor finds, as typed values: the one source of the JSON, the terminal and the page."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ewa_pp.report import Summary, text


class Effect(NamedTuple):
    """A coefficient or contrast at one look. `Monitor.summary` describes the fields.

    `ratio` is what the model calls the exponential of a slope, and `is_ratio` whether this is one.
    """

    estimate: float
    lower: float
    upper: float
    running_lower: float
    running_upper: float
    p_value: float
    log_e_value: float
    running_empty: bool
    interval: str
    ratio: str | None
    is_ratio: bool

    def as_dict(self) -> dict[str, Any]:
        """The row of `Monitor.summary`."""
        row = dict(zip(self._fields[:8], self, strict=False))
        ends = {"": self.estimate, "_lower": self.lower, "_upper": self.upper} if self.ratio else {}
        for suffix, value in ends.items():
            row[f"{self.ratio}{suffix}"] = text.exp(value) if self.is_ratio else math.nan
        return row | {"interval": self.interval}

    def cells(self, ratio: bool = False) -> list[str]:
        """As text: the estimate, the current and running intervals, and the p-value."""
        return [
            text.estimate(self.estimate, self.lower, self.upper, ratio),
            text.interval(self.lower, self.upper, ratio),
            text.interval(self.running_lower, self.running_upper, ratio),
            text.p_value(self.p_value),
        ]


@dataclass(frozen=True)
class Findings:
    """Everything that is shown about the last look. docs/cli.md describes the fields.

    `joint` has the joint set's reading of each focus coefficient.
    """

    version: str
    formula: str
    family: str
    outcome: str
    success: str | None
    prior: str
    delta: float
    seed: int
    n: int
    rows: dict[str, int]
    looks: list[int]
    log_evidence: dict[str, Any]
    radius: dict[str, float]
    bound: str
    effect_size: float | None
    set_by: dict[str, Any] | None
    coefficients: dict[str, Effect]
    contrasts: dict[str, Effect]
    diagnostics: dict[str, float]
    conclusion: str
    guarantee: str
    guarantee_in_doubt: bool
    warnings: list[str]
    joint: dict[str, Effect]

    def as_dict(self) -> dict[str, Any]:
        """The object that ``--json`` prints, with None for an infinite or missing number."""
        found = dict(vars(self))
        for key in ("coefficients", "contrasts", "joint"):
            found[key] = {name: effect.as_dict() for name, effect in found[key].items()}
        for name, row in found.pop("joint").items():
            found["coefficients"][name]["joint"] = row
        return text.strict(found)

    @property
    def summary(self) -> Summary:
        """The same as text."""
        facts, grids = self._facts(), [g for g in map(self._grid, (False, True)) if len(g) > 1]
        return Summary(facts, grids, self.conclusion, self.warnings, self.guarantee_in_doubt)

    def _facts(self) -> list[tuple[str, str]]:
        evidence, dropped = self.log_evidence, self.rows["dropped"]
        used = [f"{self.n:,} used, in {text.counted(len(self.looks), 'look')}"]
        used += [f"{dropped:,} dropped for blanks"] * bool(dropped)
        used += [f"{k:,} with zero exposure left out" for k in [self.rows["zero_exposure"]] if k]
        success = f"; success is {self.outcome} = {self.success}" * bool(self.success)
        error = f" ± {text.number(evidence['se'], 1)}" if evidence["se"] > 0 else ""
        value = f"{evidence['estimate']:.3f}{error} ({evidence['method'].replace('_', ' ')})"
        value += f"; certified at least {evidence['lower']:.3f}"
        radii = [
            f"{bound.replace('_', ' ')} {f'{radius:.2f}' if math.isfinite(radius) else 'n/a'}"
            for bound, radius in self.radius.items()
        ]
        facts = [
            ("Model", self.formula),
            ("Family", self.family.replace("_", " ") + success),
            ("Prior", self.prior),
            ("Rows", "; ".join(used)),
            ("Log evidence", "n/a" if math.isnan(evidence["estimate"]) else value),
            ("Radius", ", ".join(radii)),
        ]
        if self.set_by:
            facts.append(("Set by", "{forecaster}, from row {first_row:,}".format(**self.set_by)))
        if self.effect_size:
            facts.append(("Focus", f"tuned to an effect of {self.effect_size:g}"))
        return facts

    def _grid(self, ratios: bool) -> list[list[str]]:
        """With one look the running interval is the current one, and is left out."""
        percent, several = text.level(self.delta), len(self.looks) > 1
        current = f"current {percent}" if several else f"{percent} interval"
        table = [["coefficient", "estimate", current, f"running {percent}", "log e", "anytime p"]]
        for name, row in {**self.coefficients, **self.contrasts}.items():
            if ratios and not (row.ratio and row.is_ratio and not math.isnan(row.lower)):
                continue
            table[0][0] = f"{row.ratio}".replace("_", " ") if ratios else "coefficient"
            *cells, p = row.cells(ratios)
            label = name + " (focused)" * (row.interval == "focused")
            table.append([label, *cells, f"{row.log_e_value:.1f}", p])
        kept = [k for k in range(4 if ratios else 6) if several or k != 3]
        return [[line[k] for k in kept] for line in table]
