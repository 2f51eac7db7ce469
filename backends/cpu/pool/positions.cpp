#include "pool/positions.hpp"

#include <cstring>

#include "platform/arena.hpp"
#include "platform/tuning.hpp"

namespace kernels::cpu {
namespace {

int64_t bytes_of(DType dtype) { return static_cast<int64_t>(size_of(dtype)); }

}  // namespace

DType dtype_of(const DLTensor& positions) { return positions.dtype.bits == 32 ? DType::int32 : DType::int64; }

int64_t plane_of(const DLTensor& tensor) {
  return plugin::element_count(tensor) / tensor.shape[0] / tensor.shape[1];
}

PositionCheck::PositionCheck(Batch batch, const DLTensor& positions, int64_t plane, bool in_chunks,
                             int threads)
    : batch_(batch),
      plane_(plane),
      pixel_bytes_(batch.channels * bytes_of(dtype_of(positions))),
      in_chunks_(in_chunks),
      chunks_{plane_of(positions), plane_of(positions)},
      extremes_(extremes_function(dtype_of(positions))) {
  if (in_chunks) {
    chunks_ = Tiling::even(chunks_.extent, std::max(ceil_div(tuning::kLeastChunkPositions, batch.channels),
                                                    ceil_div(chunks_.extent, tuning::kMostChunks)));
  }
  loop_ = ParallelLoop(threads, batch.images * (in_chunks ? chunks_.count() : chunks_.extent),
                       static_cast<double>(pixel_bytes_ * (in_chunks ? chunks_.size : 1)));
}

size_t PositionCheck::workspace_bytes() const {
  Arena arena;
  arena.take<int64_t>(loop_.workers());
  arena.take<Extremes>(in_chunks_ ? loop_.items() : 0);
  return arena.bytes();
}

const Extremes* PositionCheck::run(const void* positions, const char* name, void* workspace) const {
  Arena arena(workspace);
  auto* offenders = arena.take<int64_t>(loop_.workers());
  auto* table = arena.take<Extremes>(0);
  const int64_t count = chunks_.count();
  loop_.run([&](int64_t begin, int64_t end, int worker) {
    offenders[worker] = -1;
    const auto check = [&](Range pixels) {
      const Extremes found = extremes_(static_cast<const std::byte*>(positions) + pixels.begin * pixel_bytes_,
                                       pixels.size() * batch_.channels);
      if (found.greatest < -1 || found.greatest >= plane_) offenders[worker] = found.greatest;
      return found;
    };
    if (!in_chunks_) return static_cast<void>(check({begin, end}));
    for (int64_t i = begin; i < end; ++i)
      table[i] = check(chunks_[i % count].moved(i / count * chunks_.extent));
  });
  for (const int64_t position : std::span(offenders, loop_.workers())) {
    if (position == -1) continue;
    throw Error(KERNELS_INVALID_ARGUMENT, std::string(name) + " holds " + std::to_string(position) +
                                              ", outside the plane; expected -1 or 0 to " +
                                              std::to_string(plane_ - 1));
  }
  return in_chunks_ ? table : nullptr;
}

Gather::Gather(Batch batch, int64_t pixels, DType dtype, DType positions, int threads)
    : batch_(batch),
      pixels_(pixels),
      gather_(gather_function(dtype, positions)),
      loop_(threads, batch.images * pixels, tuning::kIndexCost * batch.channels) {}

void Gather::run(const PoolOperand& source, const PoolOperand& positions, const PoolOperand& out,
                 Range images, int64_t missing) const {
  loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    const Range pixels = Range{begin, end}.within({0, images.size() * pixels_}).moved(images.begin * pixels_);
    for_each_image(pixels_, pixels, [&](int64_t image, Range part) {
      const auto first_of = [&](const PoolOperand& operand) {
        return batch_.start_of(operand.moved(operand.offset(0, part.begin)), image);
      };
      gather_({batch_.start_of(source, image), source.strides.pixel, first_of(positions), first_of(out),
               out.strides.pixel, part.size(), batch_.channels, missing});
    });
  });
}

Scatter::Scatter(const plugin::Problem& problem, const DLTensor& positions, const ScatterConfig& config,
                 int64_t halo)
    : batch_(Batch::of(problem)),
      plane_(plane_of(problem.output(0))),
      value_bytes_(bytes_of(problem.dtype())),
      position_bytes_(bytes_of(dtype_of(positions))),
      config_(config),
      check_(batch_, positions, plane_, plane_ * batch_.channels > machine().caches.l1 / config.band_bytes,
             problem.threads()),
      channel_blocks_{batch_.channels, batch_.channels} {
  // Entries near the end of a band are visited for the next one too. Fewer channels make the bands longer.
  const double density = static_cast<double>(plane_of(positions)) / plane_;
  const int64_t line = kCacheLine / value_bytes_;
  const auto pixels = [&] { return channel_blocks_.count() * batch_.images * plane_; };
  while (channel_blocks_.size > line) {
    const int64_t band = std::min(most_band(), ceil_div(pixels(), problem.threads()));
    const bool fits =
        config_.finish == nullptr || channel_blocks_.size * config_.band_bytes <= tuning::pool_band_bytes();
    if (fits && (band == plane_ || density * halo / band <= (density + tuning::kZeroingShare) / 2)) break;
    channel_blocks_.size = round_up(channel_blocks_.size / 2, line);
  }
  scratch_bytes_ =
      config_.finish == nullptr ? 0 : most_planes() * most_band() * channel_blocks_.size * config_.band_bytes;
  loop_ = ParallelLoop(problem.threads(), pixels(),
                       (tuning::kIndexCost * density + value_bytes_) * channel_blocks_.size);
}

// Sums of the tensor's own dtype are kept in the tensor, and so need no bound.
int64_t Scatter::most_band() const {
  if (config_.finish == nullptr) return plane_;
  return Tiling::even(plane_, tuning::pool_band_bytes() / config_.band_bytes / channel_blocks_.size).size;
}

// Planes so small are never checked in chunks.
int64_t Scatter::most_planes() const {
  if (batch_.channels > 1 || most_band() < plane_) return 1;
  return std::max<int64_t>(1, tuning::scattered_planes_bytes() / config_.band_bytes / plane_);
}

void Scatter::run(const void* positions, const char* name, const PoolOperand& values, const PoolOperand& out,
                  void* workspace) const {
  const Extremes* extremes = check_.run(positions, name, workspace);
  const Tiling& chunks = check_.chunks();
  const int64_t count = chunks.count();
  const auto planes_follow = [](const PoolOperand& operand, int64_t plane) {
    return operand.strides.image == plane && operand.strides.sample_gap == 0;
  };
  const int64_t most = most_band(),
                together =
                    planes_follow(values, chunks.extent) && planes_follow(out, plane_) ? most_planes() : 1;
  const int64_t all_pixels = batch_.images * plane_;
  loop_.run([&](int64_t begin, int64_t end, int worker) {
    void* scratch = ParallelLoop::workspace_of<void>(
        worker, static_cast<std::byte*>(workspace) + check_.workspace_bytes(), scratch_bytes_);
    for_each_image(all_pixels, {begin, end}, [&](int64_t block, Range pixels) {
      const Range channels = channel_blocks_[block];
      for (int64_t done = pixels.begin; done < pixels.end;) {
        const int64_t number = done / plane_;
        const Range part = Range{done, pixels.end}.moved(-number * plane_).within({0, plane_});
        const int64_t planes = part.size() == plane_ ? std::min(together, (pixels.end - done) / plane_) : 1;
        const int64_t entry = number * chunks.extent * batch_.channels + channels.begin;
        const Image image{static_cast<const std::byte*>(positions) + entry * position_bytes_,
                          batch_.start_of(values, number) + channels.begin * value_bytes_,
                          batch_.start_of(out, number) + channels.begin * value_bytes_,
                          values.strides.pixel,
                          out.strides.pixel,
                          extremes == nullptr ? nullptr : extremes + number * count,
                          planes};
        for (int64_t first = part.begin; first < part.end; first += most) {
          fill_band(image, {first, std::min(first + most, part.end)}, channels.size(), scratch);
        }
        done += planes * part.size();
      }
    });
  });
}

void Scatter::fill_band(const Image& image, Range positions, int64_t channels, void* scratch) const {
  const int64_t pitch = image.out_pitch;
  std::byte* out = image.out + positions.begin * pitch * value_bytes_;
  const bool in_place = config_.finish == nullptr;
  const Band band{in_place ? out : scratch, positions, channels, in_place ? pitch : channels};
  const auto sums_at = [&](int64_t pixel) {
    return static_cast<std::byte*>(band.data) + pixel * band.pitch * config_.band_bytes;
  };
  // The band is zeroed just ahead of the entries, which so find it in cache.
  int64_t zeroed = 0;
  const auto zero_to = [&](int64_t end) {
    for (int64_t run = band.pitch == channels ? end - zeroed : 1; zeroed < end; zeroed += run) {
      std::memset(sums_at(zeroed), 0, run * channels * config_.band_bytes);
    }
  };
  const int64_t pixels = image.planes * positions.size();
  if (image.planes > 1) zero_to(pixels);
  const Tiling& chunks = check_.chunks();
  for (int64_t chunk = 0; chunk * chunks.size < chunks.extent; ++chunk) {
    const auto [least, greatest] = image.chunks == nullptr ? Extremes{0, plane_ - 1} : image.chunks[chunk];
    if (greatest < positions.begin || least >= positions.end) continue;
    zero_to(std::min(greatest + 1, positions.end) - positions.begin);
    const int64_t first = chunks[chunk].begin;
    config_.scatter(band, {image.positions + first * batch_.channels * position_bytes_,
                           image.values + first * image.values_pitch * value_bytes_, chunks[chunk].size(),
                           batch_.channels, image.values_pitch, image.planes});
  }
  zero_to(pixels);
  if (in_place) return;
  const int64_t run = pitch == channels ? pixels : 1;
  for (int64_t pixel = 0; pixel < pixels; pixel += run) {
    config_.finish(sums_at(pixel), out + pixel * pitch * value_bytes_, run * channels);
  }
}

}  // namespace kernels::cpu
