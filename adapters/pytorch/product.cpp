// Matrix products with a short side. On the others PyTorch is as fast as we are.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

constexpr int64_t kMostThinSide = 8, kLeastProducts = 1 << 18;

template <size_t kRank>
Results multiply(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0), y = arguments.tensor(1);
  require(x.rank() == kRank && y.rank() == kRank && (kRank == 2 || x.shape[0] == y.shape[0]),
          "factors that do not match");
  const int64_t rows = x.shape[kRank - 2], columns = y.shape[kRank - 1];
  // Its 16-bit products have instructions of their own on some CPUs.
  require(std::min(rows, columns) <= kMostThinSide && x.dtype == DType::float32, "no faster than PyTorch's");
  if (is_declined() || !settings.repays(x.shape.product() * columns, kLeastProducts)) return {};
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
