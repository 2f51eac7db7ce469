# Short names for the CMake presets. docs/use/install.md describes the targets and variables.

# A first `make demo` compiles the CPU kernels for one instruction set and not three.
ifeq ($(MAKECMDGOALS)$(value BACKEND)$(wildcard build/release/.configured),demo)
PRESET ?= demo
endif
ifeq ($(MAKECMDGOALS) $(shell uname -m),package x86_64)
PRESET ?= portable
endif
PRESET ?= release
JOBS ?= $(shell nproc)
PYTHON ?= python3
BUNDLE_PYTHON ?= 3.12
BUILD := build/$(PRESET)
COMPILE := cmake --build --preset $(PRESET) --parallel $(JOBS)

ifneq ($(shell command -v ninja),)
export CMAKE_GENERATOR ?= Ninja
endif
MAKEFLAGS += --no-print-directory

# Paths and names reach the recipes through the environment, so that spaces, quotes and $ in them stay text.
PREFIX ?= /usr/local
typed = $(if $(filter ~/%,$(firstword $(value $1))),$(subst <start>~,$(HOME),<start>$(value $1)),$(value $1))
override PREFIX := $(call typed,PREFIX)
override IMAGE := $(call typed,IMAGE)
override BACKEND := $(value BACKEND)
export PREFIX IMAGE BACKEND
MAKEOVERRIDES =

.PHONY: build configure test demo install package gpu-bundle docs format lint release-check clean
.NOTPARALLEL:

build: $(BUILD)/.configured
	$(COMPILE) $(if $(TARGET),--target $(TARGET))

configure $(BUILD)/.configured:
	cmake --preset $(PRESET) $(OPTIONS)
	@touch $(BUILD)/.configured

test: build
	ctest --preset $(PRESET) --parallel $(JOBS)

demo: $(BUILD)/.configured
	$(COMPILE) --target denoise $(if $(BACKEND),kernels_product,kernels_cpu)
	@$(BUILD)/bin/denoise --output build/denoise.png $(if $(IMAGE),--image="$$IMAGE") $(if $(BACKEND),--backend="$$BACKEND") $(ARGS)

install: $(BUILD)/.configured
	$(COMPILE) --target kernels_product
	cmake --install $(BUILD) --prefix "$$PREFIX" --strip

package: $(BUILD)/.configured
	$(COMPILE) --target kernels_package

docs: $(BUILD)/.configured
	$(COMPILE) --target kernels_product
	$(PYTHON) -B tools/dtype_table.py $(BUILD)/bin/kernelctl

# pyenv needs to be told which of its versions has that command.
gpu-bundle:
	PYENV_VERSION=$(BUNDLE_PYTHON) python$(BUNDLE_PYTHON) -B tools/gpu_bundle/pack.py --jobs $(JOBS)

format:
	$(PYTHON) -B cmake/lint.py --format $(FILES)

lint: $(BUILD)/.configured
	$(PYTHON) -B cmake/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

release-check: export KERNELS_ALL_MODELS = 1
release-check: test test-python test-torch test-torch-oldest test-paddle test-paddle-oldest \
  test-onnx test-onnx-oldest test-install test-wheels test-cudnn-newest lint
	ctest --preset slow
	$(MAKE) test PRESET=asan

include python/python.mk
include tests/reliability/reliability.mk

clean:
	rm -rf build dist
