PYTHON ?= python3
MAKEFLAGS += --jobs=2  # The test servers download while pip installs, and the linters run beside the tests.
unexport PYTHONDONTWRITEBYTECODE  # Python compiles only the modules that are used, and so pip need not.
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)

.PHONY: demo test pytest lint format stubs

demo: .venv/installed
	.venv/bin/ranwatt-sim demo

test: lint pytest

pytest: .venv/installed .tools/installed
	.venv/bin/pytest -n 3 --dist worksteal  # Many tests wait on servers, so two cores keep three busy.

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

format: .venv/installed
	.venv/bin/ruff check --fix .
	.venv/bin/ruff format .

stubs: .venv/installed
	scripts/generate-stubs proto

.venv/installed: requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile --requirement requirements-dev.txt
	.venv/bin/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

.tools/installed: scripts/install-test-servers
	scripts/install-test-servers .tools
	touch $@
