PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
COLAB = $(abspath $(VENV))/colab

.PHONY: demo test lint docs notebooks colab laptops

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

# The notebooks as Colab runs them: on Python 3.13, among its packages, installing rotdet themselves.
colab: $(VENV)/installed
	rm -rf $(COLAB)
	if command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix $(COLAB) --channel conda-forge python=3.13; \
	else \
		$(BIN)/uv venv --quiet --python 3.13 $(COLAB); \
	fi
	$(BIN)/uv pip install --quiet --python $(COLAB)/bin/python --requirement .ci/colab.txt
	PATH="$(COLAB)/bin:$$PATH" PIP_CONSTRAINT= $(COLAB)/bin/python .ci/colab.py

# Fails if Windows or Apple Silicon would have to compile a dependency. tfds needs `promise`, which
# has no wheel, but is plain Python.
laptops: $(VENV)/installed
	for system in x86_64-pc-windows-msvc aarch64-apple-darwin; do for python in 3.11 3.13; do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile --quiet pyproject.toml --extra export \
			--python $(BIN)/python --python-platform $$system --python-version $$python \
			--only-binary :all: --no-binary promise >/dev/null || exit 1; \
	done; done

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[all]"
	touch $@
