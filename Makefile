# make run    build, then plan, check, run and time all five operators
# make test   the C++ and Python tests
# make lint   the formatters, the linters and the type checker

PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

PIP := $(VENV)/bin/python -m pip install --quiet --no-compile
# The build folder is kept, so the next build compiles only what has changed.
INSTALL := $(PIP) --no-build-isolation --config-settings=build-dir=build/main
CXX_FILES = $(shell find include src tests examples -name '*.cpp' -o -name '*.hpp')

.PHONY: run test lint format clean

run: $(VENV)/build-tools
	@echo "Building tilery. The first time takes a few minutes."
	@$(INSTALL) --config-settings=cmake.define.TILERY_TESTS=OFF .
	@$(VENV)/bin/tilery bench

test: $(VENV)/build-tools
	$(INSTALL) --config-settings=cmake.define.TILERY_TESTS=ON '.[test]'
	$(VENV)/bin/ctest --test-dir build/main --output-on-failure
	$(VENV)/bin/pytest

lint: $(VENV)/build-tools
	$(INSTALL) '.[lint,test]'
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy
	$(VENV)/bin/cmake -S . -B build/lint -G Ninja --log-level=WARNING -DTILERY_PYTHON=ON \
	  -DTILERY_TESTS=ON -DTILERY_UNITY=OFF -DTILERY_OPENMP=OFF -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DPython_EXECUTABLE=$(VENV)/bin/python -Dnanobind_DIR="$$(python -m nanobind --cmake_dir)"
	printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | \
	  xargs -P "$$(nproc)" -n 1 $(VENV)/bin/clang-tidy -p build/lint --quiet

format:
	$(VENV)/bin/clang-format -i $(CXX_FILES)
	$(VENV)/bin/ruff format .

clean:
	rm -rf build .venv

$(VENV)/build-tools: pyproject.toml
	@echo "Setting up .venv."
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) 'pip>=23.1' 'cmake>=3.25' ninja 'scikit-build-core>=0.10' 'nanobind>=2.12,<4'
	@touch $@
