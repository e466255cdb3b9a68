import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import ewa_pp as ep

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(block, names)
    pyplot.close("all")
    links = re.findall(r'(?:\]\(|src=")([^)"#]+)', text)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_reference_covers_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    classes = ep.ConfidenceSequence, ep.ConfidenceSet, ep.ForecasterSequence, ep.Monitor
    members = {
        name
        for kind in (*classes, ep.OptimisticPolicy, ep.Regret, ep.Experiment)
        for name in vars(kind)
    }
    plots = {
        name
        for name, value in inspect.getmembers(ep.plots, inspect.isfunction)
        if value.__module__ == "ewa_pp.plots"
    }
    public = {*dir(ep), *ep.simulate.__all__, *members, *plots}
    assert {name for name in public - words if not name.startswith("_")} == set()
