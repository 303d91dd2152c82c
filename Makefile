# Needs only Python 3.11 to 3.14 and make. Everything is installed into .venv/ and .tools/.

SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c '$(SUPPORTED)' 2>/dev/null && echo $$python && break; done)
JOBS ?= 3

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--no-annotate --custom-compile-command 'make requirements'
RUNTIME := .venv/.runtime-installed
DEV := .venv/.dev-installed

.PHONY: help demo test test-debian test-pods lint format bench soak fuzz requirements release

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-14s %s\n", $$1, $$2}' Makefile

demo: $(RUNTIME) ## Run a gateway and a sample backend, with no cluster and no Redis
	@$(BIN)/phasegate demo $(ARGS)

test: $(DEV) ## Run the tests, fetching the servers that they need; ARGS goes to pytest
	@$(BIN)/python -m e2e.harness.tools >/dev/null
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile -m 'not debian' $(ARGS)

test-debian: $(DEV) ## Run the tests that need Debian's h2load, nginx and HAProxy
	$(BIN)/python -m pytest -m debian $(ARGS)

test-pods: $(DEV) ## Install the chart on a real kubelet; needs root
	$(BIN)/python -m pytest e2e/pods $(ARGS)

lint: $(DEV) ## Check style, types and import layering
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(DEV) ## Sort imports and format the code
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

bench: $(DEV) ## Measure CPU per request beside other proxies; try ARGS=--help
	$(BIN)/python -m bench $(ARGS)

soak: $(DEV) ## Send traffic for 30 minutes while parts are killed and cut off; try ARGS=--help
	$(BIN)/python -m bench.soak $(ARGS)

# atheris has no wheels for arm64, so it is not among the development tools.
fuzz: $(DEV) ## Fuzz our own parsers with atheris; try ARGS=--help
	@$(INSTALL) 'atheris>=3,<4'
	$(BIN)/python -m bench.fuzz $(ARGS)

requirements: | $(DEV) ## Pin the dependencies in pyproject.toml; ARGS=--upgrade moves the pins
	$(COMPILE) $(ARGS) pyproject.toml --group dev -o requirements/dev.txt
	$(COMPILE) pyproject.toml --constraint requirements/dev.txt -o requirements/runtime.txt
	$(COMPILE) --group build --constraint requirements/dev.txt -o requirements/build.txt

release: ## Publish the image and the chart to REGISTRY
	charts/release.sh "$(REGISTRY)"

.venv/pyvenv.cfg:
	$(or $(PYTHON),$(error Phasegate needs Python 3.11 to 3.14; name one with PYTHON=)) \
		-m venv .venv || { rm -rf .venv; exit 1; }

$(RUNTIME): pyproject.toml requirements/runtime.txt requirements/build.txt | .venv/pyvenv.cfg
	@echo "Installing Phasegate into .venv"
	@$(INSTALL) --require-hashes -r requirements/runtime.txt -r requirements/build.txt
	@$(INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@

$(DEV): requirements/dev.txt | $(RUNTIME)
	@echo "Installing the development tools into .venv"
	@$(INSTALL) --require-hashes -r requirements/dev.txt
	@touch $@
