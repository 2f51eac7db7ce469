// Reductions, softmax and the matrix product.
#include <limits>

#include "adapters/common/scan.hpp"
#include "adapters/paddle/request.hpp"
#include "adapters/paddle/threads.hpp"

namespace kernels::paddle {
namespace {

void sum(Request& request) {
  const Element wanted = request.argument(2).element;
  require(wanted == Element::undefined || wanted == request.argument(0).element, "a result of another dtype");
  request.run();
}

void reduction_grad(Request& request) {
  if (request.argument(4).integer != 0) request.unset("dims");  // that flag is reduce_all
  request.run();
}

// For a line that is all -inf, as a mask can leave it, Paddle gives equal shares and we give NaN.
void softmax(Request& request) {
  require(request.argument(2).data != request.inputs[0].data || !request.has_original(),
          "a softmax in place");
  request.run();
  if (is_declined() || !request.has_original()) return;
  require(!adapters::has_magnitude_above(request.outputs[0], 2, thread_pool()),
          "a line without a finite maximum");
}

constexpr std::array kDims{"dims", "keep_dim"}, kTransposes{"transpose_x", "transpose_y"};
constexpr std::array<const char*, 3> kSum{"dims", nullptr, "keep_dim"},
    kGradient{"dims", "keep_dim", nullptr};

constexpr Kernel kSumKernels[] = {
    {"sum", "TLDBO", kSum, sum, kLeastVectorized},
    {"sum_grad", "TTLBBO", kGradient, reduction_grad, kLeastScalar},
    {"mean", "TLBO", kDims, as_it_comes, kLeastVectorized},
    {"mean_grad", "TTLBBO", kGradient, reduction_grad, kLeastScalar},
    {"max", "TLBO", kDims, as_it_comes, kLeastScalar},
    {"softmax", "TIO", kAxis, softmax, kLeastScalar},
    {"softmax_grad", "TTIO", kAxis, as_it_comes, kLeastScalar},
    {"matmul", "TTBBO", kTransposes, as_it_comes, kLeastScalar},
    {"matmul_grad", "TTTBBOO", kTransposes, as_it_comes, kLeastScalar},
};

}  // namespace

std::span<const Kernel> sum_kernels() { return kSumKernels; }

}  // namespace kernels::paddle
