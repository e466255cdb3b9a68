"""Plots. Each draws on the Matplotlib axes that it is given, or on new ones, and returns them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ewa_pp.core import Array, InputError
from ewa_pp.sequences.bayes import ConfidenceSequence
from ewa_pp.sets.base import ConfidenceSet, Contrast, as_direction, as_index

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ewa_pp.pymc_models.sequence import ModelSequence

BLUE, ORANGE, GREY, GREEN = "#1b6ca8", "#d9822b", "#6b7280", "#2e8b57"
_COLOURS, _LINES = (BLUE, ORANGE, GREY, GREEN, "purple", "brown"), ("-", "--", "-.", ":")
_BOUND_STYLES: dict[str, dict[str, Any]] = {
    "worst_case": {"color": GREY, "linestyle": ":"},
    "logdet": {"color": ORANGE, "linestyle": "--"},
    "exact": {"color": BLUE},
    "adaptive": {"color": GREEN, "linewidth": 2.2},
}


def _axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _finish(ax: "Axes", xlabel: str, ylabel: str, **legend: Any) -> "Axes":
    """Label the axes. Users' names are never read as mathematics."""
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(frameon=False, fontsize="small", **legend).get_texts():
            text.set_parse_math(False)
    return ax


def _round_ticks(ax: "Axes") -> None:
    """Steps of 1, 2 or 5 times a power of ten, and whole counts along the bottom."""
    ax.locator_params(nbins=5, steps=[1, 2, 5, 10])
    ax.locator_params(axis="x", integer=True)
    ax.xaxis.set_major_formatter("{x:,.0f}")


def _table(source: object) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        raise InputError(
            f"a {type(source).__name__} cannot be drawn: pass a sequence, or for a "
            "monitor its .sequence or .history()"
        )
    if not len(source):
        raise InputError("there are no rows to draw yet")
    return source


def _bound_lines(ax: "Axes", table: pd.DataFrame, label: str) -> None:
    marker = "o" if len(table) < 3 else None
    for bound, style in _BOUND_STYLES.items():
        if bound in table and np.isfinite(table[bound]).any():
            ax.plot(
                table[bound], label=label.format(bound.replace("_", " ")), marker=marker, **style
            )
    if len(table) and table.index[-1] > 100 * table.index[0]:
        ax.set_xscale("log")


def radius(
    source: "ConfidenceSequence | ModelSequence | pd.DataFrame",
    at: Sequence[int] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The radius against n, for every bound that exists.

    `source` is a sequence, replayed at the sizes `at`, or a table with a column for each bound and
    n as its index.
    """
    if not isinstance(source, pd.DataFrame) and hasattr(source, "radii"):
        source = pd.DataFrame.from_dict({cs.n: cs.radii() for cs in source.replay(at)}, "index")
    table, ax = _table(source), _axes(ax)
    _bound_lines(ax, table, "{}")
    if ax.get_xscale() == "linear":
        _round_ticks(ax)
    bottom, top = ax.get_ylim()
    ax.set_ylim(min(0.0, bottom), top + 0.05 * max(0.0, bottom))  # the margin grows with the range
    return _finish(ax, "rows", "radius (nats)")


def regret(
    sequence: "ConfidenceSequence | ModelSequence",
    comparator: Any = None,
    at: Sequence[int] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The regret against a `comparator`, or its default of the time, under each bound on it."""
    path, ax = _table(sequence.regret_path(comparator, at)), _axes(ax)
    gains = {"exact": "gain", "logdet": "gain_logdet", "worst_case": "gain_worst_case"}
    bounds = pd.DataFrame({bound: path[gain] + path["penalty"] for bound, gain in gains.items()})
    _bound_lines(ax, bounds, "penalty + {} gain")
    if not np.isfinite(bounds).any(axis=None):
        ax.set_title("No bound is drawn: regret().note says why", fontsize="medium")
    error = 2 * path["se"].fillna(0.0)
    ax.errorbar(path.index, path["regret"], error, fmt=".-", lw=0.8, color="black", label="regret")
    return _finish(ax, "rows", "nats")


def _outline(found: ConfidenceSet, plane: Array, box: Array, sides: int) -> Array:
    """Corners (k, 2) of a polygon that holds the set's shadow on `plane` (2, d) within `box`."""
    corners = np.array([[box[0, i], box[1, j]] for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))])
    angles = np.linspace(0, 2 * np.pi, sides, endpoint=False)
    normals = np.column_stack([np.cos(angles), np.sin(angles)]) / np.ptp(box, axis=1)
    for normal, reach in zip(normals, found.support(normals @ plane), strict=True):
        if reach == -np.inf:
            return np.empty((0, 2))
        over, kept = corners @ normal - reach, []
        for k in range(len(corners)):
            if (over[k - 1] > 0) != (over[k] > 0):
                share = over[k - 1] / (over[k - 1] - over[k])
                kept.append(corners[k - 1] + share * (corners[k] - corners[k - 1]))
            if over[k] <= 0:
                kept.append(corners[k])
        corners = np.reshape(kept, (-1, 2))
    return corners


def _window(ends: Array, centre: float = 0.0) -> tuple[float, float]:
    """A range that shows all finite `ends`, with room for those that are infinite."""
    finite = ends[np.isfinite(ends)]
    low, high = (finite.min(), finite.max()) if finite.size else (centre, centre)
    room = (high - low or max(abs(high), 1.0)) * (0.08 if finite.size == ends.size else 1.0)
    return float(low - room), float(high + room)


def sets(
    confidence_sets: Mapping[str, Any],
    coefficients: tuple[Contrast, Contrast] = (0, 1),
    truth: ArrayLike | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """The shadows of labelled sets on two coefficients. An unbounded set runs off the axes.

    For sets of a `ModelSequence`, name two entries; the outline is then the shadow's convex hull.
    """
    if confidence_sets and all(hasattr(each, "shadow") for each in confidence_sets.values()):
        shadows: Any = {k: v.shadow(*coefficients) for k, v in confidence_sets.items()}
        confidence_sets, coefficients = shadows, (0, 1)
    elif {isinstance(each, ConfidenceSet) for each in confidence_sets.values()} != {True}:
        raise InputError("give one or more convex sets; a MembershipSet has no outline to draw")
    names, ax, sides = next(iter(confidence_sets.values())).names, _axes(ax), 96
    sides = getattr(next(iter(confidence_sets.values())), "sides", sides)
    plane = np.array([as_direction(contrast, names) for contrast in coefficients])
    ends = np.array([[found.interval(row) for found in confidence_sets.values()] for row in plane])
    box = np.array([_window(part) for part in ends])
    for k, (label, found) in enumerate(confidence_sets.items()):
        colour = _COLOURS[k % 6]
        corners = _outline(found, plane, box, sides)
        line = _LINES[k % 4]  # outlines only: nested fills would blend
        ax.fill(*corners.T, fill=False, color=colour, linestyle=line, linewidth=1.6, label=label)
    if truth is not None:
        ax.plot(*(plane @ np.asarray(truth)), "k*", label="truth")
    ax.set(xlim=box[0], ylim=box[1])
    labels = [names[as_index(c, names)] if np.ndim(c) == 0 else "contrast" for c in coefficients]
    return _finish(ax, *labels, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.16))


def _interval_table(sequence: ConfidenceSequence, j: int, at: Sequence[int] | None) -> pd.DataFrame:
    rows = []
    for cs in sequence.replay(at):
        joint = cs.confidence_set()
        ends = cs.focused_interval(j) if j in cs.focus else joint.interval(j)
        rows.append((cs.n, joint.estimate(j), *ends))
    return _running(pd.DataFrame(rows, columns=["n", "estimate", "lower", "upper"]))


def _running(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(running_lower=table.lower.cummax(), running_upper=table.upper.cummin())


def intervals(
    source: "ConfidenceSequence | ModelSequence | pd.DataFrame",
    coefficient: int | str,
    at: Sequence[int] | None = None,
    truth: float | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """One coefficient's current and running intervals over time; focused ones if it has them.

    `source` is a sequence, replayed at the sizes `at`, or the table from `Monitor.history`.
    The vertical range follows the later intervals, so early ones may run off the axes.
    """
    if isinstance(source, ConfidenceSequence):
        j = as_index(coefficient, source.names)
        name, table = source.names[j], _interval_table(source, j, at)
    elif not isinstance(source, pd.DataFrame) and hasattr(source, "interval_path"):
        name, table = str(coefficient), _running(source.interval_path(str(coefficient), at))
    else:
        names = list((table := _table(source))["coefficient"].unique())
        name = names[as_index(coefficient, names)]
        table = table[table["coefficient"] == name]
    n, ax = _table(table)["n"].to_numpy(), _axes(ax)
    later = table.loc[n >= n[-1] / 4, ["lower", "upper"]].to_numpy()
    low, high = _window(later.ravel())
    if low - (high - low) < 0 < high + (high - low):
        low, high = min(low, -0.05 * (high - low)), max(high, 0.05 * (high - low))
    below, above = 0.4 * (high - low) * np.isinf(later[-1])
    low, high = low - below, high + above
    far = 2 * (high - low)
    ends = table[["lower", "upper", "running_lower", "running_upper"]].clip(low - far, high + far)
    lower, upper, floor, ceiling = ends.to_numpy().T
    if len(n) < 3:
        ax.vlines(n, lower, upper, BLUE, linewidth=6, alpha=0.4, label="current interval")
        ax.set_xlim(0, 1.1 * n[-1])
    else:
        band: dict[str, Any] = {"linewidth": 0}  # opaque, so that each band has its legend's colour
        shown = (lower <= upper).tolist()
        ax.fill_between(n, lower, upper, shown, color="#dde9f2", label="current interval", **band)
        shown = (floor <= ceiling).tolist()
        ax.fill_between(n, floor, ceiling, shown, color="#a3c4dc", label="running interval", **band)
    ax.plot(n, table["estimate"], ".-", color=BLUE, label="estimate")
    ax.axhline(0.0, color="black", linewidth=0.8)
    if truth is not None:
        ax.axhline(truth, color=ORANGE, linestyle="--", label="truth")
    ax.set_ylim(low, high)
    _round_ticks(ax)
    return _finish(ax, "rows", name, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1.0))


def effects(
    history: pd.DataFrame, metric: str, arm: str, lift: bool = False, ax: "Axes | None" = None
) -> "Axes":
    """An arm's difference from its control, or its `lift`, at each look of `Experiment.history`.

    The vertical range follows the later intervals, so early ones may run off the axes.
    """
    table = _table(history)
    table, ax = table[(table["metric"] == metric) & (table["arm"] == arm)], _axes(ax)
    if not len(table):
        raise InputError(f"the history has no arm {arm!r} for the metric {metric!r}")
    columns = ["lift", "lift_lower", "lift_upper"] if lift else ["difference", "lower", "upper"]
    n, values = table["units"].to_numpy(), table[columns].to_numpy()
    low, high = _window(np.append(values[n >= n[-1] / 4], 0.0))
    estimate, lower, upper = values.clip(2 * low - high, 2 * high - low).T
    if len(n) < 3:
        ax.vlines(n, lower, upper, "#a3c4dc", linewidth=8)
    else:
        ax.fill_between(n, lower, upper, color="#c6dbea", linewidth=0)
    ax.plot(n, estimate, "o" if len(n) < 3 else "-", color=BLUE)
    ax.axhline(0.0, color="black", linewidth=0.8)
    ax.set(xlim=(0, 1.03 * max(n[-1], 1)), ylim=(low, high))
    _round_ticks(ax)
    ax.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}%" if lift else f"{y:g}")
    return _finish(ax, "units", f"lift in {metric}" if lift else f"difference in {metric}")


def survival(curves: pd.DataFrame, ax: "Axes | None" = None) -> "Axes":
    """The Kaplan-Meier curves of `Monitor.curves`."""
    table, ax = _table(curves), _axes(ax)
    for k, (arm, curve) in enumerate(table.groupby("arm", sort=False)):
        style: Any = {"color": _COLOURS[k % 6], "linestyle": _LINES[k % 4], "label": arm}
        ax.step(curve["duration"], curve["survival"], where="post", **style)
    ax.set(xlim=(0, None), ylim=(max(1 - 1.3 * (1 - table["survival"].min()) - 0.01, 0), 1.005))
    ax.locator_params(nbins=6, steps=[1, 2, 5, 10])
    ax.yaxis.set_major_formatter(lambda y, _: f"{100 * y:g}%")
    return _finish(ax, "time since entry", "free of the event")


def smc_health(sequence: ConfidenceSequence, ax: "Axes | None" = None) -> "Axes":
    """The particles' effective size and refreshes, and how far their loss is from the exact one.

    The loss has a panel of its own, which is cut from the top of the axes.
    """
    from mpl_toolkits.axes_grid1 import make_axes_locatable

    path = sequence.snapshot.path
    if not np.isfinite(path["ess"]).any():
        raise InputError("there are no particles to show: no rows yet, or a closed form was used")
    t, refreshed, ax = np.arange(1, sequence.n + 1), path["refreshed"] > 0, _axes(ax)
    ax.plot(t, path["ess"], color=BLUE, linewidth=0.9, label="effective sample size")
    ax.plot(t[refreshed], path["ess"][refreshed], "v", color=GREY, markersize=4, label="refresh")
    ax.set(xscale="log", ylim=(0, 1.35 * np.nanmax(path["ess"])))
    upper = _axes(make_axes_locatable(ax).append_axes("top", "70%", pad=0.15, sharex=ax))
    excess = np.cumsum(path["forecaster_loss"]) + path["log_evidence"]
    upper.plot(t, excess, color=ORANGE)
    upper.fill_between(t, excess - 2 * path["se"], excess + 2 * path["se"], color=ORANGE, alpha=0.2)
    upper.axhline(0.0, color="black", linewidth=0.8)
    upper.tick_params(labelbottom=False)
    _finish(upper, "", "loss over the\nexact one (nats)")
    return _finish(ax, "rows", "particles", ncols=2, loc="upper right")
