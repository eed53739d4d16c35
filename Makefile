# Each target first creates the environment that it needs. `make PYTHON=python3.12 ...` picks one.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test live oldest lint docs bench

demo: $(VENV)/has-base
	$(BIN)/rerm demo

test: $(VENV)/has-dev
	$(BIN)/pytest -n auto

# `make test` reads files that LIBLINEAR and skl2onnx once wrote. This runs those tests against the
# tools themselves, apart, since one needs a C++ compiler and the other an older scikit-learn.
live: $(VENV)/has-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/live
	$(BIN)/uv pip install --quiet --python $(VENV)/live -e '.[live]'
	$(VENV)/live/bin/python -c 'import liblinear.liblinearutil, skl2onnx'
	$(VENV)/live/bin/pytest -m live $$(grep -rl --include='test_*.py' tests.other_tools tests)

# The lower bounds in pyproject.toml must be true.
oldest: $(VENV)/has-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)/oldest
	$(BIN)/uv pip install --quiet --python $(VENV)/oldest --resolution lowest-direct -e '.[arff,dask,ecos,excel,onnx,parquet,plot,skops,vnnlib]'
	$(VENV)/oldest/bin/rerm --help > /dev/null
	$(VENV)/oldest/bin/rerm certify --help > /dev/null
	$(VENV)/oldest/bin/rerm demo > /dev/null

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "rerm needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

$(VENV)/has-dev $(VENV)/has-bench: $(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[$*]'
	@touch $@
