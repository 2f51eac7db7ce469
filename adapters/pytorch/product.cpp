// The matrix products on which we gain: those with a short side, and on some CPUs all.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

constexpr int64_t kMostThinSide = 8, kLeastThinDepth = 16, kLeastProducts = 1 << 18;

// PyTorch's MKL multiplies 256 bits at a time on AMD's CPUs. From Zen 5 on, which this instruction marks,
// they can do 512.
bool pytorch_uses_half_of_the_cpu() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect");
#else
  return false;
#endif
}

template <size_t kRank>
Results multiply(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0), y = arguments.tensor(1);
  require(x.rank() == kRank && y.rank() == kRank && (kRank == 2 || x.shape[0] == y.shape[0]),
          "factors that do not match");
  const int64_t rows = x.shape[kRank - 2], columns = y.shape[kRank - 1];
  const bool is_thin = std::min(rows, columns) <= kMostThinSide;
  // Its 16-bit products have instructions of their own on some CPUs.
  require(
      x.dtype == DType::float32 && (is_thin || pytorch_uses_half_of_the_cpu() || settings.takes_small_calls),
      "no faster than PyTorch's");
  if (is_declined() || !settings.repays(x.shape.product() * columns, kLeastProducts) ||
      (is_thin && !settings.repays(x.shape[kRank - 1], kLeastThinDepth)))
    return {};
  Call call(settings, "matmul", {x, y}, {});
  Results results{Tensor(x, call.output_shape())};
  call.run({results[0]});
  return results;
}

constexpr Op kProductOps[] = {{"mm", kSignature<"TT">, multiply<2>, kCpu},
                              {"bmm", kSignature<"TT">, multiply<3>, kCpu}};

}  // namespace

std::vector<Entry*> product_ops() { return entries_of<kProductOps>(); }

}  // namespace kernels::pytorch
