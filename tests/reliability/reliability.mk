# The checks of docs/use/api.md that need a build of their own, or a long time.

FUZZ_SECONDS ?= 1200

.PHONY: dispatch-cost test-threads test-aarch64 fuzz soak soak-tests

dispatch-cost: $(BUILD)/.configured
	$(COMPILE) --target dispatch_cost
	ctest --preset slow --verbose -R '^dispatch cost'

test-threads:
	$(MAKE) build PRESET=tsan TARGET=sharing_test
	build/tsan/tests/bin/sharing_test

# Needs Debian's g++-aarch64-linux-gnu and qemu-user.
check_on_aarch64 = OMP_WAIT_POLICY=passive qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/bin/kernelctl \
  check --backend cpu --strict --seed 1

test-aarch64:
	$(MAKE) build PRESET=aarch64
	$(check_on_aarch64)
	$(check_on_aarch64) --corners

fuzz:
	$(MAKE) build PRESET=fuzz TARGET=fuzz_calls
	mkdir -p build/fuzz/corpus
	ASAN_OPTIONS=allocator_may_return_null=1:malloc_context_size=2 OMP_WAIT_POLICY=passive build/fuzz/bin/fuzz_calls \
	  -max_total_time=$(FUZZ_SECONDS) -max_len=32 -len_control=0 -timeout=60 -artifact_prefix=build/fuzz/ build/fuzz/corpus

soak-tests: $(BUILD)/.configured
	$(COMPILE) --target sharing_test reliability_test out_of_memory_test fuzz_test graph_test
	for test in sharing reliability out_of_memory fuzz graph; do KERNELS_SOAK=1 $(BUILD)/tests/bin/$${test}_test -d yes || exit; done

soak: soak-tests test-threads test-aarch64 fuzz
