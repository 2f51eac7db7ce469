// The windows of fractional pooling. They are placed on the device, since a copy from the host could not be
// captured in a graph. No product here feeds a sum, so nothing can be fused.
#include "common/divisor.hpp"
#include "pool/pool.hpp"

namespace kernels::gpu {
namespace {

struct FractionalAxis {
  int64_t in;
  int64_t out;
  int64_t kernel;
  float alpha;
  float shift;
  int64_t* starts;
};

// One thread has a whole axis, because each disjoint window depends on the one before.
struct PlaceWindows {
  using Index = int32_t;

  FractionalAxis axes[3];

  GPU_INLINE void operator()(Index item) const {
    const FractionalAxis& axis = axes[item];
    const auto origin = static_cast<int64_t>(axis.shift * axis.alpha);
    int64_t start = -1;
    for (int64_t i = 0; i < axis.out; ++i) {
      const auto wanted = static_cast<int64_t>((static_cast<float>(i) + axis.shift) * axis.alpha) - origin;
      if (axis.kernel == 0) {
        start = least(most(wanted, start + 1), axis.in - axis.out + i);
      } else {
        start = i + 1 == axis.out ? axis.in - axis.kernel : least(wanted, axis.in - axis.kernel);
      }
      axis.starts[i] = start;
    }
    axis.starts[axis.out] = axis.in;
  }
};

FractionalAxis describe(const plugin::Axis& axis, float u, int64_t* starts) {
  const auto real = [](int64_t value) { return static_cast<float>(value); };
  if (axis.kernel > 0) {
    const float alpha = axis.out > 1 ? real(axis.in - axis.kernel) / real(axis.out - 1) : 0;
    return {axis.in, axis.out, axis.kernel, alpha, u, starts};
  }
  const float alpha = real(axis.in) / real(axis.out);
  const int64_t base = axis.in / axis.out;
  const float room =
      std::min(real(base + 2) / alpha - 1, real(axis.in + 1 - base) / alpha - real(axis.out - 1));
  return {axis.in, axis.out, 0, alpha, u * room, starts};
}

}  // namespace

void place_fractional_windows(const Queue& queue, const plugin::Pooling& pooling, float u, int64_t* starts) {
  PlaceWindows functor{};
  for (size_t i = 0; i < 3; ++i) {
    functor.axes[i] = describe(pooling.axes[i], u, starts);
    starts += pooling.axes[i].out + 1;
  }
  launch(queue, 3, functor);
}

}  // namespace kernels::gpu
