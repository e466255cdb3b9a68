"""Run notebooks from top to bottom, failing on any error or assertion."""

import argparse
import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--store", action="store_true", help="write the new outputs back")
    arguments = parser.parse_args()
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for path in arguments.paths or sorted(Path(__file__).parent.glob("*.ipynb")):
        notebook, start = nbformat.read(path, as_version=4), time.perf_counter()
        NotebookClient(notebook, timeout=600, record_timing=False).execute(cwd=str(path.parent))
        print(f"{path.name}: {time.perf_counter() - start:.0f} s")
        if arguments.store:
            nbformat.write(notebook, path)
