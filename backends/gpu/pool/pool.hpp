// The pooling and indexing kernels, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include <kernels/passes.hpp>

#include "common/thread_mapping.hpp"

namespace kernels::gpu {

enum class Reduction { max, mean, euclidean, power };

// What all pool_* passes read from their problem.
struct PoolingPass {
  explicit PoolingPass(const Problem& problem);

  plugin::Pooling pooling;
  Planes planes;
  Reduction reduction = Reduction::max;
  bool exclusive = true;
  double power = 0;
  bool long_mask = false;  // there is a mask, and it is int64
  bool narrow;
};

// pool_max, pool_avg and pool_lp.
class Pool : PoolingPass {
 public:
  explicit Pool(const Problem& problem);
  size_t workspace_bytes() const { return starts_bytes_ + partials_bytes(); }
  void run(const Run& run) const;

 private:
  template <class Traits, Reduction kind>
  void run_as(const Run& run) const;
  int64_t parts() const { return parts_[0] * parts_[1] * parts_[2]; }
  int64_t outputs() const { return planes.batch * planes.channels * pooling.out_plane(); }
  int64_t partials() const { return parts() / sharers_; }  // of one window
  size_t partials_bytes() const;
  void share_windows(size_t workspace_limit);

  std::array<int64_t, 3> parts_{1, 1, 1};  // threads that share one window, along each axis
  int64_t sharers_ = 1;                    // of those, the ones that merge their shares within a warp
  size_t starts_bytes_ = 0;
};

// Writes the starts of a run's fractional windows: for each axis in turn, one per output and then its extent.
void place_fractional_windows(const Queue& queue, const plugin::Pooling& pooling, float u, int64_t* starts);

// These run the pass on register tiles and return true, if its problem and pointers allow.
bool try_pool_tiles(const PoolingPass& pass, const Run& run);
bool try_pool_grad_tiles(const PoolingPass& pass, const Run& run);

// pool_mask_grad, pool_avg_grad and pool_lp_grad.
class PoolGrad : PoolingPass {
 public:
  explicit PoolGrad(const Problem& problem);
  void run(const Run& run) const;
};

// What index_scatter and index_gather read from their problem.
struct IndexingPass {
  IndexingPass(const Problem& problem, const DLTensor& indexed);

  Planes planes;
  int64_t indices_plane;
  int64_t indexed_plane;
  bool long_indices;
  bool narrow;
};

class IndexScatter : IndexingPass {
 public:
  explicit IndexScatter(const Problem& problem) : IndexingPass(problem, problem.output(0)) {}
  size_t workspace_bytes() const;
  void run(const Run& run) const;
};

class IndexGather : IndexingPass {
 public:
  explicit IndexGather(const Problem& problem) : IndexingPass(problem, problem.input(0)) {}
  void run(const Run& run) const;
};

}  // namespace kernels::gpu
