# Grain, dm-tree and ONNX Runtime have no builds for Python 3.15 yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN = $(VENV)/bin
COLAB = $(abspath $(VENV))/colab

.PHONY: demo test lint docs notebooks colab laptops

demo: $(VENV)/installed
	$(BIN)/rotdet demo

# The slow tests lie together, so a worker that runs out takes over some of the other's.
test: $(VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict --quiet

notebooks: $(VENV)/installed
	for notebook in notebooks/*.ipynb; do \
		PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter-execute --timeout=600 $$notebook || exit 1; \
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
	for system in x86_64-pc-windows-msvc aarch64-apple-darwin; do for python in 3.13 $(VERSION); do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile --quiet pyproject.toml --extra export \
			--python $(BIN)/python --python-platform $$system --python-version $$python \
			--only-binary :all: --no-binary promise >/dev/null || exit 1; \
	done; done

$(VENV)/installed: pyproject.toml $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable ".[all]"
	touch $@

# Where that Python is missing, uv fetches it, and any other Python fetches uv.
$(VENV)/pyvenv.cfg: .python-version
	if $(PYTHON) -c "" 2>/dev/null; then \
		$(PYTHON) -m venv --clear $(VENV); \
	else \
		echo "$(PYTHON) was not found, so uv provides Python $(VERSION)."; \
		tools=$$(mktemp -d) && trap 'rm -rf "$$tools"' EXIT && \
		(cd $$tools && python3 -m venv .) && $$tools/bin/pip install --quiet uv && \
		$$tools/bin/uv venv --quiet --clear --seed --python $(VERSION) $(VENV); \
	fi
