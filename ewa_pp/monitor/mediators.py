"""Covariates that the arm may cause, such as a step on the way to the outcome.

To hold one fixed compares unlike units, even where the arms were drawn at random. No table can tell
such a covariate from a confounder, unless the outcome cannot happen without it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fault
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import Effect
from ewa_pp.tables.design import Column
from ewa_pp.tables.expressions import expression

_STEP, _PLAIN = 2.0, 4.0  # standard errors, from which a step or any covariate is out of balance
_SHOWN = 3.0  # and from which the arms' own outcomes show an effect
_FEWEST, _NEARLY = 20, 0.01  # events; and the share of them that may have missed a step
Part = tuple[str, str | None]


def _z(arm: Array, values: Array, sizes: Array) -> float:
    """How many standard errors the mean of `values` (n,) is higher in an `arm` (n,)."""
    first, second = (each - sizes @ each / sizes.sum() for each in (arm, values))
    spread = (sizes @ first**2) * (sizes @ second**2) / sizes.sum()
    return float(sizes @ (first * second) / np.sqrt(spread)) if spread > 0 else 0.0


def _factors(record: Record) -> dict[Part, Array]:
    """Each part of a term, such as one level of a factor, and its column (n,)."""
    design = record.design
    if not record.sequence.n or len(design.prefixes) > 1 or len(design.factors) < 2:
        return {}
    X = record.sequence.rows.X
    found = {c.parts[0]: X[:, j] for j, c in enumerate(design.columns) if len(c.parts) == 1}
    if others := {part: None for c in design.columns for part in c.parts if part not in found}:
        apart = replace(design, columns=tuple(Column("", (part,)) for part in others))
        found |= dict(zip(others, apart.matrix(record.observations.cells, str).T, strict=True))
    return found


def _arms(record: Record, factors: Mapping[Part, Array]) -> dict[Part, list[str]]:
    """The 0/1 columns that are in focus, or with no focus all, and their coefficients."""
    found: dict[Part, list[str]] = {}
    for part, column in factors.items():
        names = [each.name for each in record.design.columns if part in each.parts]
        wanted = not record.focus or {*names} & {*record.focus}
        found |= {part: names} if wanted and np.isin(column[:1000], (0, 1)).all() else {}
    return found


def faults(record: Record) -> Iterator[Fault]:
    """An effect is withdrawn if it leans on an uneven step that nearly every event took."""
    if not (factors := _factors(record)):
        return
    rows, arms = record.sequence.rows, _arms(record, factors)
    events = np.flatnonzero(rows.y != 0)
    if rows.trials[events].sum() < _FEWEST or len(events) == rows.n:
        return
    for (text, _), column in factors.items():
        first = column[events[: len(events) // 25 + 8]]  # enough to show that most columns are none
        if np.count_nonzero(first != np.median(first)) > _NEARLY * len(events):
            continue
        step = 1.0 * (column == np.median(column[events]))
        expected = (rows.trials @ (1 - step)) * len(events) / max(step.sum(), 1)
        missed = (1 - step[events]).sum()
        if missed > _NEARLY * len(events) or expected < _FEWEST * (1 + missed):
            continue
        inside, rates = step > 0, rows.y / (rows.trials * np.exp(rows.offset)).clip(1e-300)
        for part, names in arms.items():
            if part[0] == text or not np.ptp((arm := factors[part])[~inside]):
                continue  # a column that lies within the step is no arm
            within = _z(arm[inside], rates[inside], np.ones(inside.sum()))
            moved = -_z(arm, step, rows.trials) * np.sign(within) > _STEP
            leans = (
                abs(within) > _STEP and _z(arm, rates, np.ones(rows.n)) * np.sign(within) < _SHOWN
            )
            if moved and leans:
                notice = (
                    f"Events come with one value of {expression(text).name!r}, and {names[0]} "
                    "shows an effect only with that held fixed. If it is a step that the arm "
                    "affects, that compares unlike units: leave it out of the formula."
                )
                yield Fault(Notice(f"step {text}", notice, serious=True), names, withdraws=True)


def caveats(record: Record, found: Mapping[str, Effect]) -> list[str]:
    """For an effect that the arms' own outcomes do not show: the covariate on which it leans."""
    said, rows, factors = dict[str, str](), record.sequence.rows, _factors(record)
    arms = [*_arms(record, factors).items()]
    leading = [(part, names[0]) for part, names in arms if record.focus or part[0] == arms[0][0][0]]
    for (part, name), ((text, _), column) in product(leading, factors.items()):
        if text == part[0] or found[name].p_value > record.settings.delta or name in said:
            continue
        arm = factors[part]
        rates = rows.y / (sizes := rows.trials * np.exp(rows.offset)).clip(1e-300)
        shown = _z(arm, rates, np.ones(rows.n)) * np.sign(found[name].estimate) > _STEP
        if not shown and abs(_z(arm, column, sizes * rows.n / sizes.sum())) > _PLAIN:
            said[name] = (
                f"That of {name} shows only with {expression(text).name} held fixed, which differs "
                "between the arms. If the arm can cause it, that is no effect of the arm."
            )
    return [*said.values()][:2]
