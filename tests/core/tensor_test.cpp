#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <complex>
#include <kernels/kernels.hpp>

namespace kernels::testing {
namespace {

using enum DType;
using DTypes = std::vector<DType>;

template <class T>
DTypes readable_as() {
  DTypes found;
  std::complex<double> element;
  for (const DType dtype : DTypeSet(~KernelsDTypeSet{0}).list()) {
    try {
      if (static_cast<const void*>(Tensor(&element, dtype, {}).data<T>()) == &element) found.push_back(dtype);
    } catch (const Error& error) {
      CHECK_THAT(error.what(), Catch::Matchers::ContainsSubstring(std::string("holds ") + name_of(dtype)));
    }
  }
  return found;
}

TEST_CASE("a tensor's data is given only as a type that suits its dtype") {
  struct Half {
    uint16_t bits;
  };
  CHECK(readable_as<float>() == DTypes{float32, complex64});
  CHECK(readable_as<const double>() == DTypes{float64, complex128});
  CHECK(readable_as<std::complex<float>>() == DTypes{complex64});
  CHECK(readable_as<int32_t>() == DTypes{int32, uint32});
  CHECK(readable_as<long long>() == DTypes{int64, uint64});
  CHECK(readable_as<uint16_t>() == DTypes{int16, float16, bfloat16, uint16});
  CHECK(readable_as<Half>() == DTypes{float16, bfloat16});
  CHECK(readable_as<bool>() == DTypes{bool_});
  for (const DTypes& unchecked : {readable_as<const void>(), readable_as<char>(), readable_as<std::byte>()}) {
    CHECK(unchecked.size() == KERNELS_DTYPE_END - 1);
  }
}

TEST_CASE("a tensor over const data is an input, and never an output") {
  const Runtime runtime;
  const std::vector<float> values{1, 2, 3, 4};
  const Tensor x(values.data(), float32, {1, 1, 2, 2});
  const Kernel add = runtime.op("add", "reference");
  CHECK(add({x, x})[0].data<float>()[3] == 8);
  const auto refusal = Catch::Matchers::ContainsSubstring("const data cannot be an output");
  CHECK_THROWS_WITH(add.run({x, x}, {x}), refusal);
  CHECK_THROWS_WITH(add.prepare({x, x}).run({x, x}, {x.view(x.shape())}), refusal);
  CHECK_THROWS_WITH(runtime.fill_zero(x), refusal);
  CHECK_THROWS_WITH(runtime.copy(x, x), refusal);
}

TEST_CASE("a view must lie within the tensor that it began with") {
  std::array<float, 16> values{};
  const Tensor x(values.data(), float32, {16});
  CHECK_THROWS_WITH(x.view({1000, 1000}), Catch::Matchers::ContainsSubstring("outside the tensor's memory"));
  CHECK_THROWS(x.view({16}, {}, 1));
  CHECK_THROWS(x.view({2}, {-1}));
  CHECK_THROWS(x.view({5}, {int64_t{1} << 62}));
  CHECK_NOTHROW(x.view({16}, {-1}, 15));
  CHECK_NOTHROW(x.view({1000, 16}, {0, 1}));
  CHECK_NOTHROW(x.view({0, 1000}, {}, 16));
  CHECK(x.view({2}, {}, 8).view({16}, {}, -8).data<float>() == values.data());
}

}  // namespace
}  // namespace kernels::testing
