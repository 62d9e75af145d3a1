PYTHON ?= python3
BIN := .venv/bin

# The tests' libraries are installed uncompiled, and each new process would otherwise compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test static-checks pytest

demo: .venv/.demo
	$(BIN)/wholepart demo --out demo --force

# The static checks use one core, so they run beside the tests.
test: .venv/.test
	$(MAKE) --jobs=2 --no-print-directory static-checks pytest

static-checks: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q --no-compile -c constraints.txt -e ".[dev]"
	$(BIN)/python -m pip install -q -c constraints.txt --no-deps dm_control
	touch $@ .venv/.demo
