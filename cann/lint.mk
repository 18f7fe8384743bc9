# clang-tidy on cann/. Sources that can share a unit do, since parsing headers is most of the time.

CANN_VENDOR := build/lint/vendor
CANN_TIDY = $(VENV)/bin/clang-tidy --quiet
CANN_OPERATOR_FLAGS := -Icann/include -I$(CANN_VENDOR) -Iinclude
CANN_HOSTS := $(wildcard cann/*/*/op_host/*.cpp cann/*/*/op_graph/*.cpp)
CANN_KERNELS := $(wildcard cann/*/*/op_kernel/*.cpp)

.PHONY: lint-cann

# The vendor's include paths are empty files, as they are when `tilery emulate` builds.
# The runner includes both sides' headers, and libstdc++ 12's stable_sort calls a deprecated function.
lint-cann:
	grep -ohE '"[a-z_/]+\.h"' cann/ops/common/* $(CANN_HOSTS) $(CANN_KERNELS) cann/*/*/op_kernel/*.h | \
	  tr -d '"' | xargs -I{} install -D /dev/null $(CANN_VENDOR)/{}
	$(CANN_TIDY) cann/runner/main.cpp -- -std=c++20 -Icann/include -Icann/runner \
	  -Wno-deprecated-declarations -Wno-macro-redefined \
	  $(addprefix -include ,$(filter-out %/main.cpp,$(wildcard cann/runner/*.cpp cann/runner/*/*.cpp)))
	$(CANN_TIDY) $(firstword $(CANN_HOSTS)) -- -std=c++20 $(CANN_OPERATOR_FLAGS) \
	  $(addprefix -include ,tilery_cann/host.hpp $(filter-out $(firstword $(CANN_HOSTS)),$(CANN_HOSTS)))
	$(CANN_TIDY) $(CANN_KERNELS) -- -std=c++17 $(CANN_OPERATOR_FLAGS) -include tilery_cann/device.hpp \
	  -DDTYPE_X=float -DDTYPE_FEEDS=half -DDTYPE_FEEDS_REPEAT_TIMES=int32_t \
	  -include cann/examples/scale/op_kernel/scale_tiling.h -include cann/tests/lint_tiling.hpp
