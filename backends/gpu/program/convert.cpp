// The pass `convert`. An element goes through a type that holds it exactly, so three kernels serve all pairs
// of dtypes.
#include <kernels/conversion.hpp>

#include "program/kernel.hpp"

namespace kernels::gpu {
namespace {

constexpr int kLanes = 4, kPacks = 4;

template <class T, class Exact>
GPU_INLINE T narrowed(Exact value) {
  if constexpr (std::is_same_v<T, __half> || std::is_same_v<T, __nv_bfloat16>) {
    return static_cast<T>(plugin::round_to_odd(value));
  } else {
    return plugin::converted<T>(value);
  }
}

template <class Visit>
GPU_INLINE void with_integer(DType dtype, const Visit& visit) {
  if (dtype == DType::bool_) return visit(plugin::Flag{});
  if (dtype == DType::uint8) return visit(uint8_t{});
  if (dtype == DType::int8) return visit(int8_t{});
  if (dtype == DType::int16) return visit(int16_t{});
  dtype == DType::int32 ? visit(int32_t{}) : visit(int64_t{});
}

template <class Visit>
GPU_INLINE void with_short_float(DType dtype, const Visit& visit) {
  if (dtype == DType::float16) return visit(__half{});
  dtype == DType::bfloat16 ? visit(__nv_bfloat16{}) : visit(float{});
}

template <class Exact>
struct ConvertElements {
  using Index = int64_t;
  static constexpr int kPackStep = kBlockThreads * kLanes, kPerBlock = kPackStep * kPacks;

  int64_t count;
  DType from_dtype, to_dtype;
  bool aligned;
  const void* from;
  void* to;

  GPU_INLINE void operator()(Index item) const {
    const Index start = item / kBlockThreads * kPerBlock, first = start + item % kBlockThreads * kLanes;
    if (first >= count) return;
    const bool has_packs = aligned && start + kPerBlock <= count;
    const auto left = static_cast<int>(least<Index>(count - first, kPerBlock));
    Pack<Exact, kLanes> values[kPacks];
    const auto read = [&]<class T>(T) {
      const T* data = static_cast<const T*>(from) + first;
      Pack<T, kLanes> packs[kPacks]{};
      if (has_packs) {
        GPU_UNROLL
        for (int pack = 0; pack < kPacks; ++pack) packs[pack] = load<kLanes>(data + pack * kPackStep);
      } else {
        for_each_element(left, [&](int pack, int i) { packs[pack].lane[i] = data[pack * kPackStep + i]; });
      }
      for_each_element(kPerBlock, [&](int pack, int i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
        values[pack].lane[i] = static_cast<Exact>(packs[pack].lane[i]);
      });
    };
    const auto write = [&]<class T>(T) {
      T* data = static_cast<T*>(to) + first;
      Pack<T, kLanes> packs[kPacks];
      for_each_element(kPerBlock,
                       [&](int pack, int i) { packs[pack].lane[i] = narrowed<T>(values[pack].lane[i]); });
      if (!has_packs)
        return for_each_element(left,
                                [&](int pack, int i) { data[pack * kPackStep + i] = packs[pack].lane[i]; });
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) store(data + pack * kPackStep, packs[pack]);
    };
    if constexpr (std::is_integral_v<Exact>) {
      with_integer(from_dtype, read);
    } else if constexpr (std::is_same_v<Exact, float>) {
      with_short_float(from_dtype, read);
    } else {
      read(double{});
    }
    if (to_dtype == DType::float64) return write(double{});
    to_dtype >= DType::float16 ? with_short_float(to_dtype, write) : with_integer(to_dtype, write);
  }

  // Visits a thread's elements that lie less than `end` after its first.
  template <class Visit>
  GPU_INLINE static void for_each_element(int end, const Visit& visit) {
    GPU_UNROLL
    for (int i = 0; i < kPacks * kLanes; ++i) {
      if (i / kLanes * kPackStep + i % kLanes < end) visit(i / kLanes, i % kLanes);
    }
  }
};

}  // namespace

void Convert::run(const Run& run) {
  const DType dtype = run.problem().dtype();
  const int64_t count = plugin::element_count(run.problem().input(0));
  const auto start = [&]<class Exact>(Exact) {
    using Functor = ConvertElements<Exact>;
    launch(Queue::of(run), ceil_divide(count, Functor::kPerBlock) * kBlockThreads,
           Functor{count, dtype, from_dlpack(run.problem().output(0).dtype),
                   alignment_of({run.input(0), run.output(0)}) == kAccessBytes, run.input(0), run.output(0)});
  };
  if (kIntegers.contains(dtype)) return start(int64_t{});
  dtype == DType::float64 ? start(double{}) : start(float{});
}

}  // namespace kernels::gpu
