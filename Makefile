PYTHON ?= python3
BIN := .venv/bin

# What the demo fits its model to.
TARGET ?= conv_npu

# The second interpreter, for test-python.
OTHER_PYTHON ?= python3.13
# The core tests need no real model, browser, notebook or build tool. Those of ops/ hold the rules
# to the newest libraries.
OUTER := ops explore display/test_display.py test_manual.py test_notebooks.py test_package.py
CORE := -q -n 2 --dist worksteal -m 'not full' $(OUTER:%=--ignore=tests/%) --ignore=graphedit/explore
# Hundreds of tests start a process, which compiles everything anew if Python writes no bytecode.
COMPILE := -m compileall -q graphedit zoo

export ORT_DISABLE_TELEMETRY ?= 1
# Two workers share two cores, so idle threads that spin only slow the other down.
test test-lowest test-python: export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo test test-lowest test-python bench zoo tiny-zoo docs

demo: .venv/.has-graphedit
	$(BIN)/graphedit demo $(MODEL) --target $(TARGET)

test: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python $(COMPILE)
	$(BIN)/pytest -q -n 2 --dist worksteal

test-lowest: .venvs/lowest/.has-test
	.venvs/lowest/bin/python $(COMPILE)
	.venvs/lowest/bin/pytest $(CORE)

test-python: .venvs/$(notdir $(OTHER_PYTHON))/.has-test
	$(<D)/bin/python $(COMPILE)
	$(<D)/bin/pytest $(CORE)

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(JOBS)

zoo: .venv/.has-zoo
	$(BIN)/python -m zoo $(MODELS) $(TABLES:%=--table %) $(PEERS:%=--peers %)

tiny-zoo: .venv/.has-zoo
	$(BIN)/python -m zoo.tiny $(MODELS)

docs: .venv/.has-dev
	$(BIN)/python -m tests.public_surface

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-graphedit: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	@touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	@touch $@

.venvs/lowest/.has-test: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install -q -e '.[test]' $$($(PYTHON) -m tests.lowest)
	@touch $@

.venvs/%/.has-test: pyproject.toml
	$(OTHER_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install -q -e '.[test]'
	@touch $@
