PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint reference

demo: $(VENV)/.product
	$(BIN)/surgewatch demo

test: $(VENV)/.development
	$(BIN)/pytest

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
