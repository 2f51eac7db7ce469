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

}  // namespace
}  // namespace kernels::testing
