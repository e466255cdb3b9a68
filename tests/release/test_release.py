"""What was released keeps working: its calls, its manual's examples and its state files."""

import inspect
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored
import typer
from matplotlib import pyplot

import ewa_pp as ep
from ewa_pp import cli
from ewa_pp.experiment.looks import Reading

HERE = Path(__file__).parent
CALLS, EXAMPLES = (
    json.loads((HERE / f"{name}.json").read_text()) for name in ("calls", "examples")
)
STATES = [*sorted(HERE.glob("167bfc9/*")), *sorted(HERE.glob("eb7e856/*"))]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_every_released_call_still_binds():
    commands = typer.main.get_command(cli.app).commands
    for name, released in CALLS.items():
        if name.startswith("ewa-pp"):
            flags = {flag for each in commands[name.split()[1]].params for flag in each.opts}
            assert flags >= set(released.split()), name
            continue
        value, arguments = attrgetter(name)(ep), released.split()
        if arguments:
            ordered = [each for each in arguments if each[0] != "*"]
            named = {each[1:]: each[1:] for each in arguments if each[0] == "*"}
            bound = inspect.signature(value).bind(*ordered, **named).arguments
            assert all(key in given for key, given in bound.items()), name


def test_errors_keep_their_ancestry():
    assert issubclass(ep.AssumptionError, ep.InputError) and issubclass(ep.InputError, ValueError)
    assert issubclass(ep.MonitorWarning, UserWarning)
    assert issubclass(ep.ReliabilityWarning, UserWarning)


def changed_since(page):
    """The examples of the other pages are in today's manual, and tests/test_docs.py runs them."""
    today = (each.read_text("utf-8") for each in HERE.parent.parent.glob("docs/*.md"))
    blocks = (re.findall(r"```python\n(.*?)```", text, re.S) for text in today)
    return not any({*EXAMPLES[page]} <= {*own} for own in blocks)


@pytest.mark.parametrize("page", [*filter(changed_since, EXAMPLES)])
def test_the_released_examples_still_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in EXAMPLES[page]:
        # One example showed that the joint interval held 0. Today's is too narrow for that.
        exec(block.replace("cs.confidence_set().interval(1)[0] < 0 < ", "0 < "), names)
    pyplot.close("all")


def test_the_example_of_a_wide_joint_interval_holds_whole_after_the_upgrade_step():
    (block,), names = EXAMPLES["docs/focused.md"], {}
    exec(block.replace("focus=[1]", 'focus=[1], bound="exact"'), names)
    assert names["cs"].confidence_set().interval(1)[0] < 0 < names["cs"].focused_interval(1)[0]


def version(path):
    with closing(sqlite3.connect(path)) as link:
        return link.execute("PRAGMA user_version").fetchone()[0]


def changed_rows(analysis, opened):
    """Of its history: those that are widened, and the new ones of a focus.

    A focus keeps its martingale, but its solver now stops a little outside the same set.
    """
    history = analysis.history()
    if isinstance(analysis, ep.Experiment):
        added = [Reading._fields.index(end) for end in ("below", "above")]
        widened = np.ravel([k.readings[..., added].any(axis=-1) for k in analysis._record.looks])
        return widened | (history["decision"] == "withheld").to_numpy(), np.zeros_like(widened)
    looks, pairs = analysis._record.looks, history[["look", "coefficient"]].to_numpy()
    widened = np.array([name in looks[k - 1].widened for k, name in pairs])
    widened |= history["coefficient"].isin(analysis.findings().withdrawn).to_numpy()
    new = history["look"] > len(opened.findings().looks)
    return widened, (new & (history["interval"] == "focused")).to_numpy()


@pytest.mark.parametrize("old", STATES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_file_opens_whole_and_goes_on_as_it_would_have(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, load = Path(shutil.copy(old, tmp_path)), stored.kind(old).load
    opened = load(path)
    assert path.read_bytes() == old.read_bytes()
    opened.save(path)
    migrated = load(path)
    assert version(path) == 6 and migrated.warnings == opened.warnings
    pd.testing.assert_frame_equal(migrated.history(), opened.history(), check_exact=True)
    wanted = json.loads((HERE / f"{old.parent.name}.json").read_text())[old.name]
    found = stored.shown(stored.continued(migrated, old))
    rows, wanted = np.array(found, float), np.array(wanted, float)
    widened, solved = changed_rows(migrated, opened)
    if "pending" in old.name and "experiment" in old.name:  # replayed, with those outcomes known
        shown = migrated.superseded()[["n", "lower", "upper", "p_value"]]
        rows[: len(shown)], widened[: len(shown)] = shown, False
        assert len(shown) == len(opened.history())
    # The tolerance is the solvers'. Other random numbers, or another bound, move far more.
    same = ~widened & ~solved
    np.testing.assert_allclose(rows[same], wanted[same], 1e-6, 1e-5)
    gained = (rows - wanted)[:, 1:3] * [-1, 1] / (wanted[:, 2:3] - wanted[:, 1:2])
    assert not (gained[~same] < -1e-6).any() and not (gained[solved & ~widened] > 0.02).any()
    migrated.save(path)
    assert stored.shown(load(path)) == found


_KILLED = """
import os, sys
import ewa_pp as ep
from ewa_pp.storage import database

paths, save = sys.argv[1:], database._save

def killed(link, body):
    link.execute("PRAGMA cache_size = 1")  # so that pages reach the file before the commit
    save(link, body)
    os._exit(9)

database._save = killed
for path in paths:
    experiment = ep.Experiment.load(path)
    if not os.fork():
        experiment.save(path)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 9
"""


@pytest.mark.skipif(os.name != "posix", reason="forks")
def test_a_kill_during_a_migration_loses_nothing(tmp_path):
    olds = [HERE / "eb7e856" / f"unfinished.experiment.{end}" for end in ("json", "db")]
    paths = [Path(shutil.copy(old, tmp_path)) for old in olds]
    subprocess.run([sys.executable, "-c", _KILLED, *paths], check=True)
    assert paths[1].read_bytes() != olds[1].read_bytes()  # the kill came amid the writes
    for old, path in zip(olds, paths, strict=True):
        survivor = ep.Experiment.load(path)
        assert path.read_bytes() == old.read_bytes()
        survivor.save(path)
        assert version(path) == 6 and ep.Experiment.load(path).history().equals(survivor.history())
