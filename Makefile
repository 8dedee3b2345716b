PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs
demo: .venv/installed
	$(BIN)/dynghost demo

# The tests' arrays are too small to share among threads, so each core runs tests of its own.
test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=worksteal

# Strict: a broken link or docstring fails it. docs/conf.py fills build/manual.
docs: .venv/installed
	rm -rf build/manual build/site
	mkdir -p build/manual
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs build/manual build/site
	@echo "Open build/site/index.html"

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@
