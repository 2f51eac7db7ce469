// Where Winograd's tiles lie. Along an axis with dilation d, a tile's two results are d apart, so that d
// tiles interleave to cover 2d positions. Depth is not transformed: its taps are steps of the products.
#pragma once

#include "dense/algorithms.hpp"
#include "dense/winograd_transforms.hpp"

namespace kernels::cpu::dense {

class TileLattice {
 public:
  explicit TileLattice(const Layer& layer);

  // The positions of whole tiles, which may hang over the image, and cuts of them between tiles.
  Box positions() const;
  std::vector<Grid> grids() const;

  // The tiles of a box of such a grid. The source has a slice of them for every depth that the box touches.
  Box tiles(Box count) const;
  Box source_tiles(Box count) const;

  // Lists tiles in a staged image, and in planes that have the given strides.
  Tiles list(const Box& tiles, const Stage& stage, const Box& strides, int64_t plane_stride, int64_t vectors,
             Offsets* corners) const;

  Stencil stencil;

 private:
  Box spacing_;
};

// Filters are transformed a few rows of a panel at a time, in a buffer of this size.
constexpr int64_t kTapBufferBytes = 16384;

// To transform a vector of channels of one tile, in either direction.
constexpr double kTransformCycles = 40;

// Runs `exact` again whenever `fast` meets a value that is not finite. Winograd's differences would turn an
// infinity into NaN, and in a filter gradient carry it to other taps.
template <class Fast>
class WithFallback final : public Kernel {
 public:
  WithFallback(std::unique_ptr<Fast> fast, KernelPtr exact)
      : fast_(std::move(fast)), exact_(std::move(exact)) {
    workspace_bytes = std::max(fast_->workspace_bytes, exact_->workspace_bytes);
    state_bytes = fast_->state_bytes + exact_->state_bytes;
    detail = fast_->detail;
  }

  void run(const Run& run) const override {
    if (!fast_->try_run(run)) exact_->run(run);
  }

 private:
  std::unique_ptr<Fast> fast_;
  KernelPtr exact_;
};

}  // namespace kernels::cpu::dense
