PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(VENV)/bin
SHAPED := nrmjax.model,nrmjax.fitting.blocks.derivatives,nrmjax.fitting.ranks

.PHONY: demo test quick manual shapes floors lint package

demo: $(VENV)/.installed
	$(BIN)/nrmjax demo

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses=$(JOBS) --dist=loadfile $(PYTEST_ARGS)

# All but the tests that are marked slow.
quick: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses=$(JOBS) --dist=loadfile -m "not slow" $(PYTEST_ARGS)

# Every example in the README and the guides, against the output that they show.
manual: $(VENV)/.installed-dev
	$(BIN)/python -m tests.manual

# The numerical core again, with jaxtyping's shapes checked and no silent broadcasting.
shapes: $(VENV)/.installed-dev
	PYTHONPATH=tests JAX_NUMPY_RANK_PROMOTION=raise $(BIN)/python -m pytest $(PYTEST_ARGS) \
		--jaxtyping-packages=$(SHAPED),shapes.checked -k "not mistakes" \
		tests/model/test_llm_nrm.py tests/model/fleet tests/fitting/blocks/test_derivatives.py tests/fitting/test_ranks.py

# The tests with every dependency at the lowest version that pyproject.toml allows.
floors: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .tools/floors
	$(BIN)/uv pip install --quiet --python .tools/floors --resolution lowest-direct --editable .
	$(BIN)/uv pip install --quiet --python .tools/floors hypothesis pytest pytest-xdist
	.tools/floors/bin/python -m pytest --numprocesses=$(JOBS) --dist=loadfile $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/pyright --pythonpath $(BIN)/python

# Does the demo run from a wheel, and from `pip install git+…`, outside the checkout?
package: $(VENV)/.installed-dev
	scripts/check-package.sh $(abspath $(BIN))/python

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nrmjax needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@ $(VENV)/.installed
