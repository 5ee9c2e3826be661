PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/demo
	$(BIN)/msvd demo demo

test: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -n 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/dev,peers
	$(BIN)/python -m tests.benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each of these files marks a set of extras as installed. pip compiles no editable package, and
# where Python may not keep bytecode, every command would do so again.
.venv/demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q msvd pipeline
	touch $@

.venv/dev .venv/dev,peers: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(@F)]' \
		--build-constraint tests/build-constraints.txt
	$(BIN)/python -m compileall -q msvd pipeline
	touch $@
