// image_to_columns. Each tap's matrix of patches is a strided view of the image, framed by zeros.
#include "patches/kernels.hpp"
#include "patches/taps.hpp"
#include "tile/copy.hpp"

namespace kernels::cpu {
namespace {

class Unfold : public Kernel {
 public:
  Unfold(const plugin::Patches& patches, int threads)
      : down_(patches.axes[1]),
        across_(patches.axes[2]),
        planes_(patches.batch * patches.channels),
        size_(static_cast<int64_t>(size_of(patches.dtype))),
        copy_(row_copier(size_)),
        transpose_(transposer(size_)) {
    // Copying tap by tap needs short strides, and more patches than there are taps in a row.
    if ((across_.stride > 2 || matrix() < across_.kernel) && across_.dilation == 1 && across_.kernel > 1) {
      transposed_ = across_.tap(0).inside.within(across_.tap(across_.kernel - 1).inside);
    }
    shifts_ = transposed_.empty() && down_.stride == 1 && across_.stride == 1 && across_.in == across_.out;
    const int64_t row_bytes = across_.kernel * across_.out * size_;
    const double plane_bytes = static_cast<double>(row_bytes) * down_.out * down_.kernel;
    const double cost = 1.5 * plane_bytes * planes_;
    groups_ = Tiling::even(planes_, static_cast<int64_t>(tuning::unfold_group_bytes() / plane_bytes));
    // Rows are cut only where there are too few for the threads: by patches, and then by taps.
    int64_t tiles = groups_.count() * down_.kernel;
    bands_ =
        balanced(Tiling::even(down_.out, tuning::unfold_band_bytes() / row_bytes), tiles, 1, threads, cost);
    tiles *= bands_.count();
    columns_ = balanced({across_.out, across_.out}, tiles, tuning::kLeastPatchesAtOnce, threads, cost);
    tiles *= columns_.count();
    taps_ = balanced({across_.kernel, across_.kernel}, tiles, tuning::kLeastPatchesAtOnce, threads, cost);
    tiles *= taps_.count();
    loop_ = ParallelLoop(threads, tiles, cost / tiles);
    state_bytes = down_.bytes() + across_.bytes();
    detail = shifts_ ? "shifted planes" : transposed_.empty() ? "rows" : "transposed patches";
  }

  void run(const Run& run) const override {
    const auto* image = run.input<std::byte>(0);
    auto* columns = run.output<std::byte>(0);
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        int64_t rest = item;
        const Range patches = columns_.take(rest);
        const Range taps = taps_.take(rest);
        const int64_t i = rest % down_.kernel;
        rest /= down_.kernel;
        const Range band = bands_.take(rest);
        const Range planes = groups_[rest];
        unfold_tile(
            image + planes.begin * next_plane().from * size_, image + planes_ * next_plane().from * size_,
            columns + ((planes.begin * down_.kernel + i) * across_.kernel + taps.begin) * matrix() * size_,
            down_.tap(i), {planes.size(), taps, band, patches});
      }
    });
  }

 private:
  // A part of the matrices of one row of taps. If it has several rows, they are whole.
  struct Tile {
    int64_t planes;
    Range taps, rows, columns;
  };

  int64_t matrix() const { return down_.out * across_.out; }
  Step next_plane() const { return {down_.in * across_.in, down_.kernel * across_.kernel * matrix()}; }

  void unfold_tile(const std::byte* image, const std::byte* image_end, std::byte* matrices, const Tap& down,
                   Tile tile) const {
    const int64_t width = across_.out;
    const Range band = std::exchange(tile.rows, down.inside.within(tile.rows));
    for (const Range frame : {Range{band.begin, tile.rows.begin}, Range{tile.rows.end, band.end}}) {
      zero(matrices + (frame.begin * width + tile.columns.begin) * size_, tile.taps.size(), matrix(),
           frame.size() * tile.columns.size(), tile.planes);
    }
    if (tile.rows.empty()) return;

    const Step pitch{down_.step() * across_.in, width};
    const std::byte* from = image + (down.offset + tile.rows.begin * down_.stride) * across_.in * size_;
    std::byte* to = matrices + tile.rows.begin * width * size_;
    const Range transposed = transposed_.within(tile.columns);
    for (int64_t plane = 0; plane < tile.planes && !transposed.empty(); ++plane) {
      transpose_(from + (plane * next_plane().from + across_.tap(tile.taps.begin).offset +
                         transposed.begin * across_.stride) *
                            size_,
                 to + (plane * next_plane().to + transposed.begin) * size_,
                 {transposed.size(),
                  tile.taps.size(),
                  {across_.step(), matrix()},
                  tile.rows.size(),
                  pitch,
                  image_end});
    }
    if (transposed == tile.columns) return;
    for (int64_t j = 0; j < tile.taps.size(); ++j) {
      copy_tap(from, to + j * matrix() * size_, across_.tap(tile.taps.begin + j), tile, transposed, pitch);
    }
  }

  // Writes the columns of one tap's matrix that were not transposed.
  void copy_tap(const std::byte* from, std::byte* to, const Tap& tap, const Tile& tile, Range transposed,
                Step pitch) const {
    const int64_t rows = tile.rows.size();
    const auto copy = [&](Range part) {
      if (part.empty()) return;
      Rows block{rows, part.size(), pitch, {across_.step(), 1}, tile.planes, next_plane()};
      // One long row; what it carries into the frame is zeroed below.
      if (shifts_) block = {1, (rows - 1) * pitch.to + part.size(), pitch, {1, 1}, tile.planes, next_plane()};
      copy_block(from + (tap.offset + part.begin * across_.stride) * size_, to + part.begin * size_, block);
    };
    const Range inside = tap.inside.within(tile.columns);
    if (transposed.empty()) {
      copy(inside);
    } else {
      copy({inside.begin, transposed.begin});
      copy({transposed.end, inside.end});
    }
    zero(to + tile.columns.begin * size_, rows, pitch.to, inside.begin - tile.columns.begin, tile.planes);
    zero(to + inside.end * size_, rows, pitch.to, tile.columns.end - inside.end, tile.planes);
  }

  // Goes down the columns of a narrow block.
  void copy_block(const std::byte* from, std::byte* to, Rows block) const {
    if (block.length < tuning::kLeastRowLength) {
      std::swap(block.count, block.length);
      std::swap(block.pitch, block.step);
    }
    copy_(from, to, block);
  }

  void zero(std::byte* to, int64_t rows, int64_t pitch, int64_t length, int64_t planes) const {
    alignas(16) static constexpr std::array<std::byte, 16> kZero{};
    if (length > 0) {
      copy_block(kZero.data(), to, {rows, length, {0, pitch}, {0, 1}, planes, {0, next_plane().to}});
    }
  }

  PatchAxis down_;
  PatchAxis across_;
  int64_t planes_;
  int64_t size_;
  MoveRows copy_;
  Transpose transpose_;
  bool shifts_;             // each matrix is the plane, moved
  Range transposed_;        // the patches of a row whose taps are all copied at once
  Tiling bands_, columns_;  // of each matrix
  Tiling taps_;             // of a row of the window
  Tiling groups_;           // of planes
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_image_to_columns(const Problem& problem) {
  const plugin::Patches patches(problem);
  if (KernelPtr lookup = make_patch_lookup(patches, false, problem.threads())) return lookup;
  return std::make_unique<Unfold>(patches, problem.threads());
}

}  // namespace kernels::cpu
