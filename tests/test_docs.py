"""The manual's examples run, and print what it shows.

A page's `python` and `sh` blocks run in order, in one empty folder. A `text` block shows output of
the block before it: any run of that output, or several runs with a line of "..." between them.
"""

import inspect
import math
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import ewa_pp as ep

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?"
TOLERANCE = 0.05

pytestmark = pytest.mark.filterwarnings("ignore::ewa_pp.SearchWarning")


def tokens(text):
    """Numbers, words and marks, without the spaces and rules that lay them out."""
    return re.findall(rf"{NUMBER}|[^\W\d]+|[^\s─]", text)


def agree(shown, real):
    """A decimal may be off by one in its last digit, and any number by the tolerance."""
    if shown == real or not (re.fullmatch(NUMBER, shown) and re.fullmatch(NUMBER, real)):
        return shown == real
    a, b = (float(each.replace(",", "")) for each in (shown, real))
    if "e" in shown:  # a tiny p-value is as exact as its logarithm
        return a * b > 0 and math.isclose(math.log(abs(a)), math.log(abs(b)), rel_tol=TOLERANCE)
    places = len(shown.partition(".")[2])
    return math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=1.01 * 10.0**-places if places else 0)


def is_shown(shown, real):
    rest = tokens(real)
    for part in map(tokens, re.split(r"^\.\.\.$", shown, flags=re.M)):
        starts = range(len(rest) - len(part) + 1)
        start = next((k for k in starts if all(map(agree, part, rest[k:]))), None)
        if start is None:
            return False
        rest = rest[start + len(part) :]
    return True


def supply_files(text):
    """Those that a page reads without making them first."""
    if "notebooks/data" in text:
        shutil.copytree(ROOT / "notebooks" / "data", "notebooks/data")
    if "visits.parquet" in text:
        rng, levels = np.random.default_rng(0), {"country": ["DE", "FR"], "device": ["pc", "phone"]}
        levels |= {"arm": ["a", "b"], "bought": [0, 1]}
        pd.DataFrame({k: rng.choice(v, 2000) for k, v in levels.items()}).to_parquet(
            "visits.parquet"
        )


def commands(block, run):
    """What the commands of a block print."""
    printed = ""
    for line in block.replace("\\\n", " ").splitlines():
        if words := shlex.split(line, comments=True):
            assert words[0] == "ewa-pp", f"only ewa-pp can be run here: {line}"
            status, out, err = run(*words[1:])
            assert status == 0, f"{line}\n{err}"
            printed += err + out
    return printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, run, capsys):
    text, names, printed = page.read_text("utf-8"), {}, ""
    supply_files(text)
    for kind, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M):
        if kind == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        elif kind == "sh":
            printed = commands(block, run)
        else:
            assert kind == "text", f"a block of {kind!r} would go untested"
            assert is_shown(block, printed), f"shown:\n{block}\nprinted:\n{printed}"
    pyplot.close("all")


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("ratio 0.52 to 1,010\n...\np = 3e-08", True),
        ("ratio 0.60 to 1,000", False),
        ("ratio -0.50", False),
        ("p = 2e-06", False),
        ("look 3", False),
        ("worse", False),
        ("better\n...\nratio", False),
    ],
)
def test_only_small_differences_in_output_pass(shown, same):
    assert is_shown(shown, "ratio  0.50 to 1,000\nbetter at look 2, p = 2e-08") == same


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r'(?:\]\(|src=")([^)"#]*)#?([^)"]*)', page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = {page.name for page in (ROOT / "docs").glob("*.md")}
    assert [name for name in pages if f"(docs/{name})" not in readme] == []


def test_every_public_name_has_a_docstring_for_the_reference():
    public = {name: getattr(ep, name) for name in ep.__all__}
    for module in ep.plots, ep.baselines, ep.simulate:
        own = inspect.getmembers(module, inspect.isfunction)
        public |= {name: f for name, f in own if f.__module__.startswith(module.__name__)}
    for kind in filter(inspect.isclass, [*public.values()]):
        members = (name for name, value in vars(kind).items() if inspect.isroutine(value))
        public |= {f"{kind.__name__}.{name}": getattr(kind, name) for name in members}
    bare = [name for name, value in public.items() if not inspect.getdoc(value)]
    assert [name for name in bare if not name.split(".")[-1].startswith("_")] == []
