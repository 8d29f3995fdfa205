# Every target sets up what it needs, under .venv, build/ and the Hugging Face cache (docs/internals/testing.md).

PYTHON ?= python3
GPU_PYTHON ?= $(PYTHON)
CLUSTER ?= sandbox
BIN := .venv/bin
FAST := -n 2 --dist loadfile -m "not (browser or control_plane or gpu or models or nodes or processes or simulation or slow or upstream)"

.PHONY: help install venv programs browser upstream demo test test-fast test-newest test-models test-gpu chaos bench bench-serving bench-data bench-media bench-placement dist chart lint format generate catalogue

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\)[a-z -]*:.*## /\1\t/p' Makefile | expand -t 12

install:  ## Set up .venv/bin/omnistage, Kubernetes' programs, the demo's models and vLLM-Omni's loader
	@$(PYTHON) -m hack.install

venv programs browser upstream:
	@$(PYTHON) -m hack.install $@

demo: install  ## Ask the voice pipeline a spoken question (CLUSTER=sandbox, kind or none)
	@$(BIN)/python -m hack.demo --cluster=$(CLUSTER)

test: install browser  ## Run every test but the slow ones
	$(BIN)/pytest -n 2 --dist loadgroup -m "not (slow or chaos or gpu)"

test-models: install browser  ## Run the slow tests: more models, other connectors, and the next vLLM-Omni
	@$(PYTHON) -m hack.install slow
	$(BIN)/pytest -m "slow and not gpu"

test-gpu:  ## Check the accelerator paths, with the PyTorch that GPU_PYTHON has; fails if there is no device
	@$(PYTHON) -m tests.gpu --python=$(GPU_PYTHON)

chaos: install  ## Disrupt, kill and overload pipelines that are streaming, and count what is lost
	CI=true $(BIN)/pytest tests/e2e/chaos

test-fast: venv  ## Run the tests that start no cluster, model, stage process or long simulation
	$(BIN)/pytest -q $(FAST)

test-newest:  ## Run those and a media round trip on the wheel, with the newest Python and dependencies
	@$(PYTHON) -m hack.install newest
	env -u PYTHONPATH build/newest/bin/pytest -q $(FAST)
	env -u PYTHONPATH build/newest/bin/pytest -q tests/integration/packaging/test_media_round_trip.py

bench: install  ## Run every benchmark, and write build/bench/results.json and plots (about 70 minutes)
	@$(PYTHON) -m hack.install bench
	$(BIN)/python -m benchmarks

bench-serving bench-data bench-media bench-placement: install  ## Run one suite; also bench-data, bench-media, bench-placement (ONLY=part for less)
	@$(PYTHON) -m hack.install bench
	$(BIN)/python -m benchmarks.$(@:bench-%=%) $(addprefix --only=,$(ONLY))

dist: venv  ## Build the sdist and the wheel into build/dist
	$(BIN)/python -m hatchling build --directory build/dist

chart: programs  ## Package the Helm chart into build/dist
	build/bin/helm package charts/omnistage --destination build/dist

lint: programs  ## Check style, types, layers, the chart and the workflow
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	build/bin/helm lint --strict charts/omnistage
	build/bin/actionlint

format: venv  ## Format the code, and apply ruff's fixes
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

generate: venv  ## Write the CRDs and the field reference from the models
	$(BIN)/python -m omnistage_api.crd crds charts/omnistage/crds
	$(BIN)/python -m hack.reference

catalogue: upstream  ## Write the catalogue from the vLLM-Omni in requirements/vllm-omni.txt
	$(BIN)/python -m hack.upstream
