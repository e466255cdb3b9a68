"""Failed checks, and what any analysis says of them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import ewa_pp


class Notice(NamedTuple):
    """A failed check. A `serious` one puts the guarantee itself in doubt."""

    kind: str
    text: str
    serious: bool = False


def ranked(notices: Iterable[Notice]) -> list[Notice]:
    """The serious ones first."""
    return sorted(notices, key=lambda notice: not notice.serious)


def standing(notices: Sequence[Notice], guarantee: Sequence[str], record: Any) -> dict[str, Any]:
    """The fields that all findings share."""
    return {
        "version": ewa_pp.__version__,
        "guarantee": " ".join(guarantee),
        "guarantee_in_doubt": any(notice.serious for notice in notices),
        "warnings": [notice.text for notice in notices],
        "corrections": [each.text for each in record.corrections],
    }
