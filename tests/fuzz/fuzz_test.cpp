#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <random>

#include "fuzz_calls.hpp"
#include "fuzz_graphs.hpp"

namespace kernels::testing {
namespace {

std::vector<uint8_t> random_bytes(std::mt19937& generator) {
  std::vector<uint8_t> bytes(4 + generator() % 16);
  std::generate(bytes.begin(), bytes.end(), [&] { return static_cast<uint8_t>(generator()); });
  return bytes;
}

TEST_CASE("random graphs are refused, or run as they do op by op") {
  std::mt19937 generator(1);
  int accepted = 0;
  const int graphs = std::getenv("KERNELS_SOAK") == nullptr ? 400 : 20'000;
  for (int i = 0; i < graphs; ++i) {
    const std::vector<uint8_t> bytes = random_bytes(generator);
    CAPTURE(bytes);
    accepted += fuzz_graph(bytes);
  }
  CHECK(accepted > graphs);
}

TEST_CASE("random C calls are refused, or agree with the reference") {
  std::mt19937 generator(1);
  int accepted = 0;
  const int calls = std::getenv("KERNELS_SOAK") == nullptr ? 5000 : 200'000;
  for (int i = 0; i < calls; ++i) {
    const std::vector<uint8_t> bytes = random_bytes(generator);
    CAPTURE(bytes);
    accepted += fuzz_call(bytes);
  }
  CHECK(accepted > calls / 20);
  CHECK(accepted < calls * 19 / 20);
}

}  // namespace
}  // namespace kernels::testing
