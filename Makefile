PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs notebooks

demo: $(VENV)/installed
	$(BIN)/rotdet demo

test: $(VENV)/installed
	$(BIN)/pytest -n 2

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict --quiet

notebooks: $(VENV)/installed
	for notebook in notebooks/*.ipynb; do \
		PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter-execute --timeout=300 $$notebook || exit 1; \
	done

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[all]"
	touch $@
