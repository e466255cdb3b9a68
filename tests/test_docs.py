import inspect
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import ewa_pp as ep

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run_and_the_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(block, names)
    pyplot.close("all")
    links = re.findall(r'(?:\]\(|src=")([^)"#]+)', text)
    assert [link for link in links if not (page.parent / link).exists()] == []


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
