"""Release 167bfc9: its names, its numbers and its state files. These tests never change."""

import json
import shutil
from pathlib import Path

import program
import pytest

import ewa_pp as ep

HERE = Path(__file__).parent
SIGNATURES, NUMBERS, CONTINUED = (
    json.loads((HERE / f"{name}.json").read_text())
    for name in ("signatures", "numbers", "continued")
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def differences(now, then, where=""):
    """Where `now` departs from `then`. A mapping may have gained keys."""
    if isinstance(then, dict) and isinstance(now, dict) and then.keys() <= now.keys():
        return [d for key in then for d in differences(now[key], then[key], f"{where}/{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return [d for k, old in enumerate(then) for d in differences(now[k], old, f"{where}/{k}")]
    # The tolerance is the solvers'. Other random numbers, or another tuning, move far more.
    wanted = pytest.approx(then, 1e-6, 1e-5, nan_ok=True) if isinstance(then, float) else then
    return [] if now == wanted else [f"{where}: {now} was {then}"]


def test_every_released_call_still_binds():
    now = program.signatures()
    assert SIGNATURES.keys() <= now.keys()
    for name, released in SIGNATURES.items():
        if released is not None:
            added = [p for p in now[name] if p not in released]
            assert [p for p in now[name] if p in released] == released, name
            assert all(default is not None for _, _, default in added), name
            positional = [p for p in released if p[1] != "KEYWORD_ONLY"]
            assert now[name][: len(positional)] == positional, name


def test_errors_keep_their_ancestry():
    assert issubclass(ep.AssumptionError, ep.InputError) and issubclass(ep.InputError, ValueError)
    assert issubclass(ep.MonitorWarning, UserWarning)
    assert issubclass(ep.ReliabilityWarning, UserWarning)


@pytest.mark.parametrize("name", NUMBERS)
def test_a_released_program_gives_its_numbers(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert differences(program.plain(program.PARTS[name]()), NUMBERS[name]) == []


@pytest.mark.parametrize("name", CONTINUED)
def test_a_stored_stream_goes_on_under_the_algorithm_it_began_with(name, tmp_path):
    path = shutil.copy(HERE / "states" / f"{name}.json", tmp_path)
    stored, monitor = json.loads(Path(path).read_text()), ep.Monitor.load(path)
    kept = monitor.history(joint=True)[["estimate", "lower", "upper", "log_e_value"]]
    looks = [[*map(float, row)] for look in stored["looks"] for row in look["joint"].values()]
    assert repr(kept.to_numpy().tolist()) == repr(looks)
    assert differences(program.plain(program.continued(monitor)), CONTINUED[name]) == []
    monitor.save(path)
    assert ep.Monitor.load(path).history().equals(monitor.history())
