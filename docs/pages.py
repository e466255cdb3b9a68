"""MkDocs hooks for the pages that are not written by hand: the notebooks, and the docstrings."""

import re
from collections import defaultdict
from inspect import ismodule
from pathlib import Path

import nbformat
from latex2mathml.converter import convert
from mkdocs.structure.files import File
from nbconvert import MarkdownExporter

import ewa_pp

NOTEBOOKS = sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb"))
TITLES = {"core": "Errors and warnings", "sampling": "Evidence", "pymc_models": "PyMC models"}


def _reference() -> dict[str, str]:
    """A page for each package that has public names. The name with most to say comes first."""
    groups = defaultdict(list)
    public = {name: getattr(ewa_pp, name) for name in dir(ewa_pp) if not name.startswith("_")}
    for name, value in sorted(public.items(), key=lambda item: -len(item[1].__doc__)):
        package = name if ismodule(value) else value.__module__.split(".")[1]
        groups[TITLES.get(package, package.capitalize())].append(f"::: ewa_pp.{name}")
    return {
        f"api/{title.split()[0].lower()}.md": "\n\n".join([f"# {title}", *names])
        for title, names in sorted(groups.items())
    }


def _mathematics(found: re.Match) -> str:
    markup = convert(found[2], display="block" if found[1] == "$$" else "inline")
    return f"<span>{markup}</span>"  # or Markdown would start a block


def _tutorial(path: Path) -> dict[str, str | bytes]:
    """A notebook with its stored outputs, and its images."""
    notebook = nbformat.read(path, 4)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "markdown"):
        text = cell.source.replace("](../docs/", "](../").replace(".ipynb)", ".md)")
        cell.source = re.sub(r"(\$\$?)(.+?)\1", _mathematics, text, flags=re.S)
    text, found = MarkdownExporter().from_notebook_node(notebook, {"unique_key": path.stem})
    files = {f"{path.stem}.md": text, **found["outputs"]}
    return {f"notebooks/{name}": content for name, content in files.items()}


def on_config(config):
    sections = {name: pages for section in config.nav for name, pages in section.items()}
    sections["Notebooks"] += [f"notebooks/{path.stem}.md" for path in NOTEBOOKS]
    sections["Reference"] += _reference()


def on_files(files, config):
    for pages in (_reference(), *map(_tutorial, NOTEBOOKS)):
        for name, content in pages.items():
            files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./(notebooks/\w+)\.ipynb\)", r"](\1.md)", markdown)
