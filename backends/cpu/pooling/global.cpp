// The gradient of an average over the whole image: each channel's share, repeated.
#include <kernels/passes.hpp>

#include "pooling/kernels.hpp"
#include "pooling/windows.hpp"
#include "tile/copy.hpp"

#define HWY_TARGET_INCLUDE "pooling/global.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
class GlobalAverageGrad : public Kernel {
 public:
  GlobalAverageGrad(const plugin::Pooling& pooling, int threads)
      : plane_(pooling.in_plane()),
        channels_(pooling.layout == Layout::NHWC ? pooling.channels : 1),
        copy_(row_copier(sizeof(T))),
        loop_(threads, pooling.batch * pooling.channels / channels_ * plane_,
              static_cast<double>(channels_ * sizeof(T))) {}

  void run(const Run& run) const override {
    const T* out_grad = run.input<T>(0);
    T* x_grad = run.output<T>(0);
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
      while (begin < end) {
        const int64_t image = begin / plane_;
        const int64_t pixels = std::min(end, (image + 1) * plane_) - begin;
        T* to = x_grad + begin * channels_;
        if (channels_ > 1) {
          divide(out_grad + image * channels_, to, channels_);
          repeat(to, to + channels_, {pixels - 1, channels_, {0, channels_}, {1, 1}});
          begin += pixels;
        } else {
          std::array<T, 64> shares;
          const int64_t planes =
              pixels < plane_ ? 1 : std::min<int64_t>(shares.size(), (end - begin) / plane_);
          divide(out_grad + image, shares.data(), planes);
          repeat(shares.data(), to, {planes, pixels, {1, plane_}, {0, 1}});
          begin += planes * pixels;
        }
      }
    });
  }

 private:
  void divide(const T* from, T* to, int64_t count) const {
    const Tag<T> d;
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      store_n(hn::Div(load_n(d, from + i, count - i), hn::Set(d, plane_)), d, to + i, count - i);
    }
  }
  void repeat(const T* from, T* to, const Rows& rows) const {
    copy_(reinterpret_cast<const std::byte*>(from), reinterpret_cast<std::byte*>(to), rows);
  }

  int64_t plane_;
  int64_t channels_;  // of a pixel
  MoveRows copy_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_global_average_grad(const Problem& problem) {
  const plugin::Pooling pooling(problem);
  require(is_global(pooling), "needs one window, which is the image");
  return make_for_dtype<GlobalAverageGrad>(pooling.dtype, pooling, problem.threads());
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_global_average_grad)
