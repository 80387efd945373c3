# Each target sets up what it needs in a virtual environment, at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip
# Python compiles the few modules that are used, which is quicker than pip compiling them all.
INSTALL := $(PIP) install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
# Without isolation and in a folder that stays, a second build compiles only what has changed.
BUILD := PATH="$(abspath $(BIN)):$$PATH" $(INSTALL) --no-build-isolation
SOURCES := pyproject.toml CMakeLists.txt $(shell find csrc cmake -type f)
PROJECTS := $(VENV)/projects

.PHONY: demo test test-slow test-avx512 sanitize test-ports test-windows test-installs lint docs bench

demo: $(VENV)/with-torch
	$(BIN)/twogate demo

test: $(VENV)/with-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-slow: $(VENV)/with-dev build/tf $(PROJECTS)/installed
	$(BIN)/pytest -m slow
	$(PROJECTS)/bin/python -m pytest -m slow tests/torch/test_projects.py \
		tests/torch/test_integrations.py

# The AVX-512 kernels' vector width and tiles, built from AVX2 instructions.
test-avx512: $(VENV)/with-dev
	$(BUILD) --no-deps --upgrade --target build/avx512 \
		--config-settings cmake.define.TWOGATE_EMULATE_AVX512=ON .
	$(BIN)/python -m tests.core.run_on_build build/avx512 -k avx512

# $(call build_check,NAME,CMAKE OPTIONS) makes build/NAME/check_kernels, which needs no Python.
build_check = PATH="$(abspath $(BIN)):$$PATH"; cmake -G Ninja -B build/$(1) --log-level=WARNING \
	-DTWOGATE_KERNEL_CHECK=ON -DCMAKE_BUILD_TYPE=Release $(2) && cmake --build build/$(1)
sanitized = -DCMAKE_CXX_COMPILER=g++ \
	-DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1 -fsanitize=$(1) -fno-sanitize-recover=all"

sanitize: $(VENV)/build-tools
	$(call build_check,address,$(call sanitized,address -fsanitize=undefined))
	build/address/check_kernels 2000
	$(call build_check,thread,$(call sanitized,thread))
	build/thread/check_kernels 500

# From x86-64 Debian, with clang, g++-aarch64-linux-gnu and qemu-user.
test-ports: $(VENV)/build-tools
	$(call build_check,clang,-DCMAKE_CXX_COMPILER=clang++)
	build/clang/check_kernels 2000
	$(call build_check,gcc,-DCMAKE_CXX_COMPILER=g++)
	qemu-x86_64 -cpu qemu64 build/gcc/check_kernels 100 baseline baseline
	qemu-x86_64 -cpu max,-avx2 build/gcc/check_kernels 10 baseline
	qemu-x86_64 -cpu max,-avx512f build/gcc/check_kernels 10 avx2 avx2
	qemu-x86_64 -cpu max,-avx512f,-f16c build/gcc/check_kernels 10 avx2 baseline
	$(call build_check,aarch64,-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
		-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/check_kernels 500 baseline neon_dot
	qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu cortex-a53 \
		build/aarch64/check_kernels 20 baseline baseline

# With micromamba. TESTS chooses some of the tests.
.PHONY: test-versions test-oldest test-newest
test-versions: test-oldest test-newest
test-oldest test-newest: test-%:
	tests/release/versions.sh $* build/$* $(or $(TESTS),--numprocesses auto --maxprocesses 4)

# From x86-64 Debian, with micromamba. It leaves the wheel in build/windows.
test-windows: $(VENV)/build-tools
	tests/release/windows.sh $(BIN)/python

# NEWEST names the latest Python; PYTHON should then be the oldest.
test-installs:
	tests/release/install.sh $(PYTHON) $(or $(NEWEST),$(PYTHON))

docs: $(VENV)/with-dev
	$(BIN)/python docs/make_reference.py

lint: $(VENV)/with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.release.import_cycles

# oneDNN's own GRU is measured if micromamba can install it, or if ONEDNN names its folder.
ONEDNN ?= $(if $(shell command -v micromamba),build/onednn)
build/onednn:
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge onednn

bench: $(VENV)/with-bench $(PROJECTS)/installed build/tf $(ONEDNN)
	$(PIP) uninstall --quiet --quiet --yes openvino-telemetry
	ONEDNN=$(ONEDNN) $(PROJECTS)/bin/python -m benchmarks.speed --write-docs

# Apart from the rest, because TensorFlow asks for an older h5py than constraints.txt has.
build/tf: | $(VENV)/build-tools
	$(PIP) install --quiet --no-compile --target $@ tensorflow-cpu==2.21.0

# An environment that sees all of the ordinary one, and adds other people's libraries.
site_packages = $$($(1)/bin/python -c "import site; print(site.getsitepackages()[0])")
$(PROJECTS)/installed: tests/torch/projects.txt | $(VENV)/with-torch
	$(BIN)/python -m venv --without-pip $(PROJECTS)
	echo "import site; site.addsitedir('$(call site_packages,$(VENV))')" \
		> "$(call site_packages,$(PROJECTS))/ordinary.pth"
	$(PROJECTS)/bin/python -m pip install --quiet --no-compile --requirement $<
	touch $@

$(VENV)/build-tools: constraints.txt
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV) and compiling the kernels: a few minutes, the first time."
	$(INSTALL) scikit-build-core nanobind numpy cmake ninja
	touch $@

$(VENV)/with-%: $(VENV)/build-tools $(SOURCES)
	$(BUILD) --config-settings build-dir=build/editable --editable ".[$*]"
	touch $@
