// The backend "inexact": one sound convolution, which shadows copies of it that each break one rule of the
// accuracy contract or trust fresh memory. `kernelctl check` passes all of them unless it is given a flag.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <kernels/passes.hpp>
#include <memory>

namespace {

using namespace kernels;
using namespace kernels::plugin;

enum class Fault {
  none,
  reruns_everything,   // in another precision, after a huge value or one that is not finite
  shares_error,        // among the results of a row, as a transform does
  long_float_sums,     // which drift on constant data
  multiplies_padding,  // as zeros
  flushes,
  trusts_malloc,     // to give zeros
  trusts_allocator,  // likewise
};

// So large a block comes straight from the operating system, as zeros.
constexpr size_t kFreshFloats = 9 << 20;

template <Fault kFault>
class Convolve {
 public:
  explicit Convolve(const Problem& problem) : layer_(problem), direction_(problem.direction()) {
    require(layer_.spatial_rank == 2, "needs two dimensions");
  }

  void run(const Run& run) const {
    auto* result = run.output<float>(0);
    const int64_t count = element_count(run.problem().output(0));
    std::ranges::copy(kFault == Fault::long_float_sums ? sums<float>(run) : sums<double>(run), result);
    const bool is_usual =
        std::all_of(result, result + count, [](float sum) { return std::abs(sum) < 1e20F; });
    if (kFault == Fault::reruns_everything && !is_usual) std::ranges::copy(sums<float>(run), result);
    const int64_t width = run.problem().output(0).shape[3];
    for (float* row = result; row < result + count; row += width) spoil({row, row + width});
    const float start = fresh_number(run.problem());
    for (int64_t i = 0; i < count; ++i) result[i] += start;
  }

 private:
  static void spoil(std::span<float> row) {
    float largest = 0;
    for (const float sum : row) largest = std::max(largest, std::isfinite(sum) ? std::abs(sum) : 0);
    for (float& sum : row) {
      if (kFault == Fault::shares_error) sum = sum + largest - largest;
      if (kFault == Fault::flushes && std::fpclassify(sum) == FP_SUBNORMAL) sum = 0;
    }
  }

  static float fresh_number(const Problem& problem) {
    if (kFault != Fault::trusts_malloc && kFault != Fault::trusts_allocator) return 0;
    const KernelsHost& host = *problem.raw().host;
    constexpr size_t kBytes = kFreshFloats * sizeof(float);
    void* block = kFault == Fault::trusts_malloc ? std::malloc(kBytes)
                                                 : host.allocate(host.context, kHost, kBytes, nullptr);
    if (block == nullptr) throw std::bad_alloc();
    // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): that is the fault.
    const float number = static_cast<volatile float*>(block)[kFreshFloats - 1];
    kFault == Fault::trusts_malloc ? std::free(block) : host.deallocate(host.context, kHost, block, nullptr);
    return number;
  }

  // Calls visit(input, filter, output) with the positions of each term. `input` is -1 in the padding.
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    const Axis& down = layer_.axes[1];
    const Axis& across = layer_.axes[2];
    for (int64_t plane = 0; plane < layer_.batch * layer_.out_channels; ++plane) {
      const int64_t channel = plane % layer_.out_channels;
      const int64_t first = plane / layer_.group_out() * layer_.group_in();
      for (int64_t weight = 0; weight < layer_.group_in() * layer_.taps(); ++weight) {
        const int64_t tap = weight % layer_.taps();
        const int64_t source = (first + weight / layer_.taps()) * layer_.in_plane();
        for (int64_t row = 0; row < down.out; ++row) {
          const int64_t y = row * down.stride - down.pad_before + tap / across.kernel * down.dilation;
          int64_t x = tap % across.kernel * across.dilation - across.pad_before;
          for (int64_t column = 0; column < across.out; ++column, x += across.stride) {
            const bool inside = y >= 0 && y < down.in && x >= 0 && x < across.in;
            visit(inside ? source + y * across.in + x : -1,
                  channel * layer_.group_in() * layer_.taps() + weight,
                  (plane * down.out + row) * across.out + column);
          }
        }
      }
    }
  }

  template <class Sum>
  std::vector<float> sums(const Run& run) const {
    std::vector<Sum> all(element_count(run.problem().output(0)));
    const auto* first = run.input<float>(0);
    const auto* second = run.input<float>(1);
    const bool is_forward = direction_ == Direction::forward;
    const bool is_input_grad = direction_ == Direction::input_grad;
    for_each_term([&](int64_t input, int64_t filter, int64_t output) {
      if (input < 0 && (kFault != Fault::multiplies_padding || is_input_grad)) return;
      if (is_input_grad) {
        all[input] += Sum{first[output]} * second[filter];
      } else {
        all[is_forward ? output : filter] +=
            Sum{input < 0 ? 0 : first[input]} * second[is_forward ? filter : output];
      }
    });
    return {all.begin(), all.end()};
  }

  Convolution layer_;
  Direction direction_;
};

template <Fault kFault>
void add(std::vector<KernelsKernel>& kernels, const char* name) {
  for (const char* pass : {"conv_forward", "conv_input_grad", "conv_filter_grad"}) {
    kernels.push_back(kernel<Convolve<kFault>>(name, pass, "inexact", Layout::NCHW, {DType::float32},
                                               -static_cast<int>(kFault)));
  }
}

std::vector<KernelsKernel> all_kernels() {
  std::vector<KernelsKernel> kernels;
  add<Fault::none>(kernels, "sound");
  add<Fault::reruns_everything>(kernels, "reruns_everything");
  add<Fault::shares_error>(kernels, "shares_error");
  add<Fault::long_float_sums>(kernels, "long_float_sums");
  add<Fault::multiplies_padding>(kernels, "multiplies_padding");
  add<Fault::flushes>(kernels, "flushes");
  add<Fault::trusts_malloc>(kernels, "trusts_malloc");
  add<Fault::trusts_allocator>(kernels, "trusts_allocator");
  return kernels;
}

}  // namespace

const KernelsPlugin* kernels_plugin() {
  static constexpr std::array kBackends{backend("inexact")};
  static const std::vector<KernelsKernel> kernels = all_kernels();
  static const KernelsPlugin plugin = table("inexact", "1", kernels, kBackends);
  return &plugin;
}
