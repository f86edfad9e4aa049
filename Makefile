PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run test lint install benchmark gpu-check

run: $(INSTALLED)
	@ALIGNED_PROBING_MAKE=$$PPID exec $(BIN)/aligned-probing run --resources gpu=20

test: $(INSTALLED)
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/all.py

# Installs nothing, so that it also runs in a bare checkout.
CHECK_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	$(CHECK_PYTHON) tests/gpu/check.py

install: $(INSTALLED)

NEW_ENOUGH := -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	"Error: aligned-probing needs Python 3.11 or later, and $(PYTHON) is %d.%d. " \
	"Name a newer one, as in: make run PYTHON=python3.11" % sys.version_info[:2])'

# `venv` would keep the Python of an earlier try, hence --clear.
$(INSTALLED): pyproject.toml envs/constraints.txt
	@test -x $(BIN)/pip && $(BIN)/python $(NEW_ENOUGH) 2>/dev/null || \
		{ $(PYTHON) $(NEW_ENOUGH) && $(PYTHON) -m venv --clear .venv; }
	$(BIN)/pip install --quiet --constraint envs/constraints.txt --editable '.[dev]'
	touch $@
