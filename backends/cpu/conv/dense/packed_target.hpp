// Holds the sums of a box of positions, and delivers them to the output through the epilogue.
#pragma once

#include "conv/dense/packed_layout.hpp"
#include "program/epilogue.hpp"

namespace kernels::cpu::dense {

// A worker's buffer starts with the epilogue's own sums.
class PackedTarget : public PackedLayout {
 public:
  // What of an epilogue the kernel's products could apply themselves.
  enum class Products { sum, clamp, add_and_clamp };

  PackedTarget(const Layer& layer, Packing packing, Products products = Products::sum)
      : PackedTarget(layer, std::move(packing), epilogue_for(layer), products) {}

  // The epilogue that is left to the products, if any. `finish` then has nothing to do.
  const std::optional<ClampedResidual>& left_to_products() const { return left_; }

  size_t state_bytes() const { return epilogue_.state_bytes(); }
  // A worker calls `open` before its first box. `close` follows them all, and takes the first worker's buffer
  // and the distance to the next one's.
  void open(std::byte* buffer) const { epilogue_.open(buffer); }
  void close(const Run& run, std::byte* buffer, int64_t pitch, int workers) const {
    epilogue_.close(run, buffer, pitch, workers);
  }

  // Where a region's sums go, which is in the buffer or in the tensor.
  std::byte* place(const Run& run, const Region& region, const Channels& channels, std::byte* buffer) const {
    return in_place_ ? place_in_tensor(run, region, channels) : buffer + sums_bytes_;
  }
  // Delivers those that lie within the image. `results` is where the region's first one lies.
  void finish(const Run& run, const Region& region, const Channels& channels, std::byte* results,
              std::byte* buffer) const;
  // Queues what `finish` will read and write.
  void prefetch(PrefetchQueue& queue, const Run& run, const Region& region, const Channels& channels) const;
  // Gives each sum that is NaN its value in another image, which has the compute type.
  void replace_nans(const Region& region, const Channels& channels, std::byte* results, const void* others,
                    const ImageView& view) const;

  // The rest is for a layer without an epilogue. These three serve products that write finished results
  // themselves.
  std::byte* place_in_tensor(const Run& run, const Region& region, const Channels& channels) const {
    return epilogue_.address(run, corner(region, channels));
  }
  Dims position_strides_in_tensor() const;
  int64_t offset_in_tensor(Dims tap_offsets) const;
  // Sets all that lies between the region's positions and the next ones, touched or not, to a value for each
  // channel. The values are laid out as one pixel of the buffer.
  void fill(const Run& run, const Region& region, const Channels& channels, const std::byte* values) const;

 private:
  static Epilogue epilogue_for(const Layer& layer) {
    return {layer.problem, layer.epilogue, layer.target(), layer.target_dtype};
  }
  PackedTarget(const Layer& layer, Packing packing, Epilogue epilogue, Products products);

  Epilogue epilogue_;
  std::optional<ClampedResidual> left_;
  int64_t sums_bytes_;
};

}  // namespace kernels::cpu::dense
