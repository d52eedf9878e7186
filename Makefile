PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests wait for programs and services, so three processes also suit two cores.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile

.PHONY: demo test test-slow lint reference

demo: $(VENV)/.product
	$(BIN)/surgewatch demo

test: $(VENV)/.development
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/.development
	$(PYTEST) -m slow

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(VENV)/.product
	$(BIN)/python -c 'from surgewatch.cli import app; print(app.generate_docs())' > docs/commands.md
	$(BIN)/python -m training.feature_page > docs/features.md

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: $(VENV)/.product
	$(BIN)/pip install --quiet --editable '.[train,ray,dev]'
	touch $@
