#include "conv/dense/weight_panels.hpp"

#include <cstring>

namespace kernels::cpu::dense {

WeightPanels::WeightPanels(const Layer& layer, Columns columns, bool transposed)
    : gemm_(gemm_config(layer.dtype)),
      filter_bytes_(size_of(layer.dtype)),
      transposed_(transposed),
      paired_(layer.pairs_channels()),
      packer_(layer.dtype, paired_),
      bias_packer_(BlockCopier::copying(layer.dtype, gemm_.dtype)),
      unpacker_(BlockCopier::copying(gemm_.dtype, layer.dtype)),
      columns_(columns),
      groups_(layer.groups),
      group_stride_(layer.group_out() * layer.out_stride()),
      groups_per_block_(columns == Columns::lanewise ? gemm_.lanes : 1),
      taps_{layer.taps(), layer.tap_stride()},
      rows_{layer.group_in(), layer.in_stride()},
      channels_{layer.group_out(), layer.out_stride()} {
  if (transposed) std::swap(rows_, channels_);
  if (columns == Columns::lanewise) within_channel_ = {groups_per_block_, group_stride_};
  if (columns == Columns::folded || columns == Columns::runs) {
    within_channel_ = {layer.axes[2].kernel, taps_.stride};
    taps_ = {taps_.count / within_channel_.count, taps_.stride * within_channel_.count};
  }
  if (columns == Columns::runs) std::swap(channels_, within_channel_);
  vectors_ = ceil_div(channels_.count * within_channel_.count, gemm_.lanes);
  panel_vectors_ = gemm_.next_vectors(vectors_);
}

std::string WeightPanels::form() const {
  std::string text = "panels";
  for (const int64_t fact :
       {int64_t{transposed_}, int64_t{paired_}, static_cast<int64_t>(columns_), groups_, width()}) {
    text += " " + std::to_string(fact);
  }
  return text;
}

Channels WeightPanels::row_channels(int64_t group_block, Range rows) const {
  return {groups_of(group_block),
          paired_ ? Range{2 * rows.begin, std::min(2 * rows.end, rows_.count)} : rows};
}

Channels WeightPanels::column_channels(int64_t group_block, Range panels) const {
  const int64_t end = std::min(channels_.count, panels.end * width() / within_channel_.count);
  return {groups_of(group_block), {panels.begin * width() / within_channel_.count, end}};
}

Tiling WeightPanels::row_parts(int64_t parts) const {
  // An odd number of channels is paired across its halves.
  if (paired_ && rows_.count % 2 != 0) return {rows(), rows()};
  return {rows(), round_up(ceil_div(rows(), parts), tuning::kPackedRowsAtOnce)};
}

// Calls visit(offset in the filter, offset in the panel, block) for the runs of evenly spaced columns.
template <class Visit>
void WeightPanels::for_each_run(int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
                                const Visit& visit) const {
  const auto [groups, channels] = row_channels(group_block, rows);
  const Range columns = columns_of(panel);
  const bool one_run = within_channel_.count == 1;
  for (int64_t done = 0; done < columns.size();) {
    const int64_t channel = (columns.begin + done) / within_channel_.count;
    const int64_t within = (columns.begin + done) % within_channel_.count;
    const int64_t length =
        one_run ? columns.size() : std::min(columns.size() - done, within_channel_.count - within);
    // Runs that hold all of a channel's columns go together.
    const int64_t runs = !one_run && within == 0 ? (columns.size() - done) / length : 1;
    visit(groups.begin * group_stride_ + channels.begin * rows_.stride + channel * channels_.stride +
              within * within_channel_.stride,
          done,
          Block{{{channels.size(), rows_.stride, width()},
                 {columns_ == Columns::lanewise ? groups.size() : length,
                  one_run ? channels_.stride : within_channel_.stride, 1},
                 {runs, channels_.stride, length},
                 {taps_.count, taps_.stride, tap_rows * width()}}});
    done += runs * length;
  }
}

void WeightPanels::pack(const void* filter, int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
                        std::byte* packed) const {
  if (columns_of(panel).size() < width() || groups_of(group_block).size() < groups_per_block_) {
    for (int64_t tap = 0; tap < taps(); ++tap) {
      std::memset(packed + gemm_.bytes(tap * tap_rows * width()), 0, gemm_.bytes(rows.size() * width()));
    }
  }
  for_each_run(group_block, panel, rows, tap_rows, [&](int64_t from, int64_t to, const Block& block) {
    packer_(static_cast<const std::byte*>(filter) + from * filter_bytes_, packed + gemm_.bytes(to), block);
  });
}

void WeightPanels::unpack(const std::byte* packed, int64_t tap_rows, int64_t group_block, int64_t panel,
                          Range rows, void* filter) const {
  for_each_run(group_block, panel, rows, tap_rows, [&](int64_t to, int64_t from, const Block& block) {
    unpacker_(packed + gemm_.bytes(from), static_cast<std::byte*>(filter) + to * filter_bytes_,
              reversed(block));
  });
}

void WeightPanels::pack_bias(const void* bias, int64_t group_block, Range panels, std::byte* packed) const {
  std::memset(packed, 0, gemm_.bytes(panels.size() * width()));
  if (bias == nullptr) return;
  const auto [groups, channels] = column_channels(group_block, panels);
  bias_packer_(
      static_cast<const std::byte*>(bias) + (groups.begin * channels_.count + channels.begin) * filter_bytes_,
      packed, {{{channels.size(), 1, groups_per_block_}, {groups.size(), channels_.count, 1}}});
}

}  // namespace kernels::cpu::dense
