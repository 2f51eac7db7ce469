#include "gemm/weight_panels.hpp"

#include <cstring>

#include "microkernels/sparse_gemm.hpp"

namespace kernels::cpu {

WeightPanels::WeightPanels(const Weights& weights, Columns columns)
    : gemm_(gemm_config(weights.dtype)),
      weight_bytes_(size_of(weights.dtype)),
      kr_(weights.kr),
      constant_(weights.constant),
      packer_(weights.dtype, kr_ == 2),
      bias_packer_(BlockCopier::copying(weights.dtype, gemm_.dtype)),
      unpacker_(BlockCopier::copying(gemm_.dtype, weights.dtype)),
      columns_(columns),
      groups_(weights.groups.count),
      group_stride_(weights.groups.stride),
      groups_per_block_(columns == Columns::lanewise ? gemm_.lanes : 1),
      taps_(weights.taps),
      rows_(weights.rows),
      channels_(weights.columns) {
  if (columns == Columns::lanewise) within_channel_ = {groups_per_block_, group_stride_};
  if (columns == Columns::folded || columns == Columns::runs) {
    within_channel_ = {weights.taps_along_width, taps_.stride};
    taps_ = {taps_.count / within_channel_.count, taps_.stride * within_channel_.count};
  }
  if (columns == Columns::runs) std::swap(channels_, within_channel_);
  vectors_ = ceil_div(channels_.count * within_channel_.count, gemm_.lanes);
  panel_vectors_ = gemm_.next_vectors(vectors_);
  if (columns == Columns::channels && gemm_.dtype == DType::float32 && kr_ == 1 &&
      vectors_ >= tuning::kLeastSparseVectors)
    sparse_panels_ = std::min(count(), sparse_gemm_config().most_vectors / panel_vectors_);
}

double WeightPanels::sparse_penalty(int64_t run) const {
  return sparse_panels_ > 1 ? 1 + tuning::kLonePanelLoss * (run % sparse_panels_) / run : 1;
}

std::string WeightPanels::form() const {
  std::string text = "panels";
  for (const int64_t fact : {rows_.count, rows_.stride, kr_, static_cast<int64_t>(columns_), groups_, nr()}) {
    text += " " + std::to_string(fact);
  }
  return text;
}

Channels WeightPanels::row_channels(int64_t group_block, Range rows) const {
  return {groups_of(group_block), {kr_ * rows.begin, std::min(kr_ * rows.end, rows_.count)}};
}

Channels WeightPanels::column_channels(int64_t group_block, Range panels) const {
  const int64_t end = std::min(channels_.count, panels.end * nr() / within_channel_.count);
  return {groups_of(group_block), {panels.begin * nr() / within_channel_.count, end}};
}

Tiling WeightPanels::row_parts(int64_t parts) const {
  // An odd number of channels is paired across its halves.
  if (rows_.count % kr_ != 0) return {rows(), rows()};
  return {rows(), round_up(ceil_div(rows(), parts), tuning::kPackedRowsAtOnce)};
}

// Calls visit(offset in the weights, offset in the panel, block) for the runs of evenly spaced columns.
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
          Block{{{channels.size(), rows_.stride, nr()},
                 {columns_ == Columns::lanewise ? groups.size() : length,
                  one_run ? channels_.stride : within_channel_.stride, 1},
                 {runs, channels_.stride, length},
                 {taps_.count, taps_.stride, tap_rows * nr()}}});
    done += runs * length;
  }
}

void WeightPanels::pack(const void* weights, int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
                        std::byte* packed) const {
  if (columns_of(panel).size() < nr() || groups_of(group_block).size() < groups_per_block_) {
    for (int64_t tap = 0; tap < taps(); ++tap) {
      std::memset(packed + gemm_.bytes(tap * tap_rows * nr()), 0, gemm_.bytes(rows.size() * nr()));
    }
  }
  for_each_run(group_block, panel, rows, tap_rows, [&](int64_t from, int64_t to, const Block& block) {
    packer_(static_cast<const std::byte*>(weights) + from * weight_bytes_, packed + gemm_.bytes(to), block);
  });
}

void WeightPanels::unpack(const std::byte* packed, int64_t tap_rows, int64_t group_block, int64_t panel,
                          Range rows, void* weights) const {
  for_each_run(group_block, panel, rows, tap_rows, [&](int64_t to, int64_t from, const Block& block) {
    unpacker_(packed + gemm_.bytes(from), static_cast<std::byte*>(weights) + to * weight_bytes_,
              reversed(block));
  });
}

void WeightPanels::pack_bias(const void* bias, int64_t group_block, Range panels, std::byte* packed) const {
  std::memset(packed, 0, gemm_.bytes(panels.size() * nr()));
  if (bias == nullptr) return;
  const auto [groups, channels] = column_channels(group_block, panels);
  bias_packer_(
      static_cast<const std::byte*>(bias) + (groups.begin * channels_.count + channels.begin) * weight_bytes_,
      packed, {{{channels.size(), 1, groups_per_block_}, {groups.size(), channels_.count, 1}}});
}

}  // namespace kernels::cpu
