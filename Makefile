# Each target sets up the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= auto
BIN := $(VENV)/bin

.PHONY: demo test lint notebooks bench

demo: $(VENV)/.base
	$(BIN)/ewa-pp demo

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n $(JOBS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Runs every notebook and its assertions. ARGS=--store keeps the new outputs.
notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/execute.py $(ARGS)

bench: $(VENV)/.test .venv-blackjax/.ready .venv-particles/.ready
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.dev: $(VENV)/.%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# The other samplers in the benchmarks pin their own versions of NumPy.
.venv-%/.ready:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet $*
	touch $@
