"""What a monitor finds, as typed values: the one source of the JSON, the terminal and the page."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ewa_pp.core import check_positive, only_if
from ewa_pp.report import Summary, text

_MOST_UNKNOWN = 5  # coefficients with no estimate, beyond which they are only counted
NOTABLE = 1.1  # times as wide, from which a widening is shown
_LEADING = 3  # facts that come before the results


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

    def margin_test(self, margin: float) -> str:
        """Whether the running interval is above −margin, below +margin, or within both."""
        margin = check_positive("the margin", margin)
        above, below = self.running_lower > -margin, self.running_upper < margin
        return ("open", "not higher", "not lower", "within")[2 * above + below]

    def as_dict(self, margin: float | None = None) -> dict[str, Any]:
        """The row of `Monitor.summary`."""
        row = dict(zip(self._fields[:8], self, strict=False))
        ends = {"": self.estimate, "_lower": self.lower, "_upper": self.upper} if self.ratio else {}
        for suffix, value in ends.items():
            row[f"{self.ratio}{suffix}"] = text.exp(value) if self.is_ratio else math.nan
        tested = {} if margin is None else {"margin_test": self.margin_test(margin)}
        return row | {"interval": self.interval} | tested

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
    units: int
    size_of: str
    arms: dict[str, dict[str, dict[str, Any]]]
    margin: float | None
    widened: dict[str, float] = field(default_factory=dict)
    withdrawn: list[str] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """The object that ``--json`` prints, with None for an infinite or missing number."""
        found = dict(vars(self))
        for key in ("coefficients", "contrasts", "joint"):
            found[key] = {name: effect.as_dict(self.margin) for name, effect in found[key].items()}
        for name, row in found.pop("joint").items():
            found["coefficients"][name]["joint"] = row
        return text.strict(found)

    @property
    def summary(self) -> Summary:
        """The same as text."""
        facts, grids = self._facts(), [*self.counts(), *self.estimates()]
        verdict = self.conclusion, self.warnings, self.guarantee_in_doubt and bool(self.withdrawn)
        rest = [each for each in facts[_LEADING:] if each not in self._corrections]
        return Summary(facts[:_LEADING] + self._corrections, grids, *verdict, rest)

    @property
    def _corrections(self) -> list[tuple[str, str]]:
        return [(f"Correction {k}", each) for k, each in enumerate(self.corrections, 1)][-3:]

    def counts(self) -> list[list[list[str]]]:
        """For each factor of `arms`, its raw outcomes as text, header first."""
        grids, rate = [], self.family in ("bernoulli", "binomial")
        for factor, levels in self.arms.items():
            if classes := next(iter(levels.values())).get("classes"):
                grids.append([[factor, self.size_of, *classes]])
                for name, arm in levels.items():
                    counts = arm["size"], *arm["classes"].values()
                    grids[-1].append([name, *(f"{count:,.0f}" for count in counts)])
                continue
            if self.family == "survival":
                grids.append([[factor, "subjects", "events", "time at risk", "median time"]])
                for name, arm in levels.items():
                    half = (
                        "not reached"
                        if math.isnan(arm["median"])
                        else text.number(arm["median"], 4)
                    )
                    cells = [f"{arm[key]:,.0f}" for key in ("size", "total")]
                    grids[-1].append([name, *cells, text.number(arm["time"], 4), half])
                continue
            first, base = next((name, arm["mean"]) for name, arm in levels.items())
            mean = "rate" if rate else "mean"
            grids.append([[factor, self.size_of, self.outcome, mean, f"against {first}"]])
            for name, arm in levels.items():
                value = arm["mean"]
                shown = text.number(100 * value) + "%" if rate else text.number(value, 4)
                change = f"{value / base - 1:+.1%}" if base > 0 and value >= 0 else "n/a"
                cells = [f"{arm[key]:,.10g}" for key in ("size", "total")]
                cells.append(shown if arm["size"] else "n/a")
                grids[-1].append([name, *cells, only_if(name != first, change)])
        return grids

    def estimates(self) -> list[list[list[str]]]:
        """The ratios, if there are any, and the coefficients, as text."""
        return [grid for grid in map(self._grid, (True, False)) if len(grid) > 1]

    def _facts(self) -> list[tuple[str, str]]:
        evidence, dropped = self.log_evidence, self.rows["dropped"]
        rows = self.rows["read"] - dropped - self.rows["zero_exposure"]
        units = only_if(self.size_of == "units", f"{text.counted(self.units, 'unit')} in ")
        used = [f"{units}{text.counted(rows, 'row')}, over {text.counted(len(self.looks), 'look')}"]
        used += [f"{dropped:,} dropped for blanks"] if dropped else []
        used += [f"{k:,} of size zero left out" for k in [self.rows["zero_exposure"]] if k]
        success = only_if(self.success, f"; success is {self.outcome} = {self.success}")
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
            ("Data", "; ".join(used)),
            ("Prior", self.prior),
            ("Log evidence", "n/a" if math.isnan(evidence["estimate"]) else value),
            ("Radius", ", ".join(radii)),
        ]
        if self.set_by:
            first = self.set_by["first_row"]
            source = f"the rows from {first:,} on" if first > 1 else self.set_by["forecaster"]
            facts.append(("Radius set by", source))
        facts += self._corrections
        if self.effect_size:
            facts.append(("Focus", f"tuned to an effect of {self.effect_size:g}"))
        return facts

    def _mark(self, name: str) -> str:
        widened = only_if(self.widened.get(name, 1) >= NOTABLE, " (widened)")
        return " (withdrawn)" if name in self.withdrawn else widened

    def _grid(self, ratios: bool) -> list[list[str]]:
        """With one look the running interval is the current one, and is left out."""
        percent, several = text.level(self.delta), len(self.looks) > 1
        current = f"current {percent}" if several else f"{percent} interval"
        table = [["coefficient", "estimate", current, f"running {percent}", "log e", "anytime p"]]
        table[0] += ["margin"] if self.margin is not None else []
        rows = [(name + self._mark(name), row) for name, row in self.coefficients.items()]
        rows += [
            (name + only_if(name in self.coefficients, " (joint)"), row)
            for name, row in self.contrasts.items()
        ]
        known = [each for each in rows if not math.isnan(each[1].estimate)]
        unknown = len(rows) - len(known) if known and len(rows) - len(known) > _MOST_UNKNOWN else 0
        for label, row in known if unknown else rows:
            if ratios and not (row.ratio and row.is_ratio and not math.isnan(row.lower)):
                continue
            table[0][0] = f"{row.ratio}".replace("_", " ") if ratios else "coefficient"
            *cells, p = row.cells(ratios)
            table.append([label, *cells, f"{row.log_e_value:.1f}", p])
            table[-1] += [row.margin_test(self.margin)] if self.margin else []
        table += [[f"{unknown} more, unbounded", *[""] * 6]] if unknown and not ratios else []
        kept = [k for k in range(4 if ratios else len(table[0])) if several or k != 3]
        return [[line[k] for k in kept] for line in table]
