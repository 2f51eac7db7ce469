// The parallel loops over a tensor of positions, which is a mask or indices: its check, and a gather and a
// scatter through it. Each position points into a plane of another tensor.
#pragma once

#include "microkernels/pool_index.hpp"
#include "pool/batch.hpp"

namespace kernels::cpu {

DType dtype_of(const DLTensor& positions);
int64_t plane_of(const DLTensor& tensor);

class PositionCheck {
 public:
  // With `in_chunks`, it also notes the extremes of each chunk of each image.
  PositionCheck(Batch batch, const DLTensor& positions, int64_t plane, bool in_chunks, int threads);

  // Throws if a position is neither -1 nor in the plane. Returns the chunks' extremes, which lie in the
  // workspace, or else null.
  const Extremes* run(const void* positions, const char* name, void* workspace) const;
  size_t workspace_bytes() const;
  // Of the pixels of one image.
  const Tiling& chunks() const { return chunks_; }

 private:
  Batch batch_;
  int64_t plane_;
  int64_t pixel_bytes_;
  bool in_chunks_;
  Tiling chunks_;
  ExtremesFunction extremes_;
  ParallelLoop loop_;
};

class Gather {
 public:
  Gather(Batch batch, int64_t pixels, DType dtype, DType positions, int threads);

  // Does what a GatherFunction does, for some images.
  void run(const PoolOperand& source, const PoolOperand& positions, const PoolOperand& out, Range images,
           int64_t missing) const;

 private:
  Batch batch_;
  int64_t pixels_;  // of an image of positions
  GatherFunction gather_;
  ParallelLoop loop_;
};

// Each worker owns some bands of the result. For each, it visits in order the chunks that point into it, so
// the result is the same on any number of threads.
class Scatter {
 public:
  // `halo` is about how far apart the positions of neighbouring entries can lie.
  Scatter(const plugin::Problem& problem, const DLTensor& positions, const ScatterConfig& config,
          int64_t halo);

  // Checks the positions first.
  void run(const void* positions, const char* name, const PoolOperand& values, const PoolOperand& out,
           void* workspace) const;
  size_t workspace_bytes() const { return check_.workspace_bytes() + loop_.workspace_bytes(scratch_bytes_); }

 private:
  struct Image {
    const std::byte* positions;
    const std::byte* values;
    std::byte* out;
    int64_t values_pitch, out_pitch;  // between pixels
    const Extremes* chunks;           // may be null
    int64_t planes;                   // if there are several, the band is all of each
  };

  int64_t most_band() const;
  // Of the planes that a worker fills in one go.
  int64_t most_planes() const;
  void fill_band(const Image& image, Range positions, int64_t channels, void* scratch) const;

  Batch batch_;
  int64_t plane_;
  int64_t value_bytes_;
  int64_t position_bytes_;
  ScatterConfig config_;
  PositionCheck check_;
  Tiling channel_blocks_;
  size_t scratch_bytes_;
  ParallelLoop loop_;
};

}  // namespace kernels::cpu
