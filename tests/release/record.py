"""Add a release to this folder: install it, and run `python record.py COMMIT`."""

import contextlib
import inspect
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import stored
import typer

import ewa_pp as ep
from ewa_pp import cli
from ewa_pp.evidence import Estimator
from ewa_pp.families import Family
from ewa_pp.priors import Prior

HERE = Path(__file__).resolve().parent


def analyses():
    """By the name of its file, an analysis for each thing that a file can hold."""
    model, tuned = "cured ~ treated + dose", {"bound": "adaptive", "effect_size": 0.5}
    daily, sales = ("sales ~ arm", "binomial"), ep.Metric("sales", trials="visits")
    pooled = {"family": "binomial", "trials": "(units)", "cumulative": False}
    cost = ep.Metric("cost", bounds=(0, 8), sd=1, better="lower", guardrail=True, margin=0.5)
    full = {"covariates": "dose + site", "unit": "patient", "subgroups": ["dose > 0"]}
    return {
        "plain.db": ep.Monitor(model),
        "smc.db": ep.Monitor(model, focus="treated", method=ep.SMC(64), seed=3),
        "adaptive.db": ep.Monitor(model, focus="treated", **tuned),
        "adaptive.json": ep.Monitor("cured ~ arm", reference="B", unit="patient", bound="adaptive"),
        "gaussian.db": ep.Monitor("score ~ arm + dose", "gaussian", focus="arm", **tuned),
        "logdet.db": ep.Monitor(model, prior=ep.Normal(), norm_bound=3, bound="logdet"),
        "gamma.db": ep.Monitor("cost ~ arm", "gamma", method="variational"),
        "classes.db": ep.Monitor("grade ~ arm", ep.Multinomial(["low", "mid", "top"])),
        "running.monitor.db": ep.Monitor(*daily, trials="visits", cumulative="arm"),
        "frequencies.monitor.json": ep.Monitor("cured ~ arm", weights="count"),
        "pooled.monitor.db": ep.Monitor("cured ~ arm + site", bound="adaptive", **pooled),
        "unfinished.monitor.db": ep.Monitor("cost ~ arm", "gaussian"),
        "pending.experiment.db": ep.Experiment("arm", [*"AB"], ["cured", cost], **full),
        "pending.experiment.json": ep.Experiment("arm", [*"AB"], cost, horizon=500, **full),
        "totals.experiment.db": ep.Experiment("arm", [*"AB"], sales, period="day"),
        "running.experiment.db": ep.Experiment("arm", [*"AB"], sales, cumulative=True),
        "frequencies.experiment.db": ep.Experiment("arm", [*"AB"], "cured", weights="count"),
        "unfinished.experiment.db": ep.Experiment("arm", [*"AB"], cost),
        "unfinished.experiment.json": ep.Experiment("arm", [*"AB"], cost),
        "twice.experiment.db": ep.Experiment("arm", [*"AB"], "cured", covariates="dose"),
    }


def write(path, entries):
    lines = [f"{json.dumps(key)}:{json.dumps(value)}" for key, value in entries]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def states(folder):
    folder.mkdir(exist_ok=True)
    for name, analysis in analyses().items():
        for n in 200, 300:
            analysis.catch_up(stored.source(folder / name)(n)).save(folder / name)
    for lock in folder.glob(".*.lock"):
        lock.unlink()


def histories(folder):
    for path in sorted(folder.iterdir()):
        analysis = stored.kind(path).load(path)
        yield path.name, stored.shown(stored.continued(analysis, path))


def calls():
    """Each public function and method, with its arguments; a * comes before those by name only."""
    public = {name: getattr(ep, name) for name in ep.__all__}
    for name in "baselines", "plots", "simulate":
        own = inspect.getmembers(module := getattr(ep, name), inspect.isfunction)
        public |= {f"{name}.{k}": f for k, f in own if f.__module__.startswith(module.__name__)}
    for name, kind in [pair for pair in public.items() if inspect.isclass(pair[1])]:
        if not issubclass(kind, Family | Prior | Estimator):
            own = (k for k, member in vars(kind).items() if "Internal" not in str(member.__doc__))
            public |= {f"{name}.{k}": getattr(kind, k) for k in own}
    for name, value in public.items():
        if inspect.isclass(value) and (issubclass(value, Exception) or name.endswith("Set")):
            yield name, ""
        elif not name.split(".")[-1].startswith("_"):
            given = inspect.signature(value).parameters.values() if callable(value) else ()
            yield (
                name,
                " ".join(f"*{p.name}" if p.kind == p.KEYWORD_ONLY else p.name for p in given),
            )
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield f"ewa-pp {name}", " ".join(p.opts[0] for p in command.params if "-" in p.opts[0])


def examples():
    root = Path(ep.__file__).parent.parent
    for page in sorted([*root.glob("*.md"), *root.glob("docs/*.md")]):
        if blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
            yield page.relative_to(root).as_posix(), blocks


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        states(folder := HERE / sys.argv[1])
        write(HERE / f"{folder.name}.json", histories(folder))
    write(HERE / "calls.json", calls())
    write(HERE / "examples.json", examples())
