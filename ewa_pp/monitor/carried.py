"""The sums that a long stream's state file carries, so that the next run reads only its new rows.

They follow from the table and the settings, so those of another `VERSION` are worked out afresh.
"""

from dataclasses import dataclass
from typing import Any

from ewa_pp.analysis.notices import Notice
from ewa_pp.likelihood.taylor import Taylor
from ewa_pp.monitor.fit import Fault
from ewa_pp.monitor.guard import Guard, Verdict
from ewa_pp.monitor.sandwich import Ratio
from ewa_pp.monitor.widening import Widening
from ewa_pp.optimize import summary
from ewa_pp.optimize.anchor import Anchor
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets.focused.local import Sums
from ewa_pp.sets.focused.steering import Frame, Steering
from ewa_pp.sets.focused.tally import Tally
from ewa_pp.storage.packing import packed, unpacked
from ewa_pp.storage.values import Json

VERSION = 1  # raise it with any change to what these hold, or to how they are worked out
_KINDS = Anchor, Taylor, summary.Summary, Sums, Tally, Steering, Frame
_VERDICTS = Verdict, Widening, Ratio, Fault, Notice


@dataclass(frozen=True, eq=False)
class Carried:
    """What the rows `remember`, the `steering` of the foci, and the `verdict` of the checks."""

    remember: tuple[Any, ...]
    steering: Steering | None
    verdict: Verdict | None

    @classmethod
    def of(cls, sequence: ConfidenceSequence, guard: Guard | None) -> "Carried | None":
        """None for a short stream, and for one whose rows can change."""
        if sequence.n < summary.LEAST_ROWS or sequence.family.baselines:
            return None
        steering = sequence._last_steering
        verdict = guard.verdict if guard and guard.seen.rows.n < sequence.n else None
        own = steering if isinstance(steering, Steering) else None
        return cls(tuple(sequence.rows._known.items()), own, verdict)

    def restore(self, sequence: ConfidenceSequence) -> None:
        """Into a `sequence` that has been given those rows afresh, and perhaps more."""
        sequence.rows._store.known.update(self.remember)
        sequence._steering = self.steering or sequence._steering

    def encoded(self) -> Json:
        return {"version": VERSION} | packed(self)


def decoded(found: Json | None) -> Carried | None:
    """The inverse of `Carried.encoded`, if there is one of this version."""
    if found is None or found["version"] != VERSION:
        return None
    carried: Carried = unpacked(found, (Carried, *_KINDS, *_VERDICTS))
    return carried
