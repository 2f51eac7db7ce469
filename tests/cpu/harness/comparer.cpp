#include "cpu/harness/comparer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdlib>
#include <cstring>

namespace cpu_test {
namespace {

// Complex tensors count as twice as many reals.
DType real_of(DType dtype) {
  return dtype == DType::complex64 ? DType::float32 : dtype == DType::complex128 ? DType::float64 : dtype;
}
int64_t reals_in(const Tensor& tensor) {
  return tensor.size() * size_of(tensor.dtype()) / size_of(real_of(tensor.dtype()));
}

template <class Visit>
void with_elements(const Tensor& tensor, const Visit& visit) {
  switch (real_of(tensor.dtype())) {
    case DType::float64:
      return visit(tensor.data<double>());
    case DType::float32:
      return visit(tensor.data<float>());
    case DType::int64:
      return visit(tensor.data<int64_t>());
    case DType::int32:
      return visit(tensor.data<int32_t>());
    case DType::int8:
      return visit(tensor.data<int8_t>());
    default:
      return visit(tensor.data<uint16_t>());
  }
}

// Cuts off the bits that do not fit. Subnormal float16 values are not needed.
uint16_t to_16_bits(float value, DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == DType::bfloat16) return bits >> 16;
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  const uint32_t field = value == 0             ? 0
                         : std::isfinite(value) ? (magnitude >> 13) - (112 << 10)
                                                : (magnitude >> 13) & 0x7FFF;
  return (bits >> 16 & 0x8000) | field;
}

double from_16_bits(uint16_t bits, DType dtype) {
  if (dtype == DType::bfloat16) return std::bit_cast<float>(uint32_t{bits} << 16);
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double magnitude =
      exponent == 31 ? (fraction == 0 ? INFINITY : NAN)
                     : std::ldexp(fraction + (exponent == 0 ? 0 : 1024), std::max(exponent, 1) - 25);
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values(reals_in(tensor));
  const DType dtype = tensor.dtype();
  with_elements(tensor, [&]<class T>(T* data) {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = std::is_same_v<T, uint16_t> ? from_16_bits(data[i], dtype) : static_cast<double>(data[i]);
    }
  });
  return values;
}

double accuracy_of(DType dtype) {
  return dtype == DType::bfloat16  ? 0x1p-7
         : dtype == DType::float16 ? 0x1p-10
         : dtype == DType::float32 ? 1e-5
                                   : 1e-13;
}

}  // namespace

const kernels::Runtime& runtime() {
  static const kernels::Runtime shared;
  return shared;
}

void for_each_seed(const std::function<void(Comparer&)>& check) {
  const char* rounds = std::getenv("KERNELS_TEST_ROUNDS");
  for (int64_t seed = 0; seed < (rounds != nullptr ? std::stoll(rounds) : 60); ++seed) {
    CAPTURE(seed);
    Comparer comparer(seed);
    check(comparer);
  }
}

std::shared_ptr<void> fenced(size_t bytes, bool at_end) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t inner = (bytes + page - 1) / page * page;
  auto* start =
      static_cast<char*>(mmap(nullptr, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED || mprotect(start + page, inner, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  std::memset(start + page, 0xFF, inner);
  return {start + page + (at_end ? inner - bytes : 0), [=](void*) { munmap(start, inner + 2 * page); }};
}

Tensor Comparer::garbage(const Shape& shape, const Shape& strides, DType dtype) {
  const auto memory = fenced(Tensor(nullptr, dtype, shape).size() * size_of(dtype), between(0, 2) != 0);
  return {memory.get(), dtype, shape, strides, kernels::kHost, 0, memory};
}

Tensor Comparer::filled(const Shape& shape, DType dtype, Layout layout, const std::function<double()>& next) {
  Tensor tensor = garbage(shape, kernels::dense_strides(shape, layout), dtype);
  with_elements(tensor, [&, count = reals_in(tensor)]<class T>(T* data) {
    for (int64_t i = 0; i < count; ++i) {
      data[i] = std::is_same_v<T, uint16_t> ? to_16_bits(next(), dtype) : static_cast<T>(next());
    }
  });
  return tensor;
}

Tensor Comparer::integers(const Shape& shape, DType dtype, Layout layout, bool specials) {
  const int64_t highest = specials ? between(0, 8) : 8;
  return filled(shape, dtype, layout, [&] {
    if (specials && between(0, 500) == 0) return one_of<double>({NAN, INFINITY, -INFINITY});
    return specials && between(0, 9) == 0 ? -0.0 : static_cast<double>(between(-8, highest));
  });
}

Tensor Comparer::like(const Tensor& tensor) {
  return integers(tensor.shape(), tensor.dtype(),
                  tensor.strides() == kernels::dense_strides(tensor.shape()) ? Layout::NCHW : Layout::NHWC);
}

std::vector<Tensor> Comparer::compare(const std::string& op, const std::vector<Tensor>& inputs,
                                      const Attrs& attrs, double roundings, double scale) {
  const auto run_on = [&](const char* backend, int threads) {
    const kernels::Plan plan = runtime().op(op, backend).prepare(inputs, attrs, {.threads = threads});
    std::vector<Tensor> outputs;
    for (size_t i = 0; plan.output(i) != nullptr; ++i) {
      const Tensor like(*plan.output(i));
      outputs.push_back(garbage(like.shape(), like.strides(), like.dtype()));
    }
    const size_t bytes = (plan.workspace_bytes() + 255) / 256 * 256;
    plan.run(inputs, outputs, {.workspace = fenced(bytes, true).get(), .workspace_bytes = bytes});
    return outputs;
  };
  std::vector<Tensor> expected = run_on("reference", 1);
  const int threads = one_of({1, 2, 7});
  const std::vector<Tensor> actual = run_on("cpu", threads);
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::vector<double> want = values_of(expected[output]);
    const std::vector<double> got = values_of(actual[output]);
    const double tolerance = roundings * accuracy_of(real_of(expected[output].dtype()));
    for (size_t i = 0; i < want.size(); ++i) {
      if (got[i] == want[i] && (roundings > 0 || std::signbit(got[i]) == std::signbit(want[i]))) continue;
      if (std::isnan(got[i]) && std::isnan(want[i])) continue;
      if (std::abs(got[i] - want[i]) < tolerance * std::max(std::abs(want[i]), scale)) continue;
      FAIL(op << " on " << threads << " threads, output " << output << "[" << i << "]: " << got[i] << " for "
              << want[i]);
    }
  }
  return expected;
}

}  // namespace cpu_test
