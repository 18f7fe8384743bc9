# make test-arm          cross-build the C++ tests, and run a few cases of each kernel under qemu
# make test-arm FULL=1   every case, and the tests that reach no kernel
#
# Needs Debian's g++-aarch64-linux-gnu, qemu-user and googletest. Without the Makefile that includes
# it, `make -f tests/arm.mk` uses the cmake and ninja on the PATH.

ARM_BUILD ?= build/arm$(if $(FULL),-full)
ARM_TOOLS = $(if $(VENV),$(VENV)/bin/)
GOOGLETEST_SOURCE ?= /usr/src/googletest

.PHONY: test-arm

# Kernels are optimised in every build type. For a few cases, optimising the rest does not pay.
test-arm: $(if $(VENV),$(VENV)/build-tools)
	$(ARM_TOOLS)cmake -S . -B $(ARM_BUILD) -G Ninja --log-level=WARNING -Wno-deprecated \
	  --toolchain $(CURDIR)/cmake/aarch64-linux-gnu.cmake \
	  -DCMAKE_BUILD_TYPE=$(if $(FULL),Release,None) -DTILERY_TESTS=ON -DTILERY_WERROR=ON \
	  -DTILERY_CUDA=OFF -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=$(GOOGLETEST_SOURCE) $(ARM_CMAKE_ARGS)
	$(ARM_TOOLS)cmake --build $(ARM_BUILD) --target tilery_tests
	$(ARM_TOOLS)ctest --test-dir $(ARM_BUILD) --output-on-failure --no-tests=error \
	  -R '^(kernels_share_no_code|$(if $(FULL),all_on_,on_))'
