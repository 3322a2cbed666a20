# Each target sets up .venv by itself, so a fresh checkout needs only Python and a linker.
# The tests also need g++, and skip the real CUDA builds where there is no nvcc. They skip
# other CPUs where there is no qemu-user, or, for aarch64, no linker or no `make .aarch64`.
PYTHON ?= python3
BIN := .venv/bin

# The pairs of PyTorch and torchvision that the project is tested with.
ifeq ($(shell uname -m),aarch64)
TORCH := torch==2.9.1 torchvision==0.24.1
else
TORCH := torch==2.14.1 torchvision==0.29.1
endif

# The two workers share two cores, so PyTorch's idle threads must sleep, not spin.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-all test-oldest lint

demo: .venv/.torch
	$(BIN)/python -m relay_frontend.pytorch.demo

test: .venv/.dev
	$(PYTEST) @tests/slow.txt

test-all: .venv/.dev
	$(PYTEST)

test-oldest: BIN := .venv-oldest/bin
test-oldest: .venv-oldest/.ready
	$(PYTEST) @tests/core.txt @tests/slow.txt

RUNTIME := schedules/host/native
C_SOURCES = $(wildcard $(RUNTIME)/*.c tests/$(RUNTIME)/*.c benchmarks/serving/*.c)
C_HEADERS = $(wildcard $(RUNTIME)/*.h $(RUNTIME)/include/*.h tests/$(RUNTIME)/*.h)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES) $(C_HEADERS)
	$(BIN)/clang-tidy --quiet $(C_SOURCES) -- -std=gnu11 -D_GNU_SOURCE -I$(RUNTIME) -I$(RUNTIME)/include

# Python and TVM's runtime for aarch64. It needs apt.
.aarch64: tests/shipping/make_aarch64_root.sh .venv/.dev
	PYTHON=$(BIN)/python bash $< $@

.venv-oldest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) tests/shipping/oldest.py > $(@D)/pins.txt
	$(@D)/bin/python -m pip install --disable-pip-version-check --requirement $(@D)/pins.txt \
		--editable . hypothesis pytest pytest-xdist scikit-image timm transformers
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# An empty file marks each installed extra.
.venv/.torch .venv/.dev: .venv/.%: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check $(TORCH) --editable '.[$*]'
	touch $@
