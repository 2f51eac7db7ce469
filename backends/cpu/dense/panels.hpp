// A filter as the right operand of products, or its gradient as their result. Its columns are cut into panels
// of a few vectors, each laid out [tap][row][column].
#pragma once

#include "dense/stage.hpp"

namespace kernels::cpu::dense {

// What the columns of a product are.
enum class Columns {
  channels,  // of one group
  lanewise,  // the channels of a bundle of groups, one group to a lane
  folded,    // the channels of one group, each with its taps along the width
};

struct Range {
  int64_t first;
  int64_t count;
};

// Part `index` of [0, total), when that is cut into parts of `size`.
constexpr Range part(int64_t index, int64_t size, int64_t total) {
  return {index * size, std::min(size, total - index * size)};
}

class Panels {
 public:
  // Rows are the filter's input channels and columns its output channels, unless `transposed`. Where
  // the layer pairs channels, a row holds two, and only all the rows may be asked for.
  Panels(const Layer& layer, Columns columns, bool transposed);

  // A bundle is the groups that one product serves.
  int64_t bundles() const { return ceil_div(groups_, bundle_size_); }
  int64_t taps() const { return taps_.count; }
  int64_t rows() const { return paired_ ? ceil_div(rows_.count, 2) : rows_.count; }
  int64_t count() const { return ceil_div(vectors_, panel_vectors_); }
  int64_t width() const { return panel_vectors_ * arithmetic_.lanes; }
  int64_t vectors() const { return vectors_; }
  int64_t vectors(int64_t panel) const { return part(panel, panel_vectors_, vectors_).count; }
  int64_t panel_elements() const { return taps() * rows() * width(); }

  int64_t column_offset(int64_t column) const {
    return column / width() * panel_elements() + column % width();
  }

  // All that the packed bytes depend on, apart from the filter.
  std::string form() const;

  Channels row_channels(int64_t bundle, Range rows) const;
  Channels column_channels(int64_t bundle, Range panels) const;

  // Both move a panel of just the given rows.
  void pack(const void* filter, int64_t bundle, int64_t panel, Range rows, std::byte* packed) const;
  void unpack(const std::byte* packed, int64_t bundle, int64_t panel, Range rows, void* filter) const;
  // Lays out a bias, or zeros without one, as the columns of some panels.
  void pack_bias(const void* bias, int64_t bundle, Range panels, std::byte* packed) const;

 private:
  struct Extent {
    int64_t count;
    int64_t stride;
  };

  Channels channels_of(int64_t bundle, Range channels) const;
  template <class Visit>
  void for_each_run(int64_t bundle, int64_t panel, Range rows, const Visit& visit) const;

  Arithmetic arithmetic_;
  int64_t filter_bytes_;
  bool transposed_, paired_;
  Packer packer_;
  Mover bias_packer_, unpacker_;
  Columns columns_;
  int64_t groups_, group_stride_, bundle_size_;
  Extent taps_, rows_, channels_;
  Extent within_channel_{1, 0};  // the columns of one channel
  int64_t vectors_, panel_vectors_;
};

}  // namespace kernels::cpu::dense
