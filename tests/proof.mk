# make proof       sanitize, fuzz and packages; FULL=1 for every case, long runs and the sdist
# make sanitize    the C++ tests, built by clang with no Python, under ASan and UBSan
# make fuzz        each fuzzer: a short seeded run, or with FULL=1 ten minutes
# make packages    install the wheel into a new environment, and run `tilery bench` there
# make balance     print the balance of the benchmark's plans on 8, 64 and 192 cores
#
# ThreadSanitizer, the examples and the list of exports are part of `make test`.

SANITIZED := build/sanitized
FUZZERS := c_calls checker planners records
FUZZ_LIMIT ?= $(if $(FULL),-max_total_time=600,-seed=1 -runs=1000)
PACKAGES := build/packages

.PHONY: proof sanitized-build sanitize fuzz $(FUZZERS:%=fuzz-%) packages balance

proof: sanitize fuzz packages

sanitized-build: $(VENV)/build-tools
	$(VENV)/bin/cmake -S . -B $(SANITIZED) -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_COMPILER=clang++ -DTILERY_FUZZ=ON -DTILERY_WERROR=ON -DTILERY_CUDA=OFF \
	  -DTILERY_OPENMP=OFF -DTILERY_FUZZ_LEVEL=$(if $(FULL),-O1,-O0)
	$(VENV)/bin/cmake --build $(SANITIZED)

sanitize: sanitized-build
	ASAN_OPTIONS=allocator_may_return_null=1 $(if $(FULL),,TILERY_TEST_CASES=8) \
	  $(SANITIZED)/tests/cpp/tilery_tests --gtest_brief=1 $(if $(FULL),,--gtest_filter=-Threads.*)

fuzz: $(FUZZERS:%=fuzz-%)

# A case that fails is left in $(SANITIZED); give its file to the fuzzer to run it again.
$(FUZZERS:%=fuzz-%): fuzz-%: sanitized-build
	$(SANITIZED)/tests/fuzz/fuzz_$* $(FUZZ_LIMIT) -max_len=400 -len_control=0 -verbosity=0 \
	  -print_funcs=0 -artifact_prefix=$(SANITIZED)/$*-

# $(call try_package,file): a new environment, with nothing of the source tree on its path.
define try_package
	$(PYTHON) -m venv --clear --without-pip $(PACKAGES)/venv
	$(VENV)/bin/python -m pip --python $(PACKAGES)/venv/bin/python install --quiet --no-compile $(1)
	cd $(PACKAGES) && venv/bin/python -I -c 'import tilery; assert "/venv/" in tilery.__file__'
	cd $(PACKAGES) && venv/bin/tilery bench $(if $(FULL),,dispatch_layout --turns 1 --only 4096\ x\ 8)
endef

# The wheel takes its objects from build/main. The sdist is compiled again from nothing.
packages: $(VENV)/build-tools
	rm -rf $(PACKAGES)
	$(VENV)/bin/python -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(PACKAGES) \
	  --config-settings=build-dir=build/main .
	$(call try_package,$(PACKAGES)/*.whl)
ifdef FULL
	$(VENV)/bin/python -c 'from scikit_build_core.build import build_sdist; build_sdist("$(PACKAGES)")'
	$(call try_package,$(PACKAGES)/*.tar.gz)
endif

balance:
	$(VENV)/bin/python tests/python/test_balance.py
