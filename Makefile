# Needs only Python 3.11 or later and make: uv is installed into .tools/, and the project into .venv/.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: setup demo ui test lint wheel format soak test-llama bench-engine

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet "uv>=0.13,<0.14"

setup: $(UV)
	$(UV) sync --locked --quiet --python .tools/bin/python

demo: setup
	$(BIN)/dan demo

ui: setup
	$(BIN)/dan ui --home dan-demo

# Tests wait on servers and browsers, so three workers keep two cores busier than two do.
# Many tests start processes. Where Python is told to write no bytecode, each would compile the package again.
test: setup
	$(BIN)/python -m compileall -q dan_platform
	LD_PRELOAD=$(PRELOAD) $(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: setup
	.ci/wheel $(UV) $(BIN)/python

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

soak: setup
	DAN_SOAK_TRIALS=20000 $(BIN)/pytest --quiet --capture=no dan_platform_tests/stages/trials/test_soak.py

# Needs micromamba, unless LLAMA_SERVER names a llama-server of your own.
LLAMA_SERVER ?= .tools/llama/bin/llama-server

.tools/llama/bin/llama-server: | $(UV)
	micromamba create --yes --quiet --prefix $(CURDIR)/.tools/llama --channel conda-forge "llama.cpp=*=cpu*"

test-llama: setup $(LLAMA_SERVER)
	DAN_LLAMA_SERVER=$(LLAMA_SERVER) $(UV) run --no-sync --with gguf python -m pytest --quiet \
		dan_platform_tests/engine/test_llama_cpp.py

# Inspect gets an environment of its own, so that its pins cannot move the project's.
.tools/inspect/bin/inspect: | $(UV)
	$(UV) venv --quiet --clear --python .tools/bin/python .tools/inspect
	$(UV) pip install --quiet --compile-bytecode --python .tools/inspect/bin/python inspect-ai openai

bench-engine: setup .tools/inspect/bin/inspect
	$(BIN)/python benchmarks/engine.py cpu --inspect .tools/inspect/bin/python
	$(BIN)/python benchmarks/engine.py http
	$(BIN)/python benchmarks/engine.py busy
	$(BIN)/python benchmarks/engine.py scale
