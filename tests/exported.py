"""Clean tables, and the commands that read them."""

import re

import numpy as np
import pandas as pd
import pytest

RUN = "run --method variational --family"
TOTALS = [
    f"{RUN} binomial --formula sales~page --trials visits",
    "experiment --arm page --split A,B --metric sales --trials visits",
]
UNITS = [
    f"{RUN} gaussian --formula spend~page",
    "experiment --arm page --split A,B --metric spend:bounds=0..2e6",
]


def numbers(found):
    rows = found.get("scores") or found["coefficients"].values()
    return pytest.approx([row[end] for row in rows for end in ("lower", "upper")], 1e-6)


def same(first, second):
    return numbers(first).expected == numbers(second)


def days(count=12, seed=0):
    rng, dates = np.random.default_rng(seed), pd.date_range("2025-03-01", periods=count)
    visits = rng.poisson(1000, 2 * count)
    frame = pd.DataFrame({"date": dates.astype(str).repeat(2), "page": [*"AB"] * count})
    return frame.assign(visits=visits, sales=rng.binomial(visits, 0.05))


def running(frame):
    return frame.assign(**frame.groupby("page")[["visits", "sales"]].cumsum())


def buyers(n=200):
    rng = np.random.default_rng(0)
    page, date = rng.choice([*"AB"], n), pd.date_range("2025-03-01", periods=n, freq="h")
    spend, bought = rng.integers(700, 1300, n), rng.integers(2, size=n)
    return pd.DataFrame({"date": date, "page": page, "bought": bought, "spend": spend})


def suggested(message):
    """The options in a message, as a user would paste them."""
    pattern = (
        r"""--(?:thousands|decimal|date-format|cumulative|skip-marked) (?:"[^"]"|'[^']+'|\w+)"""
    )
    return " ".join(re.findall(pattern, message))
