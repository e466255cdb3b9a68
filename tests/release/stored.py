"""The tables behind the released state files, and how each file goes on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import ewa_pp as ep

TRUTH = [-0.6, 0.7, 0.3]


def table(n=90):
    """Skewed covariates, and an outcome for each family. A Weyl sequence stands in for chance."""
    u = np.modf(np.arange(1, n + 1) ** 2 * np.sqrt([[2], [3], [5], [7], [11], [13]]))[0]
    treated, dose = 1 * (u[0] < 0.45), (-np.log(u[1]) - 1).round(2)
    # Any other first row leaves a QR pivot's sign, and so the particles, to the machine's rounding.
    treated[0] = dose[0] = 0
    eta, trials = TRUTH[0] + TRUTH[1] * treated + TRUTH[2] * dose, 2 + (9 * u[2]).astype(int)
    hours, noise = (0.5 + 2 * u[3]).round(1), special.ndtri(u[4])
    chance = special.expit(eta)
    columns = {
        "treated": treated,
        "dose": dose,
        "site": np.array(["north", "south", "west"])[(3 * u[5]).astype(int)],
        "trials": trials,
        "hours": hours,
        "cured": 1 * (u[4] < chance),
        "answer": np.where(u[4] < chance, "good", "bad"),
        "successes": np.clip(trials * chance + noise, 0, trials).round().astype(int),
        "events": np.maximum(hours * np.exp(eta) + noise * np.exp(eta / 2), 0).round().astype(int),
        "score": (eta + 1.5 * noise).round(3),
    }
    columns |= {
        "patient": [f"p{k}" for k in range(n)],
        "day": np.arange(n) // 25,
        "arm": np.where(treated, "B", "A"),
        "cost": np.exp(eta + noise / 2).round(3),
        "grade": np.array(["low", "mid", "top"])[np.digitize(eta + noise, [-0.5, 0.7])],
        "time": 1.7e9 + 28.0 * np.arange(n),
    }
    return pd.DataFrame(columns)


def totals(n):
    days = table(n).groupby(["day", "arm"]).cured
    return days.agg(visits="size", sales="sum").reset_index()


def running(n):
    days = totals(n)
    return days.assign(**days.groupby("arm")[["visits", "sales"]].cumsum())


def frequencies(n):
    return table(n).groupby(["day", "arm", "cured"]).size().reset_index(name="count")


def pending(n):
    return table(n).assign(cost=lambda frame: frame.cost[: n - 20])


def pooled(n):
    table(4 * n).to_parquet("visits.parquet")
    return ep.pool_table("visits.parquet", ["arm", "site"], events="cured", growing=True)


def unfinished(n):
    """The last line has no end, and its last cell will grow."""
    text = table(n)[["arm", "cured", "cost"]].to_csv(index=False)
    Path("unfinished.csv").write_text(text[:-3])
    return ep.read_table("unfinished.csv")


def twice(n):
    return pd.concat([table(300), table(n)], ignore_index=True)


def source(path):
    """A file's name may begin with that of its table, as in totals.monitor.db."""
    return globals()[path.name.split(".")[0]] if path.name.count(".") > 1 else table


def kind(path):
    return ep.Experiment if "experiment" in path.name else ep.Monitor


def continued(analysis, path):
    """The stored looks, and then those at the whole table."""
    if path.parent.name == "167bfc9" and source(path) is table:
        return analysis.catch_up(table(90), look_every=35)
    return analysis.catch_up(source(path)(500))


def shown(analysis):
    """The history, as strict JSON values."""
    columns = ["n", "lower", "upper", "p_value"]
    return json.loads(analysis.history()[columns].to_json(orient="values", double_precision=8))
