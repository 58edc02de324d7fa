PYTHON ?= python3
BIN := .venv/bin

# Python compiles a module when it is first used, and keeps it. Most of torch's never are.
INSTALL := $(BIN)/pip install --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow

demo: .venv/.demo
	$(BIN)/gearshift demo

test: .venv/.test .venv/.apart
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: .venv/.test .venv/.apart
	$(BIN)/pytest -n 2 --dist loadgroup -m slow

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e ".[cpu,export,hf,serve,teach]"
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(INSTALL) -e ".[cpu,export,hf,modbus,serve,teach,tflite,dev]"
	touch $@

# Backends that clash with the environment's own or that `auto` would pick, each in a folder apart. Their tests skip elsewhere.
APART = $(INSTALL) --no-deps --upgrade --target .venv/apart
.venv/.apart: Makefile | $(BIN)/pip
ifeq ($(shell uname -sm),Linux x86_64)
	$(APART)/openvino openvino openvino-telemetry
	$(APART)/onnxruntime-gpu onnxruntime-gpu
	$(APART)/tensorrt-10 "tensorrt-lean-cu12-bindings==10.16.*" "tensorrt-lean-cu12-libs==10.16.*"
	$(APART)/tensorrt-11 "tensorrt-lean-cu12-bindings==11.*" "tensorrt-lean-cu12-libs==11.*"
endif
	touch $@
