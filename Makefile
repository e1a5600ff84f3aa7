PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
DEMO := runs/demo

.PHONY: demo test lint bench gpu

# Shorter than a default run, and the strong attack gets only a sample of the test frames.
demo: .venv/.core
	$(BIN)/rfusat train --dataset msr --epochs 8 --attack pgd --out $(DEMO) --resume
	$(BIN)/rfusat evaluate $(DEMO) --frames 5000

test: .venv/.dev
	$(BIN)/pytest -q --numprocesses logical --maxprocesses 4 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m benchmarks.speed $(BENCH)

gpu: .venv/.dev
	$(BIN)/python -c "import torch; torch.cuda.init()"
	$(BIN)/pytest -q -m gpu
	$(MAKE) bench
	$(BIN)/python -m benchmarks.runs

.venv/.core: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# GNU Radio's interpreter gets its own onnxruntime, and keeps its own NumPy.
.venv/.dev: .venv/.core
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps --upgrade --target .venv/gnuradio-site onnxruntime
	touch $@

# torchattacks asks for torchvision and old versions that it does not need here.
.venv/.bench: .venv/.core
	$(INSTALL) --editable '.[bench]'
	$(INSTALL) --no-deps pyautoattack torchattacks
	touch $@
