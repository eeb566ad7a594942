# Each target sets up what it needs, in .venv. docs/contributing.md describes them.
PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
FUZZ_SECONDS ?= 30
# Third-party grammars and schemas. Without them, the conformance tests skip.
export CORPUS ?= $(abspath $(wildcard ../shared/corpus))

BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
# On Python 3.10, which is too old for the pins, pip chooses.
PINS := $(if $(findstring 3.10.,$(shell $(PYTHON) --version)),,--constraint requirements/pins.txt)
PINNED := $(INSTALL) $(PINS)
KERNEL := CMakeLists.txt pyproject.toml $(wildcard kernel/*/*)

.PHONY: run test lint test-extras test-lowest test-engines test-wheel test-sanitizers benchmarks

run: .venv/product
	@$(BIN)/transformers-cfg generate --model $(MODEL) --grammar json \
		--prompt "Describe Paris as a JSON object with the keys name, country and language."

test: .venv/tests
	$(BIN)/pytest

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

test-sanitizers: .venv/tests
	tests/check_sanitizers $(CURDIR)/$(BIN)/python $(FUZZ_SECONDS)

benchmarks: .venv/tests
	$(BIN)/python $(PINNED) matplotlib
	$(BIN)/python $(INSTALL) --no-deps -r requirements/benchmarks.txt
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" gbnf
	$(BIN)/python benchmarks/masks.py "$(CORPUS)" schemas --every 2 --plot docs/images/latency.png
	$(BIN)/python benchmarks/processor.py
	$(BIN)/python benchmarks/scaling.py
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/forced_text.py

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
