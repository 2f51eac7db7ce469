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
        transpose_(transposer(size_)),
        shifts_(down_.stride == 1 && across_.stride == 1 && across_.in == across_.out) {
    if (across_.stride > 2 && across_.dilation == 1 && across_.kernel > 1) {
      transposed_ = across_.tap(0).inside.within(across_.tap(across_.kernel - 1).inside);
    }
    const int64_t row_bytes = across_.kernel * across_.out * size_;
    bands_ = Tiling::even(down_.out, kBandBytes / row_bytes);
    const double plane_bytes = static_cast<double>(row_bytes) * down_.out * down_.kernel;
    groups_ = Tiling::even(planes_, static_cast<int64_t>(kGroupBytes / plane_bytes));
    loop_ = ParallelLoop(threads, groups_.count() * bands_.count() * down_.kernel,
                         1.5 * row_bytes * bands_.size * groups_.size);
    state_bytes = down_.bytes() + across_.bytes();
    detail = shifts_ ? "shifted planes" : transposed_.empty() ? "rows" : "transposed patches";
  }

  void run(const Run& run) const override {
    const auto* image = run.input<std::byte>(0);
    auto* columns = run.output<std::byte>(0);
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t i = item % down_.kernel;
        int64_t group = item / down_.kernel;
        const Range band = bands_.take(group);
        const Range planes = groups_[group];
        unfold_band(image + planes.begin * next_plane().from * size_,
                    image + planes_ * next_plane().from * size_,
                    columns + (planes.begin * down_.kernel + i) * across_.kernel * matrix() * size_,
                    down_.tap(i), band, planes.size());
      }
    });
  }

 private:
  static constexpr int64_t kBandBytes = 128 << 10;
  static constexpr double kGroupBytes = 24 << 10;

  int64_t matrix() const { return down_.out * across_.out; }
  Step next_plane() const { return {down_.in * across_.in, down_.kernel * across_.kernel * matrix()}; }

  // Writes a band of the matrices of one row of taps, for some planes.
  void unfold_band(const std::byte* image, const std::byte* image_end, std::byte* matrices, const Tap& down,
                   Range band, int64_t planes) const {
    const int64_t width = across_.out;
    const Range rows = down.inside.within(band);
    for (const Range frame : {Range{band.begin, rows.begin}, Range{rows.end, band.end}}) {
      zero(matrices + frame.begin * width * size_, across_.kernel, matrix(), frame.size() * width, planes);
    }
    if (rows.empty()) return;

    const Step pitch{down_.step() * across_.in, width};
    const std::byte* from = image + (down.offset + rows.begin * down_.stride) * across_.in * size_;
    std::byte* to = matrices + rows.begin * width * size_;
    for (int64_t plane = 0; plane < planes && !transposed_.empty(); ++plane) {
      transpose_(
          from + (plane * next_plane().from + across_.tap(0).offset + transposed_.begin * across_.stride) *
                     size_,
          to + (plane * next_plane().to + transposed_.begin) * size_,
          {transposed_.size(), across_.kernel, {across_.step(), matrix()}, rows.size(), pitch, image_end});
    }
    for (int64_t j = 0; j < across_.kernel; ++j) {
      copy_tap(from, to + j * matrix() * size_, across_.tap(j), rows.size(), pitch, planes);
    }
  }

  void copy_tap(const std::byte* from, std::byte* to, const Tap& tap, int64_t rows, Step pitch,
                int64_t planes) const {
    const auto copy = [&](Range part) {
      if (part.empty()) return;
      Rows block{rows, part.size(), pitch, {across_.step(), 1}, planes, next_plane()};
      // One long row; what it carries into the frame is zeroed below.
      if (shifts_) block = {1, (rows - 1) * pitch.to + part.size(), pitch, {1, 1}, planes, next_plane()};
      copy_block(from + (tap.offset + part.begin * across_.stride) * size_, to + part.begin * size_, block);
    };
    if (transposed_.empty()) {
      copy(tap.inside);
    } else {
      copy({tap.inside.begin, transposed_.begin});
      copy({transposed_.end, tap.inside.end});
    }
    zero(to, rows, pitch.to, tap.inside.begin, planes);
    zero(to + tap.inside.end * size_, rows, pitch.to, across_.out - tap.inside.end, planes);
  }

  // Goes down the columns of a narrow block.
  void copy_block(const std::byte* from, std::byte* to, Rows block) const {
    if (block.length < 4) {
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
  bool shifts_;       // each matrix is the plane, moved
  Range transposed_;  // the patches of a row whose taps are all copied at once
  Tiling bands_;
  Tiling groups_;  // of planes, which share the cost of setting up each copy
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_image_to_columns(const Problem& problem) {
  return std::make_unique<Unfold>(plugin::Patches(problem), problem.threads());
}

}  // namespace kernels::cpu
