// The pass `convert`. A run of elements goes through a buffer of a type that holds them exactly.
#include <functional>
#include <kernels/conversion.hpp>

#include "elementwise/kernels.hpp"
#include "tile/pack.hpp"

namespace kernels::cpu {
namespace {

constexpr int64_t kConvertedRun = 2048;

using ConvertRun = void (*)(const void* from, void* to, int64_t count);

// 16-bit floats are stored from floats that are rounded to odd.
struct OddFloat;

template <class From, class To>
void convert_run(const void* from, void* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const From value = static_cast<const From*>(from)[i];
    if constexpr (std::is_same_v<To, OddFloat>) {
      static_cast<float*>(to)[i] = plugin::round_to_odd(value);
    } else {
      static_cast<To*>(to)[i] = plugin::converted<To>(value);
    }
  }
}

template <class Visit>
ConvertRun with_integer_type(DType dtype, const Visit& visit) {
  if (dtype == DType::bool_) return visit(plugin::Flag{});
  if (dtype == DType::uint8) return visit(uint8_t{});
  if (dtype == DType::int8) return visit(int8_t{});
  if (dtype == DType::int16) return visit(int16_t{});
  return dtype == DType::int32 ? visit(int32_t{}) : visit(int64_t{});
}

template <class Exact>
ConvertRun run_from(DType to) {
  if (kIntegers.contains(to)) return with_integer_type(to, []<class T>(T) { return &convert_run<Exact, T>; });
  if (to == DType::float64) return convert_run<Exact, double>;
  return to == DType::float32 ? convert_run<Exact, float> : convert_run<Exact, OddFloat>;
}

class Convert final : public Kernel {
 public:
  explicit Convert(const Problem& problem)
      : from_(problem.dtype()),
        to_(from_dlpack(problem.output(0).dtype)),
        count_(plugin::element_count(problem.input(0))),
        loop_(problem.threads(), ceil_div(count_, kConvertedRun),
              static_cast<double>(kConvertedRun * (size_of(from_) + size_of(to_)))) {
    const auto is_short = [](DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; };
    require(kCompiledFloats.contains(DType::float16) || !is_short(to_), "this build has no 16-bit floats");
    const auto add_copier = [&](DType from, DType to) {
      steps_.emplace_back(
          [copier = BlockCopier::copying(from, to)](const void* source, void* target, int64_t count) {
            copier(source, target, {{{count, 1, 1}}});
          });
    };
    if (is_short(from_)) add_copier(from_, DType::float32);
    if (kIntegers.contains(from_)) {
      steps_.emplace_back(with_integer_type(from_, []<class T>(T) { return &convert_run<T, int64_t>; }));
      steps_.emplace_back(run_from<int64_t>(to_));
    } else if (from_ == DType::float64) {
      steps_.emplace_back(run_from<double>(to_));
    } else if (!is_short(to_) && (to_ != DType::float32 || steps_.empty())) {
      steps_.emplace_back(run_from<float>(to_));
    }
    if (is_short(to_)) add_copier(DType::float32, to_);
  }

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      alignas(64) std::array<std::array<std::byte, kConvertedRun * sizeof(double)>, 2> buffers;
      for (int64_t first = begin * kConvertedRun; first < std::min(end * kConvertedRun, count_);
           first += kConvertedRun) {
        const void* from = run.input<std::byte>(0) + first * size_of(from_);
        for (size_t i = 0; i < steps_.size(); ++i) {
          void* to =
              i + 1 < steps_.size() ? buffers[i].data() : run.output<std::byte>(0) + first * size_of(to_);
          steps_[i](std::exchange(from, to), to, std::min(kConvertedRun, count_ - first));
        }
      }
    });
  }

 private:
  DType from_, to_;
  int64_t count_;
  ParallelLoop loop_;
  std::vector<std::function<void(const void* from, void* to, int64_t count)>> steps_;  // at most three
};

}  // namespace

KernelPtr make_convert(const Problem& problem) { return std::make_unique<Convert>(problem); }

}  // namespace kernels::cpu
