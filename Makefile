# Short names for the CMake presets. docs/building.md describes the targets and variables.

PRESET ?= release
JOBS ?= $(shell nproc)
PYTHON ?= python3
BUILD := build/$(PRESET)

ifneq ($(shell command -v ninja),)
export CMAKE_GENERATOR ?= Ninja
endif
MAKEFLAGS += --no-print-directory

.PHONY: build configure test format lint release-check clean
.NOTPARALLEL:

build: $(BUILD)/.configured
	cmake --build --preset $(PRESET) --parallel $(JOBS) $(if $(TARGET),--target $(TARGET))

configure $(BUILD)/.configured:
	cmake --preset $(PRESET) $(OPTIONS)
	@touch $(BUILD)/.configured

test: build
	ctest --preset $(PRESET) --parallel $(JOBS)

format:
	$(PYTHON) -B cmake/lint.py --format $(FILES)

lint: $(BUILD)/.configured
	$(PYTHON) -B cmake/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

release-check: test lint
	ctest --preset slow
	$(MAKE) test PRESET=asan

clean:
	rm -rf build dist
