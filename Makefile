PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -q -n auto --dist worksteal

.PHONY: demo test quick lint reference site test-lowest

demo: .venv/installed
	$(BIN)/vfl demo

test: .venv/installed
	$(BIN)/$(PYTEST)

quick: .venv/installed
	$(BIN)/$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --platform linux --cache-dir .mypy_cache/linux
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python -m tests.helpers.reference

site: .venv/installed
	$(BIN)/mkdocs build

test-lowest: .venv-lowest/installed
	NUMBA_CACHE_DIR=$(CURDIR)/.venv-lowest/kernels .venv-lowest/bin/$(PYTEST)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

# Every lower bound in pyproject.toml becomes an exact version.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	grep -oE '[a-z0-9-]+>=[0-9.]+' $< | sed 's/>=/==/' > .venv-lowest/pins.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/pins.txt -e ".[test]"
	touch $@
