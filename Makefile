PYTHON ?= python3
BIN := .venv/bin

export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: demo test bench zoo tiny-zoo docs

demo: .venv/.has-graphedit
	$(BIN)/graphedit demo $(MODEL)

test: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest -q -n 2 --dist worksteal

bench: .venv/.has-bench
	$(BIN)/python -m benchmarks $(JOBS)

zoo: .venv/.has-zoo
	$(BIN)/python -m zoo $(MODELS)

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
