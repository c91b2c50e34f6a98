PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The vendors' SDKs and the agent frameworks, each in a venv. `make test SDKS=` does without them.
SDKS ?= $(VENV)/has-sdks $(VENV)/has-frameworks

.PHONY: demo test lint bench stress

demo: $(VENV)/has-product
	$(BIN)/retrytrap demo

test: $(VENV)/has-test $(SDKS)
	$(BIN)/python -m pytest -n 4 --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-test
	$(BIN)/python -m tests.benchmarks $(BENCH_ARGS)

stress: $(VENV)/has-test
	STRESS=full $(BIN)/python -m pytest -s tests/stress

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "This needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-product: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/has-sdks: tests/stand_in/sdks/requirements.txt
$(VENV)/has-frameworks: tests/llm/frameworks/requirements.txt $(wildcard scenarios/agents/*/requirements.txt)
$(VENV)/has-sdks $(VENV)/has-frameworks: $(VENV)/has-%: | $(BIN)/python
	$(BIN)/python -m venv $(VENV)/$*
	$(VENV)/$*/bin/python -m pip install --quiet --disable-pip-version-check $(addprefix --requirement ,$^)
	@# Hundreds of short programs start here, and would spend half their time collecting garbage.
	@for site in $(VENV)/$*/lib/python*/site-packages; do \
		echo 'import atexit, gc; gc.disable(); atexit.register(gc.freeze)' >$$site/no_gc.pth; done
	@touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
