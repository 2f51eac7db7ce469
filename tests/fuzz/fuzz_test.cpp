#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>
#include <random>

#include "fuzz_calls.hpp"

namespace kernels::testing {
namespace {

TEST_CASE("random C calls are refused, or agree with the reference") {
  std::mt19937 generator(1);
  int accepted = 0;
  constexpr int kCalls = 5000;
  for (int i = 0; i < kCalls; ++i) {
    std::vector<uint8_t> bytes(4 + generator() % 24);
    std::generate(bytes.begin(), bytes.end(), [&] { return static_cast<uint8_t>(generator()); });
    CAPTURE(i);
    accepted += fuzz_call(bytes);
  }
  CHECK(accepted > kCalls / 20);
  CHECK(accepted < kCalls * 19 / 20);
}

TEST_CASE("the fuzzer's findings stay fixed") {
  for (const auto& file : std::filesystem::directory_iterator(FINDINGS)) {
    CAPTURE(file.path());
    std::ifstream stream(file.path(), std::ios::binary);
    CHECK_NOTHROW(fuzz_call(std::vector<uint8_t>(std::istreambuf_iterator<char>(stream), {})));
  }
}

}  // namespace
}  // namespace kernels::testing
