"""The settings of each estimator. They are fixed before any outcome is seen."""

from dataclasses import dataclass
from typing import ClassVar

from ewa_pp.core.errors import InputError, check_integer, check_positive


@dataclass(frozen=True)
class Bridge:
    """Bridge sampling for the estimate, and a certified bound for the threshold.

    Parameters
    ----------
    target_se : float
        A pilot run chooses the number of draws that should give this standard error.
    max_draws : int
        The most draws spent on each of the chains, the proposal sample and the certified bound.
    max_iterations : int
        The cap on the bridge's fixed-point iteration.
    """

    target_se: float = 0.004
    max_draws: int = 65536
    max_iterations: int = 200
    name: ClassVar[str] = "bridge"

    def __post_init__(self) -> None:
        check_positive("target_se", self.target_se)
        check_integer("max_draws", self.max_draws, 32)
        check_integer("max_iterations", self.max_iterations, 1)


@dataclass(frozen=True)
class SMC:
    """A particle forecaster, which streams. Its own log loss sets the threshold.

    Parameters
    ----------
    particles : int
        Fewer particles give wider sets, and never lower coverage.
    """

    particles: int = 2048
    name: ClassVar[str] = "smc"

    def __post_init__(self) -> None:
        check_integer("particles", self.particles, 2)


@dataclass(frozen=True)
class Variational:
    """The deterministic variational bound alone, with no random numbers."""

    name: ClassVar[str] = "variational"


@dataclass(frozen=True)
class Auto:
    """The closed form where there is one, and otherwise `Bridge`."""

    name: ClassVar[str] = "auto"


Method = Auto | Bridge | SMC | Variational
METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (Auto, Bridge, SMC, Variational)}


def as_method(method: str | Method) -> Method:
    """The default settings that a name stands for; settings are returned as they are."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    raise InputError(
        f"unknown method {method!r}: use one of {', '.join(METHODS)}, or settings such as "
        "SMC(particles=512)"
    )
