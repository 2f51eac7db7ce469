// Pooling, unpooling and their gradients. docs/use/operators.md has the cases that are declined here.
#include <cmath>

#include "adapters/common/scan.hpp"
#include "adapters/paddle/request.hpp"
#include "adapters/paddle/threads.hpp"

namespace kernels::paddle {
namespace {

// Paddle's maxima start from -FLT_MAX in every dtype, and its Lp sums are float32.
constexpr double kLargest = 1e38;

void require_at_most(const Request& request, const View& tensor, double limit) {
  if (!request.has_original()) return;
  require(tensor.data != nullptr && tensor.is_dense(Layout::NCHW), "an input that is a view");
  require(!adapters::has_magnitude_above(tensor, limit, thread_pool()), "a NaN, an infinity or a huge value");
}

bool has_equal_ends(const Ints& paddings, size_t axes) {
  for (size_t axis = 0; axis < axes && paddings.size() == 2 * axes; ++axis) {
    if (paddings[2 * axis] != paddings[2 * axis + 1]) return false;
  }
  return true;
}

// Returns whether it is a maximum.
bool check_windows(const Request& request) {
  const bool is_max = request.is("pooling_type", "max"), adaptive = request["adaptive"].integer != 0;
  require(is_max || request.is("pooling_type", "avg"), "an unknown pooling_type");
  require(!is_max || !adaptive, "Paddle's adaptive maximum has sliding windows");
  const bool counts_padding = !is_max && !adaptive && request["global_pooling"].integer == 0 &&
                              request["exclusive"].integer == 0 && !request.is("padding_algorithm", "VALID");
  require(!counts_padding || (!request.is("padding_algorithm", "SAME") &&
                              has_equal_ends(request.ints("paddings"), request.inputs[0].rank() - 2)),
          "an average that counts unequal padding");
  return is_max;
}

void pool(Request& request) {
  const bool is_max = check_windows(request);
  request.run();
  if (is_max) require_at_most(request, request.outputs[0], kLargest);
}

void pool_grad(Request& request) {
  if (check_windows(request)) {
    require_at_most(request, request.inputs[0], INFINITY);  // Paddle's output may have skipped a NaN
    require_at_most(request, request.inputs[1], kLargest);
  } else {
    require(request.inputs[2].dtype != DType::float64, "Paddle's reciprocal is float32");
  }
  request.run();
}

void pool_double_grad(Request& request) {
  require(!check_windows(request), "Paddle has no second order for a maximum");
  request.run("pool2d");
}

// Returns the largest result whose power Paddle can hold.
double check_lp(const Request& request) {
  const double power = request["norm_type"].real;
  require(request.inputs[0].dtype != DType::float64, "Paddle's powers are float32");
  require(request.is("pooling_type", "lp") && power >= 1 && std::isfinite(power),
          "a norm_type that is below 1 or infinite");
  return std::pow(kLargest, 1 / power);
}

void lp_pool(Request& request) {
  const double limit = check_lp(request);
  request.run();
  require_at_most(request, request.outputs[0], limit);
}

void lp_pool_grad(Request& request) {
  require_at_most(request, request.inputs[1], check_lp(request));
  require(!request.has_original() || !adapters::has_zero(request.inputs[1], thread_pool()),
          "Paddle's gradient is NaN where the output is 0");
  request.run();
}

void pool_with_index(Request& request) {
  require(request.ints("paddings").size() + 2 == request.inputs[0].rank(), "two paddings for an axis");
  request.run();
  require_at_most(request, request.outputs[0], kLargest);
}

void fractional_pool(Request& request) {
  require(request["random_u"].real != 0, "Paddle draws u from its own generator");
  require(
      request.ints("kernel_size").product() == 0 || std::ranges::count(request.ints("output_size"), 1) == 0,
      "a single fractional window");
  request.run();
  require_at_most(request, request.outputs[0], kLargest);
}

constexpr std::array kLp{"kernel_size", "strides",           "paddings",     "ceil_mode",
                         "exclusive",   "data_format",       "pooling_type", "global_pooling",
                         "adaptive",    "padding_algorithm", "norm_type"};
constexpr auto kPool = std::span(kLp).first<kLp.size() - 1>();
constexpr std::array kIndexed{"kernel_size",    "strides",  "paddings",
                              "global_pooling", "adaptive", "ceil_mode"};
constexpr std::array kFractional{"output_size", "kernel_size", "random_u", "return_mask"};
// Paddle ignores the data_format of unpooling.
constexpr std::array<const char*, 5> kUnpool{nullptr, nullptr, nullptr, "output_size", nullptr};

constexpr Kernel kPoolingKernels[] = {
    {"pool2d", "TLLLBBSSBBSO", kPool, pool},
    {"pool3d", "TLLLBBSSBBSO", kPool, pool},
    {"pool2d_grad", "TTTLLLBBSSBBSO", kPool, pool_grad},
    {"pool3d_grad", "TTTLLLBBSSBBSO", kPool, pool_grad},
    {"pool2d_double_grad", "TLLLBBSSBBSO", kPool, pool_double_grad},
    {"lp_pool2d", "TLLLBBSSBBSFO", kLp, lp_pool},
    {"lp_pool2d_grad", "TTTLLLBBSSBBSFO", kLp, lp_pool_grad},
    {"max_pool2d_with_index", "TLLLBBBOO", kIndexed, pool_with_index},
    {"max_pool3d_with_index", "TLLLBBBOO", kIndexed, pool_with_index},
    {"max_pool2d_with_index_grad", "TTTLLLBBBO", kIndexed, as_it_comes},
    {"max_pool3d_with_index_grad", "TTTLLLBBBO", kIndexed, as_it_comes},
    {"fractional_max_pool2d", "TLLFBOO", kFractional, fractional_pool},
    {"fractional_max_pool3d", "TLLFBOO", kFractional, fractional_pool},
    {"fractional_max_pool2d_grad", "TTTLLFBO", kFractional, as_it_comes},
    {"fractional_max_pool3d_grad", "TTTLLFBO", kFractional, as_it_comes},
    {"unpool", "TTLLLLSO", kUnpool, as_it_comes},
    {"unpool3d", "TTLLLLSO", kUnpool, as_it_comes},
    {"unpool_grad", "TTTTLLLLSO", kUnpool, as_it_comes},
    {"unpool3d_grad", "TTTTLLLLSO", kUnpool, as_it_comes},
};

}  // namespace

std::span<const Kernel> pooling_kernels() { return kPoolingKernels; }

}  // namespace kernels::paddle
