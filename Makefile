PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow

demo: .venv/.demo
	$(BIN)/gearshift demo

test: .venv/.test .venv/.nvidia
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/.test .venv/.nvidia
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[cpu,export,serve]"
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e ".[cpu,export,hf,serve,dev]"
	touch $@

# Packages that clash with the environment's own, each in a folder apart. Their tests skip elsewhere.
APART = $(BIN)/pip install --no-deps --upgrade --target .venv/nvidia
.venv/.nvidia: Makefile | $(BIN)/pip
ifeq ($(shell uname -sm),Linux x86_64)
	$(APART)/onnxruntime-gpu onnxruntime-gpu
	$(APART)/tensorrt-10 "tensorrt-lean-cu12-bindings==10.16.*" "tensorrt-lean-cu12-libs==10.16.*"
	$(APART)/tensorrt-11 "tensorrt-lean-cu12-bindings==11.*" "tensorrt-lean-cu12-libs==11.*"
endif
	touch $@
