# make wheel   dist/tilery-*.whl: one wheel for every x86-64 Linux with glibc 2.28, and every Python from 3.10
# make test-wheel   installs it, and runs it on glibc 2.28 and g++ 8's libstdc++
#
# It needs micromamba. With WHEEL_CUDA=OFF, it leaves the CUDA kernels out even if nvcc is there.

WHEEL_CUDA ?= AUTO
MANYLINUX := $(CURDIR)/build/manylinux
WHEEL_TOOLS := $(MANYLINUX)/tools
WHEEL_PYTHON := $(WHEEL_TOOLS)/bin/python
WHEEL_CXX := $(WHEEL_TOOLS)/bin/x86_64-conda-linux-gnu-g++
OLD_GLIBC := $(WHEEL_TOOLS)/x86_64-conda-linux-gnu/sysroot/lib64

.PHONY: wheel test-wheel

# The stable ABI needs nanobind's backend, which a build from source has inside it. OpenMP's runtime
# stays out: PyTorch must share it.
wheel: $(MANYLINUX)/ready
	rm -rf $(MANYLINUX)/wheel dist/tilery-*.whl
	CXX=$(WHEEL_CXX) CUDAHOSTCXX=$(WHEEL_CXX) LDFLAGS='-L$(MANYLINUX)/link -Wl,--exclude-libs,ALL' \
	  PATH=$(WHEEL_TOOLS)/bin:$$PATH $(WHEEL_PYTHON) -m pip wheel --quiet --no-deps \
	  --no-build-isolation --wheel-dir $(MANYLINUX)/wheel -C build-dir=$(MANYLINUX)/cmake \
	  -C wheel.py-api=cp310 -C cmake.define.TILERY_CUDA=$(WHEEL_CUDA) .
	cd $(MANYLINUX)/wheel && $(WHEEL_PYTHON) -m wheel unpack *.whl && rm *.whl && \
	  sed -i '/^Requires-Python:/a Requires-Dist: nanobind-backend>=1.0' */*.dist-info/METADATA && \
	  $(WHEEL_PYTHON) -m wheel pack tilery-*/
	PATH=$(WHEEL_TOOLS)/bin:$$PATH auditwheel repair --exclude libgomp.so.1 --only-plat \
	  --plat manylinux_2_28_x86_64 --wheel-dir dist $(MANYLINUX)/wheel/*.whl

test-wheel: wheel $(VENV)/build-tools
	$(call try_package,dist/tilery-*.whl)
	$(WHEEL_PYTHON) -m pip install --quiet --force-reinstall dist/tilery-*.whl
	$(OLD_GLIBC)/ld-linux-x86-64.so.2 --library-path $(OLD_GLIBC):$(MANYLINUX)/old/lib \
	  $(WHEEL_PYTHON) tests/on_old_glibc.py

# Such a system has g++ 8's libstdc++. We link against that one, and take the few newer functions from
# g++ 12's archive. conda's compiler would also write its own folder into each library's search path.
$(MANYLINUX)/ready:
	rm -rf $(MANYLINUX)
	micromamba create -q -y -p $(WHEEL_TOOLS) -c conda-forge python=3.10 pip \
	  gxx_linux-64=12 sysroot_linux-64=2.28
	micromamba create -q -y -p $(MANYLINUX)/old --no-deps -c conda-forge libstdcxx-ng=8.5
	mkdir $(MANYLINUX)/link
	echo 'INPUT($(MANYLINUX)/old/lib/libstdc++.so.6 -l:libstdc++.a)' > $(MANYLINUX)/link/libstdc++.so
	sed -i 's|%{!static:-rpath [^}]*}||' $(WHEEL_TOOLS)/lib/gcc/*/*/specs
	$(WHEEL_PYTHON) -m pip install --quiet auditwheel cmake 'nanobind>=3.1,<4' ninja patchelf \
	  scikit-build-core wheel
	touch $@
