PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV := .venv/installed-dev

# Or every job would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint install install-dev benchmark gpu-check

run: $(INSTALLED)
	@ALIGNED_PROBING_MAKE=$$PPID exec $(BIN)/aligned-probing run --resources gpu=20

test: $(DEV)
	$(BIN)/pytest -n auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(DEV)
	$(BIN)/python benchmarks/all.py

# Installs nothing, so that it also runs in a bare checkout.
CHECK_PYTHON ?= $(firstword $(wildcard $(BIN)/python) $(PYTHON))
gpu-check:
	$(CHECK_PYTHON) tests/gpu/check.py

install: $(INSTALLED)

install-dev: $(DEV)

NEW_ENOUGH := -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	"Error: aligned-probing needs Python 3.11 or later, and $(PYTHON) is %d.%d. " \
	"Name a newer one, as in: make run PYTHON=python3.11" % sys.version_info[:2])'

# `venv` would keep the Python of an earlier try, hence --clear.
define install_with
@test -x $(BIN)/pip && $(BIN)/python $(NEW_ENOUGH) 2>/dev/null || \
	{ $(PYTHON) $(NEW_ENOUGH) && $(PYTHON) -m venv --clear .venv; }
$(BIN)/pip install --quiet --constraint envs/constraints.txt --editable '.[$(1)]'
endef

# The quick start's `everything` has a model of four bits.
$(INSTALLED): pyproject.toml envs/constraints.txt
	$(call install_with,quantization)
	touch $@

$(DEV): pyproject.toml envs/constraints.txt
	$(call install_with,dev)
	touch $@ $(INSTALLED)
