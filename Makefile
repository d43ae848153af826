PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint stubs lock gpu-check

demo: $(READY)
	$(BIN)/mlpserve demo $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python proto/generate.py --check

stubs: $(READY)
	$(BIN)/python proto/generate.py

# Needs uv.
lock:
	uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-header --no-annotate -o requirements.txt

# Runs in the caller's environment, which has onnxruntime-gpu: see docs/gpu.md.
gpu-check:
	$(PYTHON) -m loadtests.benchmarks.gpu_check $(ARGS)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r requirements.txt
	$(BIN)/pip install --quiet --no-deps -e .
	$(BIN)/python -m compileall -q proto server training loadtests
	touch $@
