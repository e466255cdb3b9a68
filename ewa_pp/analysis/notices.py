"""Failed checks, and telling the user of each one once."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from ewa_pp.core import MonitorWarning


class Notice(NamedTuple):
    """A failed check. A `serious` one puts the guarantee itself in doubt."""

    kind: str
    text: str
    serious: bool = False


def announce(
    notices: Sequence[Notice], told: frozenset[str], messages: Sequence[str] = ()
) -> frozenset[str]:
    """Warn of `messages`, and of notices whose kind is not yet `told`. Returns those now told."""
    for text in (*messages, *(notice.text for notice in notices if notice.kind not in told)):
        warnings.warn(text, MonitorWarning, stacklevel=5)
    return frozenset(notice.kind for notice in notices)
