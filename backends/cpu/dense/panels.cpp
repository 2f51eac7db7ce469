#include "dense/panels.hpp"

#include <cstring>

namespace kernels::cpu::dense {

Panels::Panels(const Layer& layer, Columns columns, bool transposed)
    : arithmetic_(arithmetic_for(layer.dtype)),
      filter_bytes_(size_of(layer.dtype)),
      transposed_(transposed),
      paired_(layer.pairs_channels()),
      packer_(layer.dtype, paired_),
      bias_packer_(Mover::copying(layer.dtype, arithmetic_.dtype)),
      unpacker_(Mover::copying(arithmetic_.dtype, layer.dtype)),
      columns_(columns),
      groups_(layer.groups),
      group_stride_(layer.group_out() * layer.out_stride()),
      bundle_size_(columns == Columns::lanewise ? arithmetic_.lanes : 1),
      taps_{layer.taps(), layer.tap_stride()},
      rows_{layer.group_in(), layer.in_stride()},
      channels_{layer.group_out(), layer.out_stride()} {
  if (transposed) std::swap(rows_, channels_);
  if (columns == Columns::lanewise) within_channel_ = {bundle_size_, group_stride_};
  if (columns == Columns::folded) {
    within_channel_ = {layer.axes[2].kernel, taps_.stride};
    taps_ = {taps_.count / within_channel_.count, taps_.stride * within_channel_.count};
  }
  vectors_ = ceil_div(channels_.count * within_channel_.count, arithmetic_.lanes);
  panel_vectors_ = arithmetic_.next_vectors(vectors_);
}

std::string Panels::form() const {
  std::string text = "panels";
  for (const int64_t fact :
       {int64_t{transposed_}, int64_t{paired_}, static_cast<int64_t>(columns_), groups_, width()}) {
    text += " " + std::to_string(fact);
  }
  return text;
}

Channels Panels::channels_of(int64_t bundle, Range channels) const {
  const Range groups = part(bundle, bundle_size_, groups_);
  return {groups.first, groups.count, channels.first, channels.count};
}

Channels Panels::row_channels(int64_t bundle, Range rows) const {
  return channels_of(bundle, paired_ ? Range{0, rows_.count} : rows);
}

Channels Panels::column_channels(int64_t bundle, Range panels) const {
  const int64_t first = panels.first * width() / within_channel_.count;
  const int64_t end =
      std::min(channels_.count, (panels.first + panels.count) * width() / within_channel_.count);
  return channels_of(bundle, {first, end - first});
}

// Calls visit(offset in the filter, offset in the panel, block) for the runs of evenly spaced columns.
template <class Visit>
void Panels::for_each_run(int64_t bundle, int64_t panel, Range rows, const Visit& visit) const {
  const Range groups = part(bundle, bundle_size_, groups_);
  const Range columns = part(panel, width(), channels_.count * within_channel_.count);
  const bool one_run = within_channel_.count == 1;
  for (int64_t done = 0; done < columns.count;) {
    const int64_t channel = (columns.first + done) / within_channel_.count;
    const int64_t within = (columns.first + done) % within_channel_.count;
    const int64_t length =
        one_run ? columns.count : std::min(columns.count - done, within_channel_.count - within);
    visit(groups.first * group_stride_ + rows.first * rows_.stride + channel * channels_.stride +
              within * within_channel_.stride,
          done,
          Block{{{row_channels(bundle, rows).count, rows_.stride, width()},
                 {columns_ == Columns::lanewise ? groups.count : length,
                  one_run ? channels_.stride : within_channel_.stride, 1},
                 {taps_.count, taps_.stride, rows.count * width()}}});
    done += length;
  }
}

void Panels::pack(const void* filter, int64_t bundle, int64_t panel, Range rows, std::byte* packed) const {
  if (part(panel, width(), channels_.count * within_channel_.count).count < width() ||
      part(bundle, bundle_size_, groups_).count < bundle_size_) {
    std::memset(packed, 0, arithmetic_.bytes(taps() * rows.count * width()));
  }
  for_each_run(bundle, panel, rows, [&](int64_t from, int64_t to, const Block& block) {
    packer_(static_cast<const std::byte*>(filter) + from * filter_bytes_, packed + arithmetic_.bytes(to),
            block);
  });
}

void Panels::unpack(const std::byte* packed, int64_t bundle, int64_t panel, Range rows, void* filter) const {
  for_each_run(bundle, panel, rows, [&](int64_t to, int64_t from, const Block& block) {
    unpacker_(packed + arithmetic_.bytes(from), static_cast<std::byte*>(filter) + to * filter_bytes_,
              reversed(block));
  });
}

void Panels::pack_bias(const void* bias, int64_t bundle, Range panels, std::byte* packed) const {
  std::memset(packed, 0, arithmetic_.bytes(panels.count * width()));
  if (bias == nullptr) return;
  const Channels channels = column_channels(bundle, panels);
  bias_packer_(static_cast<const std::byte*>(bias) +
                   (channels.group * channels_.count + channels.first) * filter_bytes_,
               packed, {{{channels.count, 1, bundle_size_}, {channels.groups, channels_.count, 1}}});
}

}  // namespace kernels::cpu::dense
