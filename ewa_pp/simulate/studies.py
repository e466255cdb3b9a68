"""Replications, and the table that sums them up."""

import contextvars
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy.stats import binomtest

from ewa_pp import progress as progress_of
from ewa_pp.core import Array, AssumptionError, InputError, check_integer
from ewa_pp.evidence import Estimator
from ewa_pp.families import Family, as_family
from ewa_pp.priors import Prior
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets.base import as_vectors
from ewa_pp.simulate import constructions as ways
from ewa_pp.simulate.constructions import CONSTRUCTIONS, Claim, Construction, Replication
from ewa_pp.simulate.designs import DESIGNS, Design, generate

_CHUNK = 10  # replications in one task
_MEASURES = ["coverage", "coverage_lower", "coverage_upper", "width", "radius", "n"]

Stop = Callable[[Claim, ConfidenceSequence], bool]
Constructions = str | Construction | Sequence[str | Construction] | Mapping[str, str | Construction]
Result = tuple[bool, float, float, int] | str  # covered, width, radius and n; or why it is refused


def _replicate(
    design: str | Design,
    template: ConfidenceSequence,
    constructions: Sequence[str | Construction],
    theta: Array,
    looks: Sequence[int],
    stop: Stop | None,
    options: tuple[float | None, dict[str, Any]],
    replication: int,
) -> list[Result]:
    """One experiment, seen by every construction. Its random numbers are keyed by its number."""
    rng = np.random.default_rng(np.random.SeedSequence(template.seed, spawn_key=(replication,)))
    rows = generate(design, template.family, theta, looks[-1], rng)
    settings = template.prior, template.delta, template.method, int(rng.integers(2**62)), *options
    run, results = Replication(template.family, rows, theta, *settings), dict[int, Result]()
    for run.n in looks if stop or design == "stopping" else looks[-1:]:
        for k in [k for k in range(len(constructions)) if k not in results]:
            try:
                found = ways.claim(constructions[k], run)
                stopped = stop and stop(found, run.own())
            except AssumptionError as refusal:
                results[k] = str(refusal)
                continue
            covered = found.contains(theta)
            if run.n == rows.n or (stopped if stop else not covered):
                results[k] = covered, *ways.size_of(found), run.n
    return [results[k] for k in range(len(constructions))]


def _quietly(work: Callable[[int], list[Result]], numbers: range) -> list[list[Result]]:
    """Some replications, whose inner steps do not report progress."""
    return [contextvars.Context().run(work, number) for number in numbers]


def _summary(results: Sequence[Result]) -> dict[str, Any]:
    if refusals := [result for result in results if isinstance(result, str)]:
        return {"replications": 0, **dict.fromkeys(_MEASURES, np.nan), "refusal": refusals[0]}
    covered, width, radius, n = np.array(results, dtype=float).T
    ends = binomtest(int(covered.sum()), len(covered)).proportion_ci()
    values = covered.mean(), *ends, np.median(width), np.median(radius), n.mean()
    measures = dict(zip(_MEASURES, values, strict=True))
    return {"replications": len(covered), **measures, "refusal": ""}


def _chosen(kind: str, given: Any, known: Sequence[str]) -> dict[str, Any]:
    """Each name or function, by its label."""
    chosen = dict(given) if isinstance(given, Mapping) else {}
    if not chosen:
        for one in [given] if isinstance(given, str) or callable(given) else given:
            label = one if isinstance(one, str) else getattr(one, "__name__", type(one).__name__)
            if chosen.setdefault(label, one) != one:
                raise InputError(f"two {kind}s are called {label!r}: label them in a dict")
    if unknown := [one for one in chosen.values() if not callable(one) and one not in known]:
        raise InputError(f"unknown {kind} {unknown[0]!r}: use one of {', '.join(known)}")
    return chosen


def study(
    designs: str | Design | Sequence[str | Design] | Mapping[str, str | Design] = DESIGNS,
    families: str | Family | Sequence[str | Family] = "bernoulli",
    constructions: Constructions = ("exact", "logdet", "wald"),
    *,
    theta: ArrayLike = (-0.5, 0.5),
    n: int = 200,
    looks: int = 20,
    replications: int = 200,
    prior: Prior | None = None,
    delta: float = 0.05,
    method: str | Estimator = "auto",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool = False,
    stop: Stop | None = None,
    bound: str = "exact",
    effect_size: float | None = None,
    norm_bound: float | None = None,
) -> pd.DataFrame:
    """Coverage and width, for every combination of design, family and construction.

    Parameters
    ----------
    designs : names from `DESIGNS` or functions, in a list or a dict of labels
        See `generate`. "stopping" takes `looks` evenly spaced looks, and stops each construction
        at the first that excludes the truth. The other designs look once, at n.
    families
    constructions : names from `CONSTRUCTIONS` or functions, in a list or a dict of labels
        "focused" and "wald" cover the last coefficient alone. A function takes the sequence, and
        returns a set, a radius, or the last coefficient's interval as a tuple.
    theta : array (d,)
        The truth, with the intercept first.
    n, looks, replications : int
    prior, delta, method, seed
        As for `ConfidenceSequence`. The table depends on `seed`, and not on where the work runs.
    n_jobs : int, optional
        For joblib. Under ``joblib.parallel_config(backend="dask")`` the work runs on the cluster.
    progress : bool
        Whether to show a progress bar.
    stop : callable, optional
        From a construction's claim and the sequence, whether it stops there. It is asked at each of
        the `looks` under every design, and coverage is then that of the claim at the stop.
    bound, effect_size, norm_bound
        Of the sequence behind "focused" and your own functions. `norm_bound` also cuts its
        other sets.

    Returns
    -------
    DataFrame
        `coverage` with its exact 95% binomial interval; the median `width` of the last
        coefficient's interval and median `radius`; the mean final `n`; and the `refusal`, where a
        construction does not exist for the family.
    """
    names = _chosen("construction", constructions, CONSTRUCTIONS)
    listed = [families] if isinstance(families, str | Family) else families
    templates = [ConfidenceSequence(as_family(f), prior, delta, method, seed=seed) for f in listed]
    cells = list(itertools.product(_chosen("design", designs, DESIGNS).items(), templates))
    truth = as_vectors("theta", theta, np.size(theta))
    own: Any = {"bound": bound, "effect_size": effect_size}
    ConfidenceSequence("bernoulli", None, delta, method, norm_bound, [0], **own)  # refused at once
    if norm_bound is not None and np.linalg.norm(truth) > norm_bound:
        raise InputError(f"theta has the norm {np.linalg.norm(truth):g}, which is over norm_bound")
    options = norm_bound, own
    total = check_integer("replications", replications, 1)
    n, looks = check_integer("n", n, 1), check_integer("looks", looks, 1)
    sizes = sorted({-(-n * k // looks) for k in range(1, looks + 1)})
    tasks = [
        delayed(_quietly)(
            partial(_replicate, design, template, [*names.values()], truth, sizes, stop, options),
            range(total)[k : k + _CHUNK],
        )
        for (_, design), template in cells
        for k in range(0, total, _CHUNK)
    ]
    results: list[list[Result]] = []
    with progress_of.bars() if progress else nullcontext():
        for chunk in Parallel(n_jobs, return_as="generator")(tasks):
            results += chunk
            progress_of.report("replications", len(results), total * len(cells))
    return pd.DataFrame(
        {"design": design, "family": template.family.name, "construction": name}
        | _summary([result[j] for result in results[k * total : (k + 1) * total]])
        for k, ((design, _), template) in enumerate(cells)
        for j, name in enumerate(names)
    )
