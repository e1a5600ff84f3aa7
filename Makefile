PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
DEMO := runs/demo

.PHONY: demo test lint bench gpu

demo: .venv/.core
	$(BIN)/rfusat train --dataset msr --out $(DEMO) --resume
	$(BIN)/rfusat evaluate $(DEMO) --attack pgd --psr -40:-10:5
	@echo "Accuracy against SNR is in $(DEMO)/snr.png, and everything in $(DEMO)/report.html"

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
