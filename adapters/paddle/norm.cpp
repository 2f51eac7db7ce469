// Batch, group and instance norm, and their gradients.
#include <cstring>

#include "adapters/common/scan.hpp"
#include "adapters/paddle/request.hpp"
#include "adapters/paddle/threads.hpp"

namespace kernels::paddle {
namespace {

// Paddle passes x through where a channel has one value, and has no answer to 0 / 0.
void check_batch_norm(const Request& request, const View& statistic, bool uses_running) {
  require(uses_running || request.inputs[0].shape.product() > statistic.shape.product(),
          "one value in a channel");
  require(request["epsilon"].real > 0, "an epsilon that is not positive");
  require(request.is("data_format", "NCHW") || request.is("data_format", "NHWC"), "another data_format");
}

void batch_norm(Request& request) {
  constexpr size_t kSavedMean = 3, kSavedVariance = 4, kReserveSpace = 5;
  const View& mean = request.inputs[1];
  const bool uses_running = request["use_global_stats"].integer != 0 ||
                            (request["is_test"].integer != 0 && request["trainable_statistics"].integer == 0);
  check_batch_norm(request, mean, uses_running);
  if (is_declined()) return;
  // What Paddle does not compute, it gives as zeros or empty.
  for (size_t i = uses_running ? kSavedMean : kReserveSpace; i <= kReserveSpace; ++i) {
    if (!request.wants(i)) continue;
    View& unused = request.outputs[i];
    request.allocate(i, mean.dtype, i <= kSavedVariance ? mean.shape : Ints{0});
    if (i <= kSavedVariance) std::memset(unused.data, 0, unused.shape.product() * size_of(unused.dtype));
    unused = {};
    request.drop(i);
  }
  request.run();
}

void batch_norm_infer(Request& request) {
  check_batch_norm(request, request.inputs[1], true);
  request.set(attr("is_test", true));
  request.run("batch_norm");
}

// Unless both are wanted, Paddle computes neither parameter's gradient.
void run_gradient(Request& request) {
  require(request.wants(1) == request.wants(2) || !request.has_original(),
          "the gradient of only one parameter");
  request.run();
}

void batch_norm_grad(Request& request) {
  const bool uses_running = request["is_test"].integer != 0 || request["use_global_stats"].integer != 0;
  check_batch_norm(request, request.inputs[5], uses_running);
  run_gradient(request);
}

// Paddle subtracts the mean's square from that of x. In float32, beyond this ratio of it to the variance, its
// error is more than rounding.
constexpr double kLargestSquaredMean = 1000;

void group_norm(Request& request) {
  require(request.is("data_format", "NCHW") || request.is("data_format", "NHWC"), "another data_format");
  request.run();
  const View &mean = request.outputs[1], &variance = request.outputs[2];
  if (is_declined() || request.inputs[0].dtype != DType::float32 || !mean || !variance) return;
  const double epsilon = request["epsilon"].real;
  for (int64_t i = 0; i < mean.shape.product(); ++i) {
    const double centre = static_cast<const float*>(mean.data)[i];
    require(centre * centre <= kLargestSquaredMean * (static_cast<const float*>(variance.data)[i] + epsilon),
            "a mean far from zero, at which Paddle loses digits");
  }
}

// Paddle recovers the normalised x from y and the scale, and leaves terms out where it has none.
void group_norm_grad(Request& request) {
  const View& scale = request.inputs[1];
  require(!request.has_original() ||
              (scale && scale.is_dense(Layout::NCHW) && !adapters::has_zero(scale, thread_pool())),
          "Paddle has another gradient where the scale is absent or 0");
  request.run();
}

constexpr std::array kBatch{"is_test",     "momentum",         "epsilon",
                            "data_format", "use_global_stats", "trainable_statistics"};
constexpr auto kInfer = std::span(kBatch).subspan<1, 3>();
// Paddle's gradient ignores trainable_statistics.
constexpr std::array<const char*, 6> kBatchGrad{nullptr, "epsilon", "data_format", "is_test",
                                                "use_global_stats"};
constexpr std::array kGroup{"epsilon", "groups", "data_format"};
constexpr auto kInstance = std::span(kGroup).first<1>();
constexpr std::array kLayer{"epsilon", "begin_norm_axis"};

constexpr Kernel kNormKernels[] = {
    {"batch_norm", "TTTttBFFSBBOOOOOO", kBatch, batch_norm},
    {"batch_norm_infer", "TTTTTFFSOOO", kInfer, batch_norm_infer},
    {"batch_norm_grad", "TttttTTtTFFSBBBOOO", kBatchGrad, batch_norm_grad},
    {"group_norm", "TttFISOOO", kGroup, group_norm},
    {"group_norm_grad", "TttTTTTFISOOO", kGroup, group_norm_grad},
    {"instance_norm", "TttFOOO", kInstance, as_it_comes},
    {"instance_norm_grad", "TttTTTFOOO", kInstance, run_gradient},
    {"layer_norm", "TttFIOOO", kLayer, as_it_comes, kLeastScalar},
    {"layer_norm_grad", "TttTTTFIOOO", kLayer, as_it_comes, kLeastScalar},
};

}  // namespace

std::span<const Kernel> norm_kernels() { return kNormKernels; }

}  // namespace kernels::paddle
