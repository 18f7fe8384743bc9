# make run    build, then plan, check, run and time all five operators
# make test   the C++ and Python tests
# make test-all   those, every model and workload, and every case under qemu, the sanitizers and the fuzzers: hours
# make gpu-check   on a GPU, offline: build for it, test, and time beside PyTorch
# make docs   the manual as a site, in build/site
# make lint   the formatters, the linters and the type checker

PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

PIP := $(VENV)/bin/python -m pip install --quiet --no-compile
# The build folder is kept, so the next build compiles only what has changed.
INSTALL := $(PIP) --no-build-isolation --config-settings=build-dir=build/main
CXX_FILES = $(shell find include src tests examples -name '*.cpp' -o -name '*.hpp' -o -name '*.cu*') cmake/nvcc_probe.cu
CANN_FILES = $(shell find cann -name '*.cpp' -o -name '*.hpp' -o -name '*.h')
C_FILES = $(shell find include examples -name '*.h' -o -name '*.c')
# `make run` saves minutes by leaving out the kernels that this machine could not run.
CUDA_TO_RUN = $(if $(shell nvidia-smi -L 2>/dev/null | grep ^GPU),AUTO,OFF)
CUDA_TO_TEST ?= AUTO

.PHONY: run test test-all gpu-check docs lint format clean

run: $(VENV)/build-tools
	@echo "Building tilery. The first time takes a few minutes."
	@$(INSTALL) --config-settings=cmake.define.TILERY_TESTS=OFF \
	  --config-settings=cmake.define.TILERY_ALL_CPUS=OFF \
	  --config-settings=cmake.define.TILERY_CUDA=$(CUDA_TO_RUN) .
	@$(VENV)/bin/tilery bench

test: $(VENV)/build-tools
	$(PIP) --no-deps nvidia-cutlass==4.2.0.0  # Only its headers, for one test.
	$(INSTALL) --config-settings=cmake.define.TILERY_TESTS=ON \
	  --config-settings=cmake.define.TILERY_ALL_CPUS=ON \
	  --config-settings=cmake.define.TILERY_CUDA=$(CUDA_TO_TEST) '.[test]'
	$(VENV)/bin/ctest --test-dir build/main --output-on-failure --parallel 2
	$(VENV)/bin/pytest --numprocesses 2 --dist loadfile

test-all: test
	$(PIP) llama-cpp-python
	FULL=1 $(VENV)/bin/pytest tests/python/test_llama.py -k llama_cpp_python
	FULL=1 $(VENV)/bin/pytest tests/python/test_bench.py tests/python/test_*_architectures.py
	$(MAKE) test-arm proof test-wheel FULL=1

# Uses the packages that this Python has: PyTorch, pytest, Hypothesis and those of pyproject.toml.
gpu-check: export PYTHONPATH := $(CURDIR)/build/gpu/site
gpu-check: export PATH := $(patsubst $(VENV)/bin:%,%,$(PATH))
gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade \
	  --target $(PYTHONPATH) --config-settings=build-dir=build/gpu/cmake \
	  --config-settings=cmake.define.TILERY_CUDA=ON \
	  --config-settings=cmake.define.TILERY_CUDA_ARCHITECTURES=native .
	$(PYTHON) -m tilery selftest
	$(PYTHON) -m pytest tests/python/gpu
	$(PYTHON) -m tilery bench --gpu --peers

docs: $(VENV)/build-tools
	$(INSTALL) '.[docs,transformers]'
	$(VENV)/bin/mkdocs build --strict

lint: $(VENV)/build-tools
	$(INSTALL) '.[lint,test]'
	$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES) $(C_FILES) $(CANN_FILES)
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy
	$(VENV)/bin/cmake -S . -B build/lint -G Ninja --log-level=WARNING -DTILERY_PYTHON=ON \
	  -DTILERY_TESTS=ON -DTILERY_UNITY=OFF -DTILERY_OPENMP=OFF -DTILERY_CUDA=OFF \
	  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
	  -DPython_EXECUTABLE=$(VENV)/bin/python -Dnanobind_DIR="$$(python -m nanobind --cmake_dir)"
	printf '%s\n' $(filter %.cpp,$(CXX_FILES)) src/ops/*/cuda/*.cu | \
	  xargs -P "$$(nproc)" -n 1 $(VENV)/bin/clang-tidy -p build/lint --quiet
	$(MAKE) lint-cann

format:
	$(VENV)/bin/clang-format -i $(CXX_FILES) $(C_FILES) $(CANN_FILES)
	$(VENV)/bin/ruff format .

clean:
	rm -rf build dist .venv

$(VENV)/build-tools: pyproject.toml
	@echo "Setting up .venv."
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) 'pip>=23.1' 'cmake>=3.25' ninja 'scikit-build-core>=0.10' 'nanobind>=2.12,<4'
	@touch $@

include cann/lint.mk cmake/wheel.mk tests/arm.mk tests/oldest.mk tests/proof.mk
