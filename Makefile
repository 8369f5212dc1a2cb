# Each target sets up what it needs in $(VENV), from the package index.
PYTHON ?= python3
VENV ?= .venv
PINS ?=
PYTEST_FLAGS ?= -n auto
BENCH ?=

.PHONY: demo test lint bench

demo: $(VENV)/has-core
	$(VENV)/bin/edgerun demo

test: $(VENV)/has-test
	$(VENV)/bin/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The peers bring PyTorch, so they get an environment of their own. They race only on the test data,
# so without it they are not installed. Choose benches with BENCH="video soak".
bench: VENV = .venv-bench
bench:
	$(MAKE) VENV=$(VENV) $(VENV)/$(if $(EDGERUN_TEST_DATA),with-peers,has-test)
	$(VENV)/bin/python -m bench.all $(BENCH)

$(VENV)/with-peers: pyproject.toml bench/requirements.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable ".[test]" -r bench/requirements.txt $(PINS)
	touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/has-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
