# Each target sets up what it needs, in .venv. docs/contributing.md describes them.
PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
FUZZ_SECONDS ?= 30
SPACE ?= build/space
# The number of processes that run tests. By default there is one for each core, up to four.
WORKERS ?= logical --maxprocesses 4
# Third-party grammars and schemas. Without them, the conformance tests skip.
export CORPUS ?= $(abspath $(wildcard ../shared/corpus))

BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# On Python 3.10, which is too old for the pins, pip chooses.
PINS := $(if $(findstring 3.10.,$(shell $(PYTHON) --version)),,--constraint requirements/pins.txt)
PINNED := $(INSTALL) $(PINS)
KERNEL := CMakeLists.txt pyproject.toml $(wildcard kernel/*/*)
# Each worker loads its own models, and would otherwise start a thread for every core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS)

.PHONY: run space test test-slow lint test-extras test-lowest test-engines test-wheel test-llama-cpp \
	test-wheel-llama-cpp test-sanitizers test-gpu benchmarks benchmark-vllm

run: .venv/product
	@$(BIN)/transformers-cfg generate --model $(MODEL) --grammar json \
		--prompt "Describe Paris as a JSON object with the keys name, country and language."

space: .venv/tests
	$(BIN)/python space/assemble.py "$(SPACE)"

# A file stays in one worker, so that the models and servers that its tests share start once.
# Files keep their order, so that the tests marked drops_caches come first.
test: .venv/tests
	$(PYTEST) --dist loadfile --no-loadscope-reorder -m "not slow"

# These are few and long, so an idle worker takes over tests from another.
test-slow: .venv/tests
	$(PYTEST) --dist worksteal -m slow

lint: .venv/tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# Without -S, the editable install would make the whole checkout a part of the package.
	PYTHONPATH=$$(echo .venv/lib/*/site-packages) $(BIN)/python -S $(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run -Werror kernel/*/*

test-extras: .venv/tests
	tests/check_extras $(CURDIR)/$(BIN)/python

test-lowest: .venv/tests
	tests/check_lowest $(CURDIR)/$(BIN)/python $(MODEL)

test-engines:
	PYTHON=$(PYTHON) tests/engines/run

test-wheel: .venv/tests
	tests/check_installs $(CURDIR)/$(BIN)/python $(MODEL)

test-llama-cpp:
	PYTHON=$(PYTHON) tests/engines/run llama.cpp

test-wheel-llama-cpp: test-wheel test-llama-cpp
	tests/check_llama_cpp_install $(CURDIR)/$(BIN)/python

test-sanitizers: .venv/tests
	tests/check_sanitizers $(CURDIR)/$(BIN)/python $(FUZZ_SECONDS)

# A machine with a GPU has its own build of torch, and may have no network, so this needs no .venv.
test-gpu:
	tests/check_gpu $(PYTHON) $(WHEELS)

benchmarks: .venv/tests
	$(BIN)/python $(PINNED) matplotlib
	$(BIN)/python $(INSTALL) --no-deps -r requirements/benchmarks.txt
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" gbnf --only ours llguidance
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" gbnf --rounds 1 --only ours xgrammar xgrammar-dynamic
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" schemas --every 4 --rounds 5 --plot docs/images/latency.png \
		--only ours ours-no-budget llguidance xgrammar-dynamic glrmask-fast-masks
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" schemas --every 8 --rounds 1 \
		--only ours xgrammar glrmask-fast-compile
	$(BIN)/python benchmarks/tight_budget.py "$(CORPUS)"
	$(BIN)/python benchmarks/batches.py "$(CORPUS)"
	$(BIN)/python benchmarks/neighbours.py
	$(BIN)/python benchmarks/key_order.py "$(CORPUS)"
	$(BIN)/python benchmarks/chat_formats.py "$(CORPUS)"
	$(BIN)/python benchmarks/processor.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/languages.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/forced_text.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/forced_text.py --batch
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/server.py

ENGINES_DIR ?= .venv-engines
benchmark-vllm:
	$(ENGINES_DIR)/venv/bin/pip install --quiet --no-deps -r requirements/tokenizers.txt
	$(ENGINES_DIR)/venv/bin/python benchmarks/vllm_scheduler.py "$(CORPUS)"

# Set-up writes to standard error, so that the output of `make run` is the JSON alone.
.venv/product: $(KERNEL) requirements/pins.txt
	@echo "Installing into .venv and building the kernel. This takes a few minutes." >&2
	@test -x $(BIN)/python || $(PYTHON) -m venv .venv
	@$(BIN)/python $(PINNED) --editable . >&2
	@touch $@

.venv/tests: .venv/product requirements/test.txt requirements/tokenizers.txt
	$(BIN)/python $(PINNED) -r requirements/test.txt
	$(BIN)/python $(INSTALL) --no-deps -r requirements/tokenizers.txt
	@touch $@
