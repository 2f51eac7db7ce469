// libFuzzer's entry point. The first byte chooses between a call and a graph.
#include "fuzz_calls.hpp"
#include "fuzz_graphs.hpp"

extern "C" [[gnu::visibility("default")]] int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size == 0) return 0;
  if (data[0] % 4 == 0) {
    kernels::testing::fuzz_graph({data + 1, size - 1});
  } else {
    kernels::testing::fuzz_call({data + 1, size - 1});
  }
  return 0;
}
