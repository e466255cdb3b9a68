"""Write what the installed release gives. Run it only with the released commit installed."""

import contextlib
import json
import tempfile
import warnings
from pathlib import Path

import program

HERE = Path(__file__).resolve().parent


def write(name, entries):
    lines = [f"{json.dumps(key)}:{json.dumps(program.plain(value))}" for key, value in entries]
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write("signatures.json", program.signatures().items())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write("numbers.json", [(name, part()) for name, part in program.PARTS.items()])
    monitors = program.monitors()
    for name, monitor in monitors.items():
        (path := HERE / "states" / f"{name}.json").unlink(missing_ok=True)
        monitor.catch_up(program.table(50), look_every=25).save(path)
    # These monitors never stopped, so a resumed one is held to a stream that was never replayed.
    write("continued.json", [(name, program.continued(each)) for name, each in monitors.items()])
