"""What the residuals of one look do to its results: each is left alone, widened, or withdrawn."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ewa_pp.analysis.notices import Notice
from ewa_pp.core import Array
from ewa_pp.families.gamma import SHAPE_RANGE, Gamma
from ewa_pp.monitor import drift, outliers, spread
from ewa_pp.monitor.cox import Cox, cox
from ewa_pp.monitor.fit import Fault, Fit, fits_of, ranked
from ewa_pp.monitor.looks import Look, Reading, reading_of, withdrawn
from ewa_pp.monitor.observations import Observations
from ewa_pp.monitor.proportional import Proportional
from ewa_pp.monitor.results import NOTABLE
from ewa_pp.monitor.strata import Stratified
from ewa_pp.monitor.widening import Protection, Widening, moved
from ewa_pp.report import joined
from ewa_pp.sequences.baselined import is_sorted
from ewa_pp.sets import Observed
from ewa_pp.tables.cells import is_blank

LEAST_FREEDOM = 4  # residuals, from which they show a spread
_TOO_MUCH = 1.25  # times a variance
_LEVEL = 1e-4  # at 1,000 rows
_SORTED = (
    "The subjects are sorted by their duration or outcome, so the intervals are the wider joint "
    "ones, and drift cannot be checked. Put them in order of entry."
)
_SWITCHES = (
    "The baseline shifts over time, and {} changes only between long runs of rows, so the runs are "
    "counted. If the runs keep step with the baseline, as by day and night, no interval can tell "
    "the two apart: switch at random."
)


def _repeated(cells: np.ndarray) -> np.ndarray | None:
    """Each row's unit (n,), unless none repeats. A blank is a unit of its own."""
    codes = np.where(is_blank(cells), -1 - np.arange(len(cells)), pd.factorize(cells)[0])
    codes = pd.factorize(codes)[0]
    return codes if codes.max(initial=-1) + 1 < len(codes) else None


def with_dependents(names: Collection[str], directions: Mapping[str, Array]) -> tuple[str, ...]:
    """Some `names`, and the contrasts that rest on them. Coefficients lead the `directions`."""
    lost = np.array([name in names for name in directions])
    return tuple(k for k, each in directions.items() if k in names or each[lost[: len(each)]].any())


class Verdict(NamedTuple):
    """What the checks of `n` rows found: the `widenings` of some contrasts (p,), and the rest."""

    n: int
    widenings: tuple[tuple[Array, Widening], ...]
    faults: tuple[Fault, ...]
    dispersion: float | None


class Guard:
    """The checks of the rows that were `seen`, which are the first of the `observations`.

    `unit` names their column of units, and `named` has each slope's or contrast's weights (p,).
    The rows are not read for what an `earlier` verdict on the same rows has.
    """

    def __init__(
        self,
        seen: Observed,
        observations: Observations,
        unit: str | None,
        named: Mapping[str, Array],
        earlier: Verdict | None = None,
    ) -> None:
        self.seen, self._observations, self._unit = seen, observations, unit
        self._named = {k: v for k, v in named.items() if math.isfinite(seen.geometry.estimate(v))}
        self._open = {k: v for k, v in named.items() if math.isinf(seen.geometry.estimate(v))}
        self._known: dict[bytes, Widening] = {}
        if earlier and earlier.n == seen.rows.n:
            self._known = {direction.tobytes(): found for direction, found in earlier.widenings}
            vars(self).update(faults=[*earlier.faults], dispersion=earlier.dispersion)

    @property
    def verdict(self) -> Verdict:
        widenings = tuple((np.frombuffer(key), found) for key, found in self._known.items())
        faults = (k._replace(names=None if k.names is None else (*k.names,)) for k in self.faults)
        return Verdict(self.seen.rows.n, widenings, tuple(faults), self.dispersion)

    @cached_property
    def _free(self) -> Cox | None:
        return cox(self.seen.rows) if self.seen.family.grows else None

    @cached_property
    def fits(self) -> list[Fit]:
        return fits_of(self.seen, self._free)

    @cached_property
    def dispersion(self) -> float | None:
        """The outcomes' variance over the model's; NaN if that is fixed, None with no residuals."""
        if not self.fits:
            return None
        return found.ratio if (found := spread.dispersion(self.fits[0])) else math.nan

    @cached_property
    def _ordered(self) -> bool:
        return self._observations.blocks is not None or not is_sorted(self.seen.rows)

    def _protection(self, fit: Fit) -> Protection:
        if self._free is not None:
            return Stratified(fit, self.seen, self._free, self._ordered)
        cells, pooled = self._observations.cells, self._observations.blocks
        units = None if self._unit is None else _repeated(cells[self._unit][fit.used])
        blocks = None if pooled is None else pd.factorize(pooled.searchsorted(fit.used, "right"))[0]
        return Protection(fit, units, blocks, self._ordered)

    @cached_property
    def _protections(self) -> list[Protection]:
        return [*map(self._protection, self.fits)]

    @cached_property
    def _ranks(self) -> Protection | None:
        if not (self.seen.family.baselines and self.fits and self._unit):
            return None
        units = _repeated(self._observations.cells[self._unit][self.fits[-1].used])
        ranks = None if units is None else ranked(self.seen)
        return Protection(ranks, units, None, False) if ranks else None

    @cached_property
    def _shape(self) -> Proportional | None:
        if not self.seen.family.baselines:
            return None
        parts = self.seen, self._free, self._named
        return Proportional(*parts, lambda k: self.widening(k).spread.value)

    def widening(self, direction: Array) -> Widening:
        """That of a contrast (p,). One of several classes is put together from pairs."""
        if (key := direction.tobytes()) not in self._known:
            own = [each for each in self._protections if each.fit.spans(direction)][:1]
            base = self.fits[0].classes[1:] if self.fits else ()
            own = own or [each for each in self._protections if each.fit.classes[1:] == base]
            parts = [(each, each.fit.part_of(direction)) for each in own]
            found = [each.along(part) for each, part in parts if part.any()] or [Widening()]
            widest = max(found, key=lambda each: each.stretch)
            if self._ranks and (part := self._ranks.fit.part_of(direction)).any():
                widest = widest._replace(spread=max(widest.spread, self._ranks.along(part).spread))
            self._known[key] = widest._replace(shift=sum(each.shift for each in found))
        return self._known[key]

    def _widened(self) -> Iterator[Fault]:
        """Why intervals are widened, where that is worth a word."""
        each = {name: self.widening(direction) for name, direction in self._named.items()}
        rare = drift.level(_LEVEL, self.seen.rows.n) / max(len(each), 1)
        if names := [name for name, found in each.items() if found.confounded]:
            text = (
                f"Drift: the outcomes change over time with the allocation of {joined(names[:4])}, "
                "so the model's own fit is confounded. The estimate shown compares neighbouring "
                f"rows, and the interval is widened to hold both. {drift.ADVICE}"
            )
            yield Fault(Notice("confounded", text, serious=True), names)
        if names := [k for k, found in each.items() if found.lost > NOTABLE and k not in names]:
            text = (
                f"The allocation of {joined(names[:4])} moves over time, so a shifting baseline "
                "could pose as an effect. The interval is widened to hold what neighbouring rows "
                "alone show. A steady split gives narrower ones."
            )
            yield Fault(Notice("allocation", text), names)
        wrong = {k: w.spread.value for k, w in each.items() if w.spread.p < rare}
        if names := [name for name, ratio in wrong.items() if ratio > _TOO_MUCH]:
            cause = (
                f"Repeated units: the rows of one {self._unit!r} are alike, so units are counted"
                if any(protection.units is not None for protection in self._protections)
                else "Unequal variances: some rows, such as a small arm's, vary more than the "
                "model allows, so their own variance is used"
            )
            times = math.sqrt(max(wrong.values()))
            text = f"{cause}. For {joined(names[:4])}, that makes the interval up to {times:.1f} "
            yield Fault(Notice("variances", f"{text}times as wide.", serious=True), names)

    def _unlike(self) -> Iterator[Fault]:
        """An arm with no events, whose subjects were not at risk when the others had theirs."""
        spreads = ((name, self.widening(each).spread.value) for name, each in self._open.items())
        if self.seen.family.grows and (names := [name for name, times in spreads if times > 2]):
            text = (
                f"{joined(names[:4])} rests on an arm with no events, but few of its subjects were "
                "at risk when the others had theirs. Its interval is widened to match."
            )
            yield Fault(Notice("at risk", text, serious=True), names)

    def _residuals(self) -> Iterator[Fault]:
        family = self.seen.family
        for protection in self._protections:
            fit, lines = protection.fit, self._observations.positions[protection.fit.used] + 1
            parts = {name: fit.part_of(direction) for name, direction in self._named.items()}
            own = {name: part for name, part in parts.items() if part.any()}
            covered = {name for name, part in own.items() if protection.covers(part)}
            clipped = family.free_scale and fit.family == Gamma(SHAPE_RANGE[1])  # it seems too calm
            found = [*(() if clipped else spread.faults(fit, own))]
            if names := [name for name, part in own.items() if protection.switches(part)]:
                found.append(
                    Fault(Notice("switches", _SWITCHES.format(joined(names[:4])), True), names)
                )
            if self._ordered or not family.grows:
                found += drift.faults(fit, own, covered, lines)
            else:
                found.append(Fault(Notice("sorted", _SORTED)))
            if family.free_scale and not family.least_squares:
                errors = {k: (w := self.widening(v)).se * w.stretch for k, v in own.items()}
                found += outliers.faults(fit, own, errors, lines)
            pair = " against ".join(repr(family.labels[k]) for k in fit.classes)
            for fault in found:
                text = fault.notice.text + (f" This is about {pair}." if pair else "")
                yield fault._replace(notice=fault.notice._replace(text=text))

    @cached_property
    def faults(self) -> list[Fault]:
        """Every check of the residuals that fails."""
        seen, found = self.seen, [*self._residuals()]
        kinds = {fault.notice.kind.replace("overdispersion", "variances") for fault in found}
        found += [fault for fault in self._widened() if fault.notice.kind not in kinds]
        if own := [*self._shape.faults()] if self._shape else []:  # residuals then mislead
            gone = {name for fault in own if fault.withdraws for name in fault.names or ()}
            found = own + [fault for fault in found if not {*(fault.names or [""])} <= gone]
        found += self._unlike()
        enough = seen.rows.n >= seen.geometry.rank + LEAST_FREEDOM
        if seen.family.free_scale and enough and seen.fitted_exactly:
            sign = "The model fits every outcome exactly, as when they are all equal."
            found.append(Fault(spread.none_of(seen.family, sign), None, withdraws=True))
        return found

    def guarded(self, look: Look, directions: Mapping[str, Array], delta: float) -> Look:
        """The model's `look`, made safe. `directions` are those of all its readings."""
        lost = [fault.names for fault in self.faults if fault.withdraws]
        gone = with_dependents({k for names in lost for k in names or directions}, directions)
        return self.changed(look, directions, gone, delta)

    def changed(
        self, look: Look, directions: Mapping[str, Array], gone: Collection[str], delta: float
    ) -> Look:
        """The same, given the names of the readings that are `gone`."""

        def safe(name: str, reading: Reading) -> Reading:
            found = self.widening(directions[name]).applied(reading, delta)
            if self._shape:
                reach, moves = self._shape.misfit(directions[name])
                found = moved(found, [moves], delta)
                ends = min([found[1], *reach]), max([found[2], *reach])
                found = reading_of(found[0], ends, found[3], delta) if reach else found
            return withdrawn(found) if name in gone else found

        joint, focused = (
            {k: safe(k, v) for k, v in own.items()} for own in (look.joint, look.focused)
        )
        widened = {}
        for name, (_, low, high, _) in (joint | focused).items():
            _, lower, upper, _ = (look.joint | look.focused)[name]
            if name not in gone and 0 < upper - lower < high - low:
                widened[name] = (high - low) / (upper - lower)
            elif name not in gone and math.isinf(upper - lower) and (low < lower or upper < high):
                widened[name] = self.widening(directions[name]).stretch
        each = {name: self.widening(direction) for name, direction in directions.items()}
        return replace(
            look,
            joint=joint,
            focused=focused,
            widened=widened,
            withdrawn=tuple(gone),
            dispersed={name: w.spread.value for name, w in each.items() if w.dispersed},
            checked=tuple(name for name, w in each.items() if w.checked),
        )
