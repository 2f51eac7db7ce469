// Fast kernels multiply padding as zeros, and Winograd's transforms mix neighbouring terms. Either can carry
// a NaN or an infinity to a result whose sum does not hold it. Such results are found and computed again, one
// by one; all others keep their bits.
#pragma once

#include "conv/layer.hpp"
#include "tile/block.hpp"

namespace kernels::cpu {

// The results that may be wrong.
enum class Suspects { nans, non_finite };

// In the output. A NaN has passed through any activation, but a residual may be gone by now.
void repair(const Layer& layer, const Run& run, Suspects suspects);

// In a tile of sums, before its epilogue. The block leads from the tile to `offset` in the output.
void repair_tile(const Layer& layer, const Run& run, Suspects suspects, void* tile, int64_t offset,
                 const Block& block);

bool multiplies_padding(const Layer& layer);
// Whether that can spoil a result. It cannot if a constant filter is finite.
bool padding_can_spoil(const Problem& problem, const Layer& layer);
// Whether it has in this run. Where looking at the filter takes longer than looking at the tiles, it says
// true.
bool padding_may_have_spoiled(const Layer& layer, const Run& run);

// Follows a kernel that multiplies padding with `repair`, in the runs that need it.
KernelPtr repairing_padding(const Problem& problem, const Layer& layer, KernelPtr kernel);

// Follows a kernel with `repair` whenever its `try_run` says that a result is not finite.
template <class Fast>
class RepairingNonFinite final : public Kernel {
 public:
  RepairingNonFinite(const Layer& layer, std::unique_ptr<Fast> fast)
      : Kernel(*fast), layer_(layer), fast_(std::move(fast)) {}

  void run(const Run& run) const override {
    if (!fast_->try_run(run)) repair(layer_, run, Suspects::non_finite);
  }

 private:
  Layer layer_;
  std::unique_ptr<Fast> fast_;
};

}  // namespace kernels::cpu
