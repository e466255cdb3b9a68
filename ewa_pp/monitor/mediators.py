"""Covariates that the arm may cause, such as a step on the way to the outcome.

To hold one fixed compares unlike units, even where the arms were drawn at random. No table can tell
such a covariate from a confounder, unless the outcome cannot happen without it.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.monitor.fit import Fault
from ewa_pp.monitor.record import Record
from ewa_pp.monitor.results import Effect
from ewa_pp.tables.expressions import expression

_STEP, _PLAIN = 2.0, 4.0  # standard errors, from which a step or any covariate is out of balance
_FEWEST = 20  # events


def _z(arm: Array, values: Array, sizes: Array) -> float:
    """How many standard errors the mean of `values` (n,) is higher in an `arm` (n,)."""
    first, second = (each - sizes @ each / sizes.sum() for each in (arm, values))
    spread = (sizes @ first**2) * (sizes @ second**2) / sizes.sum()
    return float(sizes @ (first * second) / np.sqrt(spread)) if spread > 0 else 0.0


def _pairs(record: Record) -> Iterator[tuple[str, str, Array, Array]]:
    """Each arm's coefficient with each other term, and their columns (n,).

    The arms are the 0/1 columns in focus, or with no focus, those of the first term.
    """
    design = record.design
    if not record.sequence.n or len(design.prefixes) > 1:
        return
    X = record.sequence.rows.X
    alone = {j: c.parts[0][0] for j, c in enumerate(design.columns) if len(c.parts) == 1}
    first = next(iter(alone.values()), None)
    for j, text in alone.items():
        leads = design.names[j] in record.focus if record.focus else text == first
        if leads and len({*alone.values()}) > 1 and np.isin(X[:1000, j], (0, 1)).all():
            yield from (
                (design.names[j], own, X[:, j], X[:, k]) for k, own in alone.items() if own != text
            )


def faults(record: Record) -> Iterator[Fault]:
    """An arm's effect is withdrawn beside a step that every event took, and that it changes."""
    for name, text, arm, column in _pairs(record):
        rows = record.sequence.rows
        among = column[events := rows.y != 0]
        if rows.trials[events].sum() < _FEWEST or np.ptp(among) or events.all():
            continue
        step = 1.0 * (column == among[0])
        expected = (rows.trials @ (1 - step)) * events.sum() / max(step.sum(), 1)
        if expected >= _FEWEST and abs(_z(arm, step, rows.trials)) > _STEP:
            factor, design = expression(text), record.design
            own = {*design.columns[design.names.index(name)].parts}
            names = [column.name for column in design.columns if own & {*column.parts}]
            notice = (
                f"Every event has one value of {factor.name!r}, which differs between the arms. It "
                f"seems to be a step that {name} affects, so holding it fixed compares unlike "
                "units. Leave it out of the formula."
            )
            yield Fault(Notice(f"step {text}", notice, serious=True), names, withdraws=True)


def caveats(record: Record, found: Mapping[str, Effect]) -> list[str]:
    """For an effect that the arms' own outcomes do not show: the covariate on which it leans."""
    said, rows = dict[str, str](), record.sequence.rows
    for name, text, arm, column in _pairs(record):
        if found[name].p_value > record.settings.delta or name in said:
            continue
        rates = rows.y / (sizes := rows.trials * np.exp(rows.offset)).clip(1e-300)
        shown = _z(arm, rates, np.ones(rows.n)) * np.sign(found[name].estimate) > _STEP
        if not shown and abs(_z(arm, column, sizes * rows.n / sizes.sum())) > _PLAIN:
            said[name] = (
                f"That of {name} shows only with {expression(text).name} held fixed, which differs "
                "between the arms. If the arm can cause it, that is no effect of the arm."
            )
    return [*said.values()][:2]
