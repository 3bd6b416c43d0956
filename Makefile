PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
UV := .uv/bin/uv
export PATH := $(BIN):$(PATH)
# A study and the tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint gate benchmark gpu-bundle

install: .venv/installed

# uv has an environment of its own, because it creates .venv with the Python that .python-version names.
$(UV):
	$(PYTHON) -m venv --clear .uv
	.uv/bin/python -m pip install --quiet 'uv>=0.14,<0.15'

.venv/installed: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --frozen --quiet $(SYNC_OPTIONS)
	touch $@

demo: install
	test -d build/demo || "$(BIN)/knowtrace" init build/demo --preset demo
	cd build/demo && "$(BIN)/knowtrace" run

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

test: lint
	.venv/bin/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadgroup

# Beside pyKT and pyBKT, in the papers' study. docs/speed.md lists the other benchmarks.
benchmark: install | $(UV)
	$(UV) sync --frozen --quiet --extra benchmark
	.venv/bin/dvc repro folds graph
	.venv/bin/python -m benchmarks agreement train predict floor
	.venv/bin/python -m benchmarks bkt --datasets assist09_akt assist15 assist17

# One file for a GPU machine with no network: the CUDA tests, the benchmark and all of the study's trainings.
gpu-bundle: install
	.venv/bin/knowtrace pack --checks --all --out build/knowtrace-gpu.pyz

# Runs a preset from nothing and compares it with its baseline: make gate PRESET=ci
PRESET ?= demo
gate: install
	rm -rf build/gate-$(PRESET)
	.venv/bin/knowtrace init build/gate-$(PRESET) --preset $(PRESET)
	cd build/gate-$(PRESET) && "$(BIN)/knowtrace" run && "$(BIN)/knowtrace" gate
