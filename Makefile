# Each target sets up what it needs in $(VENV), from the package index.
PYTHON ?= python3
VENV ?= .venv
PINS ?=
PYTEST_FLAGS ?= -n auto
BENCH ?=
HUB ?= .hub
HUB_MODELS ?= swin convnext vit dinov2 detr detr-masked
HUB_PHOTOS ?= $(EDGERUN_TEST_DATA)/coco/images
HUB_PYTHON ?= $(VENV)/bin/python
TORCH_PYTHON ?= .venv-torch/bin/python

.PHONY: demo test lint bench hub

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

# Holds edgerun against transformers and timm on real weights. The exports and those libraries'
# answers stay in $(HUB), so only the first run needs PyTorch and the network.
hub: $(HUB_MODELS:%=$(HUB)/%/answers.npz) $(if $(filter $(VENV)/%,$(HUB_PYTHON)),$(VENV)/has-test)
	$(HUB_PYTHON) scripts/hub_check.py $(HUB) $(HUB_MODELS)

$(HUB)/%/answers.npz:
	$(MAKE) $(HUB)/photos $(TORCH_PYTHON)
	$(TORCH_PYTHON) scripts/hub_export.py $(HUB) $*

$(HUB)/photos:
	$(if $(wildcard $(HUB_PHOTOS)/*.jpg),,$(error Set HUB_PHOTOS to a folder of .jpg photos))
	mkdir -p $@
	cp $(wordlist 1,25,$(sort $(wildcard $(HUB_PHOTOS)/*.jpg))) $@

.venv-torch/bin/python:
	$(PYTHON) -m venv .venv-torch
	$@ -m pip install --quiet torch torchvision timm transformers onnxscript scipy || (rm $@; false)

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
