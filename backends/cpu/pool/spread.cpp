// The gradient of an average whose windows are large and do not overlap. Each window's inputs get one value,
// so a row is a few runs to fill, and needs no table.
#include "platform/tuning.hpp"
#include "pool/batch.hpp"
#include "pool/kernels.hpp"
#include "pool/windows.hpp"

#define HWY_TARGET_INCLUDE "pool/spread.cpp"
#include <hwy/foreach_target.h>

#include "tile/loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class Spread final : public Kernel {
 public:
  explicit Spread(const Problem& problem)
      : batch_(Batch::of(problem)),
        windows_(windows_of(plugin::Pooling(problem), true, !problem.flag("exclusive"))),
        pieces_(Tiling::even(windows_[2].targets(), tuning::kMostElementwiseTile / batch_.channels)),
        loop_(problem.threads(),
              batch_.images * windows_[0].targets() * windows_[1].targets() * pieces_.count(),
              2.0 * pieces_.size * batch_.channels * sizeof(T)) {
    detail = "runs of one value";
  }

  void run(const Run& run) const override {
    const PoolOperand out_grad = batch_.input(run, 0), x_grad = batch_.output(run, 0);
    const Dims grid{batch_.images, windows_[0].targets(), windows_[1].targets(), pieces_.count()};
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
      for_each_box(grid, grid, {begin, end}, [&](const auto& box) HWY_ATTR {
        const Range columns{pieces_[box[kWidth].begin].begin, pieces_[box[kWidth].end - 1].end};
        // Images share the work of finding their windows, if they are evenly spaced.
        const bool has_gaps = out_grad.strides.sample_gap != 0 || x_grad.strides.sample_gap != 0;
        const int64_t together =
            has_gaps ? 1
                     : std::max(tuning::kLeastSpreadImages,
                                tuning::kLeastElementwiseTile / (targets_of(windows_) * batch_.channels));
        for (int64_t image = box[kBatch].begin; image < box[kBatch].end; image += together) {
          const Planes planes{reinterpret_cast<const T*>(batch_.start_of(out_grad, image)), out_grad.strides,
                              reinterpret_cast<T*>(batch_.start_of(x_grad, image)), x_grad.strides,
                              std::min(together, box[kBatch].end - image)};
          for (int64_t z = box[kDepth].begin; z < box[kDepth].end; ++z) {
            for (int64_t y = box[kHeight].begin; y < box[kHeight].end; ++y) spread_row(planes, z, y, columns);
          }
        }
      });
    });
  }

 private:
  using Real = Compute<T>;

  struct Planes {
    const T* from;
    PoolStrides from_strides;
    T* to;
    PoolStrides to_strides;
    int64_t count;
  };

  HWY_FLATTEN void spread_row(Planes planes, int64_t z, int64_t y, Range columns) const {
    const auto& [depth, height, width] = windows_;
    const AxisWindows::Taps slice = depth.at(z), line = height.at(y);
    planes.to += (z * height.targets() + y) * width.targets() * planes.to_strides.pixel;
    int64_t done = columns.begin;
    if (slice.count > 0 && line.count > 0) {
      planes.from +=
          (slice.first * height.sources() + line.first) * width.sources() * planes.from_strides.pixel;
      const int64_t lines = depth.divisor(slice.first) * height.divisor(line.first);
      const Range outputs = width.reach(columns);
      for (int64_t output = outputs.begin; output < outputs.end; ++output) {
        const Range run = width.window_of(output).within(columns);
        fill(planes, {done, run.begin}, nullptr, 0);
        fill(planes, run, planes.from + output * planes.from_strides.pixel,
             1 / static_cast<Real>(lines * width.divisor(output)));
        done = run.end;
      }
    }
    fill(planes, {done, columns.end}, nullptr, 0);
  }

  // Gives some pixels of each plane the values of one, times a weight, or without one zeros.
  HWY_INLINE void fill(const Planes& planes, Range pixels, const T* first, Real weight) const {
    const Tag<T> d;
    const int64_t channels = batch_.channels;
    for (int64_t i = 0; !pixels.empty() && i < planes.count; ++i) {
      const T* const values = first != nullptr ? first + i * planes.from_strides.image : nullptr;
      T* const to = planes.to + i * planes.to_strides.image + pixels.begin * planes.to_strides.pixel;
      if (channels == 1) {
        const auto share = hn::Set(d, values != nullptr ? load_one(values) * weight : 0);
        if (pixels.size() < kLanes<T>) {
          store_n(share, d, to, pixels.size());
        } else {
          cover(pixels.size(), kLanes<T>, [&](int64_t x) SIMD_INLINE { store(share, d, to + x); });
        }
        continue;
      }
      for (int64_t x = 0; x < pixels.size(); ++x) {
        cover(channels, kLanes<T>, [&](int64_t at) SIMD_INLINE {
          store(values != nullptr ? hn::Mul(load(d, values + at), hn::Set(d, weight)) : hn::Zero(d), d,
                to + x * planes.to_strides.pixel + at);
        });
      }
    }
  }

  Batch batch_;
  Windows windows_;
  Tiling pieces_;  // of a row
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_typed_spread(const Problem& problem) {
  return make_for_dtype<Spread>(problem.dtype(), problem);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Offer kernels::cpu::make_pool_spread(const Problem& problem) {
  const plugin::Pooling pooling(problem);
  const int64_t channels = Batch::of(problem).channels;
  Objection objection(problem);
  objection.require(pooling.window == plugin::Window::sliding &&
                        std::ranges::all_of(pooling.axes,
                                            [](const plugin::Axis& axis) {
                                              return axis.dilation == 1 &&
                                                     (axis.out == 1 || axis.stride >= axis.kernel);
                                            }),
                    "needs undilated sliding windows that do not overlap");
  objection.require(channels == 1 || channels * int64_t{sizeof(float)} >= machine().vector_bytes,
                    "needs a vector of channels, or planes");
  if (objection) return objection;
  const Windows windows = windows_of(pooling, false);
  objection.prefer(channels == 1
                       ? windows[2].most_taps() >= tuning::kLeastSpreadRun
                       : taps_of(windows) > tuning::kMostStreamTaps && sources_of(windows) > taps_of(windows),
                   "the windows are small");
  if (objection) return objection;
  return KERNELS_DISPATCH(make_typed_spread)(problem);
}
#endif
