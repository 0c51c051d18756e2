PYTHON ?= python3
VENV ?= .venv
# Any torch from 2.11 works: make run TORCH=torch==2.11.0
TORCH ?= torch==2.13.0
# The versions that the tests run with. With another TORCH, leave them out: make test LOCK=
LOCK ?= requirements.lock
BIN := $(VENV)/bin

.PHONY: run test quick lint docs lock

run: $(VENV)/.runtime
	$(BIN)/python -m runner $(ARGS)

test: lint
	$(BIN)/python -m compileall -q runner workloads
	$(BIN)/python -m pytest -n 2

quick: $(VENV)/.dev
	$(BIN)/python -m pytest -n 2 -m "not slow" tests/config tests/measurement tests/report tests/store tests/test_layers.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.dev
	$(BIN)/python -m tools.reference

lock: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	echo '$(TORCH)' | $(BIN)/uv pip compile pyproject.toml - --quiet --extra dev --upgrade \
		--universal --python-version 3.10 --no-emit-package torch --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet '$(TORCH)' -e .
	touch $@

$(VENV)/.dev: pyproject.toml $(LOCK) | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(addprefix --constraint ,$(LOCK)) '$(TORCH)' -e '.[dev]'
	touch $(VENV)/.runtime $@
