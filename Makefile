# Each target installs what it needs into .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The shell gets the prompt as a variable, so that quotes and dollars in it stay text.
PROMPT ?= Look at this folder and say in three sentences what it holds.
run: export ROWAN_PROMPT := $(value PROMPT)

SANDBOX_CHOICE := import asyncio, rowan_temporal.tools as t; print("none" if asyncio.run(t.sandbox_problem()) else "")
# Where no sandbox can start, its own tests are skipped, and the others' commands must not wait for a person.
PYTEST := ROWAN_SANDBOX=$$($(BIN)/python -c '$(SANDBOX_CHOICE)') $(BIN)/python -m pytest

.PHONY: run test test-slow test-model lint chaos outage bench install constraints

run: .venv/all.installed
ifdef ROWAN_MODEL
	@$(BIN)/rowan run -- "$$ROWAN_PROMPT"
else
	@$(BIN)/rowan demo
endif

test: install
	$(PYTEST) -n 6 -m 'not slow' $(ARGS)

test-slow: install
	$(PYTEST) -n 4 -m 'slow and not real_model' $(ARGS)

# One at a time, since the local model has one slot.
test-model: install
	$(PYTEST) -m real_model $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: install
	$(BIN)/python -m tests.chaos $(ARGS)

outage: install
	$(BIN)/python -m tests.chaos.outage $(ARGS)

bench: install
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.scale

install: .venv/dev.installed

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .cache/constraints
	.cache/constraints/bin/python -m pip install --quiet --editable '.[dev]'
	.cache/constraints/bin/python -m pip freeze --exclude-editable > constraints.txt

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv (once; it can take a minute)..." >&2
	@$(PIP) --constraint constraints.txt --editable '.[$*]'
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv
