import json
import os
import shlex
import sys

import pytest
from hypothesis import settings

# Test processes run side by side, so each keeps to one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """The command, in an empty folder. It gives the exit status, the output and the errors."""
    from ewa_pp import cli

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["ewa-pp", *arguments])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def answer(run):
    """The results of a command line as JSON, or as `text`; or else its message."""

    def call(command, file="a.csv", text=False):
        status, out, err = run(*shlex.split(command), *file.split(), *["--json"] * (not text))
        assert status in (0, 2)
        return err if status else out + err if text else json.loads(out)

    return call
