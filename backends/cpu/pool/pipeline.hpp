// A pooling pass as a sequence of stages, each of which reduces the results of the one before.
#pragma once

#include <vector>

#include "pool/positions.hpp"
#include "pool/stage.hpp"

namespace kernels::cpu {

// The stages of a pass: itself, or one for each axis where that is faster or gives more threads work.
std::vector<StageSpec> split_into_stages(const StageSpec& pass, int threads);

class Pipeline {
 public:
  // Plans the stages for `images` images. `mask` is DType::any if none is wanted.
  Pipeline(const std::vector<StageSpec>& specs, DType mask, int64_t images, int threads);

  // The other arguments are those of Stage::run.
  void run(const PoolOperands& operands, Range images, void* workspace, const Windows& drawn,
           bool again) const;
  size_t workspace_bytes() const { return workspace_bytes_; }
  const Stage& first() const { return steps_.front().stage; }
  double cost() const;

 private:
  struct Step {
    Stage stage;
    // A later stage finds positions among its own sources. This looks them up in the mask of those.
    std::optional<Gather> lookup;
    int64_t tables;  // offsets into the workspace
    int64_t result;
    int64_t mask;
  };

  std::vector<Step> steps_;
  size_t workspace_bytes_;
};

}  // namespace kernels::cpu
