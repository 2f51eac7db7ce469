#include "program/one_function.hpp"

namespace kernels::gpu {
namespace {

template <class T>
struct ApplyFunction {
  using Index = int32_t;
  static constexpr int kLanes = kAccessBytes / sizeof(T), kPacks = 2, kResidentBlocks = 8;

  OneFunction form;
  Index packs;
  const T* first;
  const T* second;  // may be null
  T* out;

  // A block has a run of packs, which its threads take in turn.
  GPU_INLINE void operator()(Index item) const {
    const Index start = item / kBlockThreads * (kBlockThreads * kPacks) + item % kBlockThreads;
    const auto for_each_pack = [&](const auto& visit) {
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        if (const Index at = start + pack * kBlockThreads; at < packs) visit(pack, at * kLanes);
      }
    };
    Pack<Pack<T, kLanes>, kPacks> xs{}, others{};
    for_each_pack([&](int pack, Index at) {
      xs.lane[pack] = load<kLanes>(first + at);
      if (second != nullptr) others.lane[pack] = load<kLanes>(second + at);
    });
    const auto finish = [&](const auto& function) {
      for_each_pack([&](int pack, Index at) {
        Pack<float, kLanes> results = convert<float>(xs.lane[pack]);
        const Pack<float, kLanes> own = convert<float>(others.lane[pack]);
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          results.lane[i] = function(results.lane[i], form.takes_constant ? form.constant : own.lane[i]);
          if (form.multiplies) results.lane[i] *= own.lane[i];
        }
        store(out + at, convert<T>(results));
      });
    };
    switch (form.operation) {
#define GPU_CASE(name, result) \
  case Operation::name:        \
    return finish([](float x, [[maybe_unused]] float y) { return result; });
      GPU_FUNCTIONS(GPU_CASE)
#undef GPU_CASE
      default:
        return finish([&](float x, float y) { return x > 0 ? y : form.constant; });
    }
  }
};

}  // namespace

std::optional<OneFunction> OneFunction::of(const Code& code, std::span<const Stream> streams,
                                           int64_t positions) {
  const DType dtype = streams.back().dtype;
  const auto is_dense = [&](const Stream& stream) {
    return stream.dtype == dtype && stream.axes.size() == 1 && stream.axes[0].stride == 1;
  };
  const std::vector<Step>& steps = code.steps;
  if (dtype == DType::float64 || streams.size() > 3 || !std::ranges::all_of(streams, is_dense) ||
      !fits_narrow({positions}) || positions * size_of(dtype) % kAccessBytes != 0 || steps.size() < 3 ||
      steps.size() > 4 || steps[0].source != Source::stream)
    return std::nullopt;
  const auto reads_second = [&](const Step& step) {
    return step.source == Source::stream && step.index != steps[0].index;
  };
  OneFunction form{.dtype = dtype,
                   .positions = static_cast<int32_t>(positions),
                   .operation = steps[1].operation,
                   .first = steps[0].index};
  const Step &function = steps[1], &last = steps[steps.size() - 2];
  if (function.operation == Operation::choose) {
    if (!reads_second(function) || last.source != Source::constant) return std::nullopt;
    form.constant = static_cast<float>(code.constants[last.index]);
    return form;
  }
  if (function.operation == Operation::plus) form.operation = Operation::add;
  if (function.operation == Operation::times) form.operation = Operation::multiply;
  form.takes_constant = function.source == Source::constant || form.operation != function.operation;
  if (form.takes_constant) form.constant = static_cast<float>(code.constants[function.index]);
  form.multiplies = steps.size() == 4;
  const bool is_known = form.operation >= Operation::add &&
                        (function.source != Source::stream || reads_second(function)) &&
                        (!form.multiplies || (last.operation == Operation::multiply && reads_second(last)));
  return is_known ? std::optional(form) : std::nullopt;
}

bool OneFunction::operator()(const Queue& queue, std::span<const void* const> data) const {
  const void *x = data[first], *second = data.size() > 2 ? data[1 - first] : nullptr;
  if (alignment_of({x, second, data.back()}) != kAccessBytes) return false;
  const auto start = [&]<class T>(T) {
    using Functor = ApplyFunction<T>;
    const int32_t packs = positions / Functor::kLanes;
    launch(queue, ceil_divide(packs, kBlockThreads * Functor::kPacks) * kBlockThreads,
           Functor{*this, packs, static_cast<const T*>(x), static_cast<const T*>(second),
                   static_cast<T*>(const_cast<void*>(data.back()))});
  };
  dtype == DType::float32   ? start(float{})
  : dtype == DType::float16 ? start(__half{})
                            : start(__nv_bfloat16{});
  return true;
}

}  // namespace kernels::gpu
